"""The C compiler: its command, its flags, and what it says about the processor."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nodegen_runtime import CompileError
from nodegen_toolkit.c_backend import build_cache, features
from nodegen_toolkit.c_backend.planners.plans import Target

MOST_THREADS = 256

# None of these flags changes a value, except by fusing multiply-adds. There is no fast math.
FLAGS = (
    "-O2",
    "-std=gnu11",
    "-fPIC",
    "-ffp-contract=fast",
    "-fno-math-errno",
    # Vectors of one type are loaded as another, and one block of memory holds tensors of all types.
    "-fno-strict-aliasing",
    "-fno-trapping-math",
)
# For scalar loops, which must wrap around and round as NumPy does: they may compute an index.
ELEMENT_FLAGS = ("-fopenmp-simd", "-fwrapv", "-ffp-contract=off")
# GCC would merge two iterations of a sum's loop, and then have too few registers for its totals.
GCC_ELEMENT_FLAGS = ("-fno-loop-unroll-and-jam",)
# SSE4a gains nothing here, and would keep a bundle that is built on AMD from running on Intel.
_X86_FLAGS = ("-march=native", "-mprefer-vector-width=512", "-mno-sse4a")
_PROCESSOR_FIELDS = "vendor_id|cpu family|model|flags|CPU implementer|CPU part|Features"


class Unit(NamedTuple):
    """A C file. With `has_elements`, it has scalar loops for the compiler to vectorize."""

    text: str
    has_elements: bool = False


class Toolchain(NamedTuple):
    """A whole compiler command, with the macros that it predefines.

    The macros name the compiler's version and the processor's features.
    """

    command: tuple[str, ...]
    macros: str

    def target(self, threads: int, dims: Iterable[str] = ()) -> Target:
        """What planners need to know about the processor, for a program with those Dims."""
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
        """Whether the processor has an instruction that multiplies bfloat16."""
        return self.has("__AVX512BF16__", "__ARM_FEATURE_BF16_VECTOR_ARITHMETIC")

    @property
    def is_64_bit(self) -> bool:
        """Whether a `long` has 64 bits, as the vector kernels and their callers assume."""
        return "#define __SIZEOF_LONG__ 8" in self.macros.splitlines()

    def flags_for(self, unit: Unit) -> tuple[str, ...]:
        """The flags that a unit needs beyond those of the command."""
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
        """With the flags for this processor. The user's own come last, so that they win."""
        return self._replace(flags=(*_native_flags(), *self.flags))

    def toolchain(self) -> Toolchain:
        command = (*self.program, *FLAGS, *self.flags)
        return Toolchain(command, _macros(command))


def _native_flags() -> tuple[str, ...]:
    """The flag that names this processor, and then any that tune the kernels for it."""
    return _X86_FLAGS if platform.machine() == "x86_64" else ("-mcpu=native",)


def default_compiler() -> str:
    return os.environ.get("CC") or "cc"


def has_compiler() -> bool:
    """Whether there is a compiler that the C backend can use."""
    try:
        find_toolchain(default_compiler())
    except CompileError:
        return False
    return True


@cache
def find_toolchain(compiler: str) -> Toolchain:
    """The toolchain with which a compiler command builds for this machine."""
    given = Compiler.of(compiler)
    toolchain = given.for_this_processor().toolchain()
    if not toolchain.is_64_bit:
        raise CompileError(
            f"the C backend needs a 64-bit machine without Windows, and {compiler!r} builds for "
            "another kind; use the interpreter, or a plain bundle"
        )
    if any(flag.startswith("-m") for flag in given.flags):
        native = Compiler(given.program, _native_flags()[:1]).toolchain()
        for macro in filter(toolchain.has, features.MACROS):
            if not native.has(macro):
                raise CompileError(
                    f"{compiler!r} builds for {macro.strip('_')}, which this processor lacks"
                )
    return toolchain


def _macros(command: tuple[str, ...]) -> str:
    """Ask the compiler for its macros.

    If it is not installed, take what it last said on such a processor, which finds its cached
    builds.
    """
    processor = _processor()
    name = f"{build_cache.key(*command, *processor)}.macros"
    if processor and not shutil.which(command[0]) and (known := build_cache.recalled(name)):
        return known
    listing = run_compiler([*command, "-dM", "-E", "-x", "c", os.devnull])
    macros = "\n".join(sorted(listing.splitlines()))
    if processor:
        build_cache.remember(name, macros)
    return macros


def _processor() -> list[str]:
    """The lines that name the processor's models and features, if the system lists them."""
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
        if re.search(r"(?m)^(flags|Features)\s*:", text):
            return sorted(set(re.findall(rf"(?m)^(?:{_PROCESSOR_FIELDS})\s*:.*", text)))
    return []


def run_compiler(command: list[str]) -> str:
    """Run a compiler command and return its output, or raise CompileError."""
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
