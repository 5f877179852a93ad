"""Everything that generated code takes from the runtime. `INTERFACE_VERSIONS` guards it."""

from nodegen_runtime.elementwise import ComputeInstruction, cast, div, erf, power, store, where
from nodegen_runtime.fields import Member
from nodegen_runtime.graph.builder import BaseGraphBuilder, ValueLike
from nodegen_runtime.graph.gradient import GradNode, types_of
from nodegen_runtime.graph.module import Module
from nodegen_runtime.graph.node import Input, Node, Replacement, Result, Types, Value
from nodegen_runtime.graph.opset import Case, Family, OpSet, Rule, require_interface
from nodegen_runtime.graph.patterns import either_order, is_constant, is_number, uniform, unshared
from nodegen_runtime.graph.signature import Sig, require
from nodegen_runtime.ir.builder import BaseIRBuilder
from nodegen_runtime.ir.checks import same_element_type, same_shape, same_type
from nodegen_runtime.ir.instruction import Buffer, Instruction, Operand, Step
from nodegen_runtime.ir.irgen import IRGen
from nodegen_runtime.members import (
    BOOL_MEMBER,
    DIMS_MEMBER,
    DTYPE_MEMBER,
    FLOAT_MEMBER,
    FLOATS_MEMBER,
    INT_MEMBER,
    INTS_MEMBER,
    STRING_MEMBER,
    TYPE_MEMBER,
    UNSIGNED_MEMBER,
    UNSIGNEDS_MEMBER,
    custom_member,
    enum_member,
    from_data,
)
from nodegen_runtime.tensor import (
    ANY,
    BOOL,
    FLOAT,
    INT,
    NUMBER,
    Array,
    DType,
    DTypeLike,
    DTypeSet,
    TensorType,
    as_dtype,
)

__all__ = [
    "ANY",
    "BOOL",
    "BOOL_MEMBER",
    "DIMS_MEMBER",
    "DTYPE_MEMBER",
    "FLOAT",
    "FLOATS_MEMBER",
    "FLOAT_MEMBER",
    "INT",
    "INTS_MEMBER",
    "INT_MEMBER",
    "NUMBER",
    "STRING_MEMBER",
    "TYPE_MEMBER",
    "UNSIGNEDS_MEMBER",
    "UNSIGNED_MEMBER",
    "Array",
    "BaseGraphBuilder",
    "BaseIRBuilder",
    "Buffer",
    "Case",
    "ComputeInstruction",
    "DType",
    "DTypeLike",
    "DTypeSet",
    "Family",
    "GradNode",
    "IRGen",
    "Input",
    "Instruction",
    "Member",
    "Module",
    "Node",
    "OpSet",
    "Operand",
    "Replacement",
    "Result",
    "Rule",
    "Sig",
    "Step",
    "TensorType",
    "Types",
    "Value",
    "ValueLike",
    "as_dtype",
    "cast",
    "custom_member",
    "div",
    "either_order",
    "enum_member",
    "erf",
    "from_data",
    "is_constant",
    "is_number",
    "power",
    "require",
    "require_interface",
    "same_element_type",
    "same_shape",
    "same_type",
    "store",
    "types_of",
    "uniform",
    "unshared",
    "where",
]
