"""The loss, the SGD node and `differentiate`."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder, run
from nodegen_toolkit.training.optimizers import SGD, Adam, AdamW
from op_checks import check, check_gradients, normal


def test_cross_entropy_loss():
    p, labels = abs(normal(3, 4)) + 0.1, [3, 0, 3]
    expected = -sum(np.log(p[row, label]) for row, label in enumerate(labels))
    check(lambda g, *x: g.cross_entropy_loss(*x), [p, labels], expected)
    check_gradients(lambda g, *x: g.cross_entropy_loss(*x), p, labels)
    check_gradients(lambda g, x, i: g.cross_entropy_loss(g.softmax(x), i), p, labels)


@pytest.mark.parametrize("label", [-1, 2])
def test_a_label_out_of_range(label):
    with pytest.raises(rt.RunError, match=f"CrossEntropyLoss: index {label} is out of range"):
        run(lambda g, *x: g.cross_entropy_loss(*x), [[0.5, 0.5]], [label])


def test_the_lowering_refuses_a_negative_label_too():
    class Lowering(rt.Backend):
        def should_lower(self, node, has_case):
            return node.has_lowering

    with pytest.raises(rt.RunError, match="is out of range"):
        run(lambda g, *x: g.cross_entropy_loss(*x), [[0.5, 0.5]], [-1], backend=Lowering())


def regression():
    g = new_builder()
    x = g.placeholder("x", "float64", (5, 3))
    w = g.placeholder("w", "float64", (3, 2), trainable=True)
    b = g.placeholder("b", "float64", (2,), trainable=True)
    g.placeholder("unrelated", "float64", (), trainable=True)
    y = g.fully_connected(x, w, b)
    loss = g.sum(g.mul(y, y), [0, 1])
    g.save("loss", loss)
    return g, loss, w


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize(
    ("momentum", "l1", "l2"), [(0, 0, 0), (0.9, 0, 0), (0, 0.3, 0), (0.5, 0.3, 0.2)]
)
def test_steps_match_a_plain_loop(momentum, l1, l2, optimize):
    g, loss, _ = regression()
    before = str(g.function)
    training = g.differentiate(loss, 0.1, momentum=momentum, l1_decay=l1, l2_decay=l2, batch_size=5)
    assert str(g.function) == before
    assert g.function.module.functions["main_train"] is training
    x, weights, steps = normal(5, 3), {"w": normal(3, 2), "b": normal(2)}, {"w": 0, "b": 0}
    program, bindings = rt.compile(training, optimize=optimize), rt.Bindings(weights)
    bindings.allocate(training)
    live = bindings["w"]
    for _ in range(3):
        y = x @ weights["w"] + weights["b"]
        assert program.run({"x": x}, bindings) == {"loss": pytest.approx(np.sum(y * y))}
        for name, grad in {"w": 2 * x.T @ y, "b": 2 * y.sum(0)}.items():
            slope = (grad + l1 * np.sign(weights[name]) + l2 * weights[name]) / 5
            steps[name] = momentum * steps[name] - 0.1 * slope
            weights[name] = weights[name] + steps[name]
    np.testing.assert_allclose(live, weights["w"])
    np.testing.assert_allclose(bindings["b"], weights["b"])
    shared = rt.compile(g.function).run({"x": x}, bindings)["loss"]
    assert shared == pytest.approx(np.sum((x @ weights["w"] + weights["b"]) ** 2))


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_weights_are_updated_in_place(momentum):
    g = new_builder()
    x = g.placeholder("x", "float32", (4, 3))
    for name in ("w1", "w2", "w3"):
        x = g.tanh(g.matmul(x, g.placeholder(name, "float32", (3, 3), trainable=True)))
    training = g.differentiate(g.sum(x, [0, 1]), 0.1, momentum=momentum, l2_decay=0.1)
    ir = rt.compile(training).ir
    assert "Copy" not in [inst.kind for inst in ir.body], ir
    for weight in ir.placeholders:
        if weight.placeholder in ("w1", "w2", "w3"):
            (writer,) = [inst for inst in ir.body if weight in inst.outputs]
            assert weight in writer.inputs


def test_chosen_weights_and_a_computed_learning_rate():
    g, loss, w = regression()
    rate = g.div(0.5, g.placeholder("epoch", "float32", ()))
    program = rt.compile(g.differentiate(loss, rate, weights=[w, w], name="tune"))
    x, w, b = normal(5, 3), normal(3, 2), normal(2)
    outputs = program.run({"x": x, "w": w, "b": b, "epoch": np.float32(4)})
    assert set(outputs) == {"loss", "w"}
    np.testing.assert_allclose(outputs["w"], w - 0.125 * 2 * x.T @ (x @ w + b))


def test_two_training_functions_share_their_velocities():
    g, loss, _ = regression()
    programs = [rt.compile(g.differentiate(loss, 0.1, momentum=0.9, name=n)) for n in "ab"]
    assert "w.velocity" in programs[0].inputs
    assert programs[0].inputs == programs[1].inputs


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g, w: {"weights": []}, "nothing to train"),
        (lambda g, w: {"weights": [g.neg(w)]}, "must be a float placeholder"),
        (lambda g, w: {"weights": [g.save(w, g.neg(w)).output]}, "already writes"),
        (lambda g, w: {"loss": w}, "the loss must be one float"),
        (lambda g, w: {"loss": 1.0}, "not a value"),
        (lambda g, w: {"batch_size": 0}, "batch_size > 0"),
        (lambda g, w: {"learning_rate": "fast"}, "learning_rate"),
        (lambda g, w: {"name": "main"}, "already has a function"),
    ],
)
def test_a_refusal_leaves_the_module_as_it_was(change, message):
    g, loss, w = regression()
    module = g.function.module
    arguments = {"loss": loss, "learning_rate": 0.1, "momentum": 0.9, **change(g, w)}
    before = str(module), list(module.placeholders), list(w.uses)
    with pytest.raises(rt.GraphError, match=message):
        g.differentiate(**arguments)
    assert (str(module), list(module.placeholders), list(w.uses)) == before


@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_no_setting_is_rounded_to_the_16_bits_of_a_weight(backend):
    """Each row has an optimizer, a weight, its gradient, and what two steps in float64 give."""
    rows = {
        "rate": (SGD(), 0, 1e4, -4e-4),
        "momentum": (SGD(momentum=0.5), 0, 1e4, -5e-4),
        "batch": (SGD(batch_size=100_000), 0, 1e4, -2e-3 * 2),
        "l2": (SGD(l2_decay=1e-8), 1e3, 0, 1e3 * 0.99**2),
        "l1": (SGD(l1_decay=1e-8), 1, 0, 0.98),
        "adam": (Adam(epsilon=2e-8), 0, 2**-24, -2 * 2**-24 / (2**-24 + 2e-8) * 1e5 / 4),
        "adamw": (AdamW(weight_decay=1e-8), 1, 0, 0.99**2),
    }
    rates = {"batch": 2e-2, "l2": 1e6, "l1": 1e6, "adam": 1e5 / 4, "adamw": 1e6}

    def by_row(g, weight, gradient, learning_rate):
        rate = g.mul(learning_rate, rates.get(weight.name, 2e-8) / 2e-8)
        return rows[weight.name][0](g, weight, gradient, rate)

    g, loss = new_builder(), 0
    for name, (_, _, slope, _) in rows.items():
        weight = g.convert_to(g.placeholder(name, "float16", (), trainable=True), "float32")
        loss = g.add(g.mul(weight, slope), loss)
    step = g.differentiate(loss, 2e-8, optimizer=by_row)
    bindings = rt.Bindings({name: np.float16(row[1]) for name, row in rows.items()})
    bindings.allocate(step)
    program = rt.compile(step, backend)
    for _ in range(2):
        program.run({}, bindings)
    found = {name: float(bindings[name]) for name in rows}
    assert found == pytest.approx({name: row[3] for name, row in rows.items()}, 2e-3)
