"""The C backend, which adds its passes to the pipeline and loads the IR as generated C."""

from collections.abc import Sequence

import nodegen_c_ops
from nodegen_ops import AdaptiveAvgPoolGradNode, AvgPoolGradNode, LayerNormalizationNode
from nodegen_runtime import (
    Backend,
    CompileError,
    Executor,
    Function,
    GraphPass,
    IRFunction,
    Node,
    Pass,
    Program,
)
from nodegen_toolkit.c_backend.cores import usable_cores
from nodegen_toolkit.c_backend.executor import CExecutor
from nodegen_toolkit.c_backend.passes.attention import fuse_attention
from nodegen_toolkit.c_backend.passes.fusion import fuse_formulas
from nodegen_toolkit.c_backend.passes.neighbours import fuse_into_elements
from nodegen_toolkit.c_backend.passes.precisions import Choices, choose_types
from nodegen_toolkit.c_backend.passes.shares import share_out_images
from nodegen_toolkit.c_backend.toolchain import (
    MOST_THREADS,
    Toolchain,
    default_compiler,
    find_toolchain,
)

_PRECISIONS = ("float32", "bfloat16")


class CBackend(Backend):
    """A backend that generates C for a function, builds it and runs it in this process.

    Pass one to `compile`, or the name "c" for the defaults. An instruction that has no C form runs
    its NumPy kernel on the same memory.

    `threads` is the most threads that a kernel uses, from 1 to 256. It defaults to the cores that
    the process may use, within its CPU quota. `compiler` is a GCC or Clang command with any flags,
    and defaults to the variable `CC`, or else to `cc`. `precision` is "float32", or "bfloat16" to
    let float32 products round their inputs to that type where that is faster. A bad option raises
    `CompileError`.
    """

    name = "c"
    own_opsets = (nodegen_c_ops.OPSET,)
    takes_varying_sizes = True
    precision = "float32"

    def __init__(
        self, threads: int | None = None, compiler: str | None = None, *, precision: str = "float32"
    ) -> None:
        if threads is not None and not (type(threads) is int and 1 <= threads <= MOST_THREADS):
            raise CompileError(f"threads: expected 1 to {MOST_THREADS}, found {threads!r}")
        if compiler is not None and not isinstance(compiler, str):
            raise CompileError(f"compiler: expected a command as a string, found {compiler!r}")
        if not isinstance(precision, str) or precision not in _PRECISIONS:
            raise CompileError(f"precision: expected 'float32' or 'bfloat16', found {precision!r}")
        self.threads, self.compiler, self.precision = threads, compiler, precision

    def edit_pipeline(self, passes: list[Pass]) -> Sequence[Pass]:
        """Return the passes with `c-types` added, which picks the types that products work in."""
        place = [each.name for each in passes].index("pack")
        return [*passes[:place], GraphPass("c-types", self._choose_types), *passes[place:]]

    def _choose_types(self, function: Function) -> None:
        toolchain = self._toolchain()
        target = toolchain.target(1)
        choose_types(
            function, Choices(target, toolchain.has_bfloat16, self.precision == "bfloat16")
        )

    def _toolchain(self) -> Toolchain:
        return find_toolchain(self.compiler or default_compiler())

    def should_lower(self, node: Node, has_case: bool) -> bool:
        """Whether to lower a node: if IRGen has no case for it, or only its lowering runs in C."""
        # These have no C kernels, but the ops that they lower to have.
        if isinstance(node, AvgPoolGradNode | AdaptiveAvgPoolGradNode):
            return node.grad.dtype == "float32"
        if isinstance(node, LayerNormalizationNode):
            return node.result.dtype == "float64"
        return not has_case

    def transform(self, function: Function) -> None:
        """Fuse element-wise ops and attention, and split small filter gradients for threads."""
        share_out_images(function)
        fuse_formulas(function)
        fuse_attention(function)
        fuse_into_elements(function)

    def load(self, ir: IRFunction) -> Executor:
        """Generate C for the IR, build it unless it is cached, and return its executor."""
        return CExecutor(ir, self._toolchain(), self.threads or min(usable_cores(), MOST_THREADS))


def c_source(program: Program) -> str:
    """Return the C that was generated for `program`, as the text of one file.

    It is for reading, and may change in any release. Raises `CompileError` if the program was
    compiled for another backend.
    """
    executor = getattr(program, "executor", None)
    if not isinstance(executor, CExecutor):
        raise CompileError("c_source takes a program that was compiled with the C backend")
    return executor.source
