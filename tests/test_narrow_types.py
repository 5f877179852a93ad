"""The 8-bit floats, float4 and the integers of 4 and 2 bits."""

import importlib
import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder, run
from nodegen.spec import schema
from nodegen.testing import check
from nodegen_runtime.tensor import DTYPES, NARROW, dtype_max, dtype_min
from nodegen_toolkit import text
from nodegen_toolkit.onnx import writer
from onnx_text import needs_pinned_onnx

EACH_TYPE = pytest.mark.parametrize("name", NARROW.names)


def bits_of(name):
    return (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(DTYPES[name]).bits


def every_value(name):
    return np.arange(1 << bits_of(name), dtype=np.uint8).view(DTYPES[name])


def test_the_generator_and_the_runtime_know_the_same_types():
    assert tuple(DTYPES) == schema.DTYPES and NARROW.names == schema.NARROW


@EACH_TYPE
def test_every_value_comes_back_from_a_file_a_text_and_a_pickle(tmp_path, monkeypatch, name):
    module, values = rt.Module(), every_value(name)
    # Short ones are listed in the text, and an odd count leaves half a byte over in a file.
    arrays = [values, values[:3], values[1, ...], values[:0], *np.array_split(values, 4)]
    for index, array in enumerate(arrays):
        module.create_constant(f"c{index}", array)
    nodegen_ops.onnx.save(module, tmp_path / "inside.onnx")
    monkeypatch.setattr(writer, "INLINE_LIMIT", -1)
    nodegen_ops.onnx.save(module, tmp_path / "outside.onnx")
    for copy in (
        nodegen_ops.onnx.load(tmp_path / "inside.onnx"),
        nodegen_ops.onnx.load(tmp_path / "outside.onnx"),
        text.loads(text.dumps(module), []),
        pickle.loads(pickle.dumps(module)),
    ):
        found = [(c.type, c.payload.tobytes()) for c in copy.constants.values()]
        assert found == [((each.dtype, each.shape), each.tobytes()) for each in arrays]


@needs_pinned_onnx
@EACH_TYPE
def test_a_file_packs_the_bits_as_onnx_does(tmp_path, name):
    module, values = rt.Module(), every_value(name)[1:]
    module.create_constant("c", values)
    nodegen_ops.onnx.save(module, tmp_path / "m.onnx")
    (tensor,) = onnx.load(tmp_path / "m.onnx").graph.initializer
    assert tensor.raw_data == onnx.numpy_helper.from_array(values).raw_data


@EACH_TYPE
@pytest.mark.parametrize("backend", ["interpreter", "c"])
def test_values_are_moved_and_converted_exactly(name, backend):
    values = every_value(name).reshape(2, -1)

    def build(g, x):
        moved = g.gather(g.transpose(x, [1, 0]), g.constant("rows", [1, 0]), 1)
        wide = g.convert_to(moved, "float32")
        return [wide, g.convert_to(g.convert_to(wide, name), "float64")]

    with np.errstate(invalid="ignore"):
        for found in run(build, values, backend=backend):
            np.testing.assert_array_equal(found, values.T[:, ::-1].astype(np.float64))


def test_any_two_convert_to_each_other():
    def build(g, x):
        return [g.convert_to(g.convert_to(x, a), b) for a in NARROW.names for b in NARROW.names]

    assert {float(each[0]) for each in run(build, np.float32([1]))} == {1}


def test_limits():
    assert (dtype_min("int4"), dtype_max("uint2")) == (-8, 3)
    assert (dtype_min("float8_e4m3fn"), dtype_max("float4_e2m1fn")) == (-448, 6)
    with pytest.raises(rt.GraphError, match="8 is not a value of int4"):
        new_builder().scalar(8, "int4")


@pytest.mark.parametrize(
    "constant",
    ["[8] : int4[1]", "[-1] : uint2[1]", "[500] : float8_e4m3fn[1]", "[nan] : float4_e2m1fn[1]"],
)
def test_a_text_may_not_hold_a_number_that_the_type_lacks(constant):
    with pytest.raises(text.ParseError, match="is not a value of"):
        text.loads(f"%c = constant {constant}\n", [])


SPEC = """
    nodes:
      Same:
        base: unary
        types: {T: any}
        compute: input
      Twice:
        base: unary
        types: {T: [int4, float8_e5m2]}
        results: {result: "float32[*shape]"}
        compute: cast(input, float32) * 2
        examples:
          - {given: {input: [-8, 7]}, types: {T: int4}, expect: {result: [-16, 14]}}
      Reversed:
        types: {T: narrow}
        inputs: {input: "T[n]"}
        results: {result: "T[n]"}
        element: result[i] = input[n - 1 - i]
      Nibbles:
        doc: This gave the narrow types' names other meanings before there were any.
        types: {int4: [int8]}
        inputs: {input: "int4[uint4]"}
        members: {int2: {type: int, default: 1}}
        results: {result: "int4[uint4]"}
        lower: input + int2
    rewrites:
      DropNibbles: {match: "nibbles(uint2, int4)", when: int4 == 0, replace: uint2}
      SameOfNarrowed: {match: "convert_to(same(x), int4)", replace: "convert_to(x, int4)"}
"""


@pytest.fixture(scope="module")
def pack(make_pack):
    return importlib.import_module(make_pack("narrow", SPEC))


def test_float_and_any_have_no_narrow_type(pack):
    g = new_builder(pack.GraphBuilder)
    for name in NARROW.names:
        for op in (g.same, g.relu, g.exp):
            with pytest.raises(rt.GraphError, match="T must be"):
                op(g.placeholder(f"{name} {op.__name__}", name, [2]))


@pytest.mark.parametrize("name", ["Twice", "Reversed", "SameOfNarrowed"])
def test_a_pack_can_ask_for_them(pack, name):
    check(pack.__name__, name, draws=2, backend="c", strict=name != "SameOfNarrowed")


def test_a_spec_that_used_their_names_keeps_its_meaning(pack):
    def build(g, x):
        return [g.nibbles(x), g.nibbles(x, 0), g.nibbles(g.splat([2], 3, "int8"), 2)]

    found = run(build, np.int8([100, -100]), builder=pack.GraphBuilder)
    assert [each.tolist() for each in found] == [[101, -99], [100, -100], [5, 5]]
