"""`load` of standard models."""

import subprocess
import sys
from itertools import permutations

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nodegen_runtime as rt
from nodegen_ops.onnx import backend, load
from nodegen_toolkit.onnx import importer, schemas
from onnx_text import parse, peer, random_feeds, run_main, write

OPEN = """g (float[batch, 4] x, float[batch, width] z) => (float[] y) {
    s = Shape(z) t = Slice(s, one, two) n = Mul(t, four)
    shape = Concat<axis=0>(rest, n) xs = Unsqueeze(x, two) zs = Unsqueeze(z, one)
    outer = Mul(xs, zs) y = Reshape(outer, shape)
}""".replace(
    "{", "<int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4}, int64[1] rest = {-1}> {", 1
)


def refusal(path, shapes=None):
    with pytest.raises(rt.ModelError) as caught:
        load(path, shapes)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value)


@pytest.mark.parametrize(
    "shapes", [{"batch": 2, "width": 3}, {"z": (2, 3)}, {"x": [2, 4], "width": np.int64(3)}]
)
def test_shapes_fill_the_open_dimensions_and_their_arithmetic_folds(tmp_path, shapes):
    path = write(tmp_path, OPEN)
    module = load(path, shapes)
    assert {node.kind for node in module.functions["main"].nodes} == {"Reshape", "Mul", "Save"}
    assert not module.constants
    feeds = {"x": np.eye(2, 4, dtype="f"), "z": np.arange(6, dtype="f").reshape(2, 3)}
    np.testing.assert_array_equal(run_main(module, feeds)["y"], peer(path, feeds)["y"], strict=True)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, "'x' is [batch, 4], 'z' is [batch, width]"),
        ({"batch": 2}, "input 'z' is [2, width]"),
        ({"btach": 2}, "did you mean 'batch'?"),
        ({"x": (2, 5)}, "input 'x' expects shape [batch, 4], found [2, 5]"),
        ({"x": 2}, "'x' expects a list of sizes"),
        ({"batch": -1}, "'batch' expects a size, found -1"),
        ([2, 3], "expected a mapping"),
    ],
)
def test_wrong_shapes(tmp_path, shapes, message):
    assert message in refusal(write(tmp_path, OPEN), shapes)


def test_an_axis_that_depends_on_a_value_names_the_input(tmp_path):
    path = write(tmp_path, "g (float[4] x, int64[1] s) => (float[] y) { y = Unsqueeze(x, s) }")
    assert "'axes' must be known at import, but depends on the value of input 's'" in refusal(path)


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    text = """g (float[1,4,2,2] x, float[1,5] r, string[1] words) => (float[] y) {
        a = MaxRoiPool<pooled_shape=[2,2]>(x, r)
        b = DepthToSpace<blocksize=2, mode="sideways">(a)
        c = acme.Frobnicate(b)
        d = Relu<leak=0.5>(c)
        e = acme.Frobnicate(d)
        f = Cast<to=14>(x)
        y = Nonesuch(e)
    }"""
    lines = refusal(write(tmp_path, parse(text, acme=1))).splitlines()[1:]
    expected = [
        "input 'words': element type string",
        "MaxRoiPool node 'a'",
        "'sideways'",
        "acme.Frobnicate node 'c' and 1 more",
        "attribute 'leak'",
        "element type complex64",
        "Nonesuch node 'y'",
    ]
    assert [part in line for part, line in zip(expected, lines, strict=True)] == [True] * 7


def test_an_attribute_that_its_converter_does_not_read_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setitem(importer.CONVERTERS, "Transpose", lambda g, op: op[0])
    path = write(tmp_path, "g (float[2,2] x) => (float[] y) { y = Transpose<perm=[1,0]>(x) }")
    assert "attribute 'perm' is not supported" in refusal(path)


@pytest.mark.parametrize("opset", [6, 1000])
def test_opsets_out_of_range(tmp_path, opset):
    model = parse("g (float[2] x) => (float[] y) { y = Add(x, x) }", opset)
    assert f"opset {opset} is not supported" in refusal(write(tmp_path, model))


def test_an_op_that_changed_after_the_converters_were_written(tmp_path, monkeypatch):
    monkeypatch.setattr(schemas, "NEWEST_OPSET", 13)
    text = "g (float[2] x) => (float[] y) { y = OP(x) }"
    load(write(tmp_path, parse(text.replace("OP", "Neg"), 18)))
    for op, since in (("Relu", 14), ("ReduceMax", 18), ("Mish", 18)):
        path = write(tmp_path, parse(text.replace("OP", op), 18))
        assert f"its definition of opset {since} is not supported" in refusal(path)


def test_unused_constants_of_unsupported_types(tmp_path):
    text = """g (float[2] x, string[1] listed) => (float[] y)
    <string[1] words = {"a"}, string[1] listed = {"b"}> {
        label = Constant<value_string="c">() y = Neg(x)
    }"""
    path, x = write(tmp_path, text), np.float32([1, 2])
    assert run_main(load(path), {"x": x})["y"].tolist() == [-1, -2]
    assert backend.prepare(path).run([x])[0].tolist() == [-1, -2]
    used = write(tmp_path, text.replace("y = Neg(x)", "n = Size(words) y = Neg(x)"))
    assert "initializer 'words': element type string" in refusal(used)


def test_a_bfloat16_initializer_in_either_encoding(tmp_path):
    model = parse("g () => (bfloat16[2] listed, bfloat16[2] raw) {}")
    numbers = np.array([1.5, -3], ml_dtypes.bfloat16)
    how = {"data_type": onnx.TensorProto.BFLOAT16, "dims": [2]}
    model.graph.initializer.add(name="listed", int32_data=numbers.view(np.uint16).tolist(), **how)
    model.graph.initializer.add(name="raw", raw_data=numbers.tobytes(), **how)
    outputs = run_main(load(write(tmp_path, model)), {})
    assert outputs["listed"].tolist() == outputs["raw"].tolist() == [1.5, -3]


FUNCTIONS = """g (float[3] x) => (float[] y, float[] z) {
    y = local.Twice<slope=0.5>(x)
    z = local.Leak(y, top)
}
<domain: "local", opset_import: ["": 21, "local": 1]>
Twice <slope> (x) => (y) { a = local.Leak<alpha: float = @slope>(x) y = local.Leak(a) }
<domain: "local", opset_import: ["": 21]>
Leak <alpha: float = 0.25> (x, top) => (y) {
    a = LeakyRelu<alpha: float = @alpha>(x) y = Clip(a, , top)
}""".replace("{", "<float top = {2.0}> {", 1)


def test_local_functions_with_defaults_references_and_absent_inputs(tmp_path):
    module = load(write(tmp_path, parse(FUNCTIONS, local=1)))
    outputs = run_main(module, {"x": np.float32([-32, 1, 5])})
    assert (outputs["y"].tolist(), outputs["z"].tolist()) == ([-4, 1, 5], [-1, 1, 2])


def test_a_function_that_calls_itself(tmp_path):
    text = """g (float[3] x) => (float[] y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }"""
    assert "F expands past the limit" in refusal(write(tmp_path, parse(text, local=1)))


IF = """g (float[n] x) => (float[] y) <int64 two = {2}> {
    size = Size(x) is_pair = Equal(size, two)
    y = If<then_branch = a () => (float[] t) { t = Neg(x) },
           else_branch = b () => (float[] e) { e = Concat<axis=0>(x, x) }>(is_pair)
}"""


@pytest.mark.parametrize(("x", "y"), [([1, 2], [-1, -2]), ([3], [3, 3])])
def test_a_branch_on_a_shape_is_taken_at_import(tmp_path, x, y):
    module = load(write(tmp_path, IF), {"n": len(x)})
    assert run_main(module, {"x": np.float32(x)})["y"].tolist() == y


def test_outputs_that_are_inputs_or_constants(tmp_path):
    module = load(write(tmp_path, "g (float[2] x) => (float[2] x, float k) <float k = {3.0}> {}"))
    outputs = run_main(module, {"x": np.float32([1, 2])})
    assert {name: array.tolist() for name, array in outputs.items()} == {"x": [1, 2], "k": 3}


def test_a_failure_at_run_time_names_the_models_node(tmp_path):
    model = parse("g (float[2] x, int64 i) => (float y) { y = Gather(x, i) }")
    model.graph.node[0].name = "lookup"
    path = write(tmp_path, model)
    with pytest.raises(rt.RunError, match="%lookup"):
        run_main(load(path), {"x": np.ones(2, "f"), "i": np.int64(2)})


def test_a_sparse_initializer(tmp_path):
    model = parse("g (float[2,2] x) => (float[] y) { y = Add(x, w) }")
    values, at = numpy_helper.from_array(np.float32([7]), "w"), np.int64([[1, 0]])
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(at), [2, 2])
    model.graph.sparse_initializer.append(sparse)
    outputs = run_main(load(write(tmp_path, model)), {"x": np.ones((2, 2), "f")})
    assert outputs["y"].tolist() == [[1, 1], [8, 1]]


def test_a_long_chain_needs_no_recursion(tmp_path):
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(3000))
    module = load(write(tmp_path, f"g (float[1] v0) => (float[] v3000) {{ {nodes} }}"))
    assert len(module.functions["main"].nodes) == 3001


def scaling():
    model = parse("g (float[3] x) => (float[3] y) { y = Mul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    return model


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize("suffix", ["json", "textproto", "onnxtxt"])
def test_text_formats(tmp_path, suffix):
    model = scaling()
    feeds, module = random_feeds(model), load(write(tmp_path, model, f"model.{suffix}"))
    np.testing.assert_array_equal(run_main(module, feeds)["y"], peer(model, feeds)["y"])
    (tmp_path / f"model.{suffix}").write_text("graph { {")
    assert "not an ONNX model" in refusal(tmp_path / f"model.{suffix}")


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
@pytest.mark.parametrize(
    ("right", "wrong"), list(permutations(["onnx", "json", "textproto", "onnxtxt"], 2))
)
def test_a_file_with_another_formats_suffix(tmp_path, right, wrong):
    path = write(tmp_path, scaling(), f"model.{right}").rename(tmp_path / f"model.{wrong}")
    assert refusal(path).endswith(f"give it the suffix .{right}")
    assert ("but one in protobuf's text format" in refusal(path)) == (right == "textproto")


@pytest.mark.filterwarnings("ignore:The onnxtxt format is experimental")
def test_a_syntax_error_is_not_shown_as_bytes(tmp_path):
    (tmp_path / "model.onnxtxt").write_text("<ir_version: 10>\ng (float[2] x) => {")
    message = refusal(tmp_path / "model.onnxtxt")
    assert "line: 2" in message and "b'" not in message and "\\n" not in message


def with_external_data(folder, location):
    model = scaling()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=4)
    model.graph.initializer[0].ClearField("raw_data")
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def weights(path):
    return run_main(load(path), {"x": np.ones(3, "f")})["y"].tolist()


def test_external_data(tmp_path):
    path = with_external_data(tmp_path, "w.bin")
    assert "'w.bin' is missing" in refusal(path)
    np.float32([0, 4, 5]).tofile(tmp_path / "w.bin")
    assert "'w.bin' is truncated" in refusal(path)
    np.float32([0, 4, 5, 6]).tofile(tmp_path / "w.bin")
    assert weights(path) == [4, 5, 6]


def test_external_data_stays_inside_the_models_folder(tmp_path):
    np.float32([0, 4, 5, 6]).tofile(tmp_path / "w.bin")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link.bin").symlink_to(tmp_path / "w.bin")
    for location in ("../w.bin", str(tmp_path / "w.bin"), "link.bin"):
        path = with_external_data(tmp_path / "inner", location)
        assert "outside the model's folder" in refusal(path)


def test_a_download_cache_links_both_files_into_one_store(tmp_path):
    blob = with_external_data(tmp_path / "blobs", "w.bin")
    np.float32([0, 4, 5, 6]).tofile(tmp_path / "blobs" / "123")
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot" / "model.onnx").symlink_to(blob)
    (tmp_path / "snapshot" / "w.bin").symlink_to(tmp_path / "blobs" / "123")
    assert weights(tmp_path / "snapshot" / "model.onnx") == [4, 5, 6]


def test_a_missing_file_and_a_folder(tmp_path):
    assert "No such file" in refusal(tmp_path / "none.onnx")
    assert "directory" in refusal(tmp_path)


def test_without_the_extra_the_error_says_what_to_install():
    code = "import sys, nodegen_ops; sys.modules['onnx'] = None; nodegen_ops.onnx.load"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "nodegen[onnx]: run `pip install '.[onnx]'`" in done.stderr.splitlines()[-1]
