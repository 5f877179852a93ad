"""The standard ops that call functions. Those become subgraphs, which read from outside."""

from collections.abc import Sequence

import onnx

import nodegen_ops as ops
from nodegen_runtime import Body, Dim, Size, TensorType, Value
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.sizes.guards import Building
from nodegen_runtime.tensor import Shape
from nodegen_toolkit.onnx.exporting.context import Context, OpExporter
from nodegen_toolkit.onnx.exporting.formulas import NO_WAY
from nodegen_toolkit.onnx.exporting.graph import Symbol, Unsupported
from nodegen_toolkit.onnx.exporting.sizes import may_be_zero

_MOST_UNROLLED_NODES = 1000


def branch(c: Context, node: ops.IfNode) -> list[Symbol]:
    graphs = {
        name: _subgraph(c, node.members[name], node.arguments)
        for name in ("then_branch", "else_branch")
    }
    return c.add("If", [c[node.condition]], [value.dtype for value in node.values], **graphs)


def loop(c: Context, node: ops.LoopNode) -> list[Symbol]:
    body = _subgraph(c, node.body, node.arguments)
    # ONNX's body is also given the condition.
    condition = c.subgraph_input(TensorType("bool", ()))[1]
    body.input.insert(1, condition)
    given = [c[value] for value in (node.count, node.condition, *node.state)]
    return c.add("Loop", given, [value.dtype for value in node.values], body=body)


def long_scan(c: Context, node: ops.ScanNode) -> list[Symbol]:
    length, function = node.sequences[0].shape[0], node.body.function
    is_short = not isinstance(length, Size) and length * len(function.nodes) <= _MOST_UNROLLED_NODES
    if is_short and not function.size_finders and not (length and bodies_in(function.nodes)):
        # The lowering comes next. Runtimes do better with its plain nodes.
        raise Unsupported(NO_WAY)
    return scan(c, node)


def scan(c: Context, node: ops.ScanNode) -> list[Symbol]:
    length, types = node.sequences[0].shape[0], [value.type for value in node.values]
    state, sequences = [c[value] for value in node.state], [c[value] for value in node.sequences]
    dtypes = [type.dtype for type in types]

    def steps() -> list[Symbol]:
        shapes = [*(value.shape for value in node.state), *(v.shape[1:] for v in node.sequences)]
        body = _subgraph(c, node.body, node.arguments, shapes)
        return c.add(
            "Scan", [*state, *sequences], dtypes, body=body, num_scan_inputs=len(sequences)
        )

    if not may_be_zero(length):
        return steps()
    # onnxruntime takes no empty sequence, and a spare step could fail.
    stacks = [c.empty(TensorType(dtype, (0, *shape[1:]))) for dtype, shape in types[len(state) :]]
    return c.add(
        "If",
        [c.op("Equal", c.constant(length, "int64"), 0)],
        dtypes,
        then_branch=c.subgraph("no steps", [], types, lambda: [*state, *stacks]),
        else_branch=c.subgraph("steps", [], types, steps),
    )


def _subgraph(
    c: Context, body: Body, arguments: Sequence[Value], shapes: Sequence[Shape] = ()
) -> onnx.GraphProto:
    """The body as a graph. Its inputs are the parameters before those that `arguments` stand for.

    `shapes` are those of its inputs, if they are the same in each call.
    """
    if not body.is_cheap_to_copy:
        raise Unsupported("ONNX would need a copy of a function for each of very many calls")
    types = list(body.parameters.values())
    inputs = [c.subgraph_input(type) for type in types[: len(types) - len(arguments)]]
    given = [*(tensor for tensor, _ in inputs), *(c[value] for value in arguments)]
    infos, results = [info for _, info in inputs], list(body.results.values())
    steady = [*shapes, *(value.shape for value in arguments)]
    sizes = body.outer_sizes | {
        dim.name: size
        for type, shape in zip(types[::-1], steady[::-1], strict=False)
        for dim, size in zip(type.shape, shape, strict=True)
        if isinstance(dim, Dim)
    }
    # The body's guards are on its own sizes, and must not reach the block around its caller.
    with Building():
        return c.subgraph(body.function.name, infos, results, lambda: c.call(body, given, sizes))


def assertion(c: Context, node: ops.AssertNode) -> Symbol:
    return c.after([c.zero_or_failure(c.op("Not", c[node.condition]), node.message)], c[node.input])


EXPORTERS: dict[type, OpExporter] = {
    ops.AssertNode: assertion,
    ops.IfNode: branch,
    ops.LoopNode: loop,
    ops.ScanNode: long_scan,
}
