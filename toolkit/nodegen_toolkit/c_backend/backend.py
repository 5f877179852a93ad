"""The backend's hooks."""

import os

import nodegen_c_ops
from nodegen_ops import AdaptiveAvgPoolGradNode, AvgPoolGradNode
from nodegen_runtime import Backend, CompileError, Executor, Function, IRFunction, Node, Program
from nodegen_toolkit.c_backend.attention import fuse_attention
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.executor import CExecutor
from nodegen_toolkit.c_backend.fusion import fuse_formulas
from nodegen_toolkit.c_backend.toolchain import (
    MOST_THREADS,
    find_toolchain,
)


class CBackend(Backend):
    """Runs float32 work as generated C, and all else as NumPy kernels on the same arena.

    `threads` defaults to the cores that the process may use, within its CPU quota. `compiler` is a
    command, flags and all, that defaults to the variable CC, or else to `cc`.
    """

    name = "c"
    own_opsets = (nodegen_c_ops.OPSET,)

    def __init__(self, threads: int | None = None, compiler: str | None = None) -> None:
        if threads is not None and not (type(threads) is int and 1 <= threads <= MOST_THREADS):
            raise CompileError(f"threads: expected 1 to {MOST_THREADS}, found {threads!r}")
        if compiler is not None and not isinstance(compiler, str):
            raise CompileError(f"compiler: expected a command as a string, found {compiler!r}")
        self.threads, self.compiler = threads, compiler

    @property
    def takes_varying_sizes(self) -> bool:
        return type(self) is CBackend

    def should_lower(self, node: Node, has_case: bool) -> bool:
        # These have no C kernels, but the ops that they lower to have.
        if isinstance(node, AvgPoolGradNode | AdaptiveAvgPoolGradNode):
            return node.grad.dtype == "float32"
        return not has_case

    def transform(self, function: Function) -> None:
        fuse_formulas(function)
        fuse_attention(function)

    def load(self, ir: IRFunction) -> Executor:
        toolchain = find_toolchain(self.compiler or os.environ.get("CC") or "cc")
        return CExecutor(ir, toolchain, self.threads or min(usable_cores(), MOST_THREADS))


def c_source(program: Program) -> str:
    """The C that was generated for a program, as one file."""
    executor = getattr(program, "executor", None)
    if not isinstance(executor, CExecutor):
        raise CompileError("c_source takes a program that was compiled with the C backend")
    return executor.source
