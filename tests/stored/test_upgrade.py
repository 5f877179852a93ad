"""`nodegen upgrade` keeps all of a pickle, runs none of it, and never leaves a file half done."""

import copyreg
import datetime
import importlib
import io
import os
import pickle
import shutil
import stat
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import nodegen_ops
import nodegen_runtime as rt
from full_disk import files_limited_to
from nodegen.cli import main
from nodegen.upgrading import inert
from nodegen_toolkit.c_backend import CBackend

FIXTURES = Path(__file__).parents[1] / "fixtures"
FROZEN = FIXTURES / "release_2" / "frozen" / "checkpoints"
OLD = (FROZEN / "in_a_row.pickle").read_bytes()


def upgraded(path):
    return main(["upgrade", str(path)]) == 0


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_users_own_objects_are_kept(unpickled, monkeypatch, protocol):
    monkeypatch.syspath_prepend(FROZEN)
    checkpoint = unpickled(FROZEN / f"protocol_{protocol}.pickle")
    notes, feeds = checkpoint.notes, {"x": np.float32([[1, 2], [3, 4], [5, 6]])}
    assert checkpoint.program.run(feeds, checkpoint.bindings)["y"].tolist() == [1, 6, 3, 12, 5, 18]
    assert notes["module"] is checkpoint.function.module
    assert type(notes["module"]).__name__ == "LabelledModule"
    assert notes["history"] == [0.5, 0.25] and notes["history"].owner is notes["history"]
    assert notes["tagged"].tag == "nodegen_runtime.graph.module"
    assert (notes["day"], notes["seen"]) == (datetime.date(2026, 1, 2), {1, 2})
    assert notes["array"].tolist() == [[0, 3], [1, 4], [2, 5]] and notes["array"].flags.f_contiguous
    assert notes["types"][checkpoint.function.inputs["x"]] == "x"
    assert notes["types"][rt.TensorType("bfloat16", ())] == "scalar"
    assert (notes["op"], notes["instruction"]) == (nodegen_ops.ReluNode, nodegen_ops.ReluInst)
    assert type(notes["backend"]) is CBackend
    assert (notes["backend"].threads, notes["backend"].precision) == (3, "bfloat16")
    assert (notes["compile"].func, notes["compile"].keywords) == (rt.compile, {"optimize": False})


def test_the_formulas_of_a_c_program_keep_their_numbers_and_types(unpickled):
    program = unpickled(FROZEN / "formulas.pickle")
    found = program.run({"wide": np.float64([0, 3, 7]), "long": np.int64([0, 1, -2])})
    assert found["tenth"].tolist() == [-np.inf, 3 * 0.1, 7 * 0.1]
    assert found["large"].tolist() == [3 * (2**60 + 1 + each) for each in (0, 1, -2)]
    assert found["short"].dtype == ml_dtypes.bfloat16 and found["short"].tolist() == [-1, -4, -8]


def test_the_passes_that_a_backend_keeps(unpickled, monkeypatch):
    monkeypatch.syspath_prepend(FROZEN)
    halve = importlib.import_module("trainer").halve
    found = unpickled(FROZEN / "passes.pickle")
    graph, ir = rt.GraphPass("graph", halve, required=True), rt.IRPass("ir", halve)
    assert found == [graph, ir, rt.RuleStage("stage", alone=True)] and found[2].alone


def test_several_pickles_in_one_file(tmp_path):
    path = tmp_path / "row.pickle"
    path.write_bytes(OLD)
    assert upgraded(path)
    n = rt.Dim("n", max=9, example=4)
    with path.open("rb") as file:
        found = [pickle.load(file) for _ in range(3)]
        assert not file.read()
    assert found == ["first", n + 1, [rt.TensorType("float32", (n, 2))]]


def test_no_pack_is_needed_and_a_second_run_changes_nothing(tmp_path, capsys):
    sources = sorted(FIXTURES.glob("release_*/frozen/**/*.pickle"))
    paths = [shutil.copy(each, tmp_path / f"{i}.pickle") for i, each in enumerate(sources)]
    os.chmod(paths[0], 0o640)
    assert main(["upgrade", *map(str, paths)]) == 0
    assert capsys.readouterr().out.splitlines() == [f"{path}: upgraded" for path in paths]
    first = [(path.read_bytes(), path.stat().st_ino) for path in paths]
    assert main(["upgrade", *map(str, paths)]) == 0
    assert capsys.readouterr().out.splitlines() == [f"{path}: needs no upgrade" for path in paths]
    assert [(path.read_bytes(), path.stat().st_ino) for path in paths] == first
    assert stat.S_IMODE(paths[0].stat().st_mode) == 0o640


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_in_a_file_is_run(tmp_path):
    path, trace = tmp_path / "mixed.pickle", tmp_path / "made"
    path.write_bytes(pickle.dumps(MakesAFolder(str(trace))) + OLD)
    assert upgraded(path) and not trace.exists()
    pickle.loads(path.read_bytes())
    assert trace.is_dir()


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "cannot be read as a pickle"),
        (b"some text", "cannot be read as a pickle"),
        (OLD[:-9], "cannot be read as a pickle"),
        (OLD + b"and a tail", f"cannot be read as a pickle, near byte {len(OLD) + 1}"),
        (
            OLD + b"cnodegen_runtime.ir.passes\nIR_PASSES\n.",
            "ir.passes.IR_PASSES, which",
        ),
        (b"cnodegen_runtime.graph.body\nBody\n)R.", "no release of nodegen wrote this"),
    ],
    ids=["empty", "text", "cut", "tail", "internal", "malformed"],
)
def test_a_bad_file_is_left_as_it_was_and_the_others_are_done(tmp_path, capsys, content, problem):
    bad, good = tmp_path / "bad.pickle", tmp_path / "good.pickle"
    bad.write_bytes(content)
    good.write_bytes(OLD)
    assert main(["upgrade", str(bad), str(good)]) == 1
    printed = capsys.readouterr()
    assert printed.err.startswith(f"{bad}: error: ") and problem in printed.err
    assert printed.out == f"{good}: upgraded\n"
    assert bad.read_bytes() == content and sorted(tmp_path.iterdir()) == [bad, good]


@pytest.mark.parametrize(("name", "problem"), [("absent", "No such file"), ("", "no regular file")])
def test_what_is_no_file_is_refused(tmp_path, capsys, name, problem):
    assert not upgraded(tmp_path / name)
    assert problem in capsys.readouterr().err


def test_a_full_disk_leaves_the_file_as_it_was(tmp_path):
    path = Path(shutil.copy(FROZEN / "protocol_5.pickle", tmp_path))
    with files_limited_to(500):
        assert not upgraded(path)
    assert path.read_bytes() == (FROZEN / "protocol_5.pickle").read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_objects_that_nest_as_deeply_as_pickle_allows(tmp_path):
    nested = []
    for _ in range(300):
        nested = [nested]
    path = tmp_path / "deep.pickle"
    path.write_bytes(pickle.dumps(nested) + OLD)
    assert upgraded(path) and pickle.loads(path.read_bytes()) == nested


class Unusual(dict):
    """It takes a keyword, has items, and has its state set by a function."""

    def __new__(cls, *, label):
        instance = super().__new__(cls)
        instance.label = label
        return instance

    def __init__(self, *, label):
        self.extra = None

    def __reduce_ex__(self, protocol):
        arguments = (Unusual, (), {"label": self.label})
        return copyreg.__newobj_ex__, arguments, self.extra, None, iter(self.items()), set_extra


def set_extra(instance, extra):
    instance.extra = extra


class Member:
    """The argument that makes it leads back to it."""

    def __init__(self, group):
        self.group = group

    def __reduce__(self):
        return Member, (self.group,)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_the_rarer_parts_of_the_format_are_written_back(protocol):
    unusual, member = Unusual(label="a"), Member([])
    unusual.extra, unusual["key"] = [unusual], frozenset([b"bytes"])
    member.group.append(member)
    stored, file = inert.read(io.BytesIO(pickle.dumps([unusual, member], protocol))), io.BytesIO()
    inert.write(file, stored, lambda name: None)
    unusual, member = pickle.loads(file.getvalue())
    assert (unusual.label, unusual) == ("a", {"key": {b"bytes"}}) and unusual.extra[0] is unusual
    assert member.group[0] is member
