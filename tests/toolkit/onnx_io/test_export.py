"""`onnx.export`. The export of each standard op is among the checks of `nodegen test`."""

import importlib

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import nodegen_runtime as rt
from exported_graphs import opened
from helpers import new_builder
from nodegen.testing import CheckError, check
from nodegen_ops.onnx import export, load
from nodegen_toolkit.onnx import writer
from nodegen_toolkit.quantization import quantize
from onnx_text import needs_pinned_onnx, peer, write
from single_op import floats

SPEC = """
    nodes:
      Shrink:
        base: unary
        members: {threshold: {type: float, default: 0.5}}
        compute: sign(input) * maximum(abs(input) - threshold, 0)
      Bilinear:
        types: {T: float}
        inputs: {left: "T[batch, m]", weight: "T[m, n]", right: "T[batch, n]"}
        results: {result: "T[batch]"}
        lower: sum(matmul(left, weight) * right, axes=[1])
      Since:
        doc: The sum of the elements from a start that each row gives.
        types: {T: float}
        inputs: {input: "T[rows, n]", starts: {type: "int64[rows]", domain: [0, n]}}
        results: {result: "T[rows]"}
        element: result[i] = sum(input[i, k] for k in range(starts[i], n))
      Running:
        base: unary
        members: {along: {type: int, default: 0}, backwards: {type: bool, default: false}}
        kernel: exported_kernels.running
        onnx: {op: CumSum, attributes: {along: axis, backwards: reverse}}
      Boost:
        base: unary
        compute: input * 2
        onnx: {op: Amplify, domain: acme}
      Sorted:
        base: unary
        kernel: exported_kernels.in_order
      SortedTwice:
        base: unary
        lower: sorted(input) * 2
      Mistaken:
        base: unary
        compute: floor(input)
        onnx: Ceil
      Coarse:
        base: unary
        compute: cast(cast(input, float4_e2m1fn), T)
      Bits:
        base: unary
        lower: convert_to(bitcast(input, int32), T)
      Gated:
        base: unary
        kernel: exported_kernels.gated
        onnx: Swish
      Picked:
        inputs: {table: "float32[n]", at: "int64[m]"}
        results: {result: "float32[m]"}
        element: result[i] = table[at[i]]
      PickedUnlessNegative:
        inputs: {table: "float32[n]", at: "int64[m]"}
        results: {result: "float32[m]"}
        element: result[i] = table[at[i]] if at[i] >= 0 else -1
      Stepped:
        inputs: {input: "float32[n]"}
        results: {result: "float32[n]"}
        lower: input * 2 if n == 3 else input * 3
      Even:
        inputs: {input: "float32[n]"}
        results: {result: "float32[n]"}
        require: [n % 2 == 0]
        element: result[i] = input[i]
      Unrolled:
        inputs: {input: "float32[n]"}
        results: {result: "float32[n]"}
        lower: concat([input[i:i + 1] for i in range(n)])
"""
KERNELS = """
    import numpy as np

    def running(result, input, *, along, backwards):
        turn = (lambda array: np.flip(array, along)) if backwards else (lambda array: array)
        result[...] = turn(np.cumsum(turn(input), along))

    def gated(result, input):
        result[...] = input / (1 + np.exp(-input))

    def in_order(result, input):
        result[...] = np.sort(input, None).reshape(input.shape)
"""


@pytest.fixture(scope="module")
def pack(make_pack):
    return importlib.import_module(make_pack("exported", SPEC, KERNELS))


def exported(function, folder):
    export(function, folder / "m.onnx")
    onnx.checker.check_model(folder / "m.onnx", full_check=True)
    return onnx.load(folder / "m.onnx")


def test_a_packs_ops_go_by_mapping_lowering_or_formula(pack, tmp_path):
    g, x, w = new_builder(pack.GraphBuilder), floats(3, 4), floats(4, 4)
    given = g.placeholder("x", "float32", x.shape)
    g.save("shrunk", g.shrink(given, 0.25))
    g.save("form", g.bilinear(given, g.constant("w", w), given))
    g.save("tails", g.since(given, g.placeholder("starts", "int64", [3])))
    g.save("sums", g.running(given, 1, True))
    g.save("boosted", g.boost(given))
    model = exported(g.function, tmp_path)
    assert {node.domain for node in model.graph.node} == {""}
    found = peer(model, {"x": x, "starts": np.int64([0, 4, 2])})
    expected = {
        "shrunk": x - np.clip(x, -0.25, 0.25),
        "form": np.einsum("bm,mn,bn->b", x, w, x),
        "tails": [x[0].sum(), 0, x[2, 2:].sum()],
        "sums": np.cumsum(x[:, ::-1], 1)[:, ::-1],
        "boosted": 2 * x,
    }
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, 1e-5, 1e-6, err_msg=name)


def test_one_error_lists_all_that_cannot_be_exported(pack, tmp_path):
    g = new_builder(pack.GraphBuilder)
    x, state = g.placeholder("x", "float32", [3]), g.placeholder("state", "float32", [3])
    g.save(state, g.add(state, g.sorted(g.sorted(x, name="first"), name="second")))
    g.save("y", g.sorted_twice(x, name="twice"))
    g.trace_event(g.placeholder("times", "int64", [1]), 0, name="clock")
    g.sorted(g.neg(x), name="dead")
    (tmp_path / "m.onnx").write_bytes(b"earlier")
    with pytest.raises(rt.ModelError) as caught:
        pack.onnx.export(g.function, tmp_path / "m.onnx")
    no_way = "it has no `onnx` mapping in the standard domain, no `lower` and no formula"
    assert str(caught.value).split("\n  ") == [
        f"{tmp_path / 'm.onnx'}: cannot export the function:",
        "placeholder 'state': a model cannot both read and write it",
        f"Sorted node 'first' and 1 more: {no_way}",
        f"SortedTwice node 'twice': it needs Sorted, and {no_way}",
        "TraceEvent node 'clock': a model has no side effects",
    ]
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"earlier"]


def test_the_tester_finds_a_wrong_mapping_and_says_what_has_no_export(pack):
    with pytest.raises(CheckError, match="once exported"):
        check(pack.__name__, "Mistaken", draws=3)
    assert not any("export" in gap for gap in check(pack.__name__, "Since", draws=3))
    assert any(
        gap.startswith("export: it needs Sorted")
        for gap in check(pack.__name__, "SortedTwice", draws=0)
    )


@needs_pinned_onnx
@pytest.mark.parametrize(
    "method, opset", [("relu", 20), ("coarse", 23), ("gated", 24), ("bits", 26)]
)
def test_the_opset_follows_from_what_an_op_becomes(pack, tmp_path, method, opset):
    g, x = new_builder(pack.GraphBuilder), np.float32([0.7, -2.4, 5])
    g.save("y", getattr(g, method)(g.placeholder("x", "float32", x.shape)))
    model = exported(g.function, tmp_path)
    assert [each.version for each in model.opset_import] == [opset]
    (found,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(found, rt.compile(g.function).run({"x": x})["y"], 1e-6)


@pytest.mark.parametrize("sizes", [(3, 2), (rt.Dim("n"), rt.Dim("m"))], ids=["fixed", "varying"])
def test_an_index_fails_where_the_formula_reads_it(pack, tmp_path, sizes):
    def exported_op(method):
        g = new_builder(pack.GraphBuilder)
        table, at = g.placeholder("table", "float32", sizes[:1]), g.placeholder(
            "at", "int64", sizes[1:]
        )
        g.save("y", getattr(g, method)(table, at))
        run = opened(exported(g.function, tmp_path))
        return lambda *at: run({"table": np.float32([5, 6, 7]), "at": np.int64(at)})["y"].tolist()

    always, unless_negative = exported_op("picked"), exported_op("picked_unless_negative")
    assert always(2, 0) == [7, 5] and unless_negative(-9, 1) == [-1, 6]
    for run, at in [
        (always, (7, -1)),
        (always, (0, -1)),
        (always, (3, 0)),
        (unless_negative, (3, 0)),
    ]:
        with pytest.raises(Exception, match="an index is out of range for axis 0 of 'table'"):
            run(*at)


def test_the_model_checks_what_a_packs_op_asks_of_a_size(pack, tmp_path):
    def exported_op(method):
        g = new_builder(pack.GraphBuilder)
        g.save("y", getattr(g, method)(g.placeholder("x", "float32", (rt.Dim("n", example=6),))))
        run = opened(exported(g.function, tmp_path))
        return lambda count: run({"x": np.ones(count, "f")})["y"].tolist()

    for method, right, guard in [("stepped", [3, 3], "n != 3"), ("even", [1, 1], r"n // 2.* == 0")]:
        run = exported_op(method)
        assert run(2) == right
        with pytest.raises(Exception, match=f"the model is for sizes with .*{guard}"):
            run(3)
    with pytest.raises(
        rt.ModelError, match="'unrolled': it can only be exported with sizes that do"
    ):
        exported_op("unrolled")


def test_an_input_may_be_an_output(tmp_path):
    text = "g (float[2] x) => (float[2] x, float[2] y) { y = Neg(x) }"
    model = exported(load(write(tmp_path, text, "in.onnx")).functions["main"], tmp_path)
    found = peer(model, {"x": np.float32([1, 2])})
    assert [(name, each.tolist()) for name, each in found.items()] == [
        ("x", [1, 2]),
        ("y", [-1, -2]),
    ]


def test_names_and_order_of_inputs_and_outputs_are_kept(tmp_path):
    text = "g (float[2] b, float[2] unused, float[2] a) => (float[2] y) { y = Sub(a, b) }"
    function = load(write(tmp_path, text, "in.onnx")).functions["main"]
    g, before = function.builder("nodegen_ops"), function.module.placeholders
    odd = g.neg(before["a"].result, name="y")
    for name, value in [('é "\n', odd), ("again", odd), ("copy", before["b"].result)]:
        g.save(name, value)
    g.save("fixed", g.constant("a", np.int8([1, 2])))
    printed = str(function.module)
    model = exported(function, tmp_path)
    assert [info.name for info in model.graph.input] == ["b", "unused", "a"]
    found = peer(model, {"b": np.float32([1, 2]), "unused": floats(2), "a": np.float32([5, 7])})
    assert [(name, array.tolist()) for name, array in found.items()] == [
        ("y", [4, 5]),
        ('é "\n', [-5, -7]),
        ("again", [-5, -7]),
        ("copy", [1, 2]),
        ("fixed", [1, 2]),
    ]
    assert str(function.module) == printed


def test_large_constants_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "INLINE_LIMIT", 100)
    g, w = new_builder(), floats(40, 8)
    product = g.matmul(g.placeholder("x", "float32", (4, 40)), g.constant("w", w))
    g.save("y", g.reshape(product, (2, 16)))
    exported(g.function, tmp_path)
    assert (tmp_path / "m.onnx").stat().st_size < w.nbytes
    x = floats(4, 40)
    found = peer(tmp_path / "m.onnx", {"x": x})["y"]
    np.testing.assert_allclose(found, (x @ w).reshape(2, 16), 1e-4, 1e-5)


def test_an_optimized_graph_exports_too(tmp_path):
    g, x = new_builder(), floats(1, 2, 5, 5)
    features = g.convolution(
        g.placeholder("x", "float32", x.shape), g.constant("w", floats(3, 2, 2, 2))
    )
    g.save("y", g.max_pool(g.relu(features), [2, 2]).result)
    expected = rt.compile(g.function, optimize=False).run({"x": x})["y"]
    rt.run_passes(g.function, ["layout", "fuse"])
    np.testing.assert_allclose(peer(exported(g.function, tmp_path), {"x": x})["y"], expected, 1e-5)


def test_wrong_arguments(tmp_path):
    g = new_builder()
    with pytest.raises(rt.ModelError, match="export takes a Function, found Module"):
        export(g.function.module, tmp_path / "m.onnx")
    with pytest.raises(rt.ModelError, match="it saves nothing"):
        export(g.function, tmp_path / "m.onnx")
    g.save("y", g.placeholder("x", "float32", [1]))
    with pytest.raises(rt.ModelError, match="No such file"):
        export(g.function, tmp_path / "missing" / "m.onnx")


@pytest.mark.parametrize("dtype", ["int4", "uint4"])
def test_a_conversion_to_narrow_integers_rounds_towards_zero(tmp_path, dtype):
    g, x = new_builder(), np.float32([0.5, 1.5, 2.7, -0.7])
    levels = g.convert_to(g.placeholder("x", "float32", x.shape), dtype)
    g.save("y", g.convert_to(levels, "float32"))
    export(g.function, tmp_path / "model.onnx")
    assert peer(tmp_path / "model.onnx", {"x": x})["y"].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_pool_between_quantized_convolutions_runs_in_onnxruntime(tmp_path, dilation):
    g, x = new_builder(), floats(1, 3, 9, 9)
    first = g.convolution(
        g.placeholder("x", "float32", x.shape), g.constant("v", floats(4, 3, 3, 3))
    )
    pooled = g.avg_pool(first, [2, 2], [1, 1], [0] * 4, [dilation] * 2)
    g.save("y", g.convolution(pooled, g.constant("w", floats(4, 4, 3, 3))))
    found = peer(exported(quantize(g.function, {"x": x}), tmp_path), {"x": x})["y"]
    expected = peer(exported(g.function, tmp_path), {"x": x})["y"]
    np.testing.assert_allclose(found, expected, atol=0.03 * np.abs(expected).max())
