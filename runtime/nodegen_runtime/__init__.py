"""Builds, compiles and runs graphs of generated ops."""

from importlib import import_module
from typing import TYPE_CHECKING

from nodegen_runtime.errors import (
    CompileError,
    GraphError,
    ModelError,
    NodegenError,
    RunError,
    SizeError,
)
from nodegen_runtime.graph.body import Body
from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.graph.node import Node, Value, Walker
from nodegen_runtime.graph.storage import ConstantNode, PlaceholderNode, SaveNode
from nodegen_runtime.ir.alias import byte_range
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction, View, WeightVar
from nodegen_runtime.ir.memory import (
    AllocActivationInst,
    CopyInst,
    DeallocActivationInst,
    TensorViewInst,
)
from nodegen_runtime.operation import origins, set_origins
from nodegen_runtime.opsets.irgen import IRGen, compute_formulas
from nodegen_runtime.opsets.kernels import backend_kernels, fused_activation
from nodegen_runtime.opsets.opset import OpSet, Rule
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import TensorType

# The compiler is imported on first use, which keeps importing an op set fast.
_COMPILER_MODULES = {
    "ArenaPlan": "ir.arena",
    "Backend": "passes.backend",
    "Bindings": "execution.bindings",
    "Executor": "execution.executor",
    "GraphPass": "passes.kinds",
    "Hook": "execution.hooks",
    "IRPass": "passes.kinds",
    "Pass": "passes.kinds",
    "Profile": "execution.hooks",
    "Program": "execution.program",
    "RuleStage": "passes.kinds",
    "STAGES": "passes.pipeline",
    "Statistics": "passes.statistics",
    "compile": "passes.driver",
    "evaluate": "passes.folding",
    "plan_arena": "ir.arena",
    "run_passes": "passes.driver",
}

if TYPE_CHECKING:
    from nodegen_runtime.execution.bindings import Bindings
    from nodegen_runtime.execution.executor import Executor
    from nodegen_runtime.execution.hooks import Hook, Profile
    from nodegen_runtime.execution.program import Program
    from nodegen_runtime.ir.arena import ArenaPlan, plan_arena
    from nodegen_runtime.passes.backend import Backend
    from nodegen_runtime.passes.driver import compile, run_passes
    from nodegen_runtime.passes.folding import evaluate
    from nodegen_runtime.passes.kinds import GraphPass, IRPass, Pass, RuleStage
    from nodegen_runtime.passes.pipeline import STAGES
    from nodegen_runtime.passes.statistics import Statistics
else:

    def __getattr__(name):
        if name not in _COMPILER_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f"{__name__}.{_COMPILER_MODULES[name]}")
        globals()[name] = getattr(module, name)
        return globals()[name]

    def __dir__():
        return __all__


__all__ = [
    "STAGES",
    "Activation",
    "AllocActivationInst",
    "ArenaPlan",
    "Backend",
    "Bindings",
    "Body",
    "Buffer",
    "CompileError",
    "ConstantNode",
    "CopyInst",
    "DeallocActivationInst",
    "Dim",
    "Executor",
    "Function",
    "GraphError",
    "GraphPass",
    "Hook",
    "IRFunction",
    "IRGen",
    "IRPass",
    "Instruction",
    "ModelError",
    "Module",
    "Node",
    "NodegenError",
    "OpSet",
    "Pass",
    "PlaceholderNode",
    "Profile",
    "Program",
    "Rule",
    "RuleStage",
    "RunError",
    "SaveNode",
    "Size",
    "SizeError",
    "Statistics",
    "TensorType",
    "TensorViewInst",
    "Value",
    "View",
    "Walker",
    "WeightVar",
    "backend_kernels",
    "byte_range",
    "compile",
    "compute_formulas",
    "evaluate",
    "fused_activation",
    "origins",
    "plan_arena",
    "run_passes",
    "set_origins",
]
