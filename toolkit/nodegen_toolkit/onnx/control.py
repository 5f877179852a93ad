"""If, Loop and Scan. What is known at import is inlined, and the rest becomes our own such ops.

Each function yields a subgraph with its inputs, and is sent the subgraph's outputs.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

from onnx import GraphProto

from nodegen_ops import GraphBuilder, IfNode, LoopNode
from nodegen_runtime import ModelError, Size, TensorType, Value
from nodegen_runtime.opdef import dtype_max, require
from nodegen_runtime.standard import axis_index, larger, open_branch_types, open_loop_types
from nodegen_runtime.tooling import Recording, example_of, same
from nodegen_toolkit.onnx.converters.common import MOST_UNROLLED, pick, reshape, stack
from nodegen_toolkit.onnx.operator import Operator
from nodegen_toolkit.onnx.outlining import Outline

MAX_STEPS = 10_000
"""A Scan whose steps differ in their shapes has to be unrolled, up to this length."""


class Subgraph(NamedTuple):
    """A request to import `graph` on `inputs`, which the importer answers with its outputs.

    If a trial cannot be imported, the answer is an empty list and no problem is reported.
    """

    graph: GraphProto
    inputs: Sequence[Value]
    is_trial: bool = False


Inlining: TypeAlias = Generator[Subgraph, list[Value], list[Value]]


def _outlined(op: Operator, subgraph: Subgraph, step: Value | None = None) -> Inlining:
    """Build a subgraph that is to become a function."""
    random_state = op.random.state
    with op.finder.in_subgraph(step):
        results = yield subgraph
    if op.random.state is not random_state:
        op.random.state = random_state
        if not subgraph.is_trial:
            raise ModelError("a random op in a subgraph that is not inlined is not supported")
        return []
    return results


def if_(g: GraphBuilder, op: Operator) -> Inlining:
    """Import only the branch that is taken, if that is known, or else an If node with both.

    If the condition follows from sizes that vary, both stay if they can. Taking one leaves a guard.
    """
    branches = op.attr("then_branch"), op.attr("else_branch")
    with Recording() as recording:
        follows_from_sizes = op.is_constant(op[0]) or op.known_sizes(op[0]) is not None
    if not follows_from_sizes or (recording.guards and not op.finder.is_probing):
        may_guard = follows_from_sizes or op.finder.is_probing
        if results := (yield from _both(g, op, branches, is_trial=may_guard)):
            return results
    if follows_from_sizes:
        condition = op.array(0).item()
    else:
        condition = op.finder.count(g.convert_to(reshape(g, op[0], ()), "int64"), "condition")
    return (yield Subgraph(branches[0] if condition else branches[1], []))


def _both(
    g: GraphBuilder, op: Operator, branches: Sequence[GraphProto], *, is_trial: bool
) -> Inlining:
    """The results of an If node with both branches.

    A trial gives no values if a branch refuses the examples, or the two differ in rank.
    """
    outlines = []
    for graph in branches:
        outlines.append(Outline(g.function))
        outlines[-1].close((yield from _outlined(op, Subgraph(graph, [], is_trial))))
    arguments = list(dict.fromkeys(value for each in outlines for value in each.captured))
    bodies = {
        name: outline.body(name, arguments)
        for name, outline in zip(("then_branch", "else_branch"), outlines, strict=True)
    }
    for outline in reversed(outlines):
        outline.remove()
    first, second = ([value.ndim for value in each.results] for each in outlines)
    if is_trial and (not first or first != second):
        return []
    types = open_branch_types([value.type for value in arguments], *bodies.values())
    inputs = [reshape(g, op[0], ()), arguments]
    return op.finder.add(IfNode, inputs, bodies, {"found": _open_sizes(types)}).results


def _open_sizes(types: Sequence[tuple[Any, tuple[Any, ...]]]) -> list[str]:
    return ["size" for _, shape in types for size in shape if size is None]


def loop(g: GraphBuilder, op: Operator) -> Inlining:
    graph, state = op.attr("body"), [op[index] for index in range(2, len(op.inputs))]
    require(len(graph.input) == 2 + len(state), "a body with a step, a condition and the state")
    count = reshape(g, op[0], ()) if op.get(0) else g.scalar(dtype_max("int64"), "int64")
    condition = reshape(g, op[1], ()) if op.get(1) else g.scalar(True, "bool")
    types = [value.type for value in state]
    loose: set[tuple[int, int]] = set()
    while True:
        outline = Outline(g.function, [TensorType("int64", ()), *types])
        step, *carried = outline.parameters
        subgraph = Subgraph(graph, [step, g.scalar(True, "bool"), *carried])
        goes_on, *results = yield from _outlined(op, subgraph, step)
        goes_on = reshape(g, goes_on, ())
        is_endless = op.is_constant(goes_on) and bool(op.array(goes_on))
        outline.close([goes_on, *results])
        examples = _examples_to_try(state, types, results, loose)
        if not examples:
            break
        # The body is built again, for a state of any size along those axes.
        outline.remove()
        loose |= examples.keys()
        for (place, axis), example in examples.items():
            shape = list(types[place].shape)
            shape[axis] = op.finder.new_dim("carried", example)
            types[place] = TensorType(types[place].dtype, shape)
    arguments = outline.captured
    body = outline.body("loop", arguments)
    last, collected = open_loop_types([v.type for v in state], [v.type for v in arguments], body)
    open_sizes = _open_sizes([*last, *collected])
    steps = op.known_sizes(count) if op.get(0) else None
    is_counted = is_endless and op.is_constant(condition) and bool(op.array(condition))
    if is_counted and steps is not None and not open_sizes:
        # With a known count and fixed shapes it is a Scan, which has a gradient.
        outline.parameters, outline.results = [*carried, step], results
        body = outline.body("scan", arguments)
        outline.remove()
        return list(g.scan([g.arange(larger(steps.item(), 0))], state, arguments, body=body))
    outline.remove()
    found = ["steps", *open_sizes] if collected else open_sizes
    inputs = [count, condition, state, arguments]
    return op.finder.add(LoopNode, inputs, {"body": body}, {"found": found}).results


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
        x = _moved(g, x, axis_index(axis, x.ndim), 0)
        sequences.append(g.flip(x, [0]) if is_backwards else x)
    length = sequences[0].shape[0]
    require(all(x.shape[0] == length for x in sequences), "scan inputs of one length")
    results = []
    if isinstance(length, Size) or not 0 < length <= MOST_UNROLLED:
        results = yield from _looped(g, op, graph, state, sequences)
    if not results:
        results = yield from _unrolled(g, graph, state, sequences)
    state, columns = results[: len(state)], results[len(state) :]
    axes = op.attr("scan_output_axes", [0] * len(columns))
    backwards = op.attr("scan_output_directions", [0] * len(columns))
    for x, axis, is_backwards in zip(columns, axes, backwards, strict=True):
        x = g.flip(x, [0]) if is_backwards else x
        state.append(_moved(g, x, 0, axis_index(axis, x.ndim)))
    return state


def _looped(
    g: GraphBuilder, op: Operator, graph: GraphProto, state: list[Value], sequences: list[Value]
) -> Inlining:
    """The results of one Scan node, or no values if the steps cannot be one function."""
    types = [value.type for value in state]
    items = [TensorType(x.dtype, x.shape[1:]) for x in sequences]
    outline = Outline(g.function, [*types, *items])
    results = yield from _outlined(op, Subgraph(graph, outline.parameters, is_trial=True))
    outline.close(results)
    arguments = outline.captured
    body = outline.body("scan", arguments)
    outline.remove()
    if not results or _changed_axes(types, results):
        return []
    length = sequences[0].shape[0]
    if body.function.finders and not isinstance(length, Size) and 0 < length <= MAX_STEPS:
        # Unrolled, its sizes may be plain numbers, and only then does it have a gradient.
        return []
    if _open_sizes(body.result_types([*types, *items, *(value.type for value in arguments)])):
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


def _moved(g: GraphBuilder, x: Value, axis: int, to: int) -> Value:
    perm = [each for each in range(x.ndim) if each != axis]
    perm.insert(to, axis)
    return x if axis == to else g.transpose(x, perm)


CONTROL = {"If": if_, "Loop": loop, "Scan": scan}
