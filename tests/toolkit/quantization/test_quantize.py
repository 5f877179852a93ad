import importlib
import math

import numpy as np
import onnx
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_ops.onnx import export
from nodegen_toolkit.quantization import Profile, Report, calibrate, quantize
from onnx_text import peer
from single_op import floats
from toolkit.quantization.networks import (
    HELD_OUT,
    IMAGES,
    dense_layer,
    error,
    parameters,
    residual_network,
    weights,
)


@pytest.fixture(scope="module")
def network():
    return residual_network()


@pytest.fixture(scope="module")
def profile(network):
    return calibrate(network, IMAGES)


def test_the_result_is_close_runs_on_integers_and_leaves_the_original_alone(network):
    before = str(network.module)
    quantized = quantize(network, IMAGES)
    assert str(network.module) == before
    assert (quantized.inputs, quantized.outputs) == (network.inputs, network.outputs)
    assert 0 < error(network, quantized, HELD_OUT) < 0.02
    found = kinds(rt.compile(quantized))
    assert [found.count(each) for each in ("Quantize", "Dequantize", "Lookup")] == [1, 1, 1]
    assert [found.count(each) for each in ("ConvolutionInteger", "MatMulInteger")] == [3, 1]
    assert "QuantizedAdd" in found and {"Mul", "Relu", "Max"}.isdisjoint(found)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"method": "percentile"}, 0.02),
        ({"method": "error"}, 0.02),
        ({"scheme": "symmetric"}, 0.03),
        ({"scheme": "power_of_two"}, 0.04),
        ({"per_channel": False}, 0.03),
        ({"weights_only": 8}, 0.01),
        ({"weights_only": 4, "block_size": 16}, 0.15),
        ({"weights_only": 4, "scheme": "symmetric"}, 0.15),
    ],
    ids=str,
)
def test_each_option_gives_a_close_model_that_onnxruntime_runs(
    network, profile, tmp_path, options, limit
):
    quantized = quantize(network, profile=profile, **options)
    assert 0 < error(network, quantized, HELD_OUT) < limit
    export(quantized, tmp_path / "q.onnx")
    onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)
    ours = rt.compile(quantized).run(HELD_OUT)["logits"]
    theirs = peer(tmp_path / "q.onnx", HELD_OUT)["logits"]
    assert np.linalg.norm(theirs - ours) < 0.01 * np.linalg.norm(ours)


def test_schemes_give_the_scales_that_they_name():
    layer, samples = dense_layer([[1], [1]]), {"x": np.float32([[-1, 0], [2, 4.1]])}

    def of(scheme):
        quantized = quantize(layer, samples, scheme=scheme, method="range", equalize=False)
        ((scale, zero),) = parameters(quantized)
        return pytest.approx(float(scale)), int(zero), zero.dtype

    assert of("asymmetric") == (0.02, 50, np.uint8)
    assert of("symmetric") == (4.1 / 127, 0, np.int8)
    assert of("power_of_two") == (1 / 16, 0, np.int8)


def test_every_scale_is_a_power_of_two_or_one_to_a_tensor(network, profile):
    powers = quantize(network, profile=profile, scheme="power_of_two")
    assert all((np.frexp(scale)[0] == 0.5).all() for scale, _ in parameters(powers, "Dequantize"))
    assert any(scale.size > 1 for scale, _ in parameters(powers, "Dequantize"))
    whole = quantize(network, profile=profile, per_channel=False)
    assert all(scale.size == 1 for scale, _ in parameters(whole, "Dequantize"))


def test_methods_treat_rare_large_elements_as_they_say():
    x = np.random.default_rng(0).laplace(size=(400, 500)).astype(np.float32)
    layer = dense_layer(np.ones((500, 1)))
    profile = calibrate(layer, {"x": x}, equalize=False)
    assert profile.ranges["x"] == (x.min(), x.max())

    def scale_of(**options):
        return float(
            parameters(quantize(layer, profile=profile, scheme="symmetric", **options))[0][0]
        )

    def squared_error(scale):
        return np.mean((np.clip(np.rint(x / scale), -128, 127) * scale - x) ** 2)

    assert scale_of(method="range") * 127 == pytest.approx(np.abs(x).max())
    reach = np.abs(np.percentile(x, [1, 99])).max()
    assert scale_of(method="percentile", percentile=99) * 127 == pytest.approx(reach, rel=0.02)
    least = min(map(squared_error, np.linspace(0.03, 0.12, 40)))
    assert squared_error(scale_of(method="error")) < 1.03 * least < squared_error(scale_of())


@pytest.mark.parametrize(("bits", "dtype"), [(8, "int8"), (4, "int4")])
def test_weights_alone_need_no_samples_and_tables_count(bits, dtype):
    g = new_builder()
    rows = g.gather(weights(g, "table", 50, 40), g.placeholder("ids", "int64", [3]))
    g.save("y", g.matmul(weights(g, "left", 20, 3), g.matmul(rows, weights(g, "right", 40, 9))))
    quantized = quantize(g.function, weights_only=bits)
    program = rt.compile(quantized)
    found = {each.size: each.dtype.name for each in program.ir.constants}
    assert [found[size] for size in (2000, 60, 360)] == [dtype] * 3
    assert "Quantize" not in kinds(program) and program.activation_bytes < 2000 * 4
    assert error(g.function, quantized, {"ids": np.int64([0, 49, 7])}) < 3 / 2**bits


def test_weights_of_a_single_block_export(tmp_path):
    layer, feeds = dense_layer(floats(32, 1), [20]), {"x": floats(1, 32)}
    export(quantized := quantize(layer, weights_only=4), tmp_path / "q.onnx")
    expected = rt.compile(quantized).run(feeds)["y"]
    np.testing.assert_allclose(peer(tmp_path / "q.onnx", feeds)["y"], expected, 0.01)


@pytest.mark.parametrize(
    ("names", "left"),
    [(["norm"], 1), ("outer", 1), (["stem", "inner"], 2), (["Convolution"], 3), (["Gelu"], 0)],
)
def test_ops_are_kept_in_float_by_name_or_kind(network, profile, names, left):
    program = rt.compile(quantize(network, profile=profile, keep_float=names))
    assert [kinds(program).count(each) for each in ("PackedConvolution", "ConvolutionInteger")] == [
        left,
        3 - left,
    ]


def test_a_saved_profile_gives_the_same_function(network, profile, tmp_path):
    profile.save(tmp_path / "profile.json")
    again = quantize(
        network, IMAGES, profile=Profile.load(tmp_path / "profile.json"), method="error"
    )
    first = quantize(network, IMAGES, method="error")
    export(again, tmp_path / "again.onnx")
    export(first, tmp_path / "first.onnx")
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "first.onnx").read_bytes()


def test_the_report_has_the_worst_node_first_and_true_errors():
    g, samples = new_builder(), {"x": floats(1, 16, 32)}
    x, matrix = g.placeholder("x", "float32", (16, 32)), floats(32, 32)
    # One huge weight that meets a zero leaves few levels for the others.
    matrix[0], samples["x"][..., 0] = 200, 0
    g.save("good", g.matmul(x, weights(g, "good", 32, 32), name="sound"))
    g.save("bad", g.matmul(x, g.constant("bad", matrix), name="spoilt"))
    quantized = quantize(g.function, samples, equalize=False, report=(report := Report()))
    assert [(each.name, each.kind) for each in report.nodes] == [
        ("spoilt", "MatMul"),
        ("sound", "MatMul"),
    ]
    assert report.nodes[0].own == report.nodes[0].total == report.outputs["bad"] > 0.2
    assert report.outputs["good"] == pytest.approx(
        error(g.function, quantized, {"x": samples["x"][0]}), 1e-3
    )
    assert report.table(1).splitlines()[1].endswith("spoilt (MatMul)") and "1 more" in report.table(
        1
    )


def test_a_nodes_own_error_leaves_out_those_before_it(network):
    quantize(network, IMAGES, scheme="power_of_two", report=(report := Report()))
    (outer,) = [each for each in report.nodes if each.name == "outer"]
    assert 0 < outer.own < outer.total


def test_progress_counts_each_task_up_to_its_end(network):
    seen = {}
    quantize(
        network,
        IMAGES,
        report=Report(),
        progress=lambda task, *at: seen.setdefault(task, []).append(at),
    )
    assert list(seen) == ["calibrating", "rounding", "quantizing", "measuring errors"]
    assert seen["calibrating"] == [(done, 12) for done in range(13)]
    assert all(steps[0][0] == 0 and steps[-1][0] == steps[-1][1] for steps in seen.values())


def test_equalizing_saves_small_channels_from_a_large_one(tmp_path):
    x, matrix = floats(64, 32), floats(32, 8)
    x[:, 0] *= 100
    matrix[0] /= 100
    layer, feeds = dense_layer(matrix), {"x": x[:1]}
    calibrate(layer, {"x": x}).save(tmp_path / "p.json")
    equalized = quantize(layer, profile=Profile.load(tmp_path / "p.json"))
    assert (
        error(layer, equalized, feeds)
        < error(layer, quantize(layer, {"x": x}, equalize=False), feeds) / 5
    )


def test_the_bias_makes_up_for_what_rounded_weights_do_to_the_mean():
    matrix = np.full((100, 1), 0.4 / 127)
    matrix[0] = 1
    x = np.float32([[0] + [1] * 99])
    quantized = quantize(dense_layer(matrix, [0]), {"x": x}, equalize=False)
    assert rt.compile(quantized).run({"x": x})["y"] == pytest.approx(99 * 0.4 / 127, 1e-3)


def test_dead_channels_and_tensors_of_zeros_stay_right():
    layer = dense_layer([[1, 1e-30, 0], [1, 0, 0]], [0, 5, -3])
    for x in (np.float32([[1, 2]]), np.float32([[0, 0]])):
        program = rt.compile(quantize(layer, {"x": x}))
        np.testing.assert_allclose(program.run({"x": x})["y"], [[x.sum(), 5, -3]], 0.01, 1e-6)
        assert [inst.operands[0].dtype for inst in program.ir.body if inst.kind == "Add"] == [
            np.int32
        ]


def test_attention_a_packs_curve_and_float16(make_pack):
    spec = "nodes: {Bump: {base: unary, compute: exp(-input * input)}}"
    builder = importlib.import_module(make_pack("curved", spec)).GraphBuilder
    for dtype in (np.float32, np.float16):
        g, samples = new_builder(builder), {"x": floats(16, 6, 8).astype(dtype)}
        x = g.placeholder("x", dtype, (6, 8))
        matrix = g.constant("w", (floats(8, 8) / math.sqrt(8)).astype(dtype))
        keys = g.bump(g.matmul(x, matrix))
        g.save("y", g.matmul(g.softmax(g.matmul(x, keys, transpose_rhs=True)), keys))
        quantized = quantize(g.function, samples)
        assert 0 < error(g.function, quantized, {"x": samples["x"][0]}) < 0.05
        found = kinds(rt.compile(quantized))
        assert "Bump" not in found and found.count("MatMulInteger") == 3 * (dtype is np.float32)


def test_a_packs_op_that_only_moves_elements_runs_on_levels(make_pack):
    spec = """\
    bases:
      rows: {types: {T: number}, inputs: {input: "T[m, n]"}, results: {result: "T[m, n]"}}
    nodes:
      Roll: {base: rows, element: "result[i, j] = input[i, (j + 1) % n]"}
      Gate: {base: rows, element: "result[i, j] = input[i, j] if input[i, 0] > 1 else input[i, 0]"}
    """
    builder = importlib.import_module(make_pack("rolling", spec)).GraphBuilder
    for method, dtype in [("roll", np.int8), ("gate", np.float32)]:
        g, samples = new_builder(builder), {"x": floats(16, 6, 8)}
        matrix = g.constant("w", floats(8, 8) / math.sqrt(8))
        between = getattr(g, method)(g.matmul(g.placeholder("x", "float32", (6, 8)), matrix))
        g.save("y", g.matmul(between, matrix))
        quantized = quantize(g.function, samples)
        assert 0 < error(g.function, quantized, {"x": samples["x"][0]}) < 0.05
        (inst,) = [each for each in rt.compile(quantized).ir if each.kind == method.title()]
        assert inst.result.dtype.itemsize == np.dtype(dtype).itemsize


def test_a_quantized_function_is_not_quantized_again(network, profile):
    once = quantize(network, profile=profile)
    with pytest.warns(UserWarning, match="it has no convolution or matrix product of floats"):
        twice = quantize(once, IMAGES)
    assert error(once, twice, HELD_OUT) == 0
