"""Products in loops and branches."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_ops.onnx import export, load
from nodegen_runtime.graph.body import bodies_in
from nodegen_toolkit.copies import private_copy
from nodegen_toolkit.quantization import Profile, Report, bodies, calibrate, quantize
from onnx_text import peer
from single_op import floats
from toolkit.quantization.networks import error, weights


def kinds_in_bodies(function):
    """The ops of all bodies, after the optimizer has made integer ops."""
    rt.run_passes(copy := private_copy(function), ["simplify", "integer"])
    return [node.kind for body in bodies_in(copy.nodes) for node in body.function.nodes]


def recurrent(tmp_path, op, gates, steps):
    arrays = [floats(2, gates * 32, size, seed=size) / np.float32(6) for size in (16, 32)]
    node = onnx.helper.make_node(
        op, ["x", "w", "r"], ["y"], hidden_size=32, direction="bidirectional"
    )
    x, y = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["steps", *shape])
        for name, shape in (("x", [2, 16]), ("y", [2, 2, 32]))
    )
    graph = onnx.helper.make_graph(
        [node], op, [x], [y], map(onnx.numpy_helper.from_array, arrays, "wr")
    )
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9
    )
    onnx.save(model, tmp_path / "float.onnx")
    return load(tmp_path / "float.onnx", {"steps": steps}).functions["main"]


@pytest.mark.parametrize(("op", "gates", "products"), [("LSTM", 4, 2), ("GRU", 3, 4)])
def test_recurrent_weights_of_any_length(tmp_path, op, gates, products):
    function, report = recurrent(tmp_path, op, gates, rt.Dim("steps")), Report()
    quantized = quantize(function, {"x": floats(4, 12, 2, 16)}, report=report)
    assert not report.floats and "Scan" in [each.kind for each in report.nodes]
    found = kinds_in_bodies(quantized)
    assert found.count("MatMulInteger") == products and "MatMul" not in found
    export(quantized, tmp_path / "q.onnx")
    feeds = {"x": floats(20, 2, 16, seed=3)}
    exact = peer(tmp_path / "float.onnx", feeds)["y"]
    for y in (rt.compile(quantized).run(feeds)["y"], peer(tmp_path / "q.onnx", feeds)["y"]):
        assert 0 < np.linalg.norm(y - exact) < 0.04 * np.linalg.norm(exact)


def nested(rows=4):
    """A loop whose body branches on its step, and reads a size of its caller's."""

    def branch(name, gain):
        g = new_builder()
        x, w = g.placeholder("x", "float32", (rows, 16)), g.placeholder("w", "float32", (16, 16))
        g.save("y", g.tanh(g.matmul(g.mul(x, gain), w, name=name)))
        return g.function

    g = new_builder()
    step, x = g.placeholder("step", "int64", ()), g.placeholder("x", "float32", (rows, 16))
    w = g.placeholder("w", "float32", (16, 16))
    (y,) = g.branch(
        g.lt(step, 2), [x, w], then_branch=branch("early", 0.5), else_branch=branch("late", 2)
    )
    g.save("goes_on", g.scalar(True, "bool"))
    g.save("next", g.add(y, g.div(g.scalar(1, "float32"), rt.Dim("extra"))))
    body, g = g.function, new_builder()
    count, x = g.placeholder("count", "int64", ()), g.placeholder("x", "float32", (rows, 16))
    g.placeholder("ruler", "float32", (rt.Dim("extra"),))
    g.save(
        "y",
        *g.loop(
            count, g.scalar(True, "bool"), [x], [weights(g, "w", 16, 16)], body=body, name="loop"
        ),
    )
    g.save("z", g.function.module.placeholders["ruler"].result)
    return g.function


def samples(steps):
    return {"count": np.full(9, steps), "x": floats(9, 4, 16), "ruler": floats(9, 5)}


FEEDS = {"count": np.array(3), "x": floats(4, 16, seed=2), "ruler": floats(5)}


@pytest.mark.parametrize("rows", [4, rt.Dim("rows")], ids=str)
@pytest.mark.parametrize("options", [{}, {"weights_only": 8}], ids=str)
def test_nested_bodies_have_their_own_ranges(rows, options, tmp_path):
    function = nested(rows)
    quantized = quantize(function, samples(4), **options)
    assert kinds_in_bodies(quantized).count("MatMulInteger") == (0 if options else 2)
    assert 1e-4 < error(function, quantized, FEEDS) < 0.04
    export(quantized, tmp_path / "q.onnx")
    exact, loaded = rt.compile(function).run(FEEDS)["y"], load(
        tmp_path / "q.onnx", {k: v.shape for k, v in FEEDS.items()}
    )
    (found,) = onnxruntime.InferenceSession(tmp_path / "q.onnx").run(["y"], FEEDS)
    for y in (found, rt.compile(loaded.functions["main"]).run(FEEDS)["y"]):
        assert np.linalg.norm(y - exact) < 0.04 * np.linalg.norm(exact)


def test_a_branch_that_no_sample_takes_stays_in_floats_and_says_so():
    function, report = nested(), Report()
    quantized = quantize(function, samples(2), report=report)
    assert list(report.floats.values()) == ["no sample was seen to run the else_branch of this If"]
    found = kinds_in_bodies(quantized)
    assert (found.count("MatMulInteger"), found.count("MatMul")) == (1, 1)
    assert error(function, quantized, FEEDS) < 0.04


@pytest.mark.parametrize(("name", "left"), [("late", 1), ("loop", 0), ("If", 0)])
def test_a_node_in_a_body_or_a_whole_body_is_kept_in_floats(name, left):
    quantized = quantize(nested(), samples(4), keep_float=name)
    assert kinds_in_bodies(quantized).count("MatMulInteger") == left


def test_a_saved_profile_has_the_bodies(tmp_path):
    calibrate(function := nested(), samples(4)).save(tmp_path / "p.json")
    quantized = quantize(function, profile=Profile.load(tmp_path / "p.json"))
    assert kinds_in_bodies(quantized).count("MatMulInteger") == 2
    assert error(function, quantized, FEEDS) < 0.04


def test_only_so_many_calls_are_kept(monkeypatch):
    monkeypatch.setattr(bodies, "MOST_CALLS", 10)
    profile = calibrate(nested(), samples(6))
    counts = [
        each.counts.sum() for body in profile.bodies.values() for each in body.histograms.values()
    ]
    assert counts and counts == pytest.approx([10 * 4 * 16] * len(counts))
