"""Draws small layers for a drawn machine, and notes which of them it can do by construction."""

from random import Random

import numpy as np

import nodegen_ops
import nodegen_runtime as rt

REDUCTIONS = {"sum": "add", "amax": "maximum", "amin": "minimum"}
"""The builder's methods that reduce axes, each with the one that does a step of it."""


class Layers:
    """A `function` of one layer, or of a few in a row, with its `feeds`.

    `main_ops` has the name of each layer's main node, and whether the machine can do it.
    """

    def __init__(self, seed, machine):
        self._random, self._data = Random(f"layer {seed}"), np.random.default_rng(seed)
        self._machine = machine
        self._g = g = nodegen_ops.GraphBuilder(rt.Module().create_function("main"))
        self.function, self.feeds, self.main_ops = g.function, {}, {}
        value = None
        for _ in range(self._random.choice([1, 1, 1, 1, 2, 3])):
            draw = self._random.choice(self._draws(value))
            if value is not None and self._chance(0.2):
                g.save(f"y{len(self.main_ops)}", value)
            value = draw(value)
        g.save("y", value)

    def _draws(self, value):
        machine = self._machine
        draws = [self._product] * 3 * (value is None or len(value.shape) >= 2)
        draws += [self._convolution] * 4 * (value is None or len(value.shape) in (3, 4))
        if not draws or (machine.operations and machine.loads_sums) or self._chance(0.1):
            draws += [self._element_wise, self._reduction]
            draws += [self._pool] * (value is None or len(value.shape) in (3, 4))
        return draws

    def _chance(self, probability):
        return self._random.random() < probability

    def _size(self, most):
        return self._random.randint(1, self._random.choice([min(4, most), most, most]))

    def _array(self, dtype, shape):
        """Floats are whole and small, so that three layers of their sums are exact."""
        limits = {"float32": (-3, 4), "int8": (-128, 128), "uint8": (0, 256)}
        return self._data.integers(*limits.get(dtype, (-9999, 9999)), shape).astype(dtype)

    def _tensor(self, dtype, shape, is_constant=False):
        if is_constant:
            return self._g.constant("c", self._array(dtype, shape))
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self._array(dtype, shape)
        return self._g.placeholder(name, dtype, shape)

    def _number(self, dtype, number):
        return self._g.constant("c", np.array(number, dtype))

    def _input(self, value, dtype, shape):
        """The result of the layer before as `dtype`, or else a new tensor of some shape."""
        if value is None:
            return self._tensor(dtype, shape)
        return value if value.dtype == dtype else self._g.convert_to(value, dtype)

    def _main(self, is_possible):
        name = f"main{len(self.main_ops)}"
        self.main_ops[name] = bool(is_possible)
        return name

    def _has_vectors(self, operation):
        machine = self._machine
        has_operation = operation in machine.operations and "vector" in machine.operands
        return has_operation and machine.loads_sums and machine.stores_sums

    def _zero_points(self, rows, columns, is_constant):
        """Zero points for both sides, and whether the machine has a way to subtract them."""
        machine, is_possible = self._machine, True
        left, right = np.zeros(rows, machine.input_dtype), np.zeros(columns, "int8")
        if self._chance(0.4):
            left[...] = self._array(machine.input_dtype, ())
            is_possible = "input" in machine.zero_fields or (is_constant and machine.loads_sums)
        if self._chance(0.5 if "weight" in machine.zero_fields else 0.1):
            is_uniform = self._chance(0.8)
            right[...] = self._array("int8", () if is_uniform else columns)
            is_possible = is_uniform and "weight" in machine.zero_fields
        return self._g.constant("c", left), self._g.constant("c", right), is_possible

    def _product(self, value):
        g, machine, choice = self._g, self._machine, self._random.choice
        batch = choice([(), (), (), (self._size(3),), (2, self._size(3))])
        shape = (*batch, self._size(20), self._size(24))
        lhs = self._input(value, machine.input_dtype, shape)
        flips = [self._chance(0.2), self._chance(0.3)]
        *batch, rows, depth = _flipped(lhs.shape, flips[0])
        columns, is_constant = self._size(20), self._chance(0.65)
        batch = choice([(), batch, [choice([1, each]) for each in batch]])
        shape = _flipped((*batch, depth, columns), flips[1])
        if lhs.dtype == machine.weight_dtype and self._chance(0.1):
            rhs, columns, is_constant, flips[1] = lhs, rows, False, not flips[0]
        else:
            rhs = self._tensor(machine.weight_dtype, shape, is_constant)
        if machine.is_float:
            return self._epilogue(g.matmul(lhs, rhs, *flips, name=self._main(machine.mixes_lanes)))
        lhs, rhs = [
            g.transpose(each, _flipped(range(len(each.shape)), True)) if flip else each
            for each, flip in zip([lhs, rhs], flips, strict=True)
        ]
        *zeros, is_possible = self._zero_points(rows, columns, is_constant)
        name = self._main(is_possible and machine.mixes_lanes)
        return self._epilogue(g.matmul_integer(lhs, rhs, *zeros, name=name))

    def _image(self, value, dtype):
        """An input with one or two spatial axes, its channels, and a window that fits it."""
        choice, layout = self._random.choice, self._random.choice(["NCHW", "NHWC"])
        sizes = [self._size(9) for _ in range(choice([1, 2, 2]))]
        batch, channels = choice([1, 1, 1, 2, 3]), choice([1, 2, 3, 4, 6, 8, 9])
        shape = (batch, channels, *sizes) if layout == "NCHW" else (batch, *sizes, channels)
        value = self._input(value, dtype, shape)
        _, *sizes = value.shape
        channels = sizes.pop(0 if layout == "NCHW" else -1)
        axes = [self._window(size) for size in sizes]
        kernel, strides, dilations, before, after = map(list, zip(*axes, strict=True))
        window = {"strides": strides, "dilations": dilations, "pads": before + after}
        return value, channels, kernel, {**window, "layout": layout}

    def _window(self, size):
        choice = self._random.choice
        while True:
            taps, dilation = choice([1, 2, 3, 3, 4]), choice([1, 1, 1, 2])
            pads = [self._random.randrange(taps) if self._chance(0.6) else 0 for _ in range(2)]
            if (taps - 1) * dilation < size + sum(pads) and dilation <= size:
                return taps, choice([1, 1, 2, 3]), dilation, *pads

    def _convolution(self, value):
        g, machine, choice = self._g, self._machine, self._random.choice
        value, channels, kernel, window = self._image(value, machine.input_dtype)
        divisors = [each for each in range(1, channels + 1) if channels % each == 0]
        group = choice([1, 1, 1, channels, choice(divisors)]) if machine.mixes_lanes else channels
        outputs = group * (self._size(10) if group == 1 else choice([1, 1, 2, 3]))
        is_first, depth = window["layout"] == "NCHW", channels // group
        shape = (outputs, depth, *kernel) if is_first else (outputs, *kernel, depth)
        is_constant = self._chance(0.85)
        weights = self._tensor(machine.weight_dtype, shape, is_constant)
        if machine.is_float:
            bias = self._tensor("float32", (outputs,), True) if self._chance(0.4) else None
            name = self._main(True)
            sums = g.convolution(value, weights, bias, group=group, name=name, **window)
        else:
            *zeros, is_possible = self._zero_points((), outputs, is_constant)
            name = self._main(is_possible)
            sums = g.convolution_integer(value, weights, *zeros, group=group, name=name, **window)
        result = self._epilogue(sums, 1 if is_first else -1)
        # The optimizer folds constants into a float convolution's bias, which must reach the sums.
        if machine.is_float and (bias is not None or result is not sums):
            self.main_ops[name] = machine.loads_sums
        return result

    def _epilogue(self, sums, axis=-1):
        """Some ops after a main one. A machine that cannot store sums only narrows them."""
        g, machine, dtype = self._g, self._machine, self._machine.sum_dtype
        channels = (sums.shape[axis], *[1] * (len(sums.shape) - 1 - axis % len(sums.shape)))
        narrowing = machine.narrowing
        if machine.stores_sums:
            if self._chance(0.4):
                sums = g.add(sums, self._tensor(dtype, channels, True))
            if self._chance(0.15):
                sums = g.add(sums, self._tensor(dtype, sums.shape))
            if self._chance(0.3):
                sums = g.relu(sums) if machine.is_float else g.maximum(sums, self._number(dtype, 0))
            if self._chance(0.15):
                sums = self._operation(sums, self._random.choice(["minimum", "mul", "sub"]))
            if machine.is_float or self._chance(0.35):
                return sums
            if self._chance(0.2):
                narrowing = self._random.choice(["wrap", "saturate", "requantize", "channels"])
            if narrowing in ("wrap", "saturate"):
                sums = g.bitwise_right_shift(sums, self._number(dtype, self._random.randint(5, 10)))
        if narrowing == "saturate":
            sums = g.minimum(g.maximum(sums, self._number(dtype, -128)), self._number(dtype, 127))
        if narrowing in (None, "wrap", "saturate"):
            return g.convert_to(sums, "int8")
        scale = self._data.uniform(0.0005, 0.01, channels if narrowing == "channels" else ())
        zero = self._random.randint(-20, 20) if machine.narrows_with_zero else 0
        return g.requantize(sums, self._number("float32", scale), self._number("int8", zero))

    def _operation(self, value, operation, name=None):
        """An element-wise op with a number, or with a tensor that may broadcast."""
        dtype, shape = self._machine.sum_dtype, value.shape
        if "shift" in operation or "vector" not in self._machine.operands or self._chance(0.25):
            other = self._number(dtype, self._random.randint(2, 3))
            return getattr(self._g, operation)(value, other, name=name)
        if self._chance(0.5):
            shape = [self._random.choice([1, each, each]) for each in shape]
            shape = shape[self._random.randint(0, len(shape)) :]
        pair = [value, self._tensor(dtype, shape, self._chance(0.4))]
        return getattr(self._g, operation)(*self._random.sample(pair, 2), name=name)

    def _shape(self):
        rank = self._random.randint(1, 4)
        return [self._size([90, 17, 9, 5][rank - 1]) for _ in range(rank)]

    def _element_wise(self, value):
        machine = self._machine
        value = self._input(value, machine.sum_dtype, self._shape())
        operation = self._random.choice(machine.operations or ["add"])
        is_possible = machine.operations and machine.loads_sums and machine.stores_sums
        first, value = value, self._operation(value, operation, self._main(is_possible))
        for _ in range(self._random.randint(0, 3)):
            others = [each for each in machine.operations if each != operation]
            operation = self._random.choice(others or ["minimum"])
            value = self._operation(value, operation)
        return self._g.add(value, first) if self._chance(0.15) else value

    def _reduction(self, value):
        value = self._input(value, self._machine.sum_dtype, [*self._shape()[:3], 1 + self._size(9)])
        rank = len(value.shape)
        long = [axis for axis in range(rank) if value.shape[axis] > 1]
        axes = {*self._random.sample(range(rank), min(rank, self._size(2) - 1)), *long[-1:]}
        if long and self._chance(0.5):
            axes = {self._random.choice(long)}
        kind, operation = self._random.choice(list(REDUCTIONS.items()))
        name = self._main(long and self._has_vectors(operation))
        return getattr(self._g, kind)(value, sorted(axes), self._chance(0.5), name=name)

    def _pool(self, value):
        machine = self._machine
        is_narrow = machine.widens and machine.narrowing in ("wrap", "saturate")
        value, _, kernel, window = self._image(value, "int8" if is_narrow else machine.sum_dtype)
        name = self._main(max(kernel) > 1 and self._has_vectors("maximum"))
        return self._g.max_pool(value, kernel, name=name, **window)[0]


def _flipped(shape, is_flipped):
    *batch, rows, columns = shape
    return (*batch, columns, rows) if is_flipped else (*batch, rows, columns)
