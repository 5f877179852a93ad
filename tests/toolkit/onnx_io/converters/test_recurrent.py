import numpy as np
import pytest

import nodegen_runtime as rt
from single_op import agrees, floats, ours

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = np.int32([5, 2, 3])


def inputs_of(op, count, lengths=None):
    rows = GATES[op] * 4
    weights = [floats(count, rows, 2), floats(count, rows, 4) / 2, floats(count, 2 * rows)]
    memory = [floats(count, 3, 4, seed=1), floats(count, 12)] * (op == "LSTM")
    return [floats(5, 3, 2), *weights, lengths, floats(count, 3, 4), *memory]


def check(op, inputs, opset=14, **how):
    agrees(op, inputs, opset, 2 + (op == "LSTM"), 1e-4, hidden_size=4, **how)


@pytest.mark.parametrize("lengths", [None, LENGTHS])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_directions_and_lengths(op, direction, lengths):
    check(op, inputs_of(op, 1 + (direction == "bidirectional"), lengths), 7, direction=direction)


@pytest.mark.parametrize(
    ("op", "how"),
    [
        *((op, {"clip": 0.4}) for op in GATES),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["Softsign", "Elu"], "activation_alpha": [0.7]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.1, 0.8],
                "activation_beta": [0.4, 1.5],
            },
        ),
    ],
    ids=str,
)
def test_attributes(op, how):
    check(op, inputs_of(op, 1), **how)


def test_batch_first_is_the_transpose():
    inputs = inputs_of("GRU", 2, LENGTHS)
    y, last = ours("GRU", inputs, 14, 2, direction="bidirectional")
    inputs[0], inputs[5] = inputs[0].swapaxes(0, 1), inputs[5].swapaxes(0, 1)
    found = ours("GRU", inputs, 14, 2, direction="bidirectional", layout=1)
    np.testing.assert_allclose(found[0], y.transpose(2, 0, 1, 3), atol=1e-6)
    np.testing.assert_allclose(found[1], last.swapaxes(0, 1), atol=1e-6)


def test_refusals():
    with pytest.raises(rt.ModelError, match="activation 'Gelu'"):
        ours("RNN", inputs_of("RNN", 1), 14, activations=["Gelu"])
    with pytest.raises(rt.ModelError, match=r"W of shape \[2, 4, 2\]"):
        ours("RNN", inputs_of("RNN", 1), 14, direction="bidirectional")


@pytest.mark.parametrize("op", GATES)
def test_a_sequence_of_no_steps(op):
    check(op, inputs_of(op, 1, np.int32([5, 0, 3])))
