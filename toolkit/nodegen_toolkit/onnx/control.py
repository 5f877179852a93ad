"""Loop, Scan and SequenceMap. What is known at import is inlined, and the rest becomes our own ops.

Each function yields a subgraph with its inputs, and is sent the subgraph's outputs.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from onnx import GraphProto

from nodegen_ops import GraphBuilder, LoopNode
from nodegen_runtime import ModelError, Size, TensorType, Value
from nodegen_runtime.graph.signature import require
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.standard import larger
from nodegen_runtime.tensor import dtype_max
from nodegen_standard.functions import axis_index, open_loop_types
from nodegen_toolkit.onnx.branches import if_
from nodegen_toolkit.onnx.converters.common import MOST_UNROLLED, moved, pick, reshape, stack
from nodegen_toolkit.onnx.inputs import declared_shape
from nodegen_toolkit.onnx.operator import Operator
from nodegen_toolkit.onnx.problems import Problems
from nodegen_toolkit.onnx.sequences import Appended, Listed, Operand, Pieces, items
from nodegen_toolkit.onnx.subgraphs import (
    Inlining,
    Outline,
    Subgraph,
    open_sizes,
    outlined,
    searched,
    tensors,
)
from nodegen_toolkit.onnx.tensors import declared_dtype

MAX_STEPS = 10_000
"""A loop whose steps cannot be one function has to be unrolled, up to this length."""


class Appending:
    """Turns a Loop that appends to the sequences in its state into one that collects new items.

    It translates between a Loop with this `state`, and one whose state is only its `tensors`. The
    second collects `count` more values, one for each sequence that grows.
    """

    def __init__(self, state: Sequence[Operand]) -> None:
        self._state = state
        self.tensors = [each for each in state if isinstance(each, Value)]
        self._growing: list[int] = []

    @property
    def count(self) -> int:
        return len(self._growing)

    def inputs(self, carried: Sequence[Value]) -> list[Operand]:
        """The state as the model's body sees it."""
        values = iter(carried)
        return [
            next(values) if isinstance(each, Value) else Appended((self, place))
            for place, each in enumerate(self._state)
        ]

    def outputs(self, g: GraphBuilder, given: Sequence[Operand]) -> list[Value]:
        """The next state and the values to collect, from those of the model's body."""
        carried, added = [], {}
        for place, (before, after) in enumerate(zip(self._state, given, strict=False)):
            if isinstance(before, Value):
                carried.append(after)
            elif not isinstance(after, Appended) or after.origin != (self, place):
                raise ModelError("a Loop that replaces a sequence in its state is not supported")
            elif after.values:
                added[place] = stack(g, after.values)
        self._growing = list(added)
        return [*tensors([*carried, *given[len(self._state) :]]), *added.values()]

    def results(self, g: GraphBuilder, values: Sequence[Value]) -> list[Operand]:
        """The results of the model's Loop."""
        last, end = iter(values), len(values) - self.count
        state = [next(last) if isinstance(each, Value) else each for each in self._state]
        for place, rows in zip(self._growing, values[end:], strict=True):
            steps, count, *shape = rows.shape
            new = Pieces(g.reshape(rows, [steps * count, *shape]), 0)
            old = items(g, state[place])
            if all(same(value.shape, tuple(shape)) for value in old):
                state[place] = Pieces(g.concat([stack(g, old), new.tensor]), 0) if old else new
            else:
                state[place] = Listed([*old, *items(g, new)])
        return [*state, *values[len(self.tensors) : end]]


def loop(g: GraphBuilder, op: Operator) -> Inlining:
    """One Loop or Scan node, or else the body once for each step, if those are known at import."""
    graph, state = op.attr("body"), [each for each in op.operands[2:] if each]
    is_complete = len(graph.input) == len(op.operands) == 2 + len(state)
    require(is_complete, "a body with a step, a condition and the state")
    results, problems = yield from searched(op, partial(_as_one_node, g, op, graph, state))
    if not results:
        results = yield from _step_by_step(g, op, graph, state)
    if not results and problems.refusal:
        return _without_steps(g, op, graph, problems)
    if not results:
        op.problems.adopt(problems)
    return results


def _count_and_condition(g: GraphBuilder, op: Operator) -> tuple[Value, Value]:
    count = reshape(g, op[0], ()) if op.get(0) else g.scalar(dtype_max("int64"), "int64")
    return count, reshape(g, op[1], ()) if op.get(1) else g.scalar(True, "bool")


def _step_and_condition(g: GraphBuilder, graph: GraphProto, step: Value) -> list[Value]:
    """A body's first two inputs. Each has one axis if the body declares it with any."""
    pairs = zip((step, g.scalar(True, "bool")), graph.input, strict=False)
    return [reshape(g, value, (1,) if declared_shape(info) else ()) for value, info in pairs]


def _as_one_node(
    g: GraphBuilder,
    op: Operator,
    graph: GraphProto,
    operands: list[Operand],
    examples: Mapping[str, int],
    trial: Problems,
) -> Inlining:
    """The results of a Loop or a Scan node, or no values if the steps cannot be one function."""
    count, condition = _count_and_condition(g, op)
    appending = Appending(operands)
    state = appending.tensors
    types = [value.type for value in state]
    loose: set[tuple[int, int]] = set()
    while True:
        outline = Outline(g.function, [TensorType("int64", ()), *types], examples)
        step, *carried = outline.parameters
        inputs = [*_step_and_condition(g, graph, step), *appending.inputs(carried)]
        outputs = yield from outlined(op, outline, Subgraph(graph, inputs, trial), step)
        results: list[Value] = []
        if outputs:
            with trial.noting("subgraph", graph.name):
                results = [reshape(g, outputs[0], ()), *appending.outputs(g, outputs[1:])]
        outline.close(results)
        changes = _examples_to_try(state, [each.type for each in carried], results[1:], loose)
        if results and not changes:
            break
        outline.remove()
        if not results:
            return []
        # The body is built again, for a state of any size along those axes.
        loose |= changes.keys()
        for (place, axis), example in changes.items():
            shape = list(types[place].shape)
            shape[axis] = op.finder.new_dim("carried", example)
            types[place] = TensorType(types[place].dtype, shape)
    arguments = outline.captured
    body = outline.body("loop", arguments)
    last, collected = open_loop_types([v.type for v in state], [v.type for v in arguments], body)
    names = open_sizes([*last, *collected])
    is_endless = all(op.is_constant(each) and op.array(each) for each in (condition, results[0]))
    steps = op.known_sizes(count) if op.get(0) and is_endless else None
    if steps is not None and not names:
        # With a known count and fixed shapes it is a Scan, which has a gradient.
        outline.parameters, outline.results = [*carried, step], results[1:]
        body = outline.body("scan", arguments)
        outline.remove()
        values = g.scan([g.arange(larger(steps.item(), 0))], state, arguments, body=body)
        return appending.results(g, values)
    outline.remove()
    may_unroll = steps is not None and op.is_constant(count) and 0 < steps.item() <= MAX_STEPS
    if may_unroll and open_sizes(collected[len(collected) - appending.count :]):
        # The items of a sequence may differ in shape, unlike the values that a Loop collects.
        return []
    found = {"found": ["steps", *names] if collected else names}
    node = op.finder.add(LoopNode, [count, condition, state, arguments], {"body": body}, found)
    return appending.results(g, node.results)


def _step_by_step(
    g: GraphBuilder, op: Operator, graph: GraphProto, state: list[Operand]
) -> Inlining:
    """Import the body once for each step. No values unless the steps are known at import."""
    count, condition = op.get(0), op.get(1) or g.scalar(True, "bool")
    if count and not (op.is_fixed(count) and op.array(0).item() <= MAX_STEPS):
        return []
    rows: list[list[Value]] = []
    while not count or len(rows) < op.array(0).item():
        if not op.is_fixed(condition) or len(rows) > MAX_STEPS:
            return []
        if not op.array(condition).item():
            break
        inputs = _step_and_condition(g, graph, g.scalar(len(rows), "int64"))
        condition, *outputs = yield Subgraph(graph, [*inputs, *state])
        state = outputs[: len(state)]
        rows.append(tensors(outputs[len(state) :]))
    if not rows and len(graph.output) > 1 + len(state):
        return []
    return [*state, *(stack(g, column) for column in zip(*rows, strict=True))]


def _without_steps(
    g: GraphBuilder, op: Operator, graph: GraphProto, problems: Problems
) -> list[Value]:
    """The results of a Loop whose body does not suit its shapes, which fail if it takes a step."""
    count, condition = _count_and_condition(g, op)
    is_idle = g.logical_not(g.logical_and(g.gt(count, 0), condition))
    collected = graph.output[len(op.inputs) - 1 :]
    shapes = [declared_shape(info) for info in collected]
    if None in shapes or (op.is_constant(is_idle) and not op.array(is_idle)):
        op.problems.adopt(problems)
        return []
    results = tensors([each for each in op.operands[2:] if each])
    for info, shape in zip(collected, shapes, strict=True):
        sizes = [size if isinstance(size, int) else 0 for size in shape or ()]
        results.append(op.constant(np.zeros([0, *sizes], declared_dtype(info.type))))
    message = f"the body does not suit these shapes: {'; '.join(problems.lines)}"
    return [g.assert_that(value, is_idle, message) for value in results]


def _examples_to_try(
    state: Sequence[Value],
    types: Sequence[TensorType],
    results: Sequence[Value],
    loose: set[tuple[int, int]],
) -> dict[tuple[int, int], int]:
    """An example size for each axis of the state that needs a new Dim.

    The keys are a value's place in the state and the axis. Those in `loose` have had a Dim before.
    """
    changed = _changed_axes(types, results)
    examples = {(p, axis): example_of(results[p].shape[axis]) for p, axis in changed - loose}
    for place, axis in loose - changed:
        # A plain 1 changed, but a Dim does not. So the first step broadcasts it.
        if same(state[place].shape[axis], 1) and example_of(types[place].shape[axis]) != 1:
            examples[place, axis] = 1
    return examples


def _changed_axes(types: Sequence[TensorType], results: Sequence[Value]) -> set[tuple[int, int]]:
    return {
        (place, axis)
        for place, (type, result) in enumerate(zip(types, results, strict=False))
        for axis, (before, after) in enumerate(zip(type.shape, result.shape, strict=False))
        if not same(before, after)
    }


def scan(g: GraphBuilder, op: Operator) -> Inlining:
    require(op.version >= 9, "opset 9 or later")
    graph, count = op.attr("body"), op.attr("num_scan_inputs")
    require(0 < count <= len(op.inputs), "an input for each of num_scan_inputs")
    state, scanned = op.values[:-count], op.values[-count:]
    axes = op.attr("scan_input_axes", [0] * count)
    backwards = op.attr("scan_input_directions", [0] * count)
    sequences = []
    for x, axis, is_backwards in zip(scanned, axes, backwards, strict=True):
        x = moved(g, x, axis_index(axis, x.ndim), 0)
        sequences.append(g.flip(x, [0]) if is_backwards else x)
    length = sequences[0].shape[0]
    require(all(x.shape[0] == length for x in sequences), "scan inputs of one length")
    results: list[Value] = []
    if isinstance(length, Size) or not 0 < length <= MOST_UNROLLED:
        results, problems = yield from searched(
            op, partial(_looped, g, op, graph, state, sequences)
        )
        if problems.refusal and isinstance(length, Size):
            op.problems.adopt(problems)
            return []
    if not results:
        results = yield from _unrolled(g, graph, state, sequences)
    state, columns = results[: len(state)], results[len(state) :]
    axes = op.attr("scan_output_axes", [0] * len(columns))
    backwards = op.attr("scan_output_directions", [0] * len(columns))
    for x, axis, is_backwards in zip(columns, axes, backwards, strict=True):
        x = g.flip(x, [0]) if is_backwards else x
        state.append(moved(g, x, 0, axis_index(axis, x.ndim)))
    return state


def _looped(
    g: GraphBuilder,
    op: Operator,
    graph: GraphProto,
    state: list[Value],
    sequences: list[Value],
    examples: Mapping[str, int],
    trial: Problems,
) -> Inlining:
    """The results of one Scan node, or no values if the steps cannot be one function."""
    types = [value.type for value in state]
    items = [TensorType(x.dtype, x.shape[1:]) for x in sequences]
    outline = Outline(g.function, [*types, *items], examples)
    results = yield from outlined(op, outline, Subgraph(graph, outline.parameters, trial))
    outline.close(tensors(results))
    arguments = outline.captured
    body = outline.body("scan", arguments)
    outline.remove()
    if not results or _changed_axes(
        [each.type for each in outline.parameters[: len(state)]], results
    ):
        return []
    length = sequences[0].shape[0]
    if body.function.size_finders and not isinstance(length, Size) and 0 < length <= MAX_STEPS:
        # Unrolled, its sizes may be plain numbers, and only then does it have a gradient.
        return []
    if open_sizes(body.result_types([*types, *items, *(value.type for value in arguments)])):
        return []
    return list(g.scan(sequences, state, arguments, body=body))


def _unrolled(
    g: GraphBuilder, graph: GraphProto, state: list[Value], sequences: list[Value]
) -> Inlining:
    """Import the body once for each step, so the steps may differ in their shapes."""
    length, rows = sequences[0].shape[0], []
    require(0 < length <= MAX_STEPS, f"from 1 to {MAX_STEPS} steps, or a body that can loop")
    for step in range(length):
        outputs = yield Subgraph(graph, [*state, *(pick(g, x, 0, step) for x in sequences)])
        state = outputs[: len(state)]
        rows.append(outputs[len(state) :])
    return [*state, *(stack(g, column) for column in zip(*rows, strict=True))]


def sequence_map(g: GraphBuilder, op: Operator) -> Inlining:
    graph, length = op.attr("body"), len(items(g, op.operands[0]))
    columns = [[x] * length if isinstance(x, Value) else items(g, x) for x in op.operands]
    require(all(len(column) == length for column in columns), "sequences of one length")
    rows = []
    for inputs in zip(*columns, strict=True):
        rows.append(tensors((yield Subgraph(graph, inputs))))
    return [Listed([row[place] for row in rows]) for place in range(len(graph.output))]


CONTROL = {"If": if_, "Loop": loop, "Scan": scan, "SequenceMap": sequence_map}
