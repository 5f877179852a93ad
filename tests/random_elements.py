"""Random `element` formulas on both backends, against what Python makes of the same text.

For a long run: `python tests/random_elements.py 3000`.
"""

import importlib
import math
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
from helpers import new_builder
from nodegen.cli import main
from nodegen_toolkit.c_backend import CBackend

BASE = """\
bases:
  random:
    types: {T: float}
    inputs: {x: "T[m, n]", v: "T[n]", p: "int32[n]"}
    members: {steps: ints}
    results: {result: "T[m, n]"}
nodes:
"""
STEPS = [2, 0, -1]
BATCH = 25
"""So many formulas are generated and compiled together."""


class Writer:
    """Writes a formula. `names` are the indices and the variables of the loops around a place."""

    def __init__(self, seed):
        self.rng, self.loops, self.deepest = random.Random(seed), 0, 0

    def pick(self, *forms):
        return self.rng.choice(forms)()

    def integer(self, names, depth):
        rng = self.rng
        if depth <= 0 or rng.random() < 0.3:
            return rng.choice([*names, *names, "n", "0", "1", "2"])

        def part():
            return self.integer(names, depth - 1)

        return self.pick(
            lambda: f"({part()} {rng.choice('+-')} {part()})",
            lambda: f"({part()} {rng.choice(['*', '//', '%'])} {rng.choice([2, 3, -2])})",
            lambda: f"{rng.choice(['min', 'max'])}({part()}, {part()})",
            lambda: f"abs({part()})",
            lambda: f"int(floor({part()} * 0.7))",
            lambda: f"p[{self.index('n', names, depth - 1)}]",
            lambda: f"steps[{self.index('3', names, depth - 1)}]",
            lambda: f"int({self.condition(names, depth - 1)})",
            lambda: f"({part()} if {self.condition(names, depth - 1)} else {part()})",
        )

    def index(self, size, names, depth):
        """A few are left to go out of range."""
        own = {"m": "i", "n": "j"}.get(size)
        if own and self.rng.random() < 0.35:
            return own
        # Only a literal counts from the end.
        free = f"({self.integer(names, depth)} + 0 * i)"
        forms = [f"{free} % {size}", f"min(max({free}, 0), {size} - 1)"]
        return free if self.rng.random() < 0.03 else self.rng.choice(forms)

    def load(self, names, depth):
        column = self.index("n", names, depth)
        return self.pick(
            lambda: f"v[{column}]", lambda: f"x[{self.index('m', names, depth)}, {column}]"
        )

    def condition(self, names, depth):
        symbol = self.rng.choice(["<", "<=", "==", "!=", ">"])

        def part():
            return self.condition(names, depth - 1)

        forms = [lambda: f"{self.integer(names, depth)} {symbol} {self.integer(names, depth)}"]
        forms += [lambda: f"{self.load(names, depth - 1)} {symbol} {self.load(names, depth - 1)}"]
        if depth > 0:
            forms += [lambda: f"({part()} {self.rng.choice(['and', 'or'])} not {part()})"]
        return self.pick(*forms)

    def guarded(self, names, depth):
        place = f"({self.integer(names, 2)} + 0 * i)"
        other = self.value(names, depth - 1)
        return self.rng.choice(
            [
                f"(x[i, {place}] if 0 <= {place} < n else {other})",
                f"({other} if {place} < 0 or {place} >= n else v[{place}])",
                f"(v[{place} - 1] if {place} > 0 and not {place} > n else {other})",
            ]
        )

    def reduction(self, names, depth):
        rng, self.loops = self.rng, self.loops + 1
        self.deepest = max(self.deepest, len(names) - 1)
        variable, start = f"k{self.loops}", self.index("n", names, 1)
        ends = rng.choice(["n", "n", "3", start, f"{start}, n", "j - 1, j + 2", f"{start}, -1, -2"])
        inner = [*names, variable]
        test = f" if {self.condition(inner, 1)}" if rng.random() < 0.3 else ""
        loop = f"for {variable} in range({ends}){test}"
        element = f"({self.value(inner, depth - 1)} + v[{variable} % n])"
        return rng.choice(
            [
                f"sum({element} {loop})",
                f"sum({element} * x[i, {variable} % n] {loop})",
                f"prod(tanh({element}) {loop})",
                f"max(max({element} {loop}), -9)",
                f"min(min({element} {loop}), 9)",
                f"v[sum({self.load(inner, 0)} < x[i, j] {loop}) % n]",
            ]
        )

    def value(self, names, depth):
        if depth <= 0:
            return self.load(names, 2)

        def part():
            return self.value(names, depth - self.rng.randint(1, 2))

        forms = [
            lambda: f"({part()} {self.rng.choice('+-*')} {part()})",
            lambda: f"({part()} * (float({self.integer(names, 1)}) / 8))",
            lambda: f"{self.rng.choice(['min', 'max'])}({part()}, {part()})",
            lambda: f"{self.rng.choice(['tanh', 'abs'])}({part()})",
            lambda: f"({part()} if {self.condition(names, 2)} else {part()})",
            lambda: self.guarded(names, depth),
        ]
        return self.pick(*forms, *[lambda: self.reduction(names, depth)] * 4 * (len(names) < 4))


class Checked:
    """Nested lists that refuse a negative index."""

    def __init__(self, items):
        self._items = items

    def __getitem__(self, place):
        found = self._items
        for index in place if isinstance(place, tuple) else [place]:
            if index < 0:
                raise IndexError(index)
            found = found[index]
        return found


def in_python(formula, arrays):
    """None if an index is out of range."""
    names = {name: Checked(array.tolist()) for name, array in arrays.items()}
    names |= {"steps": Checked(STEPS), "floor": math.floor, "prod": math.prod, "tanh": math.tanh}
    names["max"] = lambda *given: max(given if given[1:] else given[0], default=-math.inf)
    names["min"] = lambda *given: min(given if given[1:] else given[0], default=math.inf)
    names["m"], names["n"] = arrays["x"].shape
    try:
        return np.array(eval(f"[[{formula} for j in range(n)] for i in range(m)]", names), float)
    except IndexError:
        return None


def draw(seed):
    writer, numbers = Writer(seed), np.random.default_rng(seed)
    formula = writer.value(["i", "j"], 3)
    while len(formula) > 1500:
        formula = writer.value(["i", "j"], 2)
    lengths = [1, 2, 5, 16, 19, 70, 131][: [7, 6, 5][writer.deepest]]
    m, n = writer.rng.choice([1, 2, 3, 4, 8]), writer.rng.choice(lengths)
    dtype = writer.rng.choice([np.float32, np.float64])
    x, v = (numbers.standard_normal(shape).astype(dtype) for shape in [(m, n), n])
    return formula, {"x": x, "v": v, "p": numbers.integers(0, n, n, np.int32)}


def add_call(g, seed, arrays, weights):
    """Saves the result and, given weights, the gradients. Gives the feeds."""
    feeds = {f"{name}{seed}": array for name, array in arrays.items()}
    x, v, p = (g.placeholder(name, array.dtype, array.shape) for name, array in feeds.items())
    result = getattr(g, f"op{seed}")(x, v, p, STEPS)
    g.save(f"y{seed}", result)
    if weights is not None:
        loss = g.sum(g.mul(result, g.constant("weights", weights)), [0, 1])
        for name, gradient in zip("xv", g.gradients(loss, [x, v]), strict=True):
            g.save(f"d{name}{seed}", gradient)
    return feeds


def slope_along(formula, arrays, weights, direction):
    ends = []
    for step in (1e-7, -1e-7):
        moved = {name: arrays[name].astype(float) + step * direction[name] for name in "xv"}
        ends.append(np.sum(in_python(formula, arrays | moved) * weights))
    return (ends[0] - ends[1]) / 2e-7


def disagreements(seeds, folder):
    """A line for each. `folder` must be on the path."""
    drawn, package = {seed: draw(seed) for seed in seeds}, f"random_{seeds[0]}_ops"
    entries = [
        f"  Op{seed}: {{base: random, method: op{seed}, element: 'result[i, j] = {formula}'}}\n"
        for seed, (formula, _) in drawn.items()
    ]
    (folder / "ops.yaml").write_text(BASE + "".join(entries))
    assert main(["generate", str(folder / "ops.yaml"), "--out", str(folder / package)]) == 0
    importlib.invalidate_caches()
    builder = importlib.import_module(package).GraphBuilder
    backends = {"NumPy": "interpreter", "C": CBackend(threads=3)}
    g, feeds, wanted = new_builder(builder), {}, {}
    for seed, (formula, arrays) in drawn.items():
        if (expected := in_python(formula, arrays)) is None:
            yield from missed_errors(new_builder(builder), seed, formula, arrays, backends)
            continue
        numbers = np.random.default_rng([seed, 1])
        weights = numbers.standard_normal(expected.shape).astype(arrays["x"].dtype)
        direction = {name: numbers.standard_normal(arrays[name].shape) for name in "xv"}
        feeds |= add_call(g, seed, arrays, weights)
        wanted[seed] = expected, direction, slope_along(formula, arrays, weights, direction)
    for engine, backend in backends.items():
        try:
            outputs = rt.compile(g.function, backend).run(feeds)
        except rt.RunError as error:
            yield f"in {engine}: {error}"
            continue
        for seed, (expected, direction, slope) in wanted.items():
            found, formula = outputs[f"y{seed}"], drawn[seed][0]
            tolerance = 1e-4 if found.dtype == np.float32 else 1e-9
            if not np.allclose(found, expected, 0, tolerance * (1 + np.abs(expected).max())):
                yield f"{seed}: the value in {engine} of {formula}"
            terms = np.hstack([(outputs[f"d{n}{seed}"] * direction[n]).ravel() for n in "xv"])
            if not abs(terms.sum() - slope) <= 1e-4 * (1 + np.abs(terms).sum()):
                yield f"{seed}: the gradient in {engine} of {formula}"


def missed_errors(g, seed, formula, arrays, backends):
    feeds = add_call(g, seed, arrays, None)
    for engine, backend in backends.items():
        try:
            rt.compile(g.function, backend).run(feeds)
        except rt.RunError:
            continue
        yield f"{seed}: no error in {engine} for an index of {formula}"


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    failures = 0
    with tempfile.TemporaryDirectory() as name:
        sys.path.append(name)
        for start in range(first, first + count, BATCH):
            for line in disagreements(range(start, start + BATCH), Path(name)):
                failures += 1
                print(line, flush=True)
    print(f"{count} formulas, {failures} disagreements")
    sys.exit(bool(failures))
