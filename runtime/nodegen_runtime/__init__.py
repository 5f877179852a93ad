"""Builds, compiles and runs graphs of generated ops."""

from importlib import import_module
from typing import TYPE_CHECKING

from nodegen_runtime.errors import CompileError, GraphError, ModelError, NodegenError, RunError
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.module import Module
from nodegen_runtime.graph.node import Node, Value, Walker
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Buffer, Instruction
from nodegen_runtime.ir.irgen import IRGen
from nodegen_runtime.tensor import TensorType

if TYPE_CHECKING:
    from nodegen_runtime.backends.backend import Backend, Executor
    from nodegen_runtime.backends.bindings import Bindings
    from nodegen_runtime.backends.folding import evaluate
    from nodegen_runtime.backends.hooks import Hook, Profile
    from nodegen_runtime.backends.pipeline import STAGES, compile
    from nodegen_runtime.backends.program import Program
else:

    def __getattr__(name):
        # The compiler is imported on first use, which keeps importing an op set fast.
        for home in ("backend", "bindings", "hooks", "folding", "pipeline") * (name in __all__):
            if hasattr(module := import_module(f"{__name__}.backends.{home}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "STAGES",
    "Backend",
    "Bindings",
    "Buffer",
    "CompileError",
    "Executor",
    "Function",
    "GraphError",
    "Hook",
    "IRFunction",
    "IRGen",
    "Instruction",
    "ModelError",
    "Module",
    "Node",
    "NodegenError",
    "Profile",
    "Program",
    "RunError",
    "TensorType",
    "Value",
    "Walker",
    "compile",
    "evaluate",
]
