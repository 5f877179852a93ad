"""The machine that a bundle is for, and the words with which its Makefile builds for that."""

import platform
import shlex
from typing import NamedTuple

from nodegen_runtime import CompileError
from nodegen_toolkit.c_backend.toolchain import Compiler, Toolchain, default_compiler

_NAMING_A_PROCESSOR = ("-march=", "-mcpu=")
_OWN_MACROS = {"x86_64": "__x86_64__", "aarch64": "__aarch64__", "arm64": "__aarch64__"}


class Machine(NamedTuple):
    """What a bundle is built with. A plain one has no toolchain, as it suits all processors."""

    compiler: Compiler
    toolchain: Toolchain | None
    is_named: bool
    """Whether the user chose the compiler."""


def machine_for(command: str | None, *, is_plain: bool) -> Machine:
    """This machine, unless the compiler is for another kind or its flags name a processor."""
    compiler = Compiler.of(command or default_compiler())
    if not all(word.isprintable() for word in (*compiler.program, *compiler.flags)):
        raise CompileError(
            f"the compiler command {command!r} has a character that make cannot take"
        )
    if is_plain:
        return Machine(compiler, None, is_named=bool(command))
    toolchain = compiler.toolchain()
    if not toolchain.is_64_bit:
        raise CompileError(
            f"{compiler.program[0]!r} is for no 64-bit machine, so make a plain bundle"
        )
    is_own_kind = toolchain.has(_OWN_MACROS.get(platform.machine(), ""))
    if is_own_kind and not any(flag.startswith(_NAMING_A_PROCESSOR) for flag in compiler.flags):
        compiler = compiler.for_this_processor()
    return Machine(compiler, compiler.toolchain(), is_named=bool(command))


def for_make(words: tuple[str, ...]) -> str:
    """The value of a variable from which the shell gets just these words."""
    # Make would take a backslash before a `#` for an escape, so that sign comes from a variable.
    return shlex.join(words).replace("$", "$$").replace("#", "$(HASH)")
