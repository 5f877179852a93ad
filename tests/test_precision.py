"""The rules of docs/reference/precision.md on the standard ops, for each engine."""

import math
from dataclasses import replace
from random import Random

import ml_dtypes
import numpy as np
import pytest

import nodegen_ops
import nodegen_runtime as rt
from helpers import kinds, new_builder, run
from nodegen.testing import edges
from nodegen.testing.cases import case_of
from nodegen.testing.draws import Drawer
from nodegen.testing.gradients import GradientCheck
from nodegen.testing.running import Engine
from nodegen_toolkit import text
from wide_graphs import standard_ops

BFLOAT16 = ml_dtypes.bfloat16
ENGINES = pytest.mark.parametrize(
    "engine", [{"optimize": False}, {}, {"backend": "c"}], ids=["plain", "optimized", "c"]
)


def gradient(op, *weights):
    def build(g, x):
        y = op(g, x)
        y = g.mul(y, g.constant("w", np.array(weights, x.dtype))) if weights else y
        return g.gradients(g.sum(y, range(y.ndim)), [x])[0]

    return build


def layer_normalization(g, x):
    return g.layer_normalization(x, g.splat(x.shape[-1:], 1, x.dtype))


def in_float32(case):
    arrays = {
        n: a.astype(np.float32) if a.dtype == np.float16 else a for n, a in case.arrays.items()
    }
    weights = {name: array.astype(np.float32) for name, array in case.weights.items()}
    return replace(case.holding(arrays), weights=weights)


def has_float32_twin(op):
    is_plain = not op.side_effects and all(member.type != "dtype" for member in op.members)
    return is_plain and "float16" in op.types.get("T", ())


@pytest.mark.parametrize(
    "op", list(filter(has_float32_twin, standard_ops())), ids=lambda op: op.name
)
def test_a_16_bit_op_and_its_gradient_are_the_float32_ones_rounded_once(op):
    rng, engine = Random(op.name), Engine(None)
    drawer, compared = Drawer("nodegen_ops", op, rng), 0
    for _ in range(12):
        # A fused activation is a second op, which rounds again.
        plain = (
            {"fused_activation": "none", "fused_activation_args": ()} if op.fused_activation else {}
        )
        draft = drawer.draw(plain, {"T": "float16"})
        case, _ = next(engine.workable(case_of("nodegen_ops", op, draft), rng), (None, None))
        if case is None:
            continue
        case = rng.choice([edges.ordinary, edges.large])(case, rng)
        for each in filter(None, [case, GradientCheck(op, rng, engine).weighted(case)]):
            found, wide = engine(each), engine(in_float32(each))
            for name, array in found.items():
                with np.errstate(all="ignore"):
                    expected = wide[name].astype(array.dtype)
                # Rounding a float64 sum by way of float32 can move its last place.
                np.testing.assert_allclose(array, expected, 1e-3, 1e-7, err_msg=name)
                moved = (array != expected) & (array == array)
                assert moved.sum() <= 1 + array.size // 50, name
                compared += 1
    assert compared


@ENGINES
def test_gradients_whose_16_bit_intermediates_would_overflow(engine):
    build, x = gradient(layer_normalization, 1, 2, 4), np.float16([300, -300, 1])
    normal = (x - x.mean(dtype=float)) / x.std(dtype=float)
    weights = np.array([1, 2, 4])
    expected = (weights - weights.mean() - normal * (weights * normal).mean()) / x.std(dtype=float)
    np.testing.assert_allclose(run(build, x, **engine), expected, rtol=1e-3)

    build = gradient(lambda g, x: g.gelu(x, "tanh"))
    assert run(build, np.float16([700, -700]), **engine).tolist() == [1, 0]
    assert run(build, np.float32([1e30, -1e30]), **engine).tolist() == [1, 0]


@ENGINES
@pytest.mark.parametrize("x", [np.array([258, 300], BFLOAT16), np.float32([2**24 + 2, 1e30])])
def test_the_gradient_of_silu_does_not_cancel(x, engine):
    assert run(gradient(lambda g, x: g.silu(x)), x, **engine).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("op", "x", "slope"),
    [
        ("sigmoid", 30, math.exp(-30)),
        ("tanh", -15, 4 * math.exp(-30)),
        ("elu", -30, math.exp(-30)),
        ("expm1", -30, math.exp(-30)),
        ("atanh", 1 - 2**-20, 1 / (2**-19 - 2**-40)),
        ("acosh", 1e30, 1e-30),
    ],
)
def test_nor_do_the_gradients_of_other_curves_in_their_tails(op, x, slope):
    found = run(gradient(lambda g, x: getattr(g, op)(x)), np.float32([x]))
    np.testing.assert_allclose(found, slope, rtol=1e-5)


def test_a_lowering_that_only_moves_elements_is_not_widened():
    g = new_builder()
    x = g.placeholder("x", "float16", (4, 3))
    y = g.pad(g.flip(x, [0]), [1, 0, 0, 0], "edge")
    g.save("dx", g.matmul(y, y, True))
    assert "ConvertTo" not in kinds(rt.compile(g.function, optimize=False))


@ENGINES
def test_the_mean_of_a_large_image_after_a_convolution(engine):
    def build(g, x):
        identity = g.constant("w", np.eye(2, dtype=np.float32).reshape(2, 2, 1, 1))
        return g.mean(g.convolution(x, identity), [2, 3])

    found = run(build, np.full((1, 2, 2048, 2048), 0.1, np.float32), **engine)
    np.testing.assert_allclose(found, 0.1, rtol=1e-6)


N = 300_000
LONG_SUMS = {
    "sum": (lambda g, x: g.sum(x, [0]), N / 10),
    "cumsum": (lambda g, x: g.slice(g.cumsum(x, 0), [N - 1, 0], [N, 2]), N / 10),
    "matmul": (lambda g, x: g.matmul(x, x, True), N / 100),
    "softmax": (lambda g, x: g.softmax(x, 0), 1 / N),
    "softmax of rows": (lambda g, x: g.softmax(g.transpose(x, [1, 0])), 1 / N),
    "log_softmax": (lambda g, x: g.log_softmax(g.transpose(x, [1, 0])), -math.log(N)),
    "adaptive": (lambda g, x: g.adaptive_avg_pool(g.reshape(x, [1, N, 2]), [1], "NHWC"), 0.1),
    "convolution": (
        lambda g, x: g.convolution(*[g.reshape(x, [1, 500, 1200])] * 2, layout="NHWC"),
        N / 50,
    ),
    "scatter": (
        lambda g, x: g.scatter_data(g.splat([1, 2], 0), g.splat([N, 1], 0, "int64"), x, True),
        N / 10,
    ),
    "lengths": (
        lambda g, x: g.sparse_lengths_sum(x, g.splat([N], 0, "int64"), g.splat([1], N, "int64")),
        N / 10,
    ),
}


@ENGINES
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_do_not_drift(name, engine):
    build, expected = LONG_SUMS[name]
    found = run(build, np.full((N, 2), 0.1, np.float32), **engine)
    np.testing.assert_allclose(found, expected, rtol=3e-5)


@ENGINES
def test_layer_normalization_of_rows_with_little_or_no_deviation(engine):
    x = np.full(262_144, 100.1, np.float32)
    x[:16] += 1
    expected = (x - x.mean(dtype=float)) / math.sqrt(x.var(dtype=float) + 1e-5)
    np.testing.assert_allclose(run(layer_normalization, x, **engine), expected, rtol=1e-5)
    assert not run(layer_normalization, np.full(768, 1234.567, np.float32), **engine).any()


@ENGINES
def test_means_and_deviations_at_the_end_of_the_range(engine):
    def build(g, x):
        rows = g.reshape(g.abs(x), [1, 4, 1])
        pooled = g.avg_pool(rows, [4], layout="NHWC")
        return [g.mean(rows, [1]), pooled, layer_normalization(g, x)]

    mean, pooled, normal = run(build, np.float32([3e38, -3e38, 3e38, -3e38]), **engine)
    np.testing.assert_allclose([mean.item(), pooled.item()], 3e38, rtol=1e-6)
    np.testing.assert_allclose(normal, [1, -1, 1, -1], rtol=1e-6)


@ENGINES
@pytest.mark.parametrize("is_swapped", [False, True])
def test_ties_share_the_gradient(is_swapped, engine):
    def softplus(g, x):
        larger = g.maximum(0, x) if is_swapped else g.maximum(x, 0)
        return g.add(larger, g.log1p(g.exp(g.neg(g.abs(x)))))

    assert run(gradient(softplus), np.float32([0]), **engine).tolist() == [0.5]
    assert run(gradient(lambda g, x: g.minimum(x, 1)), np.float32([1]), **engine).tolist() == [0.5]


@ENGINES
def test_any_byte_but_zero_is_true(engine):
    mask = np.uint8([0, 255]).view(bool)

    def build(g, x):
        constant = g.constant("mask", mask)
        return [
            g.convert_to(x, "float32"),
            g.logical_xor(x, True),
            g.eq(x, constant),
            g.eq(x, True),
        ]

    found = [array.tolist() for array in run(build, mask, **engine)]
    assert found == [[0, 1], [True, False], [True, True], [False, True]]


@ENGINES
@pytest.mark.parametrize(("number", "dtype"), [(2**53 + 1, "int64"), (2**64 - 1, "uint64")])
def test_a_long_integer_in_a_float_member_stays_exact(number, dtype, engine, tmp_path):
    g = new_builder()
    x = g.placeholder("x", dtype, (2000,))
    g.save("filled", g.splat([1], number, dtype))
    g.save("sum", g.add(x, g.splat([2000], number, dtype)))
    g.save("padded", g.pad(x, [1, 0], value=number))
    nodegen_ops.onnx.save(g.function.module, tmp_path / "saved.onnx")
    stored = nodegen_ops.onnx.load(tmp_path / "saved.onnx")
    printed = text.loads(text.dumps(g.function.module), [nodegen_ops])
    for module in (g.function.module, stored, printed):
        found = rt.compile(module.functions["main"], **engine).run({"x": np.zeros(2000, dtype)})
        assert [array[0].item() for array in found.values()] == [number] * 3


@pytest.mark.parametrize("dtype", ["bfloat16", "float32", "float64"])
def test_and_fills_a_float_tensor_as_a_float(dtype):
    assert run(lambda g: g.splat([1], 2**64 - 1, dtype), optimize=False).item() == 2.0**64
