"""Draws small networks for a drawn machine, whose tensors have several readers."""

from random import Random

import numpy as np

import nodegen_ops
import nodegen_runtime as rt
from drawn_layers import Layers

EXACT_FLOATS = 1 << 22


class Network(Layers):
    """A `function` of convolutions, residual sums, pools and concatenations, with its `feeds`."""

    def __init__(self, seed, machine):
        self._random, self._data = Random(f"network {seed}"), np.random.default_rng(seed)
        self._machine, choice = machine, self._random.choice
        self._g = g = nodegen_ops.GraphBuilder(rt.Module().create_function("main"))
        self.function, self.feeds, self.main_ops = g.function, {}, {}
        self._width, self._bound = choice([2, 3, 4, 8]), 3
        shape = (choice([1, 1, 1, 2]), 1 + self._size(7), 1 + self._size(7), self._channels())
        self._values = [self._tensor(machine.input_dtype, shape)]
        draws = (
            [self._layer] * 5 + [self._residual, self._joined] * 2 + [self._pooled, self._in_loop]
        )
        for _ in range(self._random.randint(3, 7)):
            self._values.append(self._bounded(choice(draws)(self._values[-1])))
            if self._chance(0.1):
                g.save(f"y{len(self._values)}", self._values[-1])
        g.save("y", choice([self._head, lambda value: value])(self._values[-1]))

    def _channels(self):
        return self._random.choice([self._width, self._width, 2 * self._width, self._size(9)])

    def _bounded(self, value):
        """A float is clipped before a sum of such could be rounded."""
        self._bound *= 3 * 9 * value.shape[-1] * 4
        if not self._machine.is_float or self._bound * 3 * 9 * value.shape[-1] < EXACT_FLOATS:
            return value
        self._bound, limits = 3, [self._number("float32", each) for each in (-3, 3)]
        return self._g.minimum(self._g.maximum(value, limits[0]), limits[1])

    def _narrow(self, sums):
        """Sums as the input of another layer, by what the machine has for that, if anything."""
        g, machine = self._g, self._machine
        if machine.is_float:
            return sums
        if machine.narrowing in ("requantize", "map", "channels"):
            zero = self._random.randint(-9, 9) if machine.narrows_with_zero else 0
            levels = g.requantize(sums, self._number("float32", 0.006), self._number("int8", zero))
        else:
            if machine.narrowing == "saturate":
                sums = g.minimum(
                    g.maximum(sums, self._number("int32", -128)), self._number("int32", 127)
                )
            levels = g.convert_to(sums, "int8")
        return self._input(levels, machine.input_dtype, ())

    def _layer(self, value, keeps_shape=False):
        g, machine, choice = self._g, self._machine, self._random.choice
        channels, taps = value.shape[-1], choice([1, 1, 3, 3, 2][: 4 if keeps_shape else 5])
        divisors = [each for each in range(1, channels + 1) if channels % each == 0]
        group = choice([1, 1, 1, channels, choice(divisors)]) if machine.mixes_lanes else channels
        outputs = channels if keeps_shape or group > 1 else self._channels()
        weights = self._tensor(machine.weight_dtype, (outputs, taps, taps, channels // group), True)
        stride = 1 if keeps_shape else choice([1, 1, 2])
        window = {
            "strides": [stride] * 2,
            "pads": [taps // 2] * 4,
            "group": group,
            "layout": "NHWC",
        }
        if machine.is_float:
            sums = g.convolution(value, weights, **window)
        else:
            sums = g.convolution_integer(
                value, weights, *self._zero_points((), outputs, True)[:2], **window
            )
        if self._chance(0.4):
            sums = g.add(sums, self._tensor(machine.sum_dtype, (outputs,), True))
        return self._narrow(sums)

    def _residual(self, value):
        earlier = self._random.choice([each for each in self._values if each.shape == value.shape])
        sides = earlier, self._layer(value, keeps_shape=True)
        return self._narrow(
            self._g.add(*(self._input(e, self._machine.sum_dtype, ()) for e in sides))
        )

    def _joined(self, value):
        parts = [self._layer(value, keeps_shape=True) for _ in range(self._random.randint(1, 2))]
        parts.insert(self._random.randint(0, 1), self._random.choice([value, value, parts[0]]))
        is_small = value.shape[-1] * len(parts) <= 24
        return (
            self._g.concat(parts, self._random.choice([3, 3, 3, 2, 1])) if is_small else parts[-1]
        )

    def _pooled(self, value):
        taps, stride = self._random.choice([(2, 2), (3, 2), (3, 1)])
        return self._g.max_pool(value, [taps] * 2, [stride] * 2, [1] * 4, layout="NHWC")[0]

    def _in_loop(self, value):
        if self._machine.is_float:
            return self._layer(value)
        g, self._g = self._g, nodegen_ops.GraphBuilder(rt.Module().create_function("step"))
        state = self._g.placeholder("state", value.dtype, value.shape)
        self._g.placeholder("item", "int32", ())
        self._g.save("next", self._layer(self._layer(state, True), True))
        body, self._g = self._g.function, g
        return g.scan([self._number("int32", [0, 1])], [value], body=body)[0]

    def _head(self, value):
        g, machine = self._g, self._machine
        if self._chance(0.5):
            value = self._narrow(g.sum(self._input(value, machine.sum_dtype, ()), [1, 2]))
        value = g.reshape(self._bounded(value), [value.shape[0], -1])
        weights = self._tensor(machine.weight_dtype, (value.shape[1], self._size(9)), True)
        if machine.is_float:
            return g.matmul(value, weights)
        zeros = self._zero_points(value.shape[0], weights.shape[1], True)[:2]
        return self._narrow(g.matmul_integer(value, weights, *zeros))
