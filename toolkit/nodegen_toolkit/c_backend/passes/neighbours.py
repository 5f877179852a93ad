"""Fuses an op that has an `element` formula with the element-wise nodes before and after it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import nodegen_c_ops
from nodegen_c_ops import CLoopNode
from nodegen_c_reference.elements import LoopProgram
from nodegen_runtime import Function, IRGen, Node, Value, compute_formulas, editing
from nodegen_runtime.elements.bounds import Prover
from nodegen_runtime.elements.hoisting import usual_count
from nodegen_runtime.errors import GraphError
from nodegen_runtime.formulas.numpy_primitives import saturates
from nodegen_runtime.formulas.terms import Term, Terms
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.opsets.instructions import ElementInstruction, stated_nests
from nodegen_runtime.opsets.irgen import case_of, cases_for
from nodegen_runtime.opsets.opset import Case, OpSet, opsets_of
from nodegen_runtime.primitives import PRIMITIVES
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import working_dtype
from nodegen_toolkit.c_backend.formulas.simplifying import simplified
from nodegen_toolkit.c_backend.passes.fusion import Formulas, has_empty_value, term_of

_MOST_TERMS = 48
"""The most terms in a neighbour. The passes over a formula recurse as deep as it nests."""
_PASS_STEPS = 4
"""Writing a tensor and reading it again takes about as long as so many steps for each element."""
_LONG_ROW = 256
_SMALL = 1024
"""Up to so many elements, a second call costs more than vectors that are partly empty."""


class _Neighbour(NamedTuple):
    """An element-wise node, with its term."""

    node: Node
    term: Term


def fuse_into_elements(function: Function) -> None:
    """Replace each such op and its neighbours by a CElement, unless it has a tuned kernel."""
    opsets, formulas = opsets_of(function), compute_formulas(function, "c")
    tuned = {each.instruction for opset in opsets for each in opset.kernels if each.backend == "c"}
    cases = cases_for(opsets, "c")
    for node in function.ordered():
        found = case_of(node, cases) if node.parent is function and _is_plain(node) else None
        kind = found and found[0].instruction
        if found and kind and issubclass(kind, ElementInstruction) and kind not in tuned:
            _fuse(function, node, *found, formulas)


def _is_plain(node: Node) -> bool:
    is_pure = node.predicate is None and not node.has_side_effects
    return is_pure and len(node.results) == 1 and not has_empty_value(node)


def _neighbour(node: Node, formulas: Formulas) -> _Neighbour | None:
    """A node with its term, if it is element-wise and not too long to fuse.

    Sines and cosines are left out, since only element-wise kernels have them as vectors.
    """
    if isinstance(node, CLoopNode):
        term: Term | None = node.steps.term_for([each.dtype for each in node.inputs])
    else:
        term = term_of(node, formulas)
    if term is None or not _is_plain(node) or len(term.ordered()) > _MOST_TERMS:
        return None
    return None if term.has("sin", "cos") else _Neighbour(node, simplified(term))


def _is_cheap(term: Term) -> bool:
    """Whether a term is one instruction of the processor, also inside a scalar loop."""
    if term.kind != "cast":
        return PRIMITIVES[term.kind].kinds != "f" and term.kind not in ("pow", "remainder", "fmod")
    source, target = term.arguments[0].dtype, term.dtype
    is_native = working_dtype(source) == source and working_dtype(target) == target
    return is_native and not saturates(source, target)


def _may_follow(after: _Neighbour, result: Value) -> bool:
    """Whether a user's term is no slower on the rows of a result than on its flat elements."""
    steps = [each for each in after.term.walk() if each.arguments]
    is_light = len(steps) <= _PASS_STEPS and all(map(_is_cheap, steps))
    fills_vectors = example_of(result.size) <= _SMALL or example_of(result.shape[-1]) >= _LONG_ROW
    return same(after.node.results[0].shape, result.shape) and (is_light or fills_vectors)


def _fuse(function: Function, node: Node, case: Case, opset: OpSet, formulas: Formulas) -> None:
    (result,) = node.results
    after = _neighbour(result.users[0], formulas) if len(result.uses) == 1 else None
    after = after if after and _may_follow(after, result) else None
    own = [value for value in node.inputs if len(value.uses) == 1]
    before = {value: found for value in own if (found := _neighbour(value.node, formulas))}
    fusion = _Fusion.of(function, node, case, opset) if after or before else None
    if fusion is None:
        return
    before = {value: each for value, each in before.items() if fusion.gains(value, each.term)}
    if after or before:
        fusion.inline(before)
        last = fusion.append(after) if after else result
        editing.replace(last, fusion.build(nodegen_c_ops.GraphBuilder(function), node.name))


class _Fusion:
    """The term for one element of a result, as it takes in the terms of its neighbours."""

    def __init__(self, terms: Terms, root: Term, values: dict[int, Value], result: int) -> None:
        self._terms, self._root, self._values = terms, root, values
        self._result, self._axes = values[result], terms.axes(result)

    @classmethod
    def of(cls, function: Function, node: Node, case: Case, opset: OpSet) -> "_Fusion | None":
        """The node's own term, or None unless the node is one instruction with a valid formula."""
        irgen = IRGen(function, {})
        values = {irgen.allocate(value): value for value in dict.fromkeys(node.inputs)}
        inst = case.emit(irgen, irgen.builder(opset.name), node)
        values[irgen.buffer(node.results[0])] = node.results[0]
        if list(irgen.ir.body) != [inst] or not isinstance(inst, ElementInstruction):
            return None
        try:
            terms, nests = stated_nests(inst)
        except GraphError:
            return None
        if len(nests) != 1 or nests[0].adds or not values.keys() >= {*inst.inputs, *inst.outputs}:
            return None
        # The checks are made now, so that an error still names this op and its input.
        terms.names = [f"{name} of {node.kind}" for name in terms.names]
        numbered = {n: values[each] for n, each in enumerate(inst.operands) if each in values}
        return cls(terms, Prover(terms).checked(nests[0].value), numbered, nests[0].tensor)

    def _loads(self, value: Value) -> list[Term]:
        loads = [term for term in self._root.walk() if term.kind == "load"]
        return [term for term in loads if self._values.get(term.detail) is value]

    def gains(self, value: Value, term: Term) -> bool:
        """Whether to work an input's term out wherever it is read, rather than once beforehand."""
        steps = [each for each in term.walk() if each.arguments]
        if not all(map(_is_cheap, steps)):
            return False
        loops = [{*self._axes, *load.counters} for load in self._loads(value)]
        reads = sum(usual_count(list(each)) or math.inf for each in loops)
        return reads * len(steps) <= example_of(value.size) * (len(steps) + _PASS_STEPS)

    def inline(self, before: dict[Value, _Neighbour]) -> None:
        """Put the terms of some inputs in the places of their loads."""

        def make(term: Term, arguments: list[Term]) -> Term:
            value = self._values.get(term.detail) if term.kind == "load" else None
            if value is None or value not in before:
                return self._terms.remade(term, arguments)
            inputs = [self._read(each, value, arguments) for each in value.node.inputs]
            return self._terms.substituted(before[value].term, inputs)

        self._root = self._root.rebuilt(make)

    def append(self, after: _Neighbour) -> Value:
        """Apply the term of the result's user, and return that user's result."""
        inputs = [
            self._root if each is self._result else self._read(each, self._result, self._axes)
            for each in after.node.inputs
        ]
        self._root = self._terms.substituted(after.term, inputs)
        return after.node.results[0]

    def _read(self, value: Value, whole: Value, indices: Sequence[Term]) -> Term:
        """The element of a value that broadcasts to the one of `whole` at these indices."""
        terms, array = self._terms, payload(value)
        if array is not None and array.size == 1:
            return terms.constant(array.reshape(()), value.dtype)
        number = next((n for n, each in self._values.items() if each is value), None)
        if number is None:
            self._values[number := terms.tensor(value.name, value.type)] = value
        skipped = whole.ndim - value.ndim
        axes = zip(value.shape, whole.shape[skipped:], indices[skipped:], strict=True)
        place = [i if same(n, full) or n != 1 else terms.constant(0) for n, full, i in axes]
        return terms.load(number, place)

    def build(self, g: nodegen_c_ops.GraphBuilder, name: str) -> Value:
        """The CElement for the term. The tensors that it loads become its inputs."""
        steps, tensors, sizes = LoopProgram.of_element(self._terms, self._root, self._axes)
        tables = self._terms.tables
        inputs = [
            g.constant("list", tables[n]) if n in tables else self._values[n] for n in tensors
        ]
        return g.c_element(inputs, steps=steps, shape=self._result.shape, sizes=sizes, name=name)
