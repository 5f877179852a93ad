"""Seeded random graphs of every standard op and element type, with special values.

They have the views, predicates and updates in place of `random_graphs`, and gradients. `check`
holds the optimized, reloaded and C forms to the unoptimized interpreter. To run many:

    python tests/wide_graphs.py COUNT [--first SEED] [--backend c]
"""

import argparse
import itertools
import math
import pickle
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

import nodegen_ops
import nodegen_runtime as rt
from nodegen.builders.load import load_package
from nodegen.testing.cases import case_of, each_of, finds_sizes, member_of
from nodegen.testing.compare import differing, element
from nodegen.testing.data import filled
from nodegen.testing.draws import Drawer
from nodegen.testing.running import Engine
from nodegen_runtime.execution.hooks import Poison
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import DTYPES, FLOAT, INT, NARROW, dtype_max, dtype_min, is_real
from nodegen_toolkit import text
from random_graphs import SHAPES, Maker

EXTERNALS = {"first": lambda *arguments: arguments[0]}
LEFT_OUT = {"TraceEvent", "Touch"}
"""The results of these are not the same from run to run."""


@cache
def standard_ops():
    ops = [op for op in load_package("nodegen_ops").nodes if op.method and not op.forward]
    return [op for op in ops if op.backend is None and op.name not in LEFT_OUT]


class WideMaker(Maker):
    """`dtype` is that of the value which the current step starts from."""

    def __init__(self, seed, backend):
        super().__init__(seed)
        # The C backend's own kernels are for float32.
        usual = ["float32"] * (30 if backend == "c" else 6)
        self.dtype = DTYPES[self.random.choice([*usual, *FLOAT.names, *FLOAT.names, *DTYPES])]
        self.oddness = self.random.choice([0, 0, 0.03, 0.2])

    def data(self, shape):
        dtype, rng = self.dtype, self.numbers
        if dtype in FLOAT:
            size = 300 if dtype == "float16" else 1e9
            array = rng.uniform(-3, 3, shape)
            array = array.round() if rng.random() < 0.2 else array
            odd = [math.nan, math.inf, -math.inf, 0.0, -0.0, size, -size, 1 / size]
        elif dtype in INT:
            array = rng.integers(-5 * (dtype.kind == "i"), 6, shape).astype(dtype)
            odd = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
        elif dtype in NARROW:
            return rng.uniform(max(dtype_min(dtype), -3), min(dtype_max(dtype), 3), shape).astype(
                dtype
            )
        else:
            return rng.choice(np.uint8([0, 0, 1, 255]), shape).view(bool)
        is_odd = rng.random(shape) < self.oddness
        return np.where(is_odd, rng.choice(odd, shape), array).astype(dtype)

    def fresh(self, shape):
        if self.random.random() < 0.1:
            return self.g.splat(shape, self.random.choice([0, 1]), self.dtype)
        if self.random.random() < 0.3:
            return self.g.constant("c", self.data(shape))
        self.inputs.append(self.feed(self.data(shape)))
        self.values.append(self.inputs[-1])
        return self.inputs[-1]

    def pick(self, shape=None):
        found = [
            v for v in self.values if shape is None or (v.dtype, v.shape) == (self.dtype, shape)
        ]
        if not found or self.random.random() < 0.1:
            return self.fresh(self.random.choice(SHAPES) if shape is None else shape)
        value = found[-1] if self.random.random() < 0.5 else self.random.choice(found)
        self.dtype = value.dtype
        return value

    def like(self, type_):
        self.dtype = type_.dtype
        return self.pick(type_.shape)

    def any_op(self, op=None):
        """Add an op that takes an earlier value, if one fits, and others of the types it needs."""
        op = op or self.random.choice(standard_ops())
        drawer = Drawer("nodegen_ops", op, self.random)
        x, draft = self.pick(), None
        for each in op.inputs[:1]:
            if x.dtype.name in op.dtypes(each.dtype):
                draft = drawer.draw({each.name: [x.type] * 2 if each.variadic else x.type}, tries=8)
        draft = draft or drawer.draw(bound=dict.fromkeys(op.types, x.dtype.name))
        case = draft and self.runnable(case_of("nodegen_ops", op, draft))
        if not case:
            return
        # Such a condition fails unless it ends with false elements.
        if op.name == "Compress" and draft["condition"].size > draft["input"].shape[draft["axis"]]:
            return

        def value(each, leaf):
            array = case.arrays[leaf]
            is_index = op.dtypes(each.dtype) == ("int32", "int64")
            # A Loop that took any integer for its count might never end.
            is_drawn = is_index or each.overwritten or (op.name, each.name) == ("Loop", "count")
            if is_drawn or (each.domain and self.random.random() < 0.7):
                is_constant = is_index and self.random.random() < 0.5
                return self.g.constant("indices", array) if is_constant else self.feed(array)
            type_ = case.leaves[leaf].type
            return x if type_ == x.type and each is op.inputs[0] else self.like(type_)

        call, given = case.calls[0], {}
        for each in op.inputs:
            given[each.name] = each_of(call.inputs[each.name], lambda n, each=each: value(each, n))
        for member in op.members:
            datum = member_of("nodegen_ops", member, call.members[member.name])
            # Each node finds sizes of its own.
            suffix = f"_{len(self.g.function.nodes)}"
            if member.type == "new_dim":
                datum += suffix
            elif member.type == "new_dims":
                datum = [name + suffix for name in datum]
            given[member.name] = datum
        if op.name == "Assert":
            given["condition"] = self.feed(np.array(True))
        if op.name == "ConvertTo" and is_real(given["input"].dtype) and "int" in given["dtype"]:
            if given["input"].dtype in NARROW:
                given["input"] = self.g.convert_to(given["input"], "float32")
            # What becomes of a float that the integer type cannot hold is unspecified.
            tame = self.g.clip(given["input"], 0, 100)
            given["input"] = self.g.where(self.g.isnan(tame), 0, tame)
        flag = self.random.choice(self.flags) if self.random.random() < 0.1 else None
        flag = None if finds_sizes(op) else flag
        with self.g.predicated(flag):
            getattr(self.g, op.method)(**given)
        for result in self.g.function.nodes[-1].results:
            if dims_in([result.type]):
                # The other steps need arrays of a value's shape.
                self.g.save(f"found{len(self.g.function.nodes)}", result)
                continue
            self.keep(
                result if flag is None else self.g.where(flag, result, self.like(result.type))
            )

    def runnable(self, case):
        """The case with elements that its kernel takes, if there are any."""
        op = case.calls[0].op
        if not op.side_effects and not any(leaf.type.dtype in INT for leaf in case.leaves.values()):
            return filled(case, self.random)
        return next(Engine(None).workable(case, self.random), [None])[0]

    def gradient(self):
        floats = [value for value in self.values if value.dtype in FLOAT]
        if floats:
            loss = self.g.sum(self.g.tanh(floats[-1]), range(floats[-1].ndim))
            self.keep(*self.g.gradients(loss, [self.random.choice(floats)]))

    def keep(self, value):
        if value.size <= 600 and value.ndim <= 5:
            self.values.append(value)

    def save(self, x):
        targets = [each for each in self.inputs if each.type == x.type]
        flag = self.random.choice([None, None, None, *self.flags])
        is_update = targets and self.random.random() < 0.5
        with self.g.predicated(flag):
            name = f"out{len(self.g.function.nodes)}"
            self.g.save(self.random.choice(targets) if is_update else name, x)

    def step(self):
        roll = self.random.random()
        if roll < 0.45:
            return super().step()
        try:
            return self.any_op() if roll < 0.96 else self.gradient()
        except rt.GraphError as error:
            assert "has no gradient" in str(error)


def wide_graph(seed, backend="interpreter"):
    """A function that runs, its feeds and its results. Each op has its turn as the seeds go by."""
    op = standard_ops()[seed % len(standard_ops())]
    for attempt in itertools.count():
        maker = WideMaker(seed + (attempt << 32), backend)
        count = maker.random.randint(2, 16)
        turn = maker.random.randrange(count)
        for step in range(count):
            maker.step()
            if step == turn:
                maker.any_op(op)
        if op.name not in {node.kind for node in maker.g.function.nodes}:
            continue
        for value in [value for value in maker.values if not value.uses] or [maker.pick()]:
            maker.save(value)
        reference = rt.compile(maker.g.function, optimize=False, externals=EXTERNALS)
        try:
            return maker.g.function, maker.feeds, reference, reference.run(maker.feeds)
        except rt.RunError as error:
            assert "too large to sample" in str(error)


class Jitter(rt.Hook):
    """Rounds another way: it moves each float that an instruction reads or computes a little."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def moved(self, array, floor=0.0):
        wide, unit = array.astype(np.float64), float(ml_dtypes.finfo(array.dtype).eps)
        steps = self.rng.integers(-2, 3, array.shape)
        wide = wide + np.where(np.isfinite(wide), (np.abs(wide) + floor) * unit * steps, 0)
        # The signs of zero and of NaN are not kept.
        is_unsigned = (wide == 0) | np.isnan(wide)
        return np.where(is_unsigned & (steps % 2 == 1), -wide, wide).astype(array.dtype)

    def after(self, inst, memory):
        for array in (memory[buffer] for buffer in inst.outputs if buffer.dtype in FLOAT):
            # A sum is as inexact as its largest terms, whatever is left of them.
            is_sum = not inst.is_data_parallel and self.rng.random() < 0.5
            sizes = np.abs(array.astype(np.float64))
            array[...] = self.moved(array, is_sum and sizes[np.isfinite(sizes)].max(initial=0))


def reach(reference, feeds, expected, runs=40):
    """How far each element of the results moves when all along is rounded another way."""
    found = {name: np.zeros(array.shape) for name, array in expected.items()}
    for seed in range(runs):
        jitter = Jitter(seed)
        moved = {n: jitter.moved(a) if a.dtype in FLOAT else a for n, a in feeds.items()}
        for name, array in reference.run(moved, hook=jitter).items():
            gap = np.abs(array.astype(np.float64) - expected[name].astype(np.float64))
            gap = np.where(differing(array, expected[name], 0), np.nan_to_num(gap, nan=np.inf), 0)
            found[name] = np.maximum(found[name], 4 * gap)
    return found


def require_close(found, reference, feeds, expected, where):
    assert found.keys() == expected.keys(), where
    slack = None
    for name, wanted in expected.items():
        assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape), where
        unit = float(ml_dtypes.finfo(wanted.dtype).eps) if wanted.dtype in FLOAT else 0
        relative = unit * (2 if wanted.itemsize == 2 else 16)
        wrong = differing(found[name], wanted, relative)
        if wrong.any():
            slack = slack or reach(reference, feeds, expected)
            wrong = differing(found[name], wanted, relative, slack[name])
        if wrong.any():
            label, index = element(name, wrong)
            raise AssertionError(f"{where}: {label} is {found[name][index]}, not {wanted[index]}")


def reloaded(function, seed):
    """Through a saved module, the text form or a pickle, by turns."""
    if seed % 3 == 1:
        return text.loads(text.dumps(function.module), [nodegen_ops]).functions["main"]
    if seed % 3 == 2:
        return pickle.loads(pickle.dumps(function))
    with tempfile.TemporaryDirectory() as folder:
        nodegen_ops.onnx.save(function.module, Path(folder, "graph.onnx"))
        return nodegen_ops.onnx.load(Path(folder, "graph.onnx")).functions["main"]


@np.errstate(all="ignore")
def check(seed, backend="interpreter"):
    """Gives the function."""
    function, feeds, reference, expected = wide_graph(seed, backend)
    copy = rt.compile(reloaded(function, seed), optimize=False, externals=EXTERNALS)
    for name, array in copy.run(feeds).items():
        assert not differing(array, expected[name], 0).any(), f"reloaded: {name}"

    def verify(stage, subject):
        subject.verify()

    program = rt.compile(function, backend, observer=verify, externals=EXTERNALS)
    # An earlier run took the other branches, and must leave no trace.
    with suppress(rt.RunError):
        program.run({**feeds, **{name: ~feeds[name] for name in ("in0", "in1")}})
    for hook in (None, Poison(program.ir)):
        found = program.run(feeds, hook=hook)
        require_close(found, reference, feeds, expected, backend)
    return function


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--backend", default="interpreter")
    args = parser.parse_args()
    failures = 0
    for seed in range(args.first, args.first + args.count):
        try:
            check(seed, args.backend)
        except (AssertionError, rt.NodegenError) as error:
            failures += 1
            print(f"seed {seed}: {error}", flush=True)
    print(f"{args.count - failures} of {args.count} graphs agree")
    raise SystemExit(failures > 0)
