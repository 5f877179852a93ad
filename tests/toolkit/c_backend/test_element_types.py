"""Scalar C for every element type, against NumPy and ml_dtypes."""

import ctypes
import os
from itertools import product

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder
from nodegen_runtime.tensor import DTYPES, is_real, working_dtype
from nodegen_toolkit.c_backend.formulas.expressions import applied, ctype, literal
from nodegen_toolkit.c_backend.loading import load
from nodegen_toolkit.c_backend.toolchain import find_toolchain
from nodegen_toolkit.c_backend.units import program_unit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ENCODED = [dtype for dtype in DTYPES.values() if working_dtype(dtype) != dtype]
PLAIN = [np.dtype(name) for name in ("float32", "float64", "longdouble", "int64", "uint8", "bool")]
CASTS = [
    *product(ENCODED, PLAIN),
    *product(PLAIN, ENCODED),
    *product([DTYPES["float16"], DTYPES["bfloat16"]], repeat=2),
]
SHORT_INTEGERS = [np.dtype(name) for name in ("int8", "uint16", "int32")]
ON_INTEGERS = {
    "mul": np.multiply,
    "floor_div": np.floor_divide,
    "remainder": np.remainder,
    "fmod": np.fmod,
    "left_shift": np.left_shift,
    "right_shift": np.right_shift,
}


def loop(name, primitive, count, dtype, result):
    value = applied(primitive, ["a[i]", "b[i]"][:count], dtype, result)
    arguments = f"long n, {ctype(result)} *out, {ctype(dtype)} *a, {ctype(dtype)} *b"
    return f"void {name}({arguments}) {{ for (long i = 0; i < n; i++) out[i] = {value}; }}"


@pytest.fixture(scope="module")
def call():
    texts = [loop(f"cast_{a.name}_{b.name}", "cast", 1, a, b) for a, b in CASTS]
    texts += [loop(f"{p}_{t}_{t}", p, 2, t, t) for p, t in product(ON_INTEGERS, SHORT_INTEGERS)]
    texts += [
        f"void literal_{t}_{t}(long n, {ctype(t)} *out) {{ *out = {literal(np.ones((), t))}; }}"
        for t in ENCODED + PLAIN
    ]
    toolchain = find_toolchain(os.environ.get("CC") or "cc")
    unit = program_unit(texts, toolchain.target(1), has_elements=True)
    (library,) = load(toolchain, [unit])

    def call(primitive, result, *arrays):
        out = np.empty(len(arrays[0]), result)
        function = getattr(library, f"{primitive}_{arrays[0].dtype.name}_{result.name}")
        function(ctypes.c_long(len(out)), *(each.ctypes for each in (out, *arrays)))
        return out

    return call


def patterns(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def hard_cases(dtype, result):
    """Each value of the result's type, each tie between two, and their neighbours."""
    if dtype.kind != "f":
        return np.concatenate([np.arange(-70000, 70000), 3 ** np.arange(39)]).astype(dtype)
    values = patterns(result).astype(np.float32)
    if not is_real(result):
        return np.concatenate([values, values * 0.9]).astype(dtype)
    finite = np.unique(values[np.isfinite(values)]).astype(np.float64)
    finite = np.concatenate([finite, [2 * finite[-1] - finite[-2], 2 * finite[-1]]])
    ties = (finite[1:] + finite[:-1]) / 2
    edges = np.concatenate([values, ties, [0, 1e-45, 1e-300, 1e300, np.inf, np.nan]]).astype(dtype)
    near = [np.nextafter(edges, dtype.type(end)) for end in (-np.inf, np.inf)]
    any_bits = np.random.default_rng(0).integers(1 << 32, size=10000, dtype=np.uint32)
    return np.concatenate([edges, -edges, *near, any_bits.view(np.float32).astype(dtype)])


@pytest.mark.parametrize(("dtype", "result"), CASTS, ids=str)
def test_casts(call, dtype, result):
    given = patterns(dtype) if dtype in ENCODED else hard_cases(dtype, result)
    if is_real(dtype) and result.kind in "iu":
        wide = given.astype(np.float64)
        given = given[(wide >= np.iinfo(result).min) & (wide < np.iinfo(result).max)]
    found, expected = call("cast", result, given), given.astype(working_dtype(dtype)).astype(result)
    # Processors differ in what they keep of a NaN's payload.
    is_nan = np.isnan(expected.astype(np.float64))
    np.testing.assert_array_equal(np.isnan(found.astype(np.float64)), is_nan)
    view = result if result == np.longdouble else f"u{result.itemsize}"
    np.testing.assert_array_equal(found[~is_nan].view(view), expected[~is_nan].view(view))


@pytest.mark.parametrize("dtype", ENCODED + PLAIN, ids=str)
def test_literals(call, dtype):
    assert call("literal", dtype, np.empty(1, dtype)).astype(np.float64) == 1


@pytest.mark.parametrize(
    ("primitive", "dtype"), list(product(ON_INTEGERS, SHORT_INTEGERS)), ids=str
)
def test_short_integers_wrap_around(call, primitive, dtype):
    values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, -7, -1, 0, 1, 3, 40]).astype(dtype)
    a, b = np.repeat(values, len(values)), np.tile(values, len(values))
    np.testing.assert_array_equal(call(primitive, dtype, a, b), ON_INTEGERS[primitive](a, b))


def test_a_gather_moves_bits():
    g, feeds = new_builder(), {"picks": np.arange(256)[::-1]}
    picks = g.placeholder("picks", "int64", (256,))
    for dtype in ENCODED:
        feeds[dtype.name] = table = patterns(dtype).reshape(256, -1)
        g.save(f"{dtype} picked", g.gather(g.placeholder(dtype.name, dtype, table.shape), picks))
    program = rt.compile(g.function, "c")
    assert {program.executor.engine(inst) for inst in program.ir.body} == {"c"}
    results = program.run(feeds)
    for dtype in ENCODED:
        assert results[f"{dtype} picked"].tobytes() == feeds[dtype.name][::-1].tobytes()
