"""Formulas on integers give what Python's integers do, in `compute`, `element` and `lower`."""

import math
import re
from importlib import import_module
from itertools import product

import ml_dtypes
import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run

BACKENDS = ["interpreter", "c"]
MURMUR = 0x85EBCA6B


def murmur(x, _):
    mixed = x * MURMUR % 2**32
    return mixed ^ mixed >> 13


# Each has its inputs' type, its result's type, a formula over `a` and `b`, and that in Python.
EVERYWHERE = [
    ("int32", "int32", "a & 15", lambda a, b: a & 15),
    ("uint8", "uint8", "(a | b) ^ ~b", lambda a, b: (a | b) ^ (255 - b)),
    ("int8", "int8", "~a & (b + 1)", lambda a, b: ~a & (b + 1)),
    ("int16", "bool", "a & 3 == 2", lambda a, b: a & 3 == 2),
    (
        "int8",
        "bool",
        "~((a > 0) & (b < 5)) ^ (a == b)",
        lambda a, b: (a <= 0 or b >= 5) != (a == b),
    ),
    ("bool", "bool", "~a | b", lambda a, b: not a or b),
    ("uint8", "bool", "a - b > 0", lambda a, b: a > b),
    ("uint32", "bool", "a - b > 0", lambda a, b: a > b),
    ("int32", "bool", "a * b < b", lambda a, b: a * b < b),
    ("int8", "int32", "cast(a * b - a, int32)", lambda a, b: a * b - a),
    ("int8", "float32", "cast(abs(a) - b, float32) * 0.5", lambda a, b: (abs(a) - b) / 2),
    ("uint8", "int16", "cast(where(a > 9, -a, b * 2), int16)", lambda a, b: -a if a > 9 else b * 2),
    ("uint8", "uint8", "(a + b) / 2", lambda a, b: (a + b) // 2),
    (
        "uint8",
        "uint8",
        "minimum(maximum(a - b, 0) * 2, 255)",
        lambda a, b: min(max(a - b, 0) * 2, 255),
    ),
    ("int16", "int16", "a * b % 7", lambda a, b: a * b % 7),
    ("uint8", "uint8", "abs(a - b)", lambda a, b: abs(a - b)),
    ("uint8", "uint8", "a * b + 1", lambda a, b: a * b + 1),
    ("uint8", "bool", "cast(a + b, uint8) > a", lambda a, b: (a + b) % 256 > a),
]
ON_ELEMENTS = [
    ("int8", "float32", "(a + 100) * 0.5", lambda a, b: (a + 100) / 2),
    ("uint8", "float32", "(a - 300) * 0.25", lambda a, b: (a - 300) / 4),
    ("int32", "float64", "(a - b) * 0.5", lambda a, b: (a - b) / 2),
    ("int8", "int32", "a ** 3", lambda a, b: a**3),
    ("int8", "int16", "a & 255", lambda a, b: a & 255),
    ("uint8", "uint16", "left_shift(a, 8) | b", lambda a, b: a << 8 | b),
    ("int8", "int8", "right_shift(a * b, 7)", lambda a, b: a * b >> 7),
    ("int8", "int32", "right_shift(left_shift(a, 4), 4)", lambda a, b: (a + 8) % 16 - 8),
    ("uint32", "uint32", f"a * {MURMUR} ^ right_shift(a * {MURMUR}, 13)", murmur),
    ("uint32", "uint32", "right_shift(cast(a, uint64) * b, 32)", lambda a, b: a * b >> 32),
    ("int64", "int64", "a % 11 * 0.7", lambda a, b: int(a % 11 * 0.7)),
    ("int64", "int64", "a * 0.5", lambda a, b: abs(a) // 2 * (1 if a > 0 else -1)),
    ("int64", "bool", "a * 1.0 < b", lambda a, b: a < b),
]
CASES = [
    *product(["compute", "element", "lower"], EVERYWHERE),
    *product(["compute", "element"], ON_ELEMENTS),
]
OTHERS = """
  Either:
    base: binary
    types: {T: [int, bool]}
    lower: ~lhs | (rhs ^ lhs)
  Dequantize8:
    inputs: {input: "int8[*shape]"}
    members: {offset: int, scale: float, exact: bool}
    results: {result: "float32[*shape]"}
    compute: (input - offset) * scale if ~exact else input
  Window:
    inputs: {x: "float32[n]"}
    results: {result: "float32[n]"}
    element: result[i] = x[i] / sum(1 for k in range(n) if abs(k - i) <= 1)
  Waves:
    inputs: {x: "float32[n]"}
    results: {result: "float32[n]"}
    element: result[i] = x[i] * sum(cos(0.1 * i * k) * 2 ** -k for k in range(n))
  Levels:
    inputs: {x: "int8[n]"}
    results: {result: "float32[n]"}
    element: result[i] = dequantize(requantize(x[i], 2, cast(0, int8)), 0.5, 1)
rewrites:
  LowBits: {match: (x & 15) & 3, replace: x & 3}
"""


def entry(number, key, source, result, formula):
    if key == "element":
        formula = "result[i] = " + re.sub(r"\b([ab])\b", r"\1[i]", formula)
    return f"""
  Case{number}:
    method: case_{number}
    inputs: {{a: "{source}[n]", b: "{source}[n]"}}
    results: {{result: "{result}[n]"}}
    {key}: "{formula}"
"""


@pytest.fixture(scope="module")
def builder(make_pack):
    entries = [entry(number, key, *case[:3]) for number, (key, case) in enumerate(CASES)]
    return import_module(make_pack("integers", "nodes:" + "".join(entries) + OTHERS)).GraphBuilder


def pairs(dtype):
    if dtype == "bool":
        return list(product([False, True], repeat=2))
    limits = np.iinfo(dtype)
    values = {limits.min, limits.min + 1, limits.max, limits.max // 2 + 1, 0, 1, 7, 10, 18, 100}
    return list(product(sorted(values), repeat=2))


def stored(value, dtype):
    """A store into an integer type wraps around."""
    if np.dtype(dtype).kind not in "iu":
        return value
    limits = np.iinfo(dtype)
    return (value - limits.min) % (limits.max - limits.min + 1) + limits.min


@pytest.mark.parametrize("backend", BACKENDS)
def test_formulas_agree_with_pythons_integers(builder, backend):
    dtypes = list(dict.fromkeys(case[0] for _, case in CASES))
    arrays = [np.array(side, dtype) for dtype in dtypes for side in zip(*pairs(dtype), strict=True)]

    def build(g, *inputs):
        sides = {dtype: inputs[2 * place :][:2] for place, dtype in enumerate(dtypes)}
        return [getattr(g, f"case_{n}")(*sides[case[0]]) for n, (_, case) in enumerate(CASES)]

    results = run(build, *arrays, builder=builder, backend=backend)
    for found, (key, (source, result, formula, python)) in zip(results, CASES, strict=True):
        expected = [stored(python(a, b), result) for a, b in pairs(source)]
        assert found.tolist() == expected, f"{key}: {formula}"


@pytest.mark.parametrize("backend", BACKENDS)
def test_members_numbers_and_loops(builder, backend):
    def build(g, levels, flags, x):
        return [
            g.either(levels, g.neg(levels)),
            g.either(flags, g.logical_not(flags)),
            g.dequantize8(levels, -100, 0.5, False),
            g.dequantize8(levels, -100, 0.5, True),
            g.bitwise_and(g.bitwise_and(levels, 15), 3),
            g.levels(levels),
            g.window(x),
        ]

    arrays = np.int8([100, 6]), np.array([True, False]), np.float32([6, 6, 6, 6])
    assert [each.tolist() for each in run(build, *arrays, builder=builder, backend=backend)] == [
        [~a | (-a ^ a) for a in (100, 6)],
        [True, True],
        [100, 53],
        [100, 6],
        [0, 2],
        [63, 5.5],
        [3, 2, 2, 3],
    ]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_that_reads_no_input_is_compiled_once_for_all_sizes(builder, backend):

    g = builder(rt.Module().create_function("main"))
    g.save("y", g.waves(g.placeholder("x", "float32", [rt.Dim("n")])))
    program = rt.compile(g.function, backend)
    for n in (3, 5, 9):
        expected = [sum(math.cos(0.1 * i * k) * 2**-k for k in range(n)) for i in range(n)]
        found = program.run({"x": np.ones(n, np.float32)})["y"]
        np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert program.compilations == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_float_saturates_as_an_integer(backend):
    targets = [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)]
    powers = [sign * 2.0**bits for sign in (1, -1) for bits in (3, 7, 8, 15, 16, 31, 32, 63, 64)]
    numbers = [0, -2, -0.9, 2.9, 5e9, 3e9, math.nan, math.inf, -math.inf, *powers]
    numbers += [each * (1 - 2**-24) for each in powers]
    with np.errstate(over="ignore"):
        arrays = [np.array(numbers).astype(each) for each in ("float16", "float32", "float64")]
    cases = list(product(range(len(arrays)), targets))

    def build(g, *inputs):
        folded = g.convert_to(g.constant("c", arrays[1]), "uint32")
        return [folded, *(g.convert_to(inputs[place], target) for place, target in cases)]

    results = run(build, *arrays, backend=backend)
    for found, (place, target) in zip(results, [(1, "uint32"), *cases], strict=True):
        limits = ml_dtypes.iinfo(target)
        clipped = [min(max(x, limits.min), limits.max) for x in arrays[place].tolist()]
        assert found.tolist() == [0 if math.isnan(x) else int(x) for x in clipped], (place, target)
