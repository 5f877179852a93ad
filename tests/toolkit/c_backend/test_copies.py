"""Transposes and plain copies in C, for items of every width."""

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_toolkit.c_backend import CBackend

MATRICES = [(3, 1000), (1000, 3), (130, 9), (9, 130), (6, 70), (70, 16), (3, 2), (5, 3), (67, 131)]


def check(function, runs):
    program = rt.compile(function, CBackend(threads=3))
    for feeds, expected in runs:
        for name, found in program.run(feeds).items():
            np.testing.assert_array_equal(found, expected[name], name)
        assert {program.executor.engine(inst) for inst in program.ir.body} == {"c"}
    return program


def numbered(shape, dtype):
    return np.random.default_rng(0).integers(250, size=shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64"])
def test_transposes_and_long_runs(dtype):
    g, feeds, expected = new_builder(), {}, {}
    for number, shape in enumerate(MATRICES):
        feeds[f"x{number}"] = array = numbered((2, *shape), dtype)
        x = g.placeholder(f"x{number}", dtype, array.shape)
        for perm in [(0, 2, 1), (2, 1, 0)]:
            g.save(f"{shape} {perm}", g.transpose(x, perm))
            expected[f"{shape} {perm}"] = array.transpose(perm)
    feeds["long"] = expected["copy"] = numbered((100_003,), dtype)
    long = g.placeholder("long", dtype, (100_003,))
    g.save("copy", long)
    g.save("bits", g.bitcast(long, f"int{8 * long.dtype.itemsize}"))
    expected["bits"] = feeds["long"].view(f"i{long.dtype.itemsize}")
    check(g.function, [(feeds, expected)])


def test_one_transpose_serves_sizes_below_and_above_its_tile():
    g, n = new_builder(), rt.Dim("n")
    shapes = {"a": (n, 3), "b": (3, n), "c": (n, 40), "d": (n, n)}
    for name, shape in shapes.items():
        g.save(f"{name}.T", g.transpose(g.placeholder(name, "int16", shape), (1, 0)))
    runs = []
    for size in (200, 2, 17, 65):
        sized = {name: [size if each is n else each for each in shapes[name]] for name in shapes}
        feeds = {name: numbered(shape, "int16") for name, shape in sized.items()}
        runs.append((feeds, {f"{name}.T": array.T for name, array in feeds.items()}))
    assert check(g.function, runs).compilations == 1
