"""Seeded random ONNX models with nested control flow and sizes from data, against onnxruntime.

Some of their ops suit only some sizes. Wherever onnxruntime gives results, so must we.
To run many: python tests/nested_models.py N [BACKEND [FIRST_SEED]]
"""

import random
import sys
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import onnxruntime

import nodegen_runtime as rt
from nodegen_ops.onnx import backend, load
from onnx_text import parse, write


class Graph:
    """The text of one graph. `vectors` and `integers` name values that its nodes may read."""

    def __init__(self, draw, names, depth, vectors, integers):
        self.draw, self.names, self.depth = draw, names, depth
        self.vectors, self.integers, self.lines = list(vectors), list(integers), []

    def op(self, op, *inputs, outputs=1):
        names = [next(self.names) for _ in range(outputs)]
        self.lines.append(f"{', '.join(names)} = {op}({', '.join(inputs)})")
        return names[0] if outputs == 1 else names

    def ints(self, *numbers):
        return self.op(
            f"Constant<value = int64[{len(numbers)}] {{{str(numbers)[1:-1].rstrip(',')}}}>"
        )

    def scalar(self, type, number):
        return self.op(f"Constant<value = {type} {{{number}}}>")

    def pick(self):
        return self.vectors[-1] if self.draw.random() < 0.5 else self.draw.choice(self.vectors)

    def integer(self):
        """An int64[1] of either sign: a constant, or near an input, a loop's counter or a size."""
        number, kind = self.ints(self.draw.randint(-3, 3)), self.draw.random()
        if kind < 0.25:
            return number
        base = self.op("Shape", self.pick()) if kind < 0.5 else self.draw.choice(self.integers)
        value = self.op(self.draw.choice(["Add", "Add", "Sub"]), number, base)
        if self.draw.random() < 0.15:
            test = self.op(self.draw.choice(["Equal", "Less", "GreaterOrEqual"]), base, number)
            value = self.op("Where", self.op("Not", test), value, self.integer())
        return self.op("Div", value, self.ints(2)) if self.draw.random() < 0.1 else value

    def total(self):
        return self.op("ReduceSum<keepdims = 0>", self.pick())

    def constant(self, length=None):
        numbers = [self.draw.randint(-3, 3) for _ in range(length or self.draw.randint(1, 3))]
        return self.op(f"Constant<value = float[{len(numbers)}] {{{str(numbers)[1:-1]}}}>")

    def shift(self):
        size = self.op("Cast<to = 1>", self.op("Size", self.pick()))
        moved = self.op("Add", self.pick(), self.draw.choice([self.total(), size]))
        return self.op("Mod<fmod = 1>", moved, self.scalar("float", 7))

    def concat(self):
        return self.op("Concat<axis = 0>", self.pick(), self.pick())

    def compress(self):
        x = self.pick()
        return self.op("Compress<axis = 0>", x, self.op("Greater", x, self.scalar("float", 0)))

    def slice(self):
        step = self.draw.choice([1, 1, 1, 2, -1, -2])
        end = self.integer() if self.draw.random() < 0.7 else self.ints(step * (1 << 40))
        return self.op("Slice", self.pick(), self.integer(), end, self.ints(0), self.ints(step))

    def pad(self):
        """onnxruntime pads an empty tensor in its own way, so this one has an element to spare."""
        x = self.op("Concat<axis = 0>", self.pick(), self.constant(3))
        before = self.op("Max", self.integer(), self.ints(-2))
        return self.op("Pad", x, self.op("Concat<axis = 0>", before, self.ints(1)))

    def broadcast(self):
        if self.draw.random() < 0.3:
            return self.op("Expand", self.pick(), self.op("Shape", self.pick()))
        return self.op("Max", self.pick(), self.pick())

    def fold(self):
        """These take only a multiple of a size, or just that size."""
        width = self.draw.choice([2, 3, 5])
        if self.draw.random() < 0.4:
            return self.op("Mul", self.pick(), self.constant(width))
        rows = self.op("Reshape", self.pick(), self.ints(-1, width))
        return self.op("ReduceSum<keepdims = 0>", rows, self.ints(1))

    def sequence(self):
        parts = self.op("SequenceConstruct", self.pick(), self.pick())
        parts = self.op(
            "SequenceInsert", parts, self.pick(), self.scalar("int64", self.draw.randint(-2, 2))
        )
        if self.draw.random() < 0.5:
            return self.op("SequenceAt", parts, self.scalar("int64", self.draw.randint(-3, 2)))
        return self.op("ConcatFromSequence<axis = 0>", self.op("SequenceErase", parts))

    def test(self):
        if self.draw.random() < 0.3:
            return self.op("Greater", self.op("Squeeze", self.integer()), self.scalar("int64", 0))
        return self.op("Greater", self.total(), self.scalar("float", 0))

    def grow(self, steps):
        for _ in range(steps):
            simple = [self.constant, self.shift, self.concat, self.compress, self.slice, self.slice]
            others = [self.pad, self.broadcast, self.fold, self.sequence]
            calls = [self.branch, self.branch, self.loop, self.scan] if self.depth else []
            self.vectors.append(self.draw.choice([*simple, *others, *calls])())

    def inner(self):
        return Graph(self.draw, self.names, self.depth - 1, self.vectors, self.integers)

    def text(self, inputs, *outputs):
        listed = ", ".join(f"{type} {self.op('Identity', name)}" for type, name in outputs)
        return f"{next(self.names)} ({inputs}) => ({listed}) {{\n" + "\n".join(self.lines) + "\n}"

    def branch(self):
        sides = [self.inner(), self.inner()]
        for side in sides:
            side.grow(self.draw.randint(0, 2))
        one, other = (side.text("", ("float[?]", side.pick())) for side in sides)
        return self.op(f"If<then_branch = {one}, else_branch = {other}>", self.test())

    def loop(self):
        body, (step, go, state) = self.inner(), (next(self.names) for _ in range(3))
        axes = self.draw.choice(["", "[1]"])
        body.vectors.append(state)
        body.integers += [body.op("Reshape", step, body.ints(1))] * 3
        body.grow(self.draw.randint(1, 3))
        goes_on = body.test() if self.draw.random() < 0.3 else body.scalar("bool", 1)
        seen = body.op("Add", body.total(), body.op("Cast<to = 1>", step))
        outputs = ("bool", goes_on), ("float[?]", body.pick()), (f"float{axes}", seen)
        text = body.text(f"int64{axes} {step}, bool {go}, float[?] {state}", *outputs)
        most = self.op("Min", self.op("Squeeze", self.integer()), self.scalar("int64", 3))
        if self.draw.random() < 0.6:
            most = self.scalar("int64", self.draw.randint(1, 3))
        inputs = most, self.scalar("bool", 1), self.pick()
        last, seen = self.op(f"Loop<body = {text}>", *inputs, outputs=2)
        return self.op("Concat<axis = 0>", last, self.op("Reshape", seen, self.ints(-1)))

    def scan(self):
        body, (state, item) = self.inner(), (next(self.names) for _ in range(2))
        body.vectors.append(body.op("Mul", body.op("Add", state, item), body.constant()))
        body.grow(self.draw.randint(0, 2))
        following = body.op("Mod<fmod = 1>", body.total(), body.scalar("float", 5))
        text = body.text(
            f"float {state}, float {item}", ("float", following), ("float", body.total())
        )
        items = self.op("Concat<axis = 0>", self.pick(), self.constant(1))
        op = f"Scan<num_scan_inputs = 1, body = {text}>"
        return self.op(op, self.total(), items, outputs=2)[1]


def random_text(draw):
    names = (f"v{number}" for number in count())
    graph = Graph(draw, names, draw.choice([1, 2, 2, 3]), ["x", "z"], ["i", "j"])
    graph.grow(draw.randint(1, 2))
    graph.vectors.append(draw.choice([graph.branch, graph.loop, graph.scan])())
    graph.grow(draw.randint(0, 1))
    inputs = "float[n] x, float[m] z, int64[1] i, int64[1] j"
    return graph.text(inputs, ("float[?]", graph.vectors[-1]), ("float[?]", graph.concat()))


def valid_runs(model, draw, sizes):
    """Some feeds on which onnxruntime runs the model, each with its outputs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception:
        return
    for _ in range(8):
        lengths = [sizes.get(name, draw.choice([0, 1, 1, 2, 3, 3, 5, 6])) for name in "nm"]
        x, z = (np.float32([draw.randint(-2, 3) for _ in range(length)]) for length in lengths)
        feeds = {"x": x, "z": z, **{name: np.int64([draw.randint(-4, 4)]) for name in "ij"}}
        try:
            outputs = session.run(None, feeds)
        except Exception:
            continue
        yield feeds, outputs


def check(seed, folder, engine="interpreter", most_runs=8):
    """Gives the number of runs that were compared. All numbers are whole, so they are exact."""
    draw = random.Random(seed)
    model = parse(random_text(draw))
    fixed = {name: draw.randint(1, 3) for name in "nm" if draw.random() < 0.3}
    runs = list(valid_runs(model, draw, fixed))[:most_runs]
    if runs and seed % 3:
        shapes = {name: rt.Dim(name, draw.choice([None, 6])) for name in "nm"} | fixed
        program = rt.compile(load(write(folder, model), shapes).functions["main"], engine)
    elif runs:
        program = backend.prepare(model, backend=engine)
    for feeds, expected in runs:
        found = program.run(feeds)
        for info, array in zip(model.graph.output, expected, strict=True):
            assert found[info.name].tolist() == array.tolist(), f"{info.name} of {feeds}"
    return len(runs)


if __name__ == "__main__":
    counts, first = Counter(), int(sys.argv[3]) if sys.argv[3:] else 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + int(sys.argv[1])):
            try:
                counts["runs"] += check(seed, Path(folder), *sys.argv[2:3])
                counts["passed"] += 1
            except Exception as error:
                counts["failed"] += 1
                print(seed, type(error).__name__, " ".join(str(error).split())[:400], flush=True)
    print(dict(counts))
