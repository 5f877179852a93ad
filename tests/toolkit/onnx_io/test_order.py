"""Nodes may come in any order."""

import numpy as np
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

import nodegen_runtime as rt
from nodegen_ops.onnx import backend
from onnx_text import parse, peer, random_feeds

X = np.float32([1, 2])


def test_a_model_that_onnxruntime_converted_to_float16():
    text = """g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1,2,3,4}> {
        a = MatMul(x, w) y = Relu(a)
    }"""
    model = convert_float_to_float16(parse(text), keep_io_types=True)
    assert model.graph.node[0].op_type != "Cast"
    feeds = random_feeds(model)
    np.testing.assert_allclose(backend.run_model(model, feeds)[0], peer(model, feeds)["y"], 2e-3)


def test_subgraphs_and_functions():
    """The branch reads `late` from outside, and has a `t` of its own."""
    text = """g (float[2] x) => (float[] y) <bool yes = {1}> {
        y = local.F(t)
        t = If<then_branch = a () => (float[] u) { u = Neg(t) t = Mul(late, x) },
               else_branch = b () => (float[] e) { e = Identity(x) }>(yes)
        late = Add(x, x)
    }
    <domain: "local", opset_import: ["": 21]> F (x) => (y) { y = Add(a, x) a = Mul(x, x) }"""
    assert backend.run_model(parse(text, local=1), [X])[0].tolist() == [2, 56]


def test_a_long_chain_backwards():
    nodes = " ".join(f"v{i + 1} = Identity(v{i})" for i in reversed(range(10_000)))
    model = parse(f"g (float[2] v0) => (float[] v10000) {{ {nodes} }}")
    assert backend.run_model(model, [X])[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Neg(b) b = Add(x, b)",
        "y = Neg(b) b = Add(x, c) c = Neg(b)",
        """y = Neg(b) b = If<then_branch = t () => (float[] u) { u = Neg(b) },
                             else_branch = e () => (float[] v) { v = Neg(x) }>(yes)""",
    ],
)
def test_a_cycle_is_an_error(nodes):
    with pytest.raises(rt.ModelError, match=r"cycle: \w+'s output 'b' depends on itself"):
        backend.prepare(parse(f"g (float[2] x) => (float[] y) <bool yes = {{1}}> {{ {nodes} }}"))


def test_a_name_that_nothing_defines():
    with pytest.raises(rt.ModelError, match="nothing defines 'z'"):
        backend.prepare(parse("g (float[2] x) => (float[] y) { y = Add(x, z) }"))
