"""Runs the C compiler, and keeps what it builds in the user's cache folder."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from nodegen_runtime import CompileError
from nodegen_toolkit.c_backend.cores import usable_cores

MOST_THREADS = 256

# No flag here changes a value, but for fused multiply-adds: NaN and infinity keep their meaning.
_FLAGS = (
    "-O2",
    "-std=gnu11",
    "-fPIC",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
)
# An index that is worked out in floats must round as it does in NumPy.
_ELEMENT_FLAGS = ("-O3", "-fopenmp-simd", "-fwrapv", "-ffp-contract=off")
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=512")


class Unit(NamedTuple):
    """A C file. With `has_elements`, it has scalar loops for the compiler to vectorize."""

    text: str
    has_elements: bool = False


class Toolchain(NamedTuple):
    """`macros` is what the compiler predefines, which names its version and the CPU's features."""

    command: tuple[str, ...]
    macros: str

    @property
    def lanes(self) -> int:
        return 16 if self._has("__AVX512F__") else 8 if self._has("__AVX__") else 4

    @property
    def widest(self) -> int:
        """Six rows of four vectors need 32 registers."""
        return 4 if self._has("__AVX512F__") or self._has("__aarch64__") else 2

    def flags_for(self, unit: Unit) -> tuple[str, ...]:
        if not unit.has_elements:
            return ()
        # Taking two turns of a sum at once would keep its totals out of the registers.
        return _ELEMENT_FLAGS + (() if self._has("__clang__") else ("-fno-loop-unroll-and-jam",))

    def _has(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros


@cache
def find_toolchain(compiler: str) -> Toolchain:
    try:
        words = shlex.split(compiler)
    except ValueError as error:
        raise CompileError(f"cannot read the compiler command {compiler!r}: {error}") from None
    # The user's own flags go last, so that they win.
    split = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    if not split:
        raise CompileError(f"expected the name of a C compiler, found {compiler!r}")
    native = _X86_FLAGS if platform.machine() == "x86_64" else ("-mcpu=native",)
    command = (*words[:split], *_FLAGS, *native, *words[split:])
    macros = _run([*command, "-dM", "-E", "-x", "c", os.devnull])
    return Toolchain(command, "\n".join(sorted(macros.splitlines())))


def cache_folder() -> Path:
    """The user's cache, or a temporary folder for this process if that cannot be written."""
    folder = platformdirs.user_cache_path("nodegen") / "c"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    is_usable = folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)
    return folder if is_usable else Path(_temporary_folder().name)


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="nodegen-")


def load(toolchain: Toolchain, *libraries: Sequence[Unit]) -> list[ctypes.CDLL]:
    """Load one shared library for each list of C units, building those that the cache lacks."""
    keys = [hashlib.sha256(repr((toolchain, units)).encode()).hexdigest() for units in libraries]
    try:
        folder = cache_folder()
        paths = [folder / f"{key[:32]}.so" for key in keys]
        missing = {p: units for p, units in zip(paths, libraries, strict=True) if not _is_whole(p)}
        if missing:
            with tempfile.TemporaryDirectory(dir=folder) as staging:
                _build(toolchain, missing, Path(staging))
        return [ctypes.CDLL(str(path)) for path in paths]
    except OSError as error:
        raise CompileError(
            f"cannot use the C backend's cache, which is safe to delete: {error}"
        ) from None


def _digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def _is_whole(path: Path) -> bool:
    """Loading a library that a crash has cut short would kill the process."""
    try:
        return _digest(path) == path.with_suffix(".sha256").read_bytes()
    except FileNotFoundError:
        return False


def _build(toolchain: Toolchain, libraries: dict[Path, Sequence[Unit]], staging: Path) -> None:
    sources = {
        path: [staging / f"{path.stem}-{index}.c" for index in range(len(units))]
        for path, units in libraries.items()
    }
    files = [source for each in sources.values() for source in each]

    def translate(source: Path, unit: Unit) -> None:
        source.write_text(unit.text, encoding="utf-8")
        _run(
            [
                *toolchain.command,
                *toolchain.flags_for(unit),
                "-pipe",
                "-c",
                str(source),
                "-o",
                f"{source}.o",
            ]
        )

    def link(path: Path) -> None:
        built, objects = staging / path.name, [f"{source}.o" for source in sources[path]]
        _run([*toolchain.command, "-shared", "-pthread", *objects, "-o", str(built), "-lm"])
        path.with_suffix(".sha256").write_bytes(_digest(built))
        # Another process sees the whole file or none, and whichever build wins is as good.
        built.replace(path)

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(translate, files, [unit for each in libraries.values() for unit in each]))
        list(pool.map(link, libraries))


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise CompileError(
            f"the C backend needs a C compiler, and cannot run {command[0]!r}: {error.strerror}\n"
            "Install GCC or Clang, or name one in the variable CC. The interpreter needs none."
        ) from None
    if done.returncode:
        raise CompileError(f"the C compiler failed: {shlex.join(command)}\n{done.stderr[:4000]}")
    return done.stdout
