"""Batch normalizations in a training step, against NumPy and finite differences."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder

RANDOM = np.random.default_rng(0)
START = {
    "w": RANDOM.normal(size=(2, 3, 1, 1)),
    "scale": np.array([1.5, -0.5]),
    "bias": np.array([0.2, 0.1]),
    "mean": np.array([0.3, -1.0]),
    "variance": np.array([2.0, 0.5]),
}


def network(dtype):
    g = new_builder()
    x = g.placeholder("x", dtype, (rt.Dim("batch", example=4), 3, 2, 2))
    w, *others = (
        g.placeholder(name, dtype, array.shape, trainable=name not in ("mean", "variance"))
        for name, array in START.items()
    )
    y = g.batch_normalization(g.convolution(x, w), *others)
    loss = g.sum(g.sin(y), range(4))
    g.save("loss", loss)
    return g, loss


def features(state, x):
    """With a column for each channel."""
    return np.einsum("nchw,mc->nhwm", x, state["w"][..., 0, 0]).reshape(-1, 2)


def plain_loss(state, x, by_batch=True):
    y = features(state, x)
    mean, variance = (y.mean(0), y.var(0)) if by_batch else (state["mean"], state["variance"])
    return np.sin((y - mean) / np.sqrt(variance + 1e-5) * state["scale"] + state["bias"]).sum()


def plain_step(state, x):
    y, after = features(state, x), {}
    for name in ("w", "scale", "bias"):
        nudges = 1e-6 * np.eye(state[name].size).reshape(-1, *state[name].shape)
        losses = [[plain_loss(state | {name: state[name] + n}, x) for n in (d, -d)] for d in nudges]
        slopes = np.array([(up - down) / 2e-6 for up, down in losses])
        after[name] = state[name] - 0.01 * slopes.reshape(state[name].shape)
    after["mean"] = 0.8 * state["mean"] + 0.2 * y.mean(0)
    after["variance"] = 0.8 * state["variance"] + 0.2 * y.var(0, ddof=1)
    return after


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_the_step_uses_the_batch_and_the_function_the_running_statistics(backend):
    g, loss = network("float32")
    program = rt.compile(g.differentiate(loss, 0.01, statistics_momentum=0.2), backend)
    state, bindings = START, rt.Bindings({name: np.float32(a) for name, a in START.items()})
    random = np.random.default_rng(1)
    for batch in (4, 2, 5):
        x = random.standard_normal((batch, 3, 2, 2), np.float32) + 1
        assert program.run({"x": x}, bindings)["loss"] == pytest.approx(plain_loss(state, x), 1e-4)
        state = plain_step(state, x)
    for name, array in state.items():
        np.testing.assert_allclose(bindings[name], array, 1e-5, 1e-6)
    found = rt.compile(g.function).run({"x": x}, bindings)["loss"]
    assert found == pytest.approx(plain_loss(state, x, by_batch=False), 1e-4)
    assert program.compilations == 1
    if backend == "c":
        assert {program.executor.engine(inst) for inst in program.ir.body} == {"c"}


def test_without_a_momentum_the_statistics_stay_fixed():
    g, loss = network("float64")
    x, bindings = np.ones((2, 3, 2, 2)), rt.Bindings(START)
    found = rt.compile(g.differentiate(loss, 0.01)).run({"x": x}, bindings)["loss"]
    assert found == pytest.approx(plain_loss(START, x, by_batch=False))
    np.testing.assert_array_equal(bindings["mean"], START["mean"])


def layer(g):
    scale = g.placeholder("scale", "float64", (1,), trainable=True)
    mean, variance = (g.placeholder(name, "float64", (1,)) for name in ("mean", "variance"))
    return g.placeholder("x", "float64", (rt.Dim("batch"), 1)), [scale, scale, mean, variance]


@pytest.mark.parametrize(("again", "mean", "variance"), [(True, 2.5, 1.75), (False, 1, 1.5)])
def test_a_layer_moves_its_statistics_each_time_that_it_runs(again, mean, variance):
    g = new_builder()
    x, others = layer(g)
    loss, later = g.sum(g.batch_normalization(x, *others), [0, 1]), g.add(x, 2)
    with g.predicated(g.placeholder("again", "bool", ())):
        second = g.batch_normalization(later, *others)
    g.save("second", second)
    program = rt.compile(g.differentiate(loss, 0, statistics_momentum=0.5))
    bindings = rt.Bindings({"scale": [1.0], "mean": [0.0], "variance": [1.0]})
    program.run({"x": np.array([[1.0], [3.0]]), "again": np.bool_(again)}, bindings)
    assert (bindings["mean"], bindings["variance"]) == (mean, variance)
    with pytest.raises(rt.SizeError, match="values_per_channel > 1"):
        program.run({"x": np.array([[1.0]]), "again": np.bool_(again)}, bindings)


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_statistics_move_in_the_order_of_the_layers_and_not_of_the_loss(backend):
    g = new_builder()
    x, others = layer(g)
    first, second = (g.batch_normalization(each, *others) for each in (x, g.add(x, 2)))
    step = g.differentiate(g.mse_loss(second, first), 0, statistics_momentum=0.5)
    bindings = rt.Bindings({"scale": [1.0], "mean": [0.0], "variance": [1.0]})
    rt.compile(step, backend).run({"x": np.array([[1.0], [3.0]])}, bindings)
    assert bindings["mean"] == (0 * 0.5 + 2 * 0.5) * 0.5 + 4 * 0.5


def test_statistics_inside_a_branch_are_refused_unless_they_are_constants():
    body, g = new_builder(), new_builder()
    x, others = layer(body)
    body.save("y", body.batch_normalization(x, *others))
    x, others = layer(g)
    condition, one = g.placeholder("c", "bool", ()), g.constant("one", [1.0])

    def step(*statistics):
        arguments = [others[0], *statistics, g.batch_normalization(x, *others)]
        (y,) = g.branch(condition, arguments, then_branch=body.function, else_branch=body.function)
        return g.differentiate(g.sum(y, [0, 1]), 0.1, statistics_momentum=0.1)

    with pytest.raises(rt.GraphError, match="cannot keep running statistics inside If"):
        step(*others[2:])
    assert {"mean", "variance"} <= step(one, one).outputs.keys()


def test_statistics_that_cannot_be_kept():
    g = new_builder()
    x, (scale, bias, mean, variance) = layer(g)
    half = g.batch_normalization(x, scale, bias, mean, g.constant("one", [1.0]))
    with pytest.raises(rt.GraphError, match="both the mean and the variance"):
        g.differentiate(g.sum(half, [0, 1]), 0.1, statistics_momentum=0.1)
    g.save(mean, variance)
    whole = g.batch_normalization(x, scale, bias, mean, variance)
    with pytest.raises(rt.GraphError, match=r"already writes to .*mean"):
        g.differentiate(g.sum(whole, [0, 1]), 0.1, statistics_momentum=0.1)
