"""Runs the C compiler, and keeps what it builds in the user's cache folder."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import platformdirs

from nodegen_runtime import CompileError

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
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=512")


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

    def _has(self, macro: str) -> bool:
        return f"#define {macro} " in self.macros


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
    return platformdirs.user_cache_path("nodegen") / "c"


@contextmanager
def using_cache() -> Iterator[None]:
    try:
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        yield
    except OSError as error:
        raise CompileError(
            f"cannot use the C backend's cache, {cache_folder()}, which is safe to delete: {error}"
        ) from None


def load(toolchain: Toolchain, *libraries: Sequence[str]) -> list[ctypes.CDLL]:
    """Load one shared library for each list of C units, building those that the cache lacks."""
    folder = cache_folder()
    keys = [hashlib.sha256(repr((toolchain, units)).encode()).hexdigest() for units in libraries]
    paths = [folder / f"{key[:32]}.so" for key in keys]
    missing = {path: u for path, u in zip(paths, libraries, strict=True) if not path.exists()}
    if missing:
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            _build(toolchain, missing, Path(staging))
    return [ctypes.CDLL(str(path)) for path in paths]


def _build(toolchain: Toolchain, libraries: dict[Path, Sequence[str]], staging: Path) -> None:
    sources = {
        path: [staging / f"{path.stem}-{index}.c" for index in range(len(units))]
        for path, units in libraries.items()
    }
    for path, units in libraries.items():
        for source, unit in zip(sources[path], units, strict=True):
            source.write_text(unit, encoding="utf-8")

    def translate(source: Path) -> None:
        _run([*toolchain.command, "-pipe", "-c", str(source), "-o", f"{source}.o"])

    def link(path: Path) -> None:
        built, objects = staging / path.name, [f"{source}.o" for source in sources[path]]
        _run([*toolchain.command, "-shared", "-pthread", *objects, "-o", str(built), "-lm"])
        # Another process sees the whole file or none, and whichever build wins is as good.
        built.replace(path)

    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(translate, [source for each in sources.values() for source in each]))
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
