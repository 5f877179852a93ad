"""An op with an `element` formula becomes one kernel with its element-wise neighbours."""

import pickle
from importlib import import_module

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_toolkit.c_backend import c_source

SPECS = """
nodes:
  Correlate:
    types: {T: number}
    inputs: {input: "T[rows, n]", weights: "T[width]"}
    results: {result: "T[rows, n - width + 1]"}
    element: result[b, i] = sum(input[b, i + k] * weights[k] for k in range(width))
  Shift:
    inputs: {input: "float32[rows, n]"}
    members: {by: ints}
    results: {result: "float32[rows, n]"}
    element: result[b, i] = input[b, i - by[b % 2]] if 0 <= i - by[b % 2] < n else n
  Pick:
    inputs: {table: "float32[rows, n]", indices: "int64[count]"}
    results: {result: "float32[count, n]"}
    element: result[b, j] = table[indices[b], j]
  IsPeak:
    inputs: {input: "float32[rows, n]"}
    results: {result: "bool[rows, n]"}
    element: result[b, i] = exp(input[b, i]) == max(exp(input[b, k]) for k in range(n))
  Flipped:
    inputs: {input: "float32[n]"}
    results: {result: "float32[n]"}
    element: result[i] = input[n - 1 - i]
    kernels: {c: neighbours_kernels.flipped}
    fused_activation: generated
"""
KERNELS = """
def flipped(inst, target):
    n, (result, x) = inst.input.size, (f"((float *)arg[{each}])" for each in (0, 1))
    return f"for (long i = 0; i < {n}; i++) {result}[i] = {x}[{n - 1} - i];\\nreturn 0;"
"""


@pytest.fixture(scope="module")
def builder(make_pack):
    return import_module(make_pack("neighbours", SPECS, KERNELS)).GraphBuilder


def kinds(program):
    return [inst.kind for inst in program.ir.body]


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def correlated(x, w):
    return np.array([np.correlate(row, w) for row in x])


def shifted(x, by):
    rows = [np.pad(row, 3, constant_values=len(row)) for row in x]
    return np.array([row[3 - by[b % 2] :][: x.shape[1]] for b, row in enumerate(rows)])


def test_neighbours_on_both_sides_become_one_kernel(builder):
    g = new_builder(builder)
    feeds = {"x": random(5, 300), "w": random(3), "column": random(5, 1), "row": random(298)}
    x, w, column, row = (g.placeholder(name, "float32", a.shape) for name, a in feeds.items())
    sums = g.add(g.correlate(g.mul(x, column), w), row)
    g.save("swish", g.mul(sums, g.sigmoid(sums)))
    g.save("moved", g.tanh(g.shift(g.add(g.abs(x), 1), [2, -1])))
    program = rt.compile(g.function, "c")
    assert kinds(program) == ["CElement", "CElement"]
    found = program.run(feeds)
    sums = correlated(feeds["x"] * feeds["column"], feeds["w"]) + feeds["row"]
    np.testing.assert_allclose(found["swish"], sums / (1 + np.exp(-sums)), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(found["moved"], np.tanh(shifted(abs(feeds["x"]) + 1, [2, -1])), 1e-6)
    np.testing.assert_equal(pickle.loads(pickle.dumps(program)).run(feeds), found)


def test_each_op_still_wraps_its_own_result(builder):
    g = new_builder(builder)
    x, w = g.placeholder("x", "int8", (1, 3)), g.placeholder("w", "int8", (2,))
    g.save("y", g.convert_to(g.correlate(g.add(x, x), w), "int32"))
    program = rt.compile(g.function, "c")
    assert kinds(program) == ["CElement"]
    found = program.run({"x": np.int8([[100, 30, 40]]), "w": np.int8([1, 2])})["y"]
    assert found.tolist() == [[-56 + 120, 60 + 160 - 256]]


def test_what_is_read_often_or_needed_elsewhere_is_worked_out_once(builder):
    g = new_builder(builder)
    x, w = g.placeholder("x", "float32", (2, 99)), g.placeholder("w", "float32", (32,))
    sums = g.correlate(g.neg(x), w)
    g.save("sums", sums)
    g.save("positive", g.relu(sums))
    assert sorted(kinds(rt.compile(g.function, "c"))) == ["Correlate", "Neg", "Relu"]


def test_one_kernel_serves_all_sizes(builder):
    g = new_builder(builder)
    x = g.placeholder("x", "float32", (rt.Dim("rows"), rt.Dim("n")))
    g.save("y", g.relu(g.sub(g.shift(g.neg(x), [1, 3]), x)))
    program = rt.compile(g.function, "c")
    for shape in [(3, 7), (2, 40), (5, 4)]:
        expected = np.maximum(shifted(-random(*shape), [1, 3]) - random(*shape), 0)
        np.testing.assert_array_equal(program.run({"x": random(*shape)})["y"], expected)
    assert kinds(program) == ["CElement"] and program.compilations == 1


def test_a_wrong_index_still_names_the_op_and_its_input(builder):
    g = new_builder(builder)
    table, indices = g.placeholder("t", "float32", (3, 4)), g.placeholder("i", "int64", (2,))
    g.save("y", g.relu(g.pick(g.neg(table), indices)))
    program = rt.compile(g.function, "c")
    assert kinds(program) == ["CElement"]
    found = program.run({"t": random(3, 4), "i": np.array([2, 0])})["y"]
    np.testing.assert_array_equal(found, np.maximum(-random(3, 4)[[2, 0]], 0))
    with pytest.raises(rt.RunError, match=r"index 3 .* size 3 \(axis 0 of 'table' of Pick\)"):
        program.run({"t": random(3, 4), "i": np.array([0, 3])})


def test_a_function_gives_the_same_value_in_a_vector_and_in_a_loop(builder):
    g = new_builder(builder)
    g.save("y", g.is_peak(g.placeholder("x", "float32", (200, 37))))
    x = random(200, 37)
    found = rt.compile(g.function, "c").run({"x": x})["y"]
    np.testing.assert_array_equal(found, x == x.max(axis=1, keepdims=True))


def test_a_fused_activation_follows_a_kernel_in_c_of_ones_own(builder):
    g = new_builder(builder)
    g.save("y", g.clip(g.flipped(g.placeholder("x", "float32", (3,))), 0, 2))
    program = rt.compile(g.function, "c")
    assert kinds(program) == ["Flipped"] and "_body(arg)" in c_source(program)
    assert program.run({"x": np.float32([1, -2, 3])})["y"].tolist() == [2, 0, 1]
