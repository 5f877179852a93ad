"""Builds, compiles and runs graphs of generated ops."""

from nodegen_runtime.backends.backend import Backend, Executor
from nodegen_runtime.backends.bindings import Bindings
from nodegen_runtime.backends.hooks import Hook, Profile
from nodegen_runtime.backends.pipeline import STAGES, compile, evaluate
from nodegen_runtime.backends.program import Program
from nodegen_runtime.errors import CompileError, GraphError, ModelError, NodegenError, RunError
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.module import Module
from nodegen_runtime.graph.node import Node, Value, Walker
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Buffer, Instruction
from nodegen_runtime.ir.irgen import IRGen
from nodegen_runtime.tensor import TensorType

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
