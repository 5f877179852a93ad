"""Seeded random graphs whose sizes vary, against the same graphs built on plain integers.

To run many: python tests/varying_graphs.py N [BACKEND]
"""

import math
import random
import sys
from collections import Counter

import numpy as np

import nodegen_runtime as rt
from helpers import new_builder

DIMS = {"n": rt.Dim("n", max=40), "m": rt.Dim("m")}
SHAPES = [("n", 4), ("n", "m"), ("m", "n", 3), (2, "n", 20), ("n", 3, "m", 4), ("m",)]
TRIVIAL = [{"n": 0, "m": 3}, {"n": 1, "m": 1}, {"n": 5, "m": 0}, {"n": 1, "m": 6}]


class Maker:
    """Its choices depend on the seed and on ranks alone, so all sizes give one graph."""

    def __init__(self, seed, sizes):
        self.random, self.g, self.sizes = random.Random(seed), new_builder(), sizes
        self.inputs = []
        self.values = [self.fresh([sizes.get(s, s) for s in self.random.choice(SHAPES)])]

    def fresh(self, shape):
        self.inputs.append(self.g.placeholder(f"in{len(self.inputs)}", "float32", shape))
        return self.inputs[-1]

    def weights(self, *shape):
        numbers = np.random.default_rng(self.random.randrange(1000))
        return self.g.constant("w", numbers.uniform(-1, 1, shape).astype("f"))

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def size(self):
        n, m = self.sizes["n"], self.sizes["m"]
        return self.random.choice([n, m, n + 1, 2 * m + n, (n + 1) // 2, 3, 17])

    def with_last(self, x, size):
        """A product that gives the last axis a known size."""
        return self.g.tanh(self.g.matmul(self.matrix(x), self.fresh([x.shape[-1], size])))

    def matrix(self, x):
        return x if x.ndim > 1 else self.g.reshape(x, [1, *x.shape])

    def padded(self, x):
        """Some ops refuse an empty axis."""
        return self.g.pad(x, [1] * x.ndim + [self.random.randrange(2)] * x.ndim, value=0.5)

    def image(self, x, channels=4):
        x = self.with_last(self.g.reshape(x, [1, x.shape[0], math.prod(x.shape[1:]), 1]), channels)
        return self.g.transpose(self.g.pad(x, [0, 1, 1, 0, 0, 1, 1, 0]), [0, 3, 1, 2])

    def unary(self, x):
        return self.random.choice([self.g.tanh, self.g.sigmoid, self.g.gelu, self.g.neg])(x)

    def binary(self, x):
        shape = [size if self.random.random() < 0.7 else 1 for size in x.shape]
        other = self.fresh(shape[self.axis(x) :])
        return self.random.choice([self.g.add, self.g.mul, self.g.maximum])(x, other)

    def choose(self, x):
        places = self.g.lt(self.g.arange(x.shape[-1]), x.shape[-1] // 2)
        return self.g.where(places, x, self.g.div(x, self.size() + 1))

    def transpose(self, x):
        return self.g.transpose(x, self.random.sample(range(x.ndim), x.ndim))

    def merge(self, x):
        axis = self.axis(x)
        return self.g.reshape(x, [*x.shape[:axis], math.prod(x.shape[axis:])])

    def concat(self, x):
        axis, shape = self.axis(x), list(x.shape)
        shape[axis] = self.size()
        return self.g.concat(self.random.sample([x, self.fresh(shape), self.g.neg(x)], 3), axis)

    def slice(self, x):
        axis, starts, steps = self.axis(x), [0] * x.ndim, [1] * x.ndim
        starts[axis], steps[axis] = x.shape[axis] // 3, self.random.choice([1, 1, 2])
        return self.g.slice(x, starts, x.shape, steps)

    def insert(self, x):
        halves = [size // 2 for size in x.shape]
        return self.g.insert_tensor(x, self.fresh(halves), halves)

    def repeat(self, x):
        if x.ndim < 3 and self.random.random() < 0.5:
            return self.g.broadcast(x, [self.size(), *x.shape])
        return self.g.tile(x, [1] * (x.ndim - 1) + [2])

    def along(self, x):
        axis = self.axis(x)
        flipped = self.g.flip(x, [axis])
        return self.random.choice([self.g.cumsum, self.g.softmax])(flipped, axis)

    def reduce(self, x):
        method = self.random.choice([self.g.sum, self.g.mean, self.g.amax])
        return method(self.padded(x), [self.axis(x)], keepdims=True)

    def total(self, x):
        return self.g.sum(x, [self.axis(x)], keepdims=True)

    def gather(self, x):
        x, axis = self.padded(x), self.axis(x)
        picks = self.g.remainder(self.g.mul(self.g.arange(self.size()), 3), x.shape[axis])
        return self.g.gather(x, picks, axis)

    def largest(self, x):
        return self.g.topk(self.padded(x), x.shape[-1] // 2 + 1)[0]

    def dense(self, x):
        x = self.with_last(x, 8)
        x = self.g.add(self.g.matmul(x, self.weights(8, 70)), self.weights(70))
        return self.g.layer_normalization(x, self.weights(70))

    def product(self, x):
        return self.with_last(x, self.size())

    def attention(self, x):
        g, rows = self.g, self.with_last(x, 24)
        count, keys = math.prod(rows.shape[:-1]), self.size()
        query = g.transpose(g.reshape(rows, [count, 6, 4]), [1, 0, 2])
        repeats = self.random.choice([1, 3, 6])

        def repeated():
            groups = self.fresh([6 // repeats, 1, keys, 4])
            return g.reshape(g.broadcast(groups, [6 // repeats, repeats, keys, 4]), [6, keys, 4])

        scores = g.matmul(query, g.transpose(repeated(), [0, 2, 1]))
        scores = g.add(scores, self.fresh([self.random.choice([1, 6]), 1, keys]))
        return g.transpose(g.matmul(g.softmax(scores), repeated()), [1, 0, 2])

    def convolution(self, x):
        channels, stride = self.random.choice([4, 16]), self.random.choice([1, 2])
        group = self.random.choice([1, channels])
        filter = self.weights(channels, channels // group, 3, 3)
        image = self.image(x, channels)
        return self.g.convolution(image, filter, None, [stride] * 2, [1] * 4, group=group)

    def pool(self, x):
        if self.random.random() < 0.5:
            return self.g.max_pool(self.image(x), [2, 2], [2, 2], ceil_mode=True)[0]
        return self.g.avg_pool(self.image(x), [3, 2], [2, 1], [1, 0, 1, 0])

    def enlarge(self, x):
        image = self.image(x)
        if self.random.random() < 0.3:
            return self.g.conv_transpose(image, self.weights(4, 2, 2, 2), None, [2, 1])
        shape = [1, 4, self.size() + 1, 2 * image.shape[3]]
        return self.g.interpolate(image, shape, self.random.choice(["nearest", "linear", "cubic"]))


STEPS = [
    *(Maker.unary, Maker.binary, Maker.choose, Maker.transpose, Maker.merge, Maker.concat),
    *(Maker.slice, Maker.insert, Maker.repeat, Maker.along, Maker.reduce, Maker.total),
    *(Maker.gather, Maker.largest, Maker.dense, Maker.product, Maker.attention),
    *(Maker.convolution, Maker.pool, Maker.enlarge),
]


def random_graph(seed, sizes):
    """One in three has gradients too."""
    maker = Maker(seed, sizes)
    g, values = maker.g, maker.values
    # These two tell the sizes, whichever shapes the other inputs have.
    values.append(g.add(values[0], g.sum(maker.fresh([sizes["n"], sizes["m"]]), [0, 1])))
    for _ in range(4):
        x = values[-1] if maker.random.random() < 0.7 else maker.random.choice(values)
        values.append(maker.random.choice(STEPS)(maker, x))
    saved = [values[-1], maker.random.choice(values)]
    if seed % 3 == 0:
        loss = g.sum(g.tanh(values[-1]), range(values[-1].ndim))
        saved += g.gradients(loss, maker.inputs[:3])
    for number, value in enumerate(saved):
        g.save(f"out{number}", value)
    return g.function


def check(seed, backend="interpreter", trivial=TRIVIAL):
    """Gives the number of compilations that the sizes above 1 took."""
    program = rt.compile(random_graph(seed, DIMS), backend)
    numbers = np.random.default_rng(seed)
    usual = [{name: int(numbers.integers(2, 12)) for name in DIMS} for _ in range(3)]
    for sizes in usual:
        compare(program, seed, sizes, numbers)
    compilations = program.compilations
    for sizes in trivial:
        compare(program, seed, sizes, numbers)
    return compilations


def compare(program, seed, sizes, numbers):
    static = random_graph(seed, sizes)
    feeds = {
        name: numbers.uniform(-1, 1, node.type.shape).astype("f")
        for name, node in static.module.placeholders.items()
        if name.startswith("in")
    }
    expected, found = rt.compile(static, optimize=False).run(feeds), program.run(feeds)
    for name, array in expected.items():
        tolerance = 2e-4 * max(np.abs(array).max(initial=0), 1)
        message = f"seed {seed}, {sizes}, {name}"
        np.testing.assert_allclose(found[name], array, 0, tolerance, err_msg=message, strict=True)


if __name__ == "__main__":
    counts = Counter()
    for seed in range(int(sys.argv[1])):
        try:
            counts[f"{check(seed, *sys.argv[2:])} compilations"] += 1
        except Exception as error:
            counts["failed"] += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:400], flush=True)
    print(dict(counts))
