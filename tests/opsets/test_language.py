"""Slices, comprehensions, dimensions with an offset, limits of dtypes and checks of them."""

from importlib import import_module

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder, run
from nodegen.testing import check
from nodegen_runtime.ir.function import IRFunction
from nodegen_standard.rewrites.subscripts import subscript

SPEC = """\
nodes:
  Halves:
    types: {T: float}
    inputs:
      input: T[rows, 2 * half + 1]
    members:
      strides: {type: ints, default: [1]}
    results:
      product: T[rows, half]
      last: T[rows]
    require: [half > 0, all(s > 0 for s in strides)]
    lower:
      product: input[:, :half] * input[:, half + 1:]
      last: product[:, -1] + input[:, half]
  Saturate:
    base: unary
    types: {T: int32}
    members: {dtype: dtype}
    results:
      result: dtype[*shape]
    compute: clip(input, dtype_min(dtype), dtype_max(dtype))
  Headroom:
    base: unary
    lower: (dtype_max(T) - input) / 2
  Pick:
    types: {T: float}
    inputs:
      table: T[n]
      index: {type: "int64[]", domain: [n - 1, n - 1]}
    members:
      size: {type: unsigned, domain: [n, n]}
    results:
      result: T[]
    require: [n > 0]
    kernel: language_kernels.pick

instrs:
  Widen:
    operands: {dest: out, src: in}
    verify:
      - element_type: {dest: int32, src: [int8, uint8]}
    element: dest[*i] = src[*i]
"""

KERNELS = """\
def pick(result, table, index, *, size):
    assert index + 1 == size == len(table), "drawn outside of a domain"
    result[...] = table[index]
"""


@pytest.fixture(scope="module")
def pack(make_pack):
    return import_module(make_pack("language", SPEC, KERNELS))


KEYS = [np.s_[1], np.s_[:, 1:], np.s_[..., ::-2], np.s_[None, -1, :, None], np.s_[:, 3:1]]
KEYS += [np.s_[::-1, -9:9:2, 0], np.s_[()]]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_a_slice_is_numpys(key):
    array = np.arange(60).reshape(3, 4, 5)
    np.testing.assert_array_equal(
        run(lambda g, x: subscript(g, x, key), array), array[key], strict=True
    )


def test_slices_an_offset_and_a_result_that_reads_another(pack):
    found = run(lambda g, x: g.halves(x), [[1.0, 2, 100, 3, 4]], builder=pack.GraphBuilder)
    assert [each.tolist() for each in found] == [[[3, 8]], [108]]


def test_their_conditions_name_themselves(pack):
    g = new_builder(pack.GraphBuilder)
    with pytest.raises(rt.GraphError, match=r"input to be T\[rows, 2 \* half \+ 1\]"):
        g.halves(g.placeholder("even", "float32", [1, 4]))
    with pytest.raises(rt.GraphError, match=r"requires all\(s > 0 for s in strides\)"):
        g.halves(g.placeholder("odd", "float32", [1, 5]), [1, 0])


@pytest.mark.parametrize(("dtype", "ends"), [("int8", [-128, 127]), ("uint16", [0, 65535])])
def test_the_limits_of_a_dtype(pack, dtype, ends):
    far = np.int32([-(10**6), 10**6])
    assert run(lambda g, x: g.saturate(x, dtype), far, builder=pack.GraphBuilder).tolist() == ends


def test_a_lowering_keeps_the_limit_of_a_16_bit_type(pack):
    assert run(lambda g, x: g.headroom(x), np.float16([0]), builder=pack.GraphBuilder) == 32752


def test_draws_keep_to_domains_that_name_dimensions(pack):
    assert not any("random" in gap for gap in check(pack.__name__, "Pick", strict=True))


def test_an_operand_has_one_of_some_dtypes(pack):
    builder = pack.IRBuilder(IRFunction("main"))
    wide, narrow, real = (
        builder.create_weight(dtype, rt.TensorType(dtype, [2]))
        for dtype in ("int32", "uint8", "float32")
    )
    builder.create_widen(wide, narrow).verify()
    with pytest.raises(rt.GraphError, match=r"src.*int8.*uint8"):
        builder.create_widen(wide, real).verify()
