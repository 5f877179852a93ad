"""Seeded random nests of If, Loop and Scan, against plain Python.

Callers and bodies draw their Dims from the same few names and examples, and pass constants.
To run many: python tests/nested_graphs.py N [BACKEND [FIRST_SEED]]
"""

import pickle
import random
import sys
from collections import Counter
from itertools import count

import numpy as np

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_runtime.standard import larger
from nodegen_standard.functions import open_branch_types, open_loop_types
from nodegen_toolkit import text

NAMES, FOUND, SIZES = "nmk", ["steps", "found", "size"], [0, 1, 1, 2, 2, 3]


class Maker:
    """Builds one function on vectors, and beside each value a Python function that computes it.

    Such a `plain` function takes the arrays of the placeholders and the sizes of the Dims, by name.
    """

    def __init__(self, draw, depth, caller=None):
        self.draw, self.depth, self.caller, self.g = draw, depth, caller, new_builder()
        self.dims = {name: rt.Dim(name, example=draw.choice([1, 2, 3, 6])) for name in NAMES}
        self.free, self.given = draw.sample(NAMES, 3), {}
        self.found = (f"{name}{number or ''}" for number in count() for name in FOUND)
        self.values, self.plain, self.parameters, self.results = [], {}, [], []

    def add(self, value, plain, *inputs):
        def cached(run):
            if value not in run:
                with np.errstate(all="ignore"):
                    run[value] = plain(run, *(self.plain[each](run) for each in inputs))
            return run[value]

        self.plain[value] = cached
        if value.ndim == 1:
            self.values.append(value)
        return value

    def placeholder(self, dtype, shape):
        name = f"in{len(self.parameters)}"
        self.parameters.append(self.g.placeholder(name, dtype, shape))
        return self.add(self.parameters[-1], lambda run: run[name])

    def vector_for(self, size, may_be_fixed=True):
        """A parameter for an argument of this size. It may share its Dim with an earlier one."""
        if isinstance(size, int) and may_be_fixed and self.draw.random() < 0.4:
            return self.placeholder("float32", [size])
        key = str(size) if may_be_fixed else object()
        if key not in self.given:
            name = self.free.pop() if self.free else f"extra{len(self.given)}"
            self.given[key] = self.dims.setdefault(name, rt.Dim(name, example=2))
        return self.placeholder("float32", [self.given[key]])

    def pick(self):
        return self.values[-1] if self.draw.random() < 0.4 else self.draw.choice(self.values)

    def total(self, x):
        return self.add(self.g.sum(x, [0]), lambda run, x: x.sum(), x)

    def constant(self):
        array = np.float32([self.draw.randint(-3, 3) for _ in range(self.draw.randint(1, 3))])
        return self.add(self.g.constant("c", array), lambda run: array)

    def shift(self):
        x, by = self.pick(), self.total(self.pick())
        value = self.g.fmod(self.g.add(x, by), 7)
        return self.add(value, lambda run, x, by: np.fmod(x + by, 7), x, by)

    def add_size(self):
        """In a body, the Dim may be one that no parameter has, and that its caller gives."""
        x, dim = self.pick(), self.dims[self.draw.choice(NAMES)]
        return self.add(self.g.add(x, dim), lambda run, x: x + run[dim.name], x)

    def concat(self):
        x, y = self.pick(), self.pick()
        return self.add(self.g.concat([x, y]), lambda run, x, y: np.concatenate([x, y]), x, y)

    def tail(self, x=None):
        x, kept = x or self.pick(), self.draw.randint(1, 3)
        value = self.g.slice(x, [larger(x.shape[0] - kept, 0)], x.shape)
        return self.add(value, lambda run, x: x[-kept:], x)

    def compress(self):
        x = self.pick()
        value = self.g.compress(x, self.g.gt(x, 0), self.new_dim())
        return self.add(value, lambda run, x: x[x > 0], x)

    def new_dim(self):
        return rt.Dim(next(self.found), example=self.draw.choice([1, 2, 3]))

    def test(self):
        if self.draw.random() < 0.2:
            holds = self.draw.random() < 0.5
            return self.add(self.g.scalar(holds, "bool"), lambda run: holds)
        total = self.total(self.pick())
        return self.add(self.g.gt(total, 0), lambda run, total: total > 0, total)

    def arguments(self):
        choices = [self.pick, self.pick, self.constant]
        return [self.draw.choice(choices)() for _ in range(self.draw.randint(1, 3))]

    def grow(self, steps):
        for _ in range(steps):
            simple = [self.constant, self.shift, self.add_size, self.concat, self.tail]
            calls = [self.branch, self.loop, self.scan] if self.depth else []
            self.draw.choice([*simple, self.add_size, self.compress, *calls, *calls])()

    def body(self, dtypes, state, arguments):
        """A maker with scalar parameters of some `dtypes`, and then a vector for each value."""
        inner = Maker(self.draw, self.depth - 1, self)
        scalars = [inner.placeholder(dtype, ()) for dtype in dtypes]
        for value in state:
            inner.vector_for(value.shape[0], may_be_fixed=False)
        for value in arguments:
            inner.vector_for(value.shape[0])
        for value in scalars:
            vector = inner.g.reshape(inner.g.convert_to(value, "float32"), [1])
            inner.add(vector, lambda run, x: np.float32([x]), value)
        inner.grow(self.draw.randint(1, 3))
        return inner

    def finish(self, *results):
        """The function as a member. Each Dim that no parameter has takes a size of the caller's."""
        self.results = results
        for place, value in enumerate(results):
            self.g.save(f"out{place}", value)
        if self.caller is None:
            return self.g.function
        body = rt.Body(self.g.function)
        sources = {name: self.caller.dims[self.draw.choice(NAMES)] for name in body.outer_sizes}
        self.outer = {name: source.name for name, source in sources.items()}
        return body.with_sizes(tuple(sources.values()))

    def call(self, outer, *arrays):
        run = {name: outer[source] for name, source in self.outer.items()} if self.caller else {}
        for parameter, array in zip(self.parameters, arrays, strict=True):
            run[parameter.name] = array
            if parameter.ndim and isinstance(parameter.shape[0], rt.Dim):
                run[parameter.shape[0].name] = len(array)
        return [self.plain[value](run) for value in self.results]

    def add_results(self, values, plain, *inputs):
        self.add(
            values[0], lambda run, *arrays: run.setdefault(values, plain(run, *arrays))[0], *inputs
        )
        for place, value in enumerate(values[1:], 1):
            self.add(value, lambda run, _, place=place: run[values][place], values[0])

    def open_dims(self, types):
        return [self.new_dim() for _, shape in types for size in shape if size is None]

    def branch(self):
        condition, arguments = self.test(), self.arguments()
        sides = [self.body([], [], arguments) for _ in range(2)]
        one, other = (side.finish(side.pick(), side.pick()) for side in sides)
        found = self.open_dims(open_branch_types([each.type for each in arguments], one, other))
        values = self.g.branch(
            condition, arguments, then_branch=one, else_branch=other, found=found
        )

        def plain(run, condition, *arrays):
            return sides[0 if condition else 1].call(run, *arrays)

        self.add_results(values, plain, condition, *arguments)

    def loop(self):
        most, state, arguments = self.draw.randint(0, 3), self.arguments()[0], self.arguments()
        inner = self.body(["int64"], [state], arguments)
        following = inner.tail() if self.draw.random() < 0.5 else inner.pick()
        body = inner.finish(inner.test(), following, inner.total(inner.pick()))
        last, _ = open_loop_types([state.type], [each.type for each in arguments], body)
        found = [self.new_dim(), *self.open_dims(last)]

        def plain(run, state, *arrays):
            seen, goes_on = [], True
            while goes_on and len(seen) < most:
                goes_on, state, total = inner.call(run, len(seen), state, *arrays)
                seen.append(total)
            return state, np.float32(seen)

        values = self.g.loop(most, True, [state], arguments, body=body, found=found)
        self.add_results(values, plain, state, *arguments)

    def scan(self):
        items, start, arguments = self.tail(), self.total(self.pick()), self.arguments()
        inner = self.body(["float32", "float32"], [], arguments)
        body = inner.finish(inner.total(inner.shift()), inner.total(inner.pick()))

        def plain(run, items, state, *arrays):
            seen = []
            for item in items:
                state, total = inner.call(run, state, item, *arrays)
                seen.append(total)
            return state, np.float32(seen)

        values = self.g.scan([items], [start], arguments, body=body)
        self.add_results(values, plain, items, start, *arguments)


class OnIntegers(rt.Backend):
    """The interpreter, given each set of sizes as integers."""

    takes_varying_sizes = False


def check(seed, backend="interpreter", runs=5):
    """All numbers are small and whole, so the results are exact."""
    draw = random.Random(seed)
    maker = Maker(draw, depth=draw.choice([1, 2, 2, 3]))
    for name in NAMES:
        maker.placeholder("float32", [maker.dims[name]])
    maker.grow(2)
    draw.choice([maker.branch, maker.loop, maker.scan])()
    function = maker.finish(maker.values[-1], maker.pick(), maker.concat())
    if seed % 3 == 1:
        function = text.loads(text.dumps(function.module)).functions["main"]
    elif seed % 3 == 2:
        function = pickle.loads(pickle.dumps(function))
    if backend == "interpreter" and seed % 4 == 3:
        backend = OnIntegers()
    program, numbers = rt.compile(function, backend, seed % 7 != 6), np.random.default_rng(seed)
    for _ in range(runs):
        arrays = [numbers.integers(-3, 4, draw.choice(SIZES)).astype("f") for _ in NAMES]
        found = program.run({f"in{place}": array for place, array in enumerate(arrays)})
        for place, expected in enumerate(maker.call({}, *arrays)):
            assert found[f"out{place}"].tolist() == expected.tolist(), f"out{place} of {arrays}"


if __name__ == "__main__":
    counts, first = Counter(), int(sys.argv[3]) if sys.argv[3:] else 0
    for seed in range(first, first + int(sys.argv[1])):
        try:
            check(seed, *sys.argv[2:3])
            counts["passed"] += 1
        except Exception as error:
            counts["failed"] += 1
            print(seed, type(error).__name__, " ".join(str(error).split())[:400], flush=True)
    print(dict(counts))
