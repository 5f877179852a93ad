"""The machine that a bundle is for, and the C backend that renders kernels for it, unbuilt."""

import platform
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import nodegen_c_ops
from nodegen_ops import ConvolutionGradNode, LayerNormalizationNode
from nodegen_runtime import CompileError, Executor, Function, IRFunction, Node, Pass, Rule
from nodegen_toolkit.c_backend.backend import CBackend
from nodegen_toolkit.c_backend.passes.fusion import fuse_formulas
from nodegen_toolkit.c_backend.toolchain import Compiler, Toolchain, default_compiler
from nodegen_toolkit.c_backend.translation import Functions, Translation

_NAMING_A_PROCESSOR = ("-march=", "-mcpu=")
_OWN_MACROS = {"x86_64": "__x86_64__", "aarch64": "__aarch64__", "arm64": "__aarch64__"}


class Machine(NamedTuple):
    """What a bundle is built with. A plain one has no toolchain, as it suits all processors."""

    compiler: Compiler
    toolchain: Toolchain | None
    is_named: bool
    """Whether the user chose the compiler."""


def machine_for(command: str | None, *, is_plain: bool) -> Machine:
    """The machine to build for: this one, unless the compiler or its flags are for another."""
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


class Translated(Executor):
    """Stands in for an executor. It runs nothing, and only holds the C of some IR."""

    def __init__(self, translation: Translation) -> None:
        self.translation = translation


class _Translating(CBackend):
    def __init__(self, functions: Functions, precision: str = "float32") -> None:
        super().__init__(precision=precision)
        self._functions = functions

    def load(self, ir: IRFunction) -> Executor:
        return Translated(Translation(ir, self._functions))


class VectorBackend(_Translating):
    """The usual kernels, for the processor that a toolchain builds for."""

    takes_varying_sizes = True

    def __init__(self, functions: Functions, toolchain: Toolchain, precision: str) -> None:
        super().__init__(functions, precision)
        self._chosen = toolchain

    def _toolchain(self) -> Toolchain:
        return self._chosen


class PlainBackend(_Translating):
    """Standard instructions as scalar loops. Only runs of element-wise ops are fused."""

    takes_varying_sizes = True

    def edit_pipeline(self, passes: list[Pass]) -> Sequence[Pass]:
        return passes

    def should_apply(self, rule: Rule) -> bool:
        return rule not in nodegen_c_ops.OPSET.rules

    def should_lower(self, node: Node, has_case: bool) -> bool:
        needs_vectors = isinstance(node, ConvolutionGradNode | LayerNormalizationNode)
        return needs_vectors or super().should_lower(node, has_case)

    def transform(self, function: Function) -> None:
        fuse_formulas(function, into_loops_alone=True)
