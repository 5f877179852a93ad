"""Builds, compiles and runs graphs of generated ops."""

from importlib import import_module
from typing import TYPE_CHECKING

_NAMES = {
    "errors": "CompileError GraphError ModelError NodegenError RunError SizeError",
    "execution.bindings": "Bindings",
    "execution.executor": "Executor",
    "execution.hooks": "Hook Profile",
    "execution.program": "Program",
    "graph.body": "Body",
    "graph.module": "Function Module",
    "graph.node": "Node Value Walker",
    "graph.storage": "ConstantNode PlaceholderNode SaveNode",
    "ir.alias": "byte_range",
    "ir.arena": "ArenaPlan plan_arena",
    "ir.function": "IRFunction",
    "ir.instruction": "Activation Buffer Instruction View WeightVar",
    "ir.memory": "AllocActivationInst CopyInst DeallocActivationInst TensorViewInst",
    "operation": "origins set_origins",
    "opsets.irgen": "IRGen compute_formulas",
    "opsets.kernels": "backend_kernels fused_activation",
    "opsets.opset": "OpSet Rule",
    "passes.backend": "Backend",
    "passes.compilation": "Statistics",
    "passes.driver": "compile run_passes",
    "passes.folding": "evaluate",
    "passes.kinds": "GraphPass IRPass Pass RuleStage",
    "passes.pipeline": "STAGES",
    "sizes.size": "Dim Size",
    "tensor": "TensorType",
}
"""The public names of each module, which is imported on first use to keep start-up short."""

if TYPE_CHECKING:
    from .errors import CompileError as CompileError
    from .errors import GraphError as GraphError
    from .errors import ModelError as ModelError
    from .errors import NodegenError as NodegenError
    from .errors import RunError as RunError
    from .errors import SizeError as SizeError
    from .execution.bindings import Bindings as Bindings
    from .execution.executor import Executor as Executor
    from .execution.hooks import Hook as Hook
    from .execution.hooks import Profile as Profile
    from .execution.program import Program as Program
    from .graph.body import Body as Body
    from .graph.module import Function as Function
    from .graph.module import Module as Module
    from .graph.node import Node as Node
    from .graph.node import Value as Value
    from .graph.node import Walker as Walker
    from .graph.storage import ConstantNode as ConstantNode
    from .graph.storage import PlaceholderNode as PlaceholderNode
    from .graph.storage import SaveNode as SaveNode
    from .ir.alias import byte_range as byte_range
    from .ir.arena import ArenaPlan as ArenaPlan
    from .ir.arena import plan_arena as plan_arena
    from .ir.function import IRFunction as IRFunction
    from .ir.instruction import Activation as Activation
    from .ir.instruction import Buffer as Buffer
    from .ir.instruction import Instruction as Instruction
    from .ir.instruction import View as View
    from .ir.instruction import WeightVar as WeightVar
    from .ir.memory import AllocActivationInst as AllocActivationInst
    from .ir.memory import CopyInst as CopyInst
    from .ir.memory import DeallocActivationInst as DeallocActivationInst
    from .ir.memory import TensorViewInst as TensorViewInst
    from .operation import origins as origins
    from .operation import set_origins as set_origins
    from .opsets.irgen import IRGen as IRGen
    from .opsets.irgen import compute_formulas as compute_formulas
    from .opsets.kernels import backend_kernels as backend_kernels
    from .opsets.kernels import fused_activation as fused_activation
    from .opsets.opset import OpSet as OpSet
    from .opsets.opset import Rule as Rule
    from .passes.backend import Backend as Backend
    from .passes.compilation import Statistics as Statistics
    from .passes.driver import compile as compile
    from .passes.driver import run_passes as run_passes
    from .passes.folding import evaluate as evaluate
    from .passes.kinds import GraphPass as GraphPass
    from .passes.kinds import IRPass as IRPass
    from .passes.kinds import Pass as Pass
    from .passes.kinds import RuleStage as RuleStage
    from .passes.pipeline import STAGES as STAGES
    from .sizes.size import Dim as Dim
    from .sizes.size import Size as Size
    from .tensor import TensorType as TensorType
else:
    _MODULE_OF = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)
        return globals()[name]

    def __dir__():
        return __all__
