"""ONNX's random ops: their distributions, seeds and state."""

import numpy as np
import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import backend, load
from onnx_text import parse, write

NORMAL = parse(
    "g (float[n] x) => (float[] a, float[] b) { a = RandomNormalLike(x) b = RandomNormalLike(x) }"
)
X = np.zeros(5, "f")


@pytest.mark.parametrize(
    ("node", "mean", "deviation"),
    [
        ("RandomUniform<shape=[9000], low=2.0, high=8.0>()", 5, 3**0.5),
        ("RandomUniformLike(x)", 0.5, 12**-0.5),
        ("RandomNormal<shape=[9000], mean=-1.0, scale=2.0, seed=3.0>()", -1, 2),
        ("RandomNormalLike(x)", 0, 1),
        ("Bernoulli(x)", 0.2, 0.4),
        ("Dropout(x, half, yes)", 0.2, 0.2),
        ("Multinomial<sample_size=9000>(logits)", 1.5, 0.75**0.5),
    ],
)
def test_the_distribution(node, mean, deviation):
    constants = "float half = {0.5}, bool yes = {1}, float[1,4] logits = {0, -99, 1.0986, -99}"
    model = parse(f"g (float[n] x) => (float[] y) <{constants}> {{ z = {node} y = Cast<to=1>(z) }}")
    (y,) = backend.prepare(model).run(np.full(9000, 0.2, "f"))
    assert y.mean() == pytest.approx(mean, abs=0.04 * deviation)
    assert y.std() == pytest.approx(deviation, rel=0.04)


def test_each_op_run_and_seed_draws_other_numbers():
    def two_runs(seed):
        prepared = backend.prepare(NORMAL, seed=seed)
        return np.concatenate([*prepared.run(X), *prepared.run(X)]).tolist()

    assert two_runs(1) == two_runs(1) and len({*two_runs(1), *two_runs(2)}) == 40


def test_the_caller_can_hold_the_state(tmp_path):
    state = np.uint64([5, 0])
    module = load(write(tmp_path, NORMAL), {"n": 5})
    loaded = rt.compile(module.functions["main"]).run({"x": X, "random_state": state})
    a, _ = backend.prepare(NORMAL).run(X, random_state=state)
    assert a.tolist() == loaded["a"].tolist()
    assert state.tolist() == loaded["random_state"].tolist() == [5, 20]


def test_a_bad_seed_or_state():
    with pytest.raises(rt.ModelError, match="a seed is an integer from 0"):
        backend.prepare(NORMAL, seed=-1)
    with pytest.raises(rt.RunError, match=r"'random_state': expected uint64\[2\]"):
        backend.prepare(NORMAL).run(X, random_state=np.zeros(2))
    with pytest.raises(rt.RunError, match="can be written to"):
        backend.prepare(NORMAL).run(X, random_state=np.broadcast_to(np.uint64(0), 2))
