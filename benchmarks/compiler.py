"""Building, compiling and parsing beside xDSL, running beside onnxruntime, and arena sizes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime
from xdsl.context import Context
from xdsl.dialects import arith, builtin, func
from xdsl.ir import Block, Region
from xdsl.parser import Parser

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_toolkit import text
from timing import fastest, report

NODES = 100_000


def _start() -> tuple[GraphBuilder, rt.Value, rt.Value]:
    g = GraphBuilder(rt.Module().create_function("main"))
    return g, g.placeholder("x", "float32", (8,)), g.placeholder("y", "float32", (8,))


def chain(count: int) -> rt.Function:
    g, value, y = _start()
    for _ in range(count // 2):
        value = g.mul(g.add(value, y), y)
    g.save("out", value)
    return g.function


def fan_out(count: int) -> rt.Function:
    """One value has a user for each two nodes, and one node reads them all."""
    g, x, y = _start()
    shared = g.add(x, y)
    g.save("out", g.concat([g.tanh(g.mul(shared, i + 2)) for i in range(count // 2)]))
    return g.function


def ladder(count: int) -> rt.Function:
    g, left, right = _start()
    for _ in range(count // 2):
        left, right = g.add(left, right), g.sub(left, right)
    g.save("out", g.mul(left, right))
    return g.function


def xdsl_chain(count: int) -> Any:
    tensor = builtin.TensorType(builtin.f32, [8])
    block = Block(arg_types=[tensor, tensor])
    value, y = block.args
    for index in range(count):
        op = (arith.MulfOp if index % 2 else arith.AddfOp)(value, y)
        block.add_op(op)
        value = op.result
    block.add_op(func.ReturnOp(value))
    module = builtin.ModuleOp([func.FuncOp("main", ([tensor] * 2, [tensor]), Region(block))])
    module.verify()
    return module


def _onnxruntime_chain(count: int) -> Any:
    names = ["x", *(f"v{i}" for i in range(count))]
    nodes = [
        onnx.helper.make_node("Mul" if i % 2 else "Add", [names[i], "y"], [names[i + 1]])
        for i in range(count)
    ]
    x, y, out = (onnx.helper.make_tensor_value_info(n, 1, [8]) for n in ("x", "y", names[-1]))
    graph = onnx.helper.make_graph(nodes, "chain", [x, y], [out])
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString())


def resnet18(weight: Callable[..., rt.Value], g: GraphBuilder, batch: int) -> rt.Value:
    """ResNet-18's shapes, with whatever `weight(*shape)` makes."""

    def conv(x: rt.Value, outputs: int, size: int, stride: int) -> rt.Value:
        filter, bias = weight(outputs, x.shape[1], size, size), weight(outputs)
        return g.convolution(x, filter, bias, [stride] * 2, [size // 2] * 4)

    x = g.relu(conv(g.placeholder("image", "float32", (batch, 3, 224, 224)), 64, 7, 2))
    x = g.max_pool(x, [3, 3], [2, 2], [1] * 4).result
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if width == x.shape[1] else 2
        shortcut = x if stride == 1 else conv(x, width, 1, stride)
        x = g.relu(g.add(conv(g.relu(conv(x, width, 3, stride)), width, 3, 1), shortcut))
    return g.fully_connected(g.mean(x, [2, 3]), weight(512, 1000), weight(1000))


def _arenas() -> None:
    g, random = _start()[0], np.random.default_rng(0)
    g.save("logits", resnet18(lambda *s: g.constant("w", random.random(s, np.float32)), g, 1))
    plan = rt.compile(g.function).plan
    report("arena / peak of live bytes, ResNet-18", plan.size / 1e6, plan.peak / 1e6, "MB", 1.1)
    g = _start()[0]
    names = g.function.module.placeholders
    logits = resnet18(
        lambda *s: g.placeholder(f"w{len(names)}", "float32", s, trainable=True), g, 8
    )
    step = g.differentiate(g.mean(g.log_softmax(logits), [0, 1]), learning_rate=0.1, momentum=0.9)
    plan = rt.compile(step).plan
    report(
        "arena / peak, its training step at batch 8", plan.size / 1e6, plan.peak / 1e6, "MB", 1.1
    )


def _parsing() -> None:
    """Each reads its own printed form of the chain. Ours checks every node as it reads."""
    context = Context()
    for dialect in (builtin.Builtin, func.Func, arith.Arith):
        context.load_dialect(dialect)
    our_text, peer_text = text.dumps(chain(NODES)), str(xdsl_chain(NODES))
    ours, peer = fastest(
        partial(text.loads, our_text), lambda: Parser(context, peer_text).parse_module(), repeats=3
    )
    per_node = 1e6 / NODES
    report("parse a chain / xDSL's parser", ours * per_node, peer * per_node, "us", 0.33)


def main() -> None:
    built, peer = fastest(partial(chain, NODES), partial(xdsl_chain, NODES), repeats=3)
    per_node = 1e6 / NODES
    report("build a chain / xDSL's build and verify", built * per_node, peer * per_node, "us", 0.2)
    for shape in (chain, fan_out, ladder):
        compiles = (partial(rt.compile, shape(count)) for count in (NODES, NODES // 10))
        large, small = fastest(*compiles, repeats=3)
        if shape is chain:
            report(
                "compile it / xDSL's build and verify", large * per_node, peer * per_node, "us", 1
            )
        report(f"compile 100,000 nodes / 10,000, {shape.__name__}", large, small, "s", 13)
    feeds = {"x": np.ones(8, np.float32), "y": np.full(8, 0.5, np.float32)}
    program, session = rt.compile(chain(1000)), _onnxruntime_chain(1000)
    ours, peer = fastest(
        lambda: [program.run(feeds) for _ in range(50)],
        lambda: [session.run(None, feeds) for _ in range(50)],
        repeats=20,
    )
    report("run an op of a chain on 8 floats / onnxruntime", ours * 20, peer * 20, "us", 1.5)
    _parsing()
    _arenas()
