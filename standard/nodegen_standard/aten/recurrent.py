"""PyTorch's recurrent layers, each direction of which becomes one Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nodegen_runtime import Module, Value
from nodegen_standard.rewrites.subscripts import subscript

if TYPE_CHECKING:
    from nodegen_ops import GraphBuilder


def _cell(g: GraphBuilder, operator: str, share: Value, state: list[Value], recalled: Value) -> Any:
    """The next state, from the products of the input and of the hidden state with their weights."""

    def gates(value: Value, count: int) -> list[Value]:
        size = value.shape[1] // count
        return [subscript(g, value, np.s_[:, i * size : (i + 1) * size]) for i in range(count)]

    if operator == "gru":
        (*given, proposed), (*known, remembered) = gates(share, 3), gates(recalled, 3)
        reset, update = (g.sigmoid(g.add(*pair)) for pair in zip(given, known, strict=True))
        proposal = g.tanh(g.add(proposed, g.mul(reset, remembered)))
        return [g.add(proposal, g.mul(update, g.sub(state[0], proposal)))]
    total = g.add(share, recalled)
    if operator != "lstm":
        return [g.relu(total) if operator == "rnn_relu" else g.tanh(total)]
    admit, forget, proposal, show = gates(total, 4)
    memory = g.add(g.mul(g.sigmoid(forget), state[1]), g.mul(g.sigmoid(admit), g.tanh(proposal)))
    return [g.mul(g.sigmoid(show), g.tanh(memory)), memory]


def _scanned(
    g: GraphBuilder, operator: str, shares: Value, state: list[Value], weights: list[Value]
) -> Sequence[Value]:
    """The last state, and all hidden states. `weights` are a matrix, a bias and any projection."""
    body = type(g)(Module().create_function(operator))
    before = [body.placeholder(f"state{i}", *each.type) for i, each in enumerate(state)]
    share = body.placeholder("share", shares.dtype, shares.shape[1:])
    matrix, bias, *projection = (
        body.placeholder(f"weight{i}", *each.type) for i, each in enumerate(weights)
    )
    after = _cell(body, operator, share, before, body.fully_connected(before[0], matrix, bias))
    after[0] = body.matmul(after[0], projection[0]) if projection else after[0]
    for place, value in enumerate([*after, after[0]]):
        body.save(f"result{place}", value)
    return g.scan([shares], state, weights, body=body.function)


def recurrent(
    g: GraphBuilder,
    result: Any,
    input: Value,
    hx: Value | list[Value],
    params: list[Value],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    operator: str,
) -> list[Value]:
    sequence = g.transpose(input, [1, 0, 2]) if batch_first else input
    firsts, directions = hx if isinstance(hx, list) else [hx], 1 + bidirectional
    count, lasts = len(params) // (num_layers * directions), []
    for layer in range(num_layers):
        outputs = []
        for place in range(layer * directions, (layer + 1) * directions):
            own = params[place * count : (place + 1) * count]
            taking, recalling, *projection = (g.transpose(e, [1, 0]) for e in own if e.ndim == 2)
            zeros = g.splat(taking.shape[1:], 0, input.dtype)
            biases, backwards = own[2:4] if has_biases else [zeros] * 2, [0] * (place % directions)
            shares = g.fully_connected(sequence, taking, biases[0])
            state = [subscript(g, each, place) for each in firsts]
            weights = [recalling, biases[1], *projection]
            *last, hidden = _scanned(g, operator, g.flip(shares, backwards), state, weights)
            outputs.append(g.flip(hidden, backwards))
            lasts.append(last)
        sequence = g.concat(outputs, 2)
    stacked = [g.concat([subscript(g, e, None) for e in each]) for each in zip(*lasts, strict=True)]
    return [g.transpose(sequence, [1, 0, 2]) if batch_first else sequence, *stacked]
