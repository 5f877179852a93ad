"""The random ops: their distributions, and the state that the caller holds."""

import numpy as np
import pytest
from scipy import stats

import nodegen_runtime as rt
from helpers import new_builder, run


def state(seed, count=0):
    return np.array([seed, count], np.uint64)


@pytest.mark.parametrize(
    ("method", "law"), [("random_uniform", "uniform"), ("random_normal", "norm")]
)
def test_the_distribution(method, law):
    first, second = (
        run(lambda g, state: getattr(g, method)(state, [20_000])[0], state(seed)) for seed in (1, 2)
    )
    assert stats.kstest(first, law).pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.03


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_a_bound_state_goes_on_where_the_last_run_stopped(backend):
    g = new_builder()
    held = g.placeholder("state", "uint64", (2,))
    numbers, following = g.random_uniform(held, [3])
    g.save("numbers", numbers)
    g.save(held, following)
    program, bindings = rt.compile(g.function, backend), rt.Bindings()
    bindings["state"] = state(7)
    found = np.concatenate([program.run({}, bindings)["numbers"] for _ in range(4)])
    at_once = run(lambda g, state: g.random_uniform(state, [12])[0], state(7))
    assert found.tolist() == at_once.tolist() and bindings["state"].tolist() == [7, 12]


def test_dropout_keeps_the_mean_and_passes_gradients_through_the_same_mask():
    def build(g, x, state):
        result, mask, _ = g.dropout(x, 0.25, state)
        return result, mask, *g.gradients(g.sum(result, [0]), [x])

    result, mask, grad = run(build, np.full(20_000, 3, "f"), state(0))
    assert mask.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(result, mask * 4, 1e-6)
    np.testing.assert_allclose(grad, mask * 4 / 3, 1e-6)
