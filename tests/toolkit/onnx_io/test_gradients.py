"""Gradients through imported ops, at the points where a formula divides zero by zero."""

import numpy as np
import pytest

from nodegen_ops import GraphBuilder
from nodegen_ops.onnx import load
from onnx_text import run_main, write
from single_op import floats, model_of, ours

f32 = np.float32


@pytest.fixture
def gradient(tmp_path):
    """Of the sum of the first output, for the first input."""

    def find(op, inputs, opset, **how):
        module = load(write(tmp_path, model_of(op, inputs, opset, **how)))
        g = GraphBuilder(module.functions["main"])
        (result,) = (node.input for node in g.function.nodes if node.kind == "Save")
        x = module.placeholders["in0"].result
        g.save("gradient", g.gradients(g.sum(result, range(result.ndim)), [x])[0])
        return run_main(module, {"in0": inputs[0]})["gradient"]

    return find


@pytest.mark.parametrize("dtype", [np.float16, f32])
@pytest.mark.parametrize(
    ("op", "how", "at_3_4"),
    [
        ("ReduceL2", {"axes": [2]}, [0.6, 0.8]),
        ("ReduceL1", {"axes": [2]}, [1, 1]),
        ("GlobalLpPool", {}, [0.6, 0.8]),
        ("LpPool", {"kernel_shape": [2], "p": 3}, np.array([9, 16]) / 91 ** (2 / 3)),
        ("LpNormalization", {}, [4 / 125, -3 / 125]),
        ("LpNormalization", {"p": 1}, [0, 0]),
    ],
)
def test_a_norm_has_the_gradient_0_at_a_row_of_zeros(gradient, op, how, at_3_4, dtype):
    found = gradient(op, [np.array([[[0, 0], [3, 4]]], dtype)], 13, **how)
    np.testing.assert_allclose(found, [[[0, 0], at_3_4]], 1e-3, 1e-7)


def test_mean_variance_normalization_of_a_constant(gradient):
    assert not gradient("MeanVarianceNormalization", [f32([2, 2])], 13, axes=[0]).any()


@pytest.mark.parametrize(
    ("op", "how", "x", "slope"),
    [
        ("Celu", {"alpha": 2.0}, 1e4, 1),
        ("Celu", {"alpha": -2.0}, 1e4, 1),
        ("Selu", {"gamma": 3.0}, 1e4, 3),
        ("Mish", {}, 1e4, 1),
        ("Mish", {}, -1e4, 0),
        ("Mish", {}, 0, np.tanh(np.log(2))),
    ],
)
def test_an_overflow_in_the_branch_not_taken_does_no_harm(gradient, op, how, x, slope):
    np.testing.assert_allclose(gradient(op, [f32([x])], 18, **how), slope, 1e-6)


def test_a_running_log_sum_exp_at_ties_and_minus_infinity(gradient):
    found = gradient("LogCumSumExp", [f32([0, 0, -np.inf, 0])], 29)
    np.testing.assert_allclose(found, [1 + 1 + 1 / 3, 1 + 1 / 3, 0, 1 / 3], 1e-6)


def test_a_query_that_sees_no_key(gradient):
    query, key, value = (floats(1, 1, 2, 3, seed=seed).astype(float) for seed in range(3))
    rest, step = [key, value, np.array([[False, False], [True, True]])], 1e-6
    nudges = step * np.eye(6).reshape(6, *query.shape)
    totals = [ours("Attention", [query + each, *rest], 23)[0].sum() for each in (0, *nudges)]
    found = gradient("Attention", [query, *rest], 23)
    np.testing.assert_allclose(found.ravel(), (totals[1:] - totals[0]) / step, atol=1e-5)


def test_what_lies_past_the_end_of_a_sequence(gradient):
    inputs = [f32([[[0.5]], [[np.nan]]]), f32([[[2]]]), f32([[[1]]]), None, np.int32([1])]
    found = gradient("RNN", inputs, 14, hidden_size=1)
    np.testing.assert_allclose(found.ravel(), [2 / np.cosh(1) ** 2, 0], 1e-6)
