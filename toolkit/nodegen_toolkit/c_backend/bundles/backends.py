"""The C backend as a bundle uses it: it plans and renders kernels, but builds and runs none."""

from collections.abc import Sequence

import nodegen_c_ops
from nodegen_ops import ConvolutionGradNode, LayerNormalizationNode
from nodegen_runtime import Executor, Function, IRFunction, Node, Pass, Rule
from nodegen_toolkit.c_backend.backend import CBackend
from nodegen_toolkit.c_backend.passes.fusion import fuse_formulas
from nodegen_toolkit.c_backend.toolchain import Toolchain
from nodegen_toolkit.c_backend.translation import Functions, Translation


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
