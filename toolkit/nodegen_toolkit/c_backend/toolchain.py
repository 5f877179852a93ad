"""Runs the C compiler on what the cache lacks, and loads the builds."""

import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nodegen_runtime import CompileError
from nodegen_toolkit.c_backend import build_cache
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.planners.plans import Target

MOST_THREADS = 256

# No flag here changes a value, but for fused multiply-adds: NaN and infinity keep their meaning.
FLAGS = (
    "-O2",
    "-std=gnu11",
    "-fPIC",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-fno-trapping-math",
)
# An index that is worked out in floats must round as it does in NumPy.
ELEMENT_FLAGS = ("-fopenmp-simd", "-fwrapv", "-ffp-contract=off")
# Taking two turns of a sum at once would keep its totals out of the registers.
GCC_ELEMENT_FLAGS = ("-fno-loop-unroll-and-jam",)
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=512")
_PROCESSOR_FIELDS = "vendor_id|cpu family|model|flags|CPU implementer|CPU part|Features"


class Unit(NamedTuple):
    """A C file. With `has_elements`, it has scalar loops for the compiler to vectorize."""

    text: str
    has_elements: bool = False


class Toolchain(NamedTuple):
    """`macros` is what the compiler predefines, which names its version and the CPU's features."""

    command: tuple[str, ...]
    macros: str

    def target(self, threads: int, dims: Iterable[str] = ()) -> Target:
        lanes = 16 if self.has("__AVX512F__") else 8 if self.has("__AVX__") else 4
        # Six rows of four vectors need 32 registers.
        widest = 4 if self.has("__AVX512F__", "__aarch64__") else 2
        has_matrix_unit = (
            lanes == 16
            and self.has("__linux__")
            and self.has("__AMX_INT8__", "__AMXINT8__")
            and self.has("__AMX_BF16__", "__AMXBF16__")
        )
        return Target(lanes, widest, threads, tuple(dims), has_matrix_unit)

    @property
    def has_bfloat16(self) -> bool:
        return self.has("__AVX512BF16__", "__ARM_FEATURE_BF16_VECTOR_ARITHMETIC")

    @property
    def is_64_bit(self) -> bool:
        """Whether a `long` has 64 bits, as the vector kernels and their callers assume."""
        return "#define __SIZEOF_LONG__ 8" in self.macros.splitlines()

    def flags_for(self, unit: Unit) -> tuple[str, ...]:
        if not unit.has_elements:
            return ()
        return ("-O3", *ELEMENT_FLAGS, *(() if self.has("__clang__") else GCC_ELEMENT_FLAGS))

    def has(self, *any_of: str) -> bool:
        """Whether the compiler defines one of some macros."""
        return any(f"#define {macro} " in self.macros for macro in any_of)


class Compiler(NamedTuple):
    """A user's command: the words that start the compiler, and its flags."""

    program: tuple[str, ...]
    flags: tuple[str, ...]

    @staticmethod
    def of(command: str) -> "Compiler":
        try:
            words = tuple(shlex.split(command))
        except ValueError as error:
            raise CompileError(f"cannot read the compiler command {command!r}: {error}") from None
        split = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
        if not split:
            raise CompileError(f"expected the name of a C compiler, found {command!r}")
        return Compiler(words[:split], words[split:])

    def for_this_processor(self) -> "Compiler":
        """The user's own flags go last, so that they win."""
        native = _X86_FLAGS if platform.machine() == "x86_64" else ("-mcpu=native",)
        return self._replace(flags=(*native, *self.flags))

    def toolchain(self) -> Toolchain:
        command = (*self.program, *FLAGS, *self.flags)
        return Toolchain(command, _macros(command))


def default_compiler() -> str:
    return os.environ.get("CC") or "cc"


@cache
def find_toolchain(compiler: str) -> Toolchain:
    """The toolchain with which a compiler command builds for this machine."""
    toolchain = Compiler.of(compiler).for_this_processor().toolchain()
    if not toolchain.is_64_bit:
        raise CompileError(
            f"the C backend needs a 64-bit machine, and {compiler!r} builds for another kind;"
            " use the interpreter, or a plain bundle"
        )
    return toolchain


def _macros(command: tuple[str, ...]) -> str:
    """Without the compiler, what it last said on such a processor still finds its builds."""
    processor = _processor()
    name = f"{_key(*command, *processor)}.macros"
    if processor and not shutil.which(command[0]) and (known := build_cache.recalled(name)):
        return known
    macros = "\n".join(sorted(_run([*command, "-dM", "-E", "-x", "c", os.devnull]).splitlines()))
    if processor:
        build_cache.remember(name, macros)
    return macros


def _processor() -> list[str]:
    """Its models and features, or nothing if the system does not list them."""
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
        if re.search(r"(?m)^(flags|Features)\s*:", text):
            return sorted(set(re.findall(rf"(?m)^(?:{_PROCESSOR_FIELDS})\s*:.*", text)))
    return []


def _key(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="surrogateescape")).hexdigest()[:32]


def _build_key(toolchain: Toolchain, units: Sequence[Unit]) -> str:
    texts = [text for unit in units for text in (unit.text, *toolchain.flags_for(unit))]
    return _key(*toolchain.command, toolchain.macros, *texts)


def load(toolchain: Toolchain, *libraries: Sequence[Unit]) -> list[ctypes.CDLL]:
    """Load one shared library for each list of C units, building those that the cache lacks."""
    limit = build_cache.size_limit()
    try:
        folder = build_cache.cache_folder()
        paths = [folder / f"{_build_key(toolchain, units)}.so" for units in libraries]
        with build_cache.locked(folder, to_write=False):
            loaded = {path: _opened(path) for path in paths if build_cache.is_whole(path)}
        missing = {p: units for p, units in zip(paths, libraries, strict=True) if p not in loaded}
        if missing:
            with build_cache.staging_folder(folder) as staging:
                _build(toolchain, missing, Path(staging))
                with build_cache.locked(folder, to_write=True):
                    for path in missing:
                        build_cache.store(Path(staging, path.name), path)
                        loaded[path] = _opened(path)
                    build_cache.trim(folder, limit, kept=paths)
        return [loaded[path] for path in paths]
    except OSError as error:
        raise CompileError(
            f"cannot use the C backend's cache, which is safe to delete: {error}"
        ) from None


def _opened(path: Path) -> ctypes.CDLL:
    build_cache.mark_used(path)
    return ctypes.CDLL(str(path))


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
