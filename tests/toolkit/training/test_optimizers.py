"""Adam, AdamW, clipping and optimizers from packs, against plain loops."""

import pickle
from importlib import import_module

import numpy as np
import pytest

import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder
from nodegen_toolkit import text
from nodegen_toolkit.training import Adam, AdamW, optimizer_state

RANDOM = np.random.default_rng(0)
START = {"w": RANDOM.normal(size=(3, 2)), "b": RANDOM.normal(size=2)}
BATCHES = [RANDOM.normal(size=(rows, 3)) for rows in (5, 2, 7, 3)]
RATES = [0.1, 0.2, 0.05, 0.01]


def regression(dtype="float64", builder=nodegen_ops.GraphBuilder):
    g = new_builder(builder)
    x = g.placeholder("x", dtype, (rt.Dim("rows"), 3))
    w, b = (g.placeholder(name, dtype, a.shape, trainable=True) for name, a in START.items())
    y = g.fully_connected(x, w, b)
    return g, g.sum(g.mul(y, y), [0, 1]), g.placeholder("rate", "float64", ())


def slopes(weights, x):
    y = x @ weights["w"] + weights["b"]
    return {"w": 2 * x.T @ y, "b": 2 * y.sum(0)}


def started(step):
    dtype = step.inputs["x"].dtype
    bindings = rt.Bindings({name: array.astype(dtype) for name, array in START.items()})
    bindings.allocate(step)
    return bindings


def train(program, bindings, part=slice(None)):
    dtype = bindings["w"].dtype
    return [
        program.run({"x": x.astype(dtype), "rate": np.float64(rate)}, bindings)
        for x, rate in zip(BATCHES[part], RATES[part], strict=True)
    ]


def clipped(grads, limit):
    norm = np.sqrt(sum(np.sum(grad**2) for grad in grads.values()))
    return {name: grad * min(1, limit / (norm + 1e-6)) for name, grad in grads.items()}, norm


def plain_adam(beta1=0.9, beta2=0.999, epsilon=1e-8, l2=0, decay=0, limit=np.inf):
    weights, first, second = dict(START), {"w": 0, "b": 0}, {"w": 0, "b": 0}
    for count, (x, rate) in enumerate(zip(BATCHES, RATES, strict=True), 1):
        for name, grad in clipped(slopes(weights, x), limit)[0].items():
            grad = grad + l2 * weights[name]
            first[name] = beta1 * first[name] + (1 - beta1) * grad
            second[name] = beta2 * second[name] + (1 - beta2) * grad**2
            mean, square = first[name] / (1 - beta1**count), second[name] / (1 - beta2**count)
            change = rate * mean / (np.sqrt(square) + epsilon)
            weights[name] = weights[name] * (1 - rate * decay) - change
    return weights


def check(bindings, expected, tolerance=1e-10):
    for name, array in expected.items():
        np.testing.assert_allclose(np.float64(bindings[name]), array, 0, tolerance)


@pytest.mark.parametrize(
    ("optimizer", "plain"),
    [
        (Adam(), {}),
        (Adam(beta1=0, beta2=0.5, weight_decay=3), {"beta1": 0, "beta2": 0.5, "l2": 3}),
        (AdamW(), {"decay": 0.01}),
        (AdamW(epsilon=0.5, weight_decay=0.3), {"epsilon": 0.5, "decay": 0.3}),
    ],
)
def test_steps_on_a_schedule_match_a_plain_loop(optimizer, plain):
    g, loss, rate = regression()
    step = g.differentiate(loss, rate, optimizer=optimizer)
    bindings = started(step)
    train(rt.compile(step), bindings)
    check(bindings, plain_adam(**plain))
    assert bindings["w.steps"] == 4


def test_a_clipped_step_runs_in_c_alone_and_in_place():
    g, loss, rate = regression("float32")
    step = g.differentiate(loss, rate, optimizer=AdamW(), clip_norm=10)
    program, bindings = rt.compile(step, "c"), started(step)
    train(program, bindings)
    check(bindings, plain_adam(decay=0.01, limit=10), 1e-6)
    assert program.compilations == 1
    assert {program.executor.engine(inst) for inst in program.ir.body} == {"c"}
    assert not [inst for inst in program.ir.body if inst.kind == "Copy"]


def test_float16_weights_have_float32_moments():
    g = new_builder()
    w = g.placeholder("w", "float16", (3,), trainable=True)
    loss = g.sum(g.mul(w, g.constant("slope", np.float16([1e-5, 0, -3e4]))), [0])
    step = g.differentiate(loss, 0.25, optimizer=Adam(), clip_norm=1e5)
    bindings = rt.Bindings({"w": np.ones(3, np.float16)})
    bindings.allocate(step)
    assert rt.compile(step).run({}, bindings) == {"gradient_norm": pytest.approx(3e4)}
    check(bindings, {"w": [0.75, 1, 1.25]}, 1e-3)
    assert bindings["w.second_moment"].dtype == np.float32


@pytest.mark.parametrize(("norm", "value"), [(1, None), (1e6, None), (None, 2), (3, 2)])
def test_clipping(norm, value):
    g, loss, rate = regression()
    step = g.differentiate(loss, rate, clip_norm=norm, clip_value=value)
    bindings = started(step)
    (outputs,) = train(rt.compile(step), bindings, slice(1))
    grads = slopes(START, BATCHES[0])
    if value:
        grads = {name: np.clip(grad, -value, value) for name, grad in grads.items()}
    grads, length = clipped(grads, norm or np.inf)
    assert outputs == ({"gradient_norm": pytest.approx(length)} if norm else {})
    check(bindings, {name: START[name] - RATES[0] * grads[name] for name in START})


def through_a_file(module, folder):
    nodegen_ops.onnx.save(module, folder / "saved.onnx")
    return nodegen_ops.onnx.load(folder / "saved.onnx")


@pytest.mark.parametrize(
    "stored",
    [
        through_a_file,
        lambda module, _: pickle.loads(pickle.dumps(module)),
        lambda module, _: text.loads(text.dumps(module), [nodegen_ops]),
    ],
)
def test_a_stored_step_resumes_exactly_from_a_checkpoint(stored, tmp_path):
    g, loss, rate = regression("float32")
    step = g.differentiate(loss, rate, optimizer=AdamW(beta2=0.9), clip_norm=10)
    program, bindings = rt.compile(step), started(step)
    train(program, bindings, slice(2))
    np.savez(tmp_path / "checkpoint.npz", **bindings)
    train(program, bindings, slice(2, 4))
    with np.load(tmp_path / "checkpoint.npz") as saved:
        resumed = rt.Bindings(saved)
    train(rt.compile(stored(step.module, tmp_path).functions[step.name]), resumed, slice(2, 4))
    np.testing.assert_equal(dict(resumed), dict(bindings))


def test_a_weight_that_joins_later_starts_its_own_count():
    g, loss, rate = regression()
    bias = g.function.module.placeholders["b"].result
    first = g.differentiate(loss, rate, optimizer=Adam(), weights=[bias], name="first")
    both = g.differentiate(loss, rate, optimizer=Adam())
    bindings = started(both)
    train(rt.compile(first), bindings, slice(3))
    train(rt.compile(both), bindings, slice(3, 4))
    assert (bindings["w.steps"], bindings["b.steps"]) == (1, 4)
    np.testing.assert_allclose(abs(bindings["w"] - START["w"]), RATES[3], 1e-6)


def test_a_pack_brings_an_optimizer_and_may_reuse_the_standard_names(make_pack):
    spec = """
    nodes:
      Adam: {base: unary, compute: input * 2}
      Adagrad:
        types: {T: float}
        inputs: {weight: "T[*s]", gradient: "T[*s]", rate: "T[]", total: "T[*s]"}
        results: {updated: "T[*s]", next_total: "T[*s]"}
        lower:
          next_total: total + gradient * gradient
          updated: weight - rate * gradient / sqrt(next_total)
    """
    builder = import_module(make_pack("adagrad", spec)).GraphBuilder

    def adagrad(g, weight, gradient, rate):
        total = optimizer_state(weight, "total")
        updated, next_total = g.adagrad(weight, gradient, rate, total)
        g.save(total, next_total)
        return updated

    g, loss, rate = regression(builder=builder)
    weights, totals = dict(START), {"w": 0, "b": 0}
    for x, size in zip(BATCHES, RATES, strict=True):
        for name, grad in slopes(weights, x).items():
            totals[name] = totals[name] + grad**2
            weights[name] = weights[name] - size * grad / np.sqrt(totals[name])
    for name, optimizer, expected in (
        ("own", adagrad, weights),
        ("standard", AdamW(), plain_adam(decay=0.01)),
    ):
        step = g.differentiate(loss, rate, optimizer=optimizer, name=name)
        bindings = started(step)
        train(rt.compile(step), bindings)
        check(bindings, expected)


@pytest.mark.parametrize(
    ("arguments", "taken", "message"),
    [
        ({"optimizer": "adamw"}, None, r"such as nodegen_toolkit.training.AdamW\(\)"),
        ({"optimizer": AdamW}, None, "optimizer expects a function"),
        ({"optimizer": Adam(), "l2_decay": 0.1}, None, "l2_decay is for SGD"),
        ({"optimizer": Adam(beta2=1)}, None, "beta2 < 1"),
        ({"optimizer": lambda g, w, *_: None}, None, "must return the next value of .*w"),
        ({"optimizer": lambda g, w, d, _: optimizer_state(d, "m")}, None, "must be a placeholder"),
        ({"optimizer": Adam()}, "b.steps", r"needs 'b.steps' for a state of int64\[\]"),
        ({"clip_norm": 1}, "gradient_norm", "that name is taken"),
        ({"clip_norm": 0}, None, "clip_norm expects a positive number"),
        ({"clip_value": float("nan")}, None, "clip_value expects a positive number"),
        ({"statistics_momentum": 2}, None, "from 0 to 1"),
        ({"statistics_momentum": 0.1}, None, "needs a batch normalization"),
    ],
)
def test_a_refusal_leaves_the_module_as_it_was(arguments, taken, message):
    g, loss, rate = regression()
    if taken:
        g.placeholder(taken, "float32", (2,))
    before = str(g.function.module)
    with pytest.raises(rt.GraphError, match=message):
        g.differentiate(loss, rate, **arguments)
    assert str(g.function.module) == before
