"""If. A branch that is known at import is inlined, and otherwise both become functions."""

from collections.abc import Generator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto

from nodegen_ops import GraphBuilder, IfNode
from nodegen_runtime import Body, ModelError, Value
from nodegen_runtime.tensor import FLOAT
from nodegen_standard.functions import open_branch_types
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import reshape
from nodegen_toolkit.onnx.operator import Operator
from nodegen_toolkit.onnx.problems import Problems
from nodegen_toolkit.onnx.sequences import Listed, Operand, items
from nodegen_toolkit.onnx.subgraphs import (
    Inlining,
    Outline,
    Subgraph,
    open_sizes,
    outlined,
    searched,
)

_NAMES = ("then_branch", "else_branch")


class _Branch(NamedTuple):
    """A branch's nodes, or else its `problems`.

    `lengths` has that of each result that is a sequence, and None for each tensor. It is empty if
    the branch could not be imported.
    """

    outline: Outline
    lengths: list[int | None]
    problems: Problems


def if_(g: GraphBuilder, op: Operator) -> Inlining:
    """Import only the branch that is taken, if that is known, or else an If node with both.

    If the condition follows from sizes that vary, both stay if they can. Taking one leaves a guard.
    """
    graphs = [op.attr(name) for name in _NAMES]
    with op.finder.recording() as recording:
        follows_from_sizes = (
            op.is_constant(op[0]) or op.known_sizes(op[0], compares=True) is not None
        )
    if not follows_from_sizes or (recording.guards and not op.finder.is_probing):
        may_guard = follows_from_sizes or op.finder.is_probing
        results = yield from _both(g, op, graphs, may_guard=may_guard)
        if results or not may_guard:
            return results
    if follows_from_sizes:
        condition = op.array(0).item()
    else:
        condition = op.finder.count(g.convert_to(reshape(g, op[0], ()), "int64"), "condition")
    return (yield Subgraph(graphs[0] if condition else graphs[1], []))


def _both(
    g: GraphBuilder, op: Operator, graphs: Sequence[GraphProto], *, may_guard: bool
) -> Inlining:
    """The results of an If node with both branches.

    A branch that suits no sizes that it can get becomes one that fails. If a guard may choose the
    branch instead, that gives no values, and so do branches that differ in rank.
    """
    branches = []
    for graph in graphs:
        attempt = partial(_branch, g, op, graph)
        built, problems = yield from searched(op, attempt, may_search=not op.finder.is_probing)
        branches.append(_Branch(*built, problems))
    sound = [each for each in branches if each.lengths]
    arguments = list(dict.fromkeys(value for each in sound for value in each.outline.captured))
    bodies = [
        each.outline.body(name, arguments) if each.lengths else None
        for name, each in zip(_NAMES, branches, strict=True)
    ]
    for each in reversed(sound):
        each.outline.remove()
    forms = [(each.lengths, [value.ndim for value in each.outline.results]) for each in sound]
    if may_guard and (len(sound) < 2 or forms[0] != forms[1]):
        return []
    if not sound or any(not each.lengths and not each.problems.refusal for each in branches):
        for each in branches:
            op.problems.adopt(each.problems)
        return []
    if sound[0].lengths != sound[-1].lengths:
        raise ModelError("branches whose sequences differ in length are not supported")
    types = [value.type for value in arguments]
    results = next(filter(None, bodies)).result_types(types)
    members = {
        name: body or _failing(g, op, name, each.problems, arguments, results)
        for name, each, body in zip(_NAMES, branches, bodies, strict=True)
    }
    found = {"found": open_sizes(open_branch_types(types, *members.values()))}
    values = iter(op.finder.add(IfNode, [reshape(g, op[0], ()), arguments], members, found).results)
    return [
        next(values) if length is None else Listed([next(values) for _ in range(length)])
        for length in sound[0].lengths
    ]


def _branch(
    g: GraphBuilder, op: Operator, graph: GraphProto, examples: Mapping[str, int], trial: Problems
) -> Generator[Subgraph, list[Any], tuple[Outline, list[int | None]]]:
    outline = Outline(g.function, examples=examples)
    results: list[Operand] = yield from outlined(op, outline, Subgraph(graph, [], trial))
    groups: list[list[Value]] = []
    with trial.noting("subgraph", graph.name):
        groups = [[each] if isinstance(each, Value) else items(g, each) for each in results]
    outline.close([value for group in groups for value in group])
    if not groups:
        outline.remove()
    pairs = zip(results, groups, strict=False)
    return outline, [None if isinstance(each, Value) else len(group) for each, group in pairs]


def _failing(
    g: GraphBuilder,
    op: Operator,
    name: str,
    problems: Problems,
    arguments: Sequence[Value],
    types: Sequence[tuple[Any, tuple[Any, ...]]],
) -> Body:
    """A branch that gives results of these types, but fails with its `problems` when it runs."""
    outline = Outline(g.function)
    message = f"the {name} does not suit these shapes: {'; '.join(problems.lines)}"
    # The results depend on all floats among the arguments, so that their gradients fail too.
    floats = [cast(g, value, "float32") for value in arguments if value.dtype in FLOAT]
    total = g.scalar(0, "float32")
    for value in floats:
        total = g.add(total, g.sum(value, range(value.ndim)))
    results = []
    for dtype, shape in types:
        number = cast(g, total, dtype) if dtype in FLOAT else op.constant(np.zeros((), dtype))
        failed = g.assert_that(number, False, message)
        results.append(g.broadcast(failed, [1 if size is None else size for size in shape]))
    outline.close(results)
    body = outline.body(name, arguments)
    outline.remove()
    return body
