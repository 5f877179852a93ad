"""Seeded random graphs with views, inserts, shared values, predicates and saves over inputs.

`random_graph(seed)` gives a function and its feeds. `check(seed, backend=...)` compares the
optimized program with the unoptimized interpreter's. To run many: python tests/random_graphs.py N
"""

import math
import random
import sys

import numpy as np

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_runtime.execution.hooks import Poison

SHAPES = [(6,), (2, 3), (3, 2), (1, 6), (2, 1, 3), (2, 2), (), (0, 3), (2, 3, 2), (1, 2, 3, 2)]


class Maker:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.g = GraphBuilder(rt.Module().create_function("main"))
        self.feeds, self.values, self.inputs = {}, [], []
        self.flags = [self.feed(np.array(self.random.random() < 0.6)) for _ in range(2)]

    def feed(self, array):
        name = f"in{len(self.feeds)}"
        self.feeds[name] = array
        return self.g.placeholder(name, array.dtype, array.shape)

    def data(self, shape):
        return self.numbers.uniform(-1, 1, shape).astype(np.float32)

    def fresh(self, shape):
        choice = self.random.random()
        if choice < 0.2:
            return self.g.constant("c", self.data(shape))
        if choice < 0.3:
            return self.g.splat(shape, self.random.choice([0, 1, 0.5]))
        self.inputs.append(self.feed(self.data(shape)))
        self.values.append(self.inputs[-1])
        return self.inputs[-1]

    def pick(self, shape=None):
        found = [value for value in self.values if shape in (None, value.shape)]
        if not found or self.random.random() < 0.05:
            return self.fresh(self.random.choice(SHAPES) if shape is None else shape)
        return found[-1] if self.random.random() < 0.4 else self.random.choice(found)

    def box(self, shape):
        """Starts and ends. Often the box is contiguous, so that it can become a view."""
        cut = [0] if self.random.random() < 0.6 else range(len(shape))
        bounds = [
            sorted(self.random.choices(range(size + 1), k=2)) if axis in cut else (0, size)
            for axis, size in enumerate(shape)
        ]
        if bounds and bounds[0][0] == bounds[0][1] and self.random.random() < 0.8:
            bounds[0] = (shape[0] // 2, shape[0])
        return [start for start, _ in bounds], [end for _, end in bounds]

    def unary(self, x):
        g = self.g
        return self.random.choice([g.relu, g.tanh, g.neg, g.abs, g.sigmoid, g.leaky_relu, g.gelu])(
            x
        )

    def binary(self, x):
        g, tail = self.g, x.shape[self.random.choice([0, 0, 0, 1]) :]
        other = self.random.choice([0, 1, 0.5]) if self.random.random() < 0.15 else self.pick(tail)
        pair = self.random.sample([x, other], 2)
        return self.random.choice([g.add, g.sub, g.mul, g.maximum])(*pair)

    def reshape(self, x):
        shapes = [shape for shape in SHAPES if math.prod(shape) == x.size]
        return self.g.reshape(x, self.random.choice([*shapes, (x.size,), (1, *x.shape[-3:], -1)]))

    def transpose(self, x):
        return self.g.transpose(x, self.random.sample(range(x.ndim), x.ndim))

    def slice(self, x):
        return self.g.slice(x, *self.box(x.shape))

    def insert(self, x):
        starts, ends = self.box(x.shape)
        shape = tuple(end - start for start, end in zip(starts, ends, strict=True))
        if self.random.random() < 0.3:
            own = self.g.slice(x, [0] * x.ndim, shape)
            return self.g.insert_tensor(x, own, starts)
        return self.g.insert_tensor(x, self.pick(shape), starts)

    def concat(self, x):
        parts = [x, *(self.pick(x.shape) for _ in range(self.random.randrange(3)))]
        return self.g.concat(parts, self.random.choice([0, 0, -1]))

    def broadcast(self, x):
        return self.g.broadcast(x, (2, *x.shape))

    def reduce(self, x):
        return self.g.sum(x, [self.random.randrange(x.ndim or 1)], self.random.random() < 0.5)

    def softmax(self, x):
        return self.g.softmax(x)

    def matmul(self, x):
        return self.g.matmul(x, self.pick((*x.shape[-1:], 2)))

    def convolve(self, x):
        filter = self.g.constant("w", self.data((2, *x.shape[1:2], *[2] * (x.ndim - 2))))
        y = self.g.convolution(x, filter, pads=[1] * (x.ndim - 2) + [0] * (x.ndim - 2))
        return self.g.max_pool(y, [1] * (x.ndim - 2)).result if self.random.random() < 0.3 else y

    def guarded(self, x):
        """A predicated op whose result is used only where the predicate holds."""
        flag = self.random.choice(self.flags)
        if self.random.random() < 0.5:
            flag = self.g.logical_not(flag)
        with self.g.predicated(flag):
            maybe = self.random.choice([self.unary, self.binary, self.insert])(x)
        return self.g.where(flag, maybe, x)

    def save(self, x):
        targets = [each for each in self.inputs if each.shape == x.shape]
        if targets and self.random.random() < 0.6:
            flag = self.random.choice([None, None, *self.flags])
            with self.g.predicated(flag):
                self.g.save(self.random.choice(targets), x)
        else:
            self.g.save(f"out{len(self.g.function.nodes)}", x)

    def step(self):
        steps = [self.unary, self.binary, self.reshape, self.slice, self.insert, self.save] * 3
        steps += [self.concat, self.transpose] * 2
        steps += [
            self.broadcast,
            self.reduce,
            self.softmax,
            self.matmul,
            self.convolve,
            self.guarded,
        ]
        try:
            value = self.random.choice(steps)(self.pick())
        except rt.GraphError:
            # The op does not take this rank.
            return
        if value is not None and value.size <= 200 and value.ndim <= 5:
            self.values.append(value)


def random_graph(seed):
    maker = Maker(seed)
    for _ in range(maker.random.randint(3, 40)):
        maker.step()
    for _ in range(3):
        maker.save(maker.pick())
    return maker.g.function, maker.feeds


def check(seed, backend="interpreter"):
    function, feeds = random_graph(seed)
    expected = rt.compile(function, optimize=False).run(feeds)
    program = rt.compile(function, backend, observer=lambda stage, subject: subject.verify())
    for hook in (Poison(program.ir), None):
        found = program.run(feeds, hook=hook)
        assert found.keys() == expected.keys()
        for name, array in expected.items():
            assert not np.isnan(array).any()
            scale = max(np.abs(array).max(initial=0), 1)
            np.testing.assert_allclose(
                found[name], array, atol=1e-4 * scale, err_msg=f"seed {seed}"
            )
    # Watching the stages makes the pipeline do extra steps, which must not change the outcome.
    if backend == "interpreter":
        unwatched = rt.compile(function)
        np.testing.assert_equal(unwatched.run(feeds, hook=Poison(unwatched.ir)), found)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        check(seed, *sys.argv[2:])
    print(f"{sys.argv[1]} graphs agree")
