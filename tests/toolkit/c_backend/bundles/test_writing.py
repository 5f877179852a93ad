"""What `bundle` refuses, and what it does to a folder."""

import errno
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nodegen_runtime as rt
from built_bundles import Built, make
from full_disk import files_limited_to
from helpers import new_builder
from nodegen_toolkit.c_backend import bundle


def scaling(factor):
    g = new_builder()
    g.save(
        "y", g.mul(g.placeholder("x", "float32", (2,)), g.constant("w", np.float32([factor, 1])))
    )
    return g.function


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_one_error_lists_all_that_has_no_c_form(tmp_path):
    inner = new_builder()
    inner.save("y", inner.det(inner.placeholder("x", "float32", (2, 2)), name="inside"))
    g = new_builder()
    x, flag = g.placeholder("x", "float32", (2, 2)), g.placeholder("flag", "bool", ())
    g.save("a", g.branch(flag, [x], then_branch=inner.function, else_branch=inner.function)[0])
    g.save("b", g.nonzero(x, rt.Dim("count", 4), name="places"))
    g.save(
        "c", g.external_function_call([x], result_type=x.type, function_name="mine", name="call")
    )
    with pytest.raises(rt.CompileError, match="these instructions have no C form") as raised:
        bundle(g.function, tmp_path / "net")
    assert sorted(str(raised.value).splitlines()[1:]) == [
        '  Det float32[], from "inside"',
        '  ExternalFunctionCall float32[2, 2], from "call"',
        '  NonZero int64[2, count], from "places"',
    ]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "my-net"}, "a letter and up to 63 letters, digits or `_`, found 'my-net'"),
        ({"name": "net\n"}, "a letter and up to 63"),
        ({"name": "Clean"}, "cannot be named 'Clean'"),
        ({"bindings": [1]}, "expected Bindings, found list"),
        ({"threads": 0}, "threads: expected 1 to 256"),
        ({"plain": True, "threads": 2}, "a plain bundle has one thread"),
        ({"compiler": "cc '-DA=\nall:'"}, "a character that make cannot take"),
        ({"compiler": "cc -m32"}, "for no 64-bit machine, so make a plain bundle"),
        ({"compiler": "absent-cc"}, "cannot run 'absent-cc'"),
        (
            {"bindings": {"x": np.zeros(3)}},
            r"binding 'x': expected float32\[2\], found float64\[3\]",
        ),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(rt.CompileError, match=message):
        bundle(scaling(2), tmp_path / "net", **options)
    assert not list(tmp_path.iterdir())


def test_a_bundle_replaces_an_earlier_one_and_keeps_other_files(tmp_path):
    bundle(scaling(2), tmp_path / "old")
    (tmp_path / "old/notes.txt").write_text("mine")
    for folder in ("old", "new"):
        bundle(scaling(3), tmp_path / folder, plain=True)
    assert contents(tmp_path / "old") == contents(tmp_path / "new") | {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    "file", ["Makefile", "net.c", "net.weights", "kernels/sizes.h", "net", "libnet.a"]
)
def test_a_users_own_file_is_never_replaced(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("mine")
    with pytest.raises((rt.CompileError, FileExistsError), match="nodegen did not write this"):
        bundle(scaling(2), tmp_path, plain=True)
    assert contents(tmp_path) == {file: b"mine"}


@pytest.mark.parametrize("method", ["open", "rename"])
def test_a_failure_at_any_step_leaves_the_folder_as_it_was(tmp_path, monkeypatch, method):
    bundle(scaling(2), tmp_path, plain=True)
    before, original, calls = contents(tmp_path), getattr(Path, method), []

    def failing(path, *arguments, **options):
        if ".tmp" in f"{path}{arguments}":
            calls.append(path)
            if len(calls) == step:
                raise OSError(errno.ENOSPC, "No space left on device")
        return original(path, *arguments, **options)

    monkeypatch.setattr(Path, method, failing)
    for step in range(1, 13):
        calls.clear()
        with pytest.raises(OSError, match="No space left on device"):
            bundle(scaling(3), tmp_path, plain=True)
        assert contents(tmp_path) == before, step


@pytest.mark.parametrize("file", ["kernels/mine.c", "kernels/mine.o", "kernels/parts/mine.h"])
def test_a_file_that_was_added_to_the_kernels_is_kept(tmp_path, file):
    bundle(scaling(2), tmp_path, plain=True)
    (tmp_path / file).write_text("mine")
    bundle(scaling(3), tmp_path, plain=True)
    assert (tmp_path / file).read_text() == "mine"


@pytest.mark.parametrize("file", ["Makefile", "net_sample.c", "kernels/loops.c"])
def test_an_edit_is_never_lost_and_permissions_are_kept(tmp_path, file):
    bundle(scaling(2), tmp_path, plain=True)
    (tmp_path / file).chmod(0o600)
    bundle(scaling(3), tmp_path, plain=True)
    assert (tmp_path / file).stat().st_mode & 0o777 == 0o600
    with (tmp_path / file).open("a") as edited:
        edited.write("\n")
    before = contents(tmp_path)
    with pytest.raises(rt.CompileError, match=f"{file}: .* has been edited since"):
        bundle(scaling(2), tmp_path, plain=True)
    assert contents(tmp_path) == before


def test_a_kill_at_any_step_leaves_no_mixture_that_builds_and_can_be_mended(tmp_path, monkeypatch):
    folder, rename, moments = tmp_path / "net", Path.rename, []
    bundle(scaling(2), folder, plain=True)
    (folder / "libnet.a").write_bytes(b"built")

    def copying_the_folder(source, destination):
        rename(source, destination)
        moments.append(tmp_path / str(len(moments)))
        shutil.copytree(folder, moments[-1], ignore=shutil.ignore_patterns("*.tmp"))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", copying_the_folder)
        bundle(scaling(3), folder, plain=True)
    # The first step only notes what is to come.
    assert [each for each in moments[1:] if (each / "Makefile").exists()] == moments[-1:]
    for each in moments:
        bundle(scaling(3), each, plain=True)
        assert contents(each) == contents(folder)


def test_the_sample_program_on_a_full_disk_a_link_and_a_npy_file(tmp_path):
    g = new_builder()
    state = g.placeholder("state", "uint8", (200,))
    g.save(state, g.add(state, 1))
    built, file = Built(g.function, tmp_path, plain=True), tmp_path / "state"
    file.write_bytes(bytes(200))
    file.chmod(0o600)
    before = contents(tmp_path)
    with files_limited_to(100):
        # Python ignores the signal of that limit, so that writes fail in its place.
        command = ["./net", "state", "state"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, restore_signals=False)
    assert (done.returncode, done.stderr) == (1, b"net: state: File too large\n")
    assert contents(tmp_path) == before

    (tmp_path / "link").symlink_to("state")
    assert [built.call("state", out).returncode for out in ("state", "link")] == [0, 0]
    assert file.read_bytes() == bytes([2] * 200) and file.stat().st_mode & 0o777 == 0o600
    np.save(tmp_path / "short.npy", np.zeros(72, np.uint8))
    assert "found a .npy file" in built.call("short.npy", "state").stderr


def test_a_built_bundle_is_replaced_and_any_name_builds(tmp_path):
    for factor in (2, 3):
        bundle(scaling(factor), tmp_path, "pack")
        make(tmp_path)
    np.float32([1, 1]).tofile(tmp_path / "x")
    subprocess.run(["./pack", "x", "y"], cwd=tmp_path, check=True)
    assert np.fromfile(tmp_path / "y", np.float32).tolist() == [3, 1]


def test_the_environment_does_not_replace_a_compiler_that_was_named(tmp_path, monkeypatch):
    bundle(scaling(2), tmp_path, plain=True, compiler="cc")
    monkeypatch.setenv("CC", "false")
    make(tmp_path)
    assert (tmp_path / "libnet.a").is_file()


def test_bindings_that_lack_a_trainable_weight(tmp_path):
    g = new_builder()
    g.save("y", g.relu(g.placeholder("w", "float32", (2,), trainable=True)))
    with pytest.raises(rt.CompileError, match="'w': it is trainable, but the bindings lack it"):
        bundle(g.function, tmp_path, bindings={"W": np.zeros(2, np.float32)})
