"""Saved modules."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder
from nodegen.cli import main
from nodegen_ops.onnx import load, save
from nodegen_runtime.members import members_key
from nodegen_runtime.tensor import ANY, DTYPES, NARROW
from nodegen_toolkit.onnx import writer
from onnx_text import needs_pinned_onnx, parse, run_main, write
from varying_modules import branches, check_runs, expressions

HERE = Path(__file__).parent
SINK = HERE.parents[1] / "fixtures" / "sink"


def sample():
    """What format_1.onnx holds. That file stays as it is, for every later release to open."""
    g = new_builder()
    x = g.placeholder("x", "float32", (2, 2), trainable=True)
    y = g.leaky_relu(g.fully_connected(x, g.constant("x", np.float32([[1, 2], [3, -4]]))), 0.1)
    g.save("y", g.convert_to(g.concat([y, x, g.splat((1, 2), -0.0)]), "float16"))
    (dx,) = g.gradients(g.sum(g.gelu(x, "tanh"), [0, 1]), [x])
    with g.predicated(g.placeholder("go", "bool", ())):
        g.save("dx", dx)
    other = nodegen_ops.GraphBuilder(g.function.module.create_function("step"))
    other.save(x, other.mul(x, 2))
    return g.function.module


def structure(module):
    def row(node):
        reads = [(type(value.node), value.name) for value in node.dependencies]
        members = members_key(node.members.values())
        return type(node), node.name, reads, node.input_groups, bool(node.predicate), members

    return (
        [(p.name, p.type, p.trainable) for p in module.placeholders.values()],
        [(c.name, c.type, c.payload.tobytes()) for c in module.constants.values()],
        [(f.name, [*f.opsets], [*map(row, f.ordered())]) for f in module.functions.values()],
    )


def round_trip(module, path, package=nodegen_ops):
    package.onnx.save(module, path)
    onnx.checker.check_model(onnx.load(path), full_check=True)
    back = package.onnx.load(path)
    assert structure(back) == structure(module)
    return back


@pytest.mark.parametrize("name", ["m.onnx", "m", "m.json", "m.textproto"])
def test_a_module_comes_back_equal(tmp_path, name):
    assert str(round_trip(sample(), tmp_path / name)) == str(sample())
    assert os.listdir(tmp_path) == [name]


@pytest.mark.parametrize("name", ["m.json", "m.textproto"])
def test_a_text_format_as_a_windows_editor_saves_it(tmp_path, name):
    path = tmp_path / name
    save(sample(), path)
    path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert structure(load(path)) == structure(sample())


def test_a_file_past_protobufs_limit_is_not_read(tmp_path):
    with open(tmp_path / "m.onnx", "wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(rt.ModelError, match=r"m\.onnx: the file is past the limit of 2,048 MiB"):
        load(tmp_path / "m.onnx")


def test_the_file_of_format_1_still_opens():
    module, x = load(HERE / "format_1.onnx"), np.float32([[0, 1], [1, 0]])
    outputs = run_main(module, {"x": x, "go": np.True_})
    expected = np.float16([[3, -0.4], [1, 2], [0, 1], [1, 0], [0, 0]])
    np.testing.assert_array_equal(outputs["y"], expected, strict=True)
    np.testing.assert_allclose(outputs["dx"], [[0.5, 1.082964], [1.082964, 0.5]], 1e-5)
    assert module.placeholders["x"].trainable
    assert rt.compile(module.functions["step"]).run({"x": x})["x"].tolist() == [[0, 2], [2, 0]]


def test_the_file_of_format_2_still_opens():
    """It holds `branches`, with a guard."""
    function = load(HERE / "format_2.onnx").functions["main"]
    check_runs(function, branches()[1])
    assert [str(guard) for guard in function.guards] == ["n >= 1"]


@pytest.mark.parametrize("module, version", [(sample(), 1), (expressions()[0].module, 2)], ids="12")
def test_a_module_takes_the_oldest_format_that_holds_it(tmp_path, module, version):
    save(module, tmp_path / "m.onnx")
    assert onnx.load(tmp_path / "m.onnx").opset_import[0].version == version


def test_the_constants_of_a_member_go_to_the_second_file_too(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "INLINE_LIMIT", 3)
    function, runs = branches()
    assert not function.module.constants
    for _ in range(2):
        save(function.module, tmp_path / "m.onnx")
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".data", ".onnx"]
    check_runs(load(tmp_path / "m.onnx").functions["main"], runs)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"function": 0', b'"function": 1', "'then_branch': no member function before this has"),
        (b"2 * n + 1", b"exit(123)", "'else_branch': no dim is named 'exit'"),
        (b'"example": 4}', b'"example":-4}', "member function 0: the dims of 'pad': Dim 'n'"),
        (b"n >= 1", b"n <= 1", "the guards of function 'main': the examples"),
        (b"m + n", b"m + m", "it was saved with the results"),
    ],
)
def test_a_file_of_format_2_that_is_damaged(tmp_path, old, new, message):
    (tmp_path / "m.onnx").write_bytes((HERE / "format_2.onnx").read_bytes().replace(old, new))
    with pytest.raises(rt.ModelError, match=message):
        load(tmp_path / "m.onnx")


@pytest.mark.parametrize("dtypes", [ANY, pytest.param(NARROW, marks=needs_pinned_onnx)])
def test_every_element_type_odd_names_and_empty_things(tmp_path, dtypes):
    module = rt.Module()
    round_trip(module, tmp_path / "m.onnx")
    module.create_function('é "{}\n')
    for name, dtype in DTYPES.items():
        if dtype not in dtypes:
            continue
        for shape in [(), (0, 2), (2, 3)]:
            module.create_constant(f"constant/{name}", np.ones(shape, dtype))
        module.create_placeholder(f"constant/{name}", dtype, ())
    round_trip(module, tmp_path / "m.onnx")


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SINK)
        assert main(["generate", str(SINK / "specs"), "--out", str(folder / "saved_ops")]) == 0
        patch.syspath_prepend(folder)
        yield __import__("saved_ops")


def with_pack(pack):
    from sink_kernels import Colour, Span

    g = new_builder(pack.GraphBuilder)
    x = g.placeholder("x", "float32", (3,))
    members = {"scale": -float("nan"), "weights": [0.1, -0.0], "label": "\0é\ud800"}
    y = g.everything(x, span=Span(0.1, float("inf")), colour=Colour.BLUE, **members)
    sums = g.interleave(g.scalar(2, "float32"), [x, y], [y])
    g.save("dx", g.gradients(g.sum(g.interleave(g.scalar(2, "float32"), [x])[0], [0]), [x])[0])
    g.save("y", sums[1])
    return g


def test_a_packs_nodes_and_every_member_type(tmp_path, pack):
    round_trip(with_pack(pack).function.module, tmp_path / "m.onnx", pack)


def test_a_missing_pack_is_named_and_can_be_passed(tmp_path, pack):
    module = with_pack(pack).function.module
    save(module, tmp_path / "m.onnx")
    with pytest.raises(rt.ModelError, match="needs the pack 'saved_ops'; give `--pack saved_ops`"):
        load(tmp_path / "m.onnx")
    assert structure(load(tmp_path / "m.onnx", packs=[pack])) == structure(module)
    with pytest.raises(rt.ModelError, match="expected an imported, generated package"):
        load(tmp_path / "m.onnx", packs=["saved_ops"])


def test_a_node_that_may_not_be_saved(tmp_path, pack):
    g = with_pack(pack)
    g.bitcast(g.placeholder("b", "int32", ()), rt.TensorType("float32", ()))
    with pytest.raises(rt.ModelError, match=r"Bitcast .*serialize: false"):
        save(g.function.module, tmp_path / "m.onnx")
    assert not os.listdir(tmp_path)


def test_a_packs_onnx_key_imports_its_domain(tmp_path, pack):
    text = """g (float[2] a, float[2] b) => (float[] y) {
        h = sink.Hypot(a, b) n = Neg(h) y = sink.Ramp<top=10.0>(n)
    }"""
    feeds = {"a": np.float32([3, 5]), "b": np.float32([4, 12])}
    path = write(tmp_path, parse(text, sink=1))
    assert run_main(pack.onnx.load(path), feeds)["y"].tolist() == [5, 10]
    assert pack.onnx.backend.prepare(path).run(feeds)["y"].tolist() == [5, 10]
    with pytest.raises(rt.ModelError, match=r"sink\.Hypot node 'h': the op is not supported"):
        pack.onnx.load(write(tmp_path, parse(text, sink=10)))
    with pytest.raises(rt.ModelError, match="attribute 'min' is not supported"):
        pack.onnx.load(write(tmp_path, parse(text.replace("top", "min"), sink=1)))


def edited(tmp_path, edit):
    model = onnx.load(HERE / "format_1.onnx")
    edit(model, {node.op_type: node for node in model.graph.node[0].attribute[1].g.node})
    return write(tmp_path, model)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m, n: setattr(m.opset_import[0], "version", 3), "format version 3"),
        (lambda m, n: setattr(n["Gelu"], "op_type", "Gelo"), "did you mean 'Gelu'"),
        (lambda m, n: setattr(n["Gelu"].attribute[0], "name", "x"), "no member 'x'"),
        (lambda m, n: n["Gelu"].input.append("constant/x"), "expected the inputs"),
        (lambda m, n: n["ConvertTo"].ClearField("attribute"), "member 'dtype' is missing"),
        (lambda m, n: setattr(n["ConvertTo"].attribute[0], "i", 1), "saved with the results"),
    ],
)
def test_a_file_that_does_not_fit_the_op_set(tmp_path, edit, message):
    with pytest.raises(rt.ModelError, match=message):
        load(edited(tmp_path, edit))


def test_a_file_never_causes_an_import(tmp_path, monkeypatch):
    (tmp_path / "unwanted_ops.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(rt.ModelError, match="needs the pack 'unwanted_ops'"):
        load(edited(tmp_path, lambda m, n: setattr(n["Gelu"], "domain", "unwanted_ops")))
    assert "unwanted_ops" not in sys.modules


def test_a_member_that_is_newer_than_the_file_takes_its_default(tmp_path):
    module = load(edited(tmp_path, lambda m, n: n["LeakyRelu"].ClearField("attribute")))
    assert [n.alpha for n in module.functions["main"].nodes if n.kind == "LeakyRelu"] == [0.01]


def test_large_constants_go_to_a_second_file_which_a_later_save_replaces(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "INLINE_LIMIT", 8)
    for _ in range(2):
        round_trip(sample(), tmp_path / "m.onnx")
        onnx.checker.check_model(tmp_path / "m.onnx")
        assert sorted(path.suffix for path in tmp_path.iterdir()) == [".data", ".onnx"]
    monkeypatch.undo()
    save(sample(), tmp_path / "m.onnx")
    assert os.listdir(tmp_path) == ["m.onnx"]


@pytest.mark.parametrize("good_syncs", [0, 1])
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, good_syncs):
    monkeypatch.setattr(writer, "INLINE_LIMIT", -1)
    save(sample(), tmp_path / "m.onnx")
    before, syncs = sorted(os.listdir(tmp_path)), iter(range(good_syncs))

    def fsync(descriptor):
        if next(syncs, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(rt.ModelError, match=r"m\.onnx: No space left"):
        save(rt.Module(), tmp_path / "m.onnx")
    assert sorted(os.listdir(tmp_path)) == before
    assert structure(load(tmp_path / "m.onnx")) == structure(sample())


KILLED = """
import os, pathlib, signal, sys, nodegen_ops.onnx, nodegen_toolkit.onnx.writer as writer
writer.INLINE_LIMIT = -1
pathlib.Path.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
nodegen_ops.onnx.save(nodegen_ops.onnx.rt.Module(), sys.argv[1])
"""


def test_a_kill_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "INLINE_LIMIT", -1)
    path = tmp_path / "m.onnx"
    save(sample(), path)
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGKILL
    assert structure(load(path)) == structure(sample())
    round_trip(rt.Module(), path)


def test_saving_through_a_link_keeps_the_link_and_the_mode(tmp_path):
    (tmp_path / "m.onnx").touch(0o600)
    (tmp_path / "link.onnx").symlink_to("m.onnx")
    round_trip(sample(), tmp_path / "link.onnx")
    assert (tmp_path / "link.onnx").is_symlink()
    assert (tmp_path / "m.onnx").stat().st_mode & 0o777 == 0o600


def test_new_data_is_as_private_as_the_model_and_a_copys_data_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "INLINE_LIMIT", -1)
    path, copy = tmp_path / "m.onnx", tmp_path / "backup.onnx"

    def save_scaling(factor):
        g = new_builder()
        x = g.placeholder("x", "float32", (1000,))
        g.save("y", g.mul(x, g.constant("w", np.full(1000, factor, np.float32))))
        nodegen_ops.onnx.save(g.function.module, path)

    save_scaling(2)
    (first,) = tmp_path.glob("*.data")
    copy.write_bytes(path.read_bytes())
    path.chmod(0o600)
    save_scaling(3)
    (second,) = set(tmp_path.glob("*.data")) - {first}
    assert second.stat().st_mode & 0o777 == 0o600
    function = nodegen_ops.onnx.load(copy).functions["main"]
    assert rt.compile(function).run({"x": np.ones(1000, np.float32)})["y"][0] == 2
