"""The cache's size limit and privacy, failed writes to it, forks, and a missing compiler."""

import errno
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run
from nodegen_toolkit.c_backend import CBackend, build_cache, loading, toolchain
from nodegen_toolkit.c_backend.loading import load
from nodegen_toolkit.c_backend.toolchain import Unit, find_toolchain


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "nodegen" / "c"


@pytest.fixture
def compiler(tmp_path):
    path = tmp_path / "compiler"
    path.write_text(f'#!/bin/sh\nexec {shutil.which("cc")} "$@" -O0\n')
    path.chmod(0o700)
    yield path
    find_toolchain.cache_clear()


def built(number):
    """The name of the file that a function was loaded from."""
    (library,) = load(find_toolchain("cc"), [Unit(f"int number(void) {{ return {number}; }}")])
    assert library.number() == number
    return os.path.basename(library._name)


def test_the_least_recently_used_builds_go(folder, monkeypatch):
    first, _, third = map(built, (1, 2, 3))
    monkeypatch.setenv(
        "NODEGEN_C_CACHE_SIZE", f"{(folder / first).stat().st_size * 3.5 / 1024:.0f}K"
    )
    built(1)
    kept = {first, third, built(4)}
    assert {path.name for path in folder.glob("*.so")} == kept
    assert {f"{path.stem}.so" for path in folder.glob("*.sha256")} == kept


def test_the_limit_holds_though_most_builds_start_no_scan(tmp_path):
    for number in range(300):
        (tmp_path / f"{number}.so").write_bytes(bytes(10))
        build_cache.trim(tmp_path, 2_500, added=10, kept=[])
        assert len(os.listdir(tmp_path)) == min(number + 1, 250)


def test_builds_load_while_others_remove_them(folder, monkeypatch):
    monkeypatch.setenv("NODEGEN_C_CACHE_SIZE", "0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(built, [1, 2, 3] * 6))
    last = built(4)
    assert [path.name for path in folder.glob("*.so")] == [last]


def test_only_stale_staging_folders_go(folder):
    for name in ("tmpstale", "tmpbusy"):
        (folder / name).mkdir(parents=True)
        (folder / name / "unit.c").touch()
    os.utime(folder / "tmpstale", (0, 0))
    built(1)
    assert [path.name for path in folder.glob("tmp*")] == ["tmpbusy"]


def test_a_full_disk_leaves_nothing_half_written(folder, monkeypatch):
    def write_half(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    built(1)
    build_cache.remember("note", "earlier")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        build_cache.remember("note", "later")
        with pytest.raises(rt.CompileError, match=r"cannot use the C backend's cache.*No space"):
            built(2)
        built(1)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_build_that_was_killed_before_its_checksum_is_made_again(folder):
    path = folder / built(1)
    path.with_suffix(".sha256").unlink()
    assert built(1) == path.name and build_cache.is_whole(path)


def test_a_new_cache_is_private_under_any_umask(folder):
    umask = os.umask(0)
    try:
        built(1)
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (folder.parent, folder)] == [0o700] * 2


@pytest.mark.parametrize(
    ("number", "flaw"), [(10, 0o777), (11, 0o770), (12, "owner"), (13, "noexec")]
)
def test_an_unfit_cache_is_neither_read_nor_written(folder, tmp_path, monkeypatch, number, flaw):
    toolchain, units = find_toolchain("cc"), [Unit(f"int number(void) {{ return {number}; }}")]
    other = folder / built(1)
    for suffix in (".so", ".sha256"):
        planted = folder / loading._file_name(toolchain, units)
        other.with_suffix(suffix).rename(planted.with_suffix(suffix))
    if flaw == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    elif flaw == "noexec":
        monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_NOEXEC))
    else:
        folder.chmod(flaw)
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir=tmp_path))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    built(number)
    build_cache.remember("note", "text")
    assert load(toolchain, units) == load(toolchain, units)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert not os.listdir(tempfile.tempdir)


@pytest.mark.parametrize("flags", ["", "-g"])
def test_a_path_with_quotes(tmp_path, monkeypatch, flags):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a \"b' \\c\né"))
    unit = Unit('int number(void) { __asm__("nop"); return 5; }')
    assert load(find_toolchain(f"cc {flags}"), [unit])[0].number() == 5
    assert len(list(tmp_path.rglob("*.so"))) == 1


FORKING = """
import os, sys, threading
from nodegen_toolkit.c_backend import loading, toolchain
def built(number):
    unit = toolchain.Unit(f"int number(void) {{ return {number}; }}")
    return loading.load(toolchain.find_toolchain("cc"), [unit])[0].number()
def held_up(command):
    building.set(), forked.wait()
    return toolchain.run_compiler(command)
building, forked, results = threading.Event(), threading.Event(), [built(1)]
loading.run_compiler = held_up
thread = threading.Thread(target=lambda: results.append(built(2)))
thread.start(), building.wait()
if not os.fork():
    loading.run_compiler = toolchain.run_compiler
    sys.exit(built(3) != 3)
status = os.wait()[1]
forked.set(), thread.join()
assert (status, results, built(4)) == (0, [1, 2], 4)
"""


@pytest.mark.parametrize("home", ["folder", "file"])
def test_a_child_that_is_forked_during_a_build_builds_and_exits(tmp_path, home):
    (tmp_path / "file").touch()
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / home)}
    subprocess.run([sys.executable, "-c", FORKING], env=variables, check=True, timeout=120)


@pytest.mark.parametrize("text", ["large", "-1", "1.5G", "3T"])
def test_a_bad_limit(monkeypatch, text):
    monkeypatch.setenv("NODEGEN_C_CACHE_SIZE", text)
    with pytest.raises(rt.CompileError, match=f"NODEGEN_C_CACHE_SIZE: expected .* found '{text}'"):
        built(1)


def test_a_cached_program_needs_no_compiler(folder, compiler, monkeypatch):
    def negated(size):
        find_toolchain.cache_clear()
        backend = CBackend(compiler=str(compiler))
        return run(lambda g, x: g.neg(x), np.ones(size, np.float32), backend=backend).tolist()

    negated(2)
    compiler.unlink()
    assert negated(2) == [-1, -1]
    with pytest.raises(rt.CompileError, match="needs a C compiler"):
        negated(3)
    monkeypatch.setattr(toolchain, "_processor", lambda: ["flags: other"])
    with pytest.raises(rt.CompileError, match="needs a C compiler"):
        negated(2)


def test_a_changed_compiler_is_remembered_anew(folder, compiler):
    before = find_toolchain.__wrapped__(str(compiler))
    compiler.write_text(compiler.read_text().replace("-O0", "-DNEWER"))
    after = find_toolchain.__wrapped__(str(compiler))
    compiler.unlink()
    assert find_toolchain.__wrapped__(str(compiler)) == after != before
