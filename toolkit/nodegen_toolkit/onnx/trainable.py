"""Imports a model with some of its initializers as placeholders.

ONNX does not mark weights. So a first, plain import shows what the model does with each
initializer, and a second one has placeholders for those that were chosen.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TypeAlias

import onnx

from nodegen_ops import BatchNormalizationNode, ConvertToNode, ReshapeNode
from nodegen_runtime import Bindings, Body, ModelError, Module, Value
from nodegen_runtime.errors import choices
from nodegen_runtime.names import Names
from nodegen_runtime.tensor import FLOAT, Array
from nodegen_toolkit.onnx.importer import InitializerMaker, as_constant
from nodegen_toolkit.onnx.randomness import RANDOM_STATE
from nodegen_toolkit.onnx.tensors import to_bytes

Trainable: TypeAlias = bool | str | Iterable[str]
"""The initializers to train: their names or `fnmatch` patterns, or True for all weights."""
_Key: TypeAlias = tuple[str, str, bytes]
_STATISTICS = (BatchNormalizationNode.mean.index, BatchNormalizationNode.variance.index)


@dataclass(eq=False)
class _Initializer:
    """An initializer, with the names of the nodes that read it and the values that stand for it.

    It has several values if its subgraph is imported several times.
    """

    name: str
    array: Array
    readers: list[str]
    values: list[Value] = field(default_factory=list)

    @property
    def may_be_a_weight(self) -> bool:
        """Whether a pattern may choose it.

        That leaves out what the import has used up, such as a Resize's scales, and single numbers.
        """
        is_named_so = any(word in self.name.lower() for word in ("weight", "bias"))
        is_read = any(value.uses for value in self.values)
        return self.array.dtype in FLOAT and is_read and (self.array.size > 1 or is_named_so)

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in (self.name, *self.readers))


class _Initializers:
    """The initializers that the imports of one model meet, through `record` and `place`."""

    def __init__(self, main: onnx.GraphProto) -> None:
        self._main = main
        self._main_readers = _readers_in(main)
        self.found: dict[_Key, _Initializer] = {}
        self.placeholders: dict[_Initializer, tuple[str, bool]] = {}
        """For those that are chosen, a name, and whether gradients train it."""

    def _key(self, graph: onnx.GraphProto, name: str, array: Array) -> _Key:
        """The key of an initializer. In a subgraph, where names may repeat, it has a digest."""
        digest = b"" if graph is self._main else hashlib.sha256(to_bytes(array).data).digest()
        return graph.name, name, digest

    def record(self, module: Module, graph: onnx.GraphProto, name: str, array: Array) -> Value:
        key, value = self._key(graph, name, array), as_constant(module, graph, name, array)
        if key not in self.found:
            readers = self._main_readers if graph is self._main else _readers_in(graph)
            self.found[key] = _Initializer(name, array, readers[name])
        self.found[key].values.append(value)
        return value

    def place(self, module: Module, graph: onnx.GraphProto, name: str, array: Array) -> Value:
        initializer = self.found.get(self._key(graph, name, array))
        if initializer is None or initializer not in self.placeholders:
            return as_constant(module, graph, name, array)
        label, is_trained = self.placeholders[initializer]
        if label in module.placeholders:
            return module.placeholders[label].result
        return module.create_placeholder(label, array.dtype, array.shape, trainable=is_trained)


def import_trainable(
    model: onnx.ModelProto,
    run: Callable[[InitializerMaker], Module],
    trainable: Trainable,
    bindings: Bindings | None,
) -> Module:
    """Import a model with trainable weights, by `run`. The bindings change only on success."""
    patterns = _patterns(trainable)
    if not isinstance(bindings, Bindings):
        raise ModelError(
            f"`trainable` needs `bindings`, an rt.Bindings to put the values in; found {bindings!r}"
        )
    graph, initializers = model.graph, _Initializers(model.graph)
    run(initializers.record)
    # Old models list their initializers among the inputs.
    inputs = {info.name for info in graph.input} - {each.name for each in graph.initializer}
    names = Names()
    for taken in (*inputs, *(info.name for info in graph.output), RANDOM_STATE):
        names.unique(taken)
    for each in _chosen(list(initializers.found.values()), patterns):
        initializers.placeholders[each] = names.unique(each.name), not _is_a_statistic(each)
    module = run(initializers.place)
    arrays = {}
    for each, (name, _) in initializers.placeholders.items():
        if name not in module.placeholders or not module.placeholders[name].result.uses:
            raise ModelError(f"trainable: no output depends on the elements of {each.name!r}")
        arrays[name] = each.array
    bindings.update(arrays)
    return module


def _readers_in(graph: onnx.GraphProto) -> defaultdict[str, list[str]]:
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input if node.name else ():
            readers[name].append(node.name)
    return readers


def _patterns(trainable: Trainable) -> list[str]:
    if trainable is False:
        raise ModelError("`bindings` is for the initializers that `trainable` chooses; give both")
    if trainable is True or isinstance(trainable, str):
        return ["*" if trainable is True else trainable]
    patterns = list(trainable) if isinstance(trainable, Iterable) else []
    if not patterns or not all(isinstance(each, str) for each in patterns):
        raise ModelError(f"trainable: expected True, or names and patterns, found {trainable!r}")
    return patterns


def _chosen(initializers: Sequence[_Initializer], patterns: Sequence[str]) -> list[_Initializer]:
    chosen: set[_Initializer] = set()
    for pattern in patterns:
        if pattern.startswith("!"):
            chosen.difference_update(_matching(initializers, pattern[1:]))
        else:
            chosen.update(_weights(initializers, pattern))
    if not chosen:
        raise ModelError(f"trainable: {list(patterns)} leaves nothing; to start from all, add '*'")
    return [each for each in initializers if each in chosen]


def _matching(initializers: Sequence[_Initializer], pattern: str) -> list[_Initializer]:
    found = [each for each in initializers if each.name == pattern]
    found = found or [each for each in initializers if each.matches(pattern)]
    if not found:
        known = choices(pattern, (each.name for each in initializers))
        raise ModelError(f"trainable: the model reads no initializer like {pattern!r}; {known}")
    return found


def _weights(initializers: Sequence[_Initializer], pattern: str) -> list[_Initializer]:
    """The weights that a pattern matches. Any float counts if the pattern is its own name."""
    found = _matching(initializers, pattern)
    weights = [
        each
        for each in found
        if each.may_be_a_weight or (each.name == pattern and each.array.dtype in FLOAT)
    ]
    if not weights:
        name, array = found[0].name, found[0].array
        advice = "choose it by its name" if array.dtype in FLOAT else "only floats can be trained"
        raise ModelError(
            f"trainable: {pattern!r} finds no weight, but {name!r}, which is "
            f"{array.dtype}{list(array.shape)}; {advice}"
        )
    return weights


def _is_a_statistic(initializer: _Initializer) -> bool:
    """Whether it is the mean or variance of batch normalizations, which no gradient may move."""
    answers: set[bool] = set()
    pending = list(initializer.values)
    while pending:
        for node, places in pending.pop().uses.items():
            bodies = [member for member in node.members.values() if isinstance(member, Body)]
            if isinstance(node, ConvertToNode | ReshapeNode):
                pending += node.results
            elif bodies:
                pending += [v for body in bodies for v in _parameters(body, node.inputs, places)]
            else:
                is_normalization = isinstance(node, BatchNormalizationNode)
                answers.update(is_normalization and place in _STATISTICS for place in places)
    if len(answers) > 1:
        raise ModelError(
            f"trainable: {initializer.name!r} is both a weight and a running statistic, as when an "
            f"exporter merges equal initializers; leave it out with {'!' + initializer.name!r}"
        )
    return True in answers


def _parameters(body: Body, inputs: Sequence[Value], places: Sequence[int]) -> list[Value]:
    """The parameters of `body` that stand for the `inputs` at some `places`.

    The last input of an If, a Loop or a Scan is its body's last parameter, and so on backwards.
    """
    names = dict(zip(reversed(range(len(inputs))), reversed(body.parameters), strict=False))
    placeholders = body.function.module.placeholders
    return [placeholders[names[place]].result for place in places if place in names]
