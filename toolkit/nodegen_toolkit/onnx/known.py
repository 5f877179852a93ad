"""Computes, during an import, the values that decide shapes and members."""

from collections import ChainMap
from collections.abc import Mapping

from nodegen_ops import GraphBuilder, IfNode, LoopNode
from nodegen_runtime import Function, ModelError, Node, Value, evaluate
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.guards import Building
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import FLOAT, INT, Array, DType
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.finding import SizeFinder
from nodegen_toolkit.onnx.shape_arithmetic import (
    as_objects,
    has_unknowns,
    is_followed,
    is_small,
    unknowns,
    whole_numbers,
    worked_out,
)


class OpenValueError(ModelError):
    """A value is needed now, but depends on these placeholders."""

    def __init__(self, message: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.names = names


class KnownValues:
    """Works out the elements of values when a converter asks for them.

    It may read `feeds`, and lists the ones that it did in `specialised`. If `is_static`, it reads
    them even where a size could be measured in each run.
    """

    def __init__(
        self, function: Function, feeds: Mapping[str, Array], finder: SizeFinder, *, is_static: bool
    ) -> None:
        self.specialised: list[str] = []
        self._is_static = is_static
        self._function, self._feeds, self.finder = function, feeds, finder
        self._folded: dict[Value, Value] = {}
        self._varies: dict[Node, bool] = {}
        self._sizes: dict[Value, Array] = {}
        """The values that are known to be made of sizes, some of which vary."""
        self._settled: dict[Value, Array | None] = {}
        """What `_elements` has found for good."""

    def current(self, value: Value) -> Value:
        """The constant that has replaced a value, or else the value."""
        return self._folded.get(value, value)

    def is_constant(self, value: Value) -> bool:
        root, varies = self.current(value).node, self._varies
        stack = [root]
        while stack:
            node = stack[-1]
            sources = [each.node for each in node.dependencies]
            if unknown := [source for source in sources if source not in varies]:
                stack += unknown
            else:
                is_own = node.is_unique or node.is_mutable or _needs_a_program(node)
                varies[stack.pop()] = is_own or any(varies[source] for source in sources)
        return not varies[root]

    def of_sizes(self, sizes: Array, dtype: DType) -> Value:
        """A value with these elements, which may be sizes that vary."""
        if not dims_in(sizes.flat):
            return self._function.module.literal(sizes.astype(dtype))
        g = GraphBuilder(self._function)
        value = g.sizes(list(sizes.flat))
        value = value if sizes.ndim == 1 else g.reshape(value, sizes.shape)
        value = cast(g, value, dtype)
        self._sizes[value] = sizes
        return value

    def simplified(self, value: Value) -> Value:
        """The value as a constant or a Sizes node if it follows from shapes, or else as it is.

        Arithmetic on shapes is done at once, since most of it gives constants.
        """
        if value in self._sizes or not self._sizes or value.dtype.kind not in "ib":
            return value
        with self.finder.recording() as recording:
            sizes = None if self.is_constant(value) else self.sizes(value)
        return value if sizes is None or recording.guards else self.of_sizes(sizes, value.dtype)

    def sizes(self, value: Value, *, may_measure: bool = False) -> Array | None:
        """The elements as integers and sizes, if they all follow from shapes and constants."""
        elements = self._elements(value, may_measure=may_measure)
        return None if elements is None or has_unknowns(elements) else elements

    def _elements(self, value: Value, *, may_measure: bool = False) -> Array | None:
        """A value's elements as integers, sizes and unknowns, or None for many or for fractions.

        With `may_measure`, a loop's counter is a size, which shows how `i` and `i + 1` relate. And
        what would need a guard is a size or an unknown instead, if the examples are not real.
        """
        steps = self.finder.steps if may_measure else set()
        # What rests on a guard or on a counter is not kept for later calls.
        passing: dict[Value, Array | None] = {}
        settled = {} if steps else self._settled
        found = ChainMap(passing, settled)
        stack = [root := self.current(value)]
        while stack:
            value = stack.pop()
            if value in found:
                continue
            inputs = value.node.inputs
            if value in steps:
                passing[value] = as_objects([self.finder.count(value, "step", 0)], ())
            elif value in self._sizes or not is_followed(value.node) or self.is_constant(value):
                settled[value] = self._leaf(value)
            elif waiting := [each for each in inputs if each not in found]:
                stack += [value, *waiting]
            else:
                operands = [found[each] for each in inputs]
                elements, is_guarded = self._worked_out(value, operands, may_measure=may_measure)
                is_passing = is_guarded or any(each in passing for each in inputs)
                (passing if is_passing else settled)[value] = elements
        return found[root]

    def _worked_out(
        self, value: Value, operands: list[Array | None], *, may_measure: bool
    ) -> tuple[Array, bool]:
        """The elements of a value, and whether the plain way to them needs a guard."""
        is_probing = self.finder.is_probing
        with self.finder.recording() as recording:
            elements = worked_out(value.node, operands)
        is_guarded = bool(recording.guards)
        if is_guarded and may_measure and not is_probing:
            with Building() as recording:
                elements = worked_out(value.node, operands, compares=False)
            if not self.finder.guessed.isdisjoint(dims_in(each.size for each in recording.guards)):
                return unknowns(value), True
        recording.pass_on()
        return elements, is_guarded

    def _leaf(self, value: Value) -> Array | None:
        if value in self._sizes or not is_small(value):
            return self._sizes.get(value)
        if not self.is_constant(value):
            return unknowns(value)
        if value.dtype in FLOAT and payload(value) is None:
            # A constant in its place would hide that a weight is read.
            return whole_numbers(evaluate([value])[0])
        return whole_numbers(self.array(value, "a constant"))

    def numbers(self, value: Value, what: str) -> Array:
        """Like `array`, but whole numbers that vary from run to run come as sizes or unknowns."""
        if dims_in([value.shape]) and not self.is_constant(value):
            # This leaves a guard on how many there are.
            value = GraphBuilder(self._function).reshape(value, [*map(int, value.shape)])
        elements = None if self.is_constant(value) else self._elements(value, may_measure=True)
        is_open = elements is not None and has_unknowns(elements)
        if elements is None or (is_open and (value.dtype not in INT or self.is_fixed(value))):
            return self.array(value, what)
        return elements

    def is_fixed(self, value: Value) -> bool:
        """Whether it is a constant, or the feeds are meant to make it one."""
        if self.is_constant(value):
            return True
        if not self._is_static:
            return False
        nodes = self._function.ordered([value.node])
        if any(node.is_unique or _needs_a_program(node) for node in nodes):
            return False
        return self._feeds.keys() >= _inputs_of(value, nodes).keys()

    def array(self, value: Value, what: str) -> Array:
        """The elements that a value has in every run. `what` names it in the error if it varies."""
        value = self.current(value)
        if not self.is_constant(value):
            sizes = self.sizes(value)
            if sizes is not None:
                # This leaves a guard on each size.
                return sizes.astype(value.dtype)
            self._specialise(value, what)
            value = self.current(value)
        if not self.is_constant(value):
            # Its other users keep it, as the guards may be those of one branch.
            return self.finder.fixed(value, what)
        array = payload(value)
        if array is None:
            (array,) = evaluate([value])
            self._replace(value, array)
        return array

    def _specialise(self, value: Value, what: str) -> None:
        """Replace the inputs that a value depends on by their feeds."""
        nodes = self._function.ordered([value.node])
        if any(node.is_unique for node in nodes):
            raise ModelError(f"{what} must be known at import, but may differ from run to run")
        inputs, placeholders = _inputs_of(value, nodes), self._function.module.placeholders
        if weights := [name for name in inputs if placeholders[name].trainable]:
            raise ModelError(
                f"{what} must be known at import, so {weights[0]!r} cannot be trainable"
            )
        if lacking := tuple(name for name in inputs if name not in self._feeds):
            raise OpenValueError(
                f"{what} must be known at import, but depends on the value of input "
                f"{', '.join(map(repr, lacking))}; `backend` runs such a model",
                lacking,
            )
        for name, placeholder in inputs.items():
            if not dims_in([placeholder.shape]):
                self._replace(placeholder, self._feeds[name].copy())
            self.specialised.append(name)
        self._varies.clear()
        self._settled.clear()

    def _replace(self, value: Value, array: Array) -> None:
        self._folded[value] = self._function.module.literal(array)
        value.replace_all_uses_with(self._folded[value])


def _inputs_of(value: Value, nodes: list[Node]) -> dict[str, Value]:
    read = [value, *(each for node in nodes for each in node.dependencies)]
    return {each.name: each for each in read if each.node.is_mutable}


def _needs_a_program(node: Node) -> bool:
    """Whether only a compiled program can run the node, and `evaluate` cannot."""
    return isinstance(node, IfNode | LoopNode) or bool(dims_in(node.members.values()))
