"""RNN, GRU and LSTM. A short sequence is unrolled, and another becomes a Scan."""

from collections.abc import Callable

from nodegen_ops import GraphBuilder
from nodegen_runtime import ModelError, Size, TensorType, Value
from nodegen_runtime.graph.signature import require
from nodegen_toolkit.conversions import cast
from nodegen_toolkit.onnx.converters.common import MOST_UNROLLED, pick, slice_axis
from nodegen_toolkit.onnx.operator import Converter, Operator, Outputs
from nodegen_toolkit.onnx.subgraphs import Outline

Activation = Callable[[Value], Value]
State = list[Value]
Cell = Callable[[Value, State], State]
"""From one step's share of the input and the state, to the next state: hidden, then cell."""

_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (lambda g, x: g.relu(x), ()),
    "tanh": (lambda g, x: g.tanh(x), ()),
    "sigmoid": (lambda g, x: g.sigmoid(x), ()),
    "softsign": (lambda g, x: g.div(x, g.add(g.abs(x), 1)), ()),
    "softplus": (lambda g, x: g.softplus(x), ()),
    "leakyrelu": (lambda g, x, a: g.leaky_relu(x, a), (0.01,)),
    "thresholdedrelu": (lambda g, x, a: g.where(g.gt(x, a), x, 0), (1,)),
    "elu": (lambda g, x, a: g.elu(x, a), (1,)),
    "affine": (lambda g, x, a, b: g.add(g.mul(x, a), b), (1, 0)),
    "scaledtanh": (lambda g, x, a, b: g.mul(g.tanh(g.mul(x, b)), a), (1, 1)),
    "hardsigmoid": (lambda g, x, a, b: g.clip(g.add(g.mul(x, a), b), 0, 1), (0.2, 0.5)),
}
"""Each function, with the defaults of the alpha and the beta that it takes."""


def _activations(g: GraphBuilder, op: Operator, usual: list[str], count: int) -> list[Activation]:
    names = op.attr("activations") or usual * count
    # RNN's default names two whatever the direction.
    require(len(names) in (len(usual) * count, 2 * len(usual)), "an activation for each gate")
    supplies = [iter(op.attr(name, ())) for name in ("activation_alpha", "activation_beta")]

    def activation(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise ModelError(f"activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        args = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
        return lambda x: function(g, x, *args)

    return [activation(name) for name in names]


class _Direction:
    """The weights of one direction. Each method makes the cell of one op."""

    def __init__(self, g: GraphBuilder, op: Operator, index: int, functions: list[Activation]):
        self.g, self.op, self.index, self.functions = g, op, index, functions
        self.size, self.limit = op["R"].shape[-1], op.attr("clip")
        self.recurrence = g.transpose(self.own(op["R"]), [1, 0])
        bias, rows = op.get("B"), op["R"].shape[1]
        both = self.own(bias) if bias else g.splat([2 * rows], 0, self.recurrence.dtype)
        self.biases = [g.slice(both, [start], [start + rows]) for start in (0, rows)]

    def own(self, value: Value, axis: int = 0) -> Value:
        """This direction's part of a tensor that has one for each along `axis`."""
        return pick(self.g, value, axis, self.index)

    def gates(self, value: Value, first: int, count: int = 1) -> Value:
        return slice_axis(self.g, value, -1, first * self.size, (first + count) * self.size)

    def activate(self, which: int, x: Value) -> Value:
        limit = self.limit
        return self.functions[which](x if limit is None else self.g.clip(x, -limit, limit))

    def rnn(self) -> tuple[Value, Cell]:
        g = self.g

        def cell(x: Value, state: State) -> State:
            return [self.activate(0, g.add(x, g.matmul(state[0], self.recurrence)))]

        return g.add(*self.biases), cell

    def gru(self) -> tuple[Value, Cell]:
        g, is_reset_last = self.g, self.op.attr("linear_before_reset")
        gating, proposing = self.gates(self.recurrence, 0, 2), self.gates(self.recurrence, 2)
        inner_bias, bias = self.gates(self.biases[1], 2), g.add(*self.biases)
        if is_reset_last:
            bias = g.concat([self.gates(bias, 0, 2), self.gates(self.biases[0], 2)])

        def cell(x: Value, state: State) -> State:
            (hidden,) = state
            both = self.activate(0, g.add(self.gates(x, 0, 2), g.matmul(hidden, gating)))
            update, reset = self.gates(both, 0), self.gates(both, 1)
            if is_reset_last:
                recalled = g.mul(reset, g.add(g.matmul(hidden, proposing), inner_bias))
            else:
                recalled = g.matmul(g.mul(reset, hidden), proposing)
            proposal = self.activate(1, g.add(self.gates(x, 2), recalled))
            return [g.add(g.mul(g.sub(1, update), proposal), g.mul(update, hidden))]

        return bias, cell

    def lstm(self) -> tuple[Value, Cell]:
        g, is_coupled, given = self.g, self.op.attr("input_forget"), self.op.get("P")
        peepholes = [self.gates(self.own(given), index) for index in range(3)] if given else []

        def cell(x: Value, state: State) -> State:
            hidden, memory = state
            total = g.add(x, g.matmul(hidden, self.recurrence))
            plain = None if peepholes else self.activate(0, self.gates(total, 0, 3))

            def gate(index: int, memory: Value) -> Value:
                if plain:
                    return self.gates(plain, index)
                seen = g.mul(peepholes[index], memory)
                return self.activate(0, g.add(self.gates(total, index), seen))

            admit = gate(0, memory)
            kept = g.mul(g.sub(1, admit) if is_coupled else gate(2, memory), memory)
            memory = g.add(kept, g.mul(admit, self.activate(1, self.gates(total, 3))))
            return [g.mul(gate(1, memory), self.functions[2](memory)), memory]

        return g.add(*self.biases), cell


_KINDS = {
    "RNN": (_Direction.rnn, 1, ["Tanh"], ["initial_h"]),
    "GRU": (_Direction.gru, 3, ["Sigmoid", "Tanh"], ["initial_h"]),
    "LSTM": (_Direction.lstm, 4, ["Sigmoid", "Tanh", "Tanh"], ["initial_h", "initial_c"]),
}


def _step(
    g: GraphBuilder, cell: Cell, share: Value, state: State, is_live: Value | None
) -> tuple[State, Value]:
    """The next state, and the output. Past its length, a sequence stands still."""
    after = cell(share, state)
    if is_live is None:
        return after, after[0]
    kept = [g.where(is_live, new, old) for new, old in zip(after, state, strict=True)]
    return kept, g.where(is_live, after[0], 0)


def _unrolled(
    g: GraphBuilder, cell: Cell, shares: Value, state: State, live: Value | None, is_back: bool
) -> tuple[Value, State]:
    """Every step's hidden state, and the last state. Unlike a Scan, it goes back without a flip."""
    outputs, steps = {}, range(shares.shape[0])
    for step in reversed(steps) if is_back else steps:
        is_live = live and pick(g, live, 0, step)
        state, outputs[step] = _step(g, cell, pick(g, shares, 0, step), state, is_live)
    return g.concat([outputs[step] for step in steps]), state


def _looped(
    g: GraphBuilder, cell: Cell, shares: Value, state: State, live: Value | None, is_back: bool
) -> tuple[Value, State]:
    """The same as `_unrolled`, with one Scan."""
    sequences = [g.flip(each, [0]) if is_back else each for each in (shares, live) if each]
    items = [TensorType(each.dtype, each.shape[1:]) for each in sequences]
    outline = Outline(g.function, [*(each.type for each in state), *items])
    before, (share, *is_live) = outline.parameters[: len(state)], outline.parameters[len(state) :]
    after, output = _step(g, cell, share, before, is_live[0] if is_live else None)
    outline.close([*after, output])
    arguments = outline.captured
    body = outline.body("cell", arguments)
    outline.remove()
    *last, outputs = g.scan(sequences, state, arguments, body=body)
    return g.flip(outputs, [0]) if is_back else outputs, last


def recurrent(g: GraphBuilder, op: Operator) -> Outputs:
    make_cell, gates, usual, state_names = _KINDS[op.type]
    direction = op.choice("direction", "forward", "reverse", "bidirectional")
    count, batch_first = 2 if direction == "bidirectional" else 1, op.choice("layout", 0, 1)
    require(op[0].ndim == op["R"].ndim == 3, "X and R of rank 3")
    x = g.transpose(op[0], [1, 0, 2]) if batch_first else op[0]
    (steps, batch, width), size = x.shape, op.attr("hidden_size", op["R"].shape[2])
    require(steps > 0, "at least one step")
    state_shape = [batch, count, size] if batch_first else [count, batch, size]
    shapes = {
        "W": [count, gates * size, width],
        "R": [count, gates * size, size],
        "B": [count, 2 * gates * size],
        "P": [count, 3 * size],
        **dict.fromkeys(state_names, state_shape),
    }
    for name, shape in shapes.items():
        given = op.get(name)
        require(given is None or list(given.shape) == shape, f"{name} of shape {shape}")
    functions, lengths = _activations(g, op, usual, count), op.get("sequence_lens")
    live = None
    if lengths:
        lengths = g.reshape(cast(g, lengths, "int64"), [batch, 1])
        live = g.gt(lengths, g.reshape(g.arange(steps), [steps, 1, 1]))
        # What lies past a sequence's end may be anything, and a NaN would reach the gradients.
        x = g.where(live, x, 0)
    run = _looped if isinstance(steps, Size) or steps > MOST_UNROLLED else _unrolled
    zeros, outputs, finals = g.splat([batch, size], 0, x.dtype), [], []
    for index in range(count):
        weights = _Direction(g, op, index, functions[index * len(usual) :])
        bias, cell = make_cell(weights)
        shares = g.add(g.matmul(x, weights.own(op["W"]), False, True), bias)
        state = [weights.own(v, batch_first) if v else zeros for v in map(op.get, state_names)]
        hidden, state = run(g, cell, shares, state, live, index > 0 or direction == "reverse")
        if lengths:
            # ONNX does not say how a sequence of no steps ends, and this is what onnxruntime does.
            state = [g.where(g.gt(lengths, 0), each, 0) for each in state]
        outputs.append(g.reshape(hidden, [steps, 1, batch, size]))
        finals.append(state)
    y = g.concat(outputs, 1)
    results = [g.transpose(y, [2, 0, 1, 3]) if batch_first else y]
    results += [
        g.reshape(g.concat(each, batch_first), state_shape) for each in zip(*finals, strict=True)
    ]
    return results


CONVERTERS: dict[str, Converter] = dict.fromkeys(_KINDS, recurrent)
