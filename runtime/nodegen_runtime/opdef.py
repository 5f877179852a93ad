"""What generated code takes from the runtime. It is private, and `INTERFACE_VERSION` guards it."""

from nodegen_runtime.elements.instruction import ElementInstruction
from nodegen_runtime.fields import Member
from nodegen_runtime.graph.body import FUNCTION_MEMBER, Body
from nodegen_runtime.graph.gradient import GradNode, types_of
from nodegen_runtime.graph.inference import Types
from nodegen_runtime.graph.module import Function, Module
from nodegen_runtime.graph.node import Node, Replacement, Value
from nodegen_runtime.graph.node_fields import Input, Result
from nodegen_runtime.graph.signature import Sig, require
from nodegen_runtime.ir.instruction import Buffer, Instruction, Operand, Step
from nodegen_runtime.ir.memory import Memory
from nodegen_runtime.members import (
    BOOL_MEMBER,
    DIMS_MEMBER,
    DTYPE_MEMBER,
    FLOAT_MEMBER,
    FLOATS_MEMBER,
    INT_MEMBER,
    INTS_MEMBER,
    NEW_DIM_MEMBER,
    NEW_DIMS_MEMBER,
    STRING_MEMBER,
    TYPE_MEMBER,
    UNSIGNED_MEMBER,
    UNSIGNEDS_MEMBER,
    custom_member,
    enum_member,
    from_data,
)
from nodegen_runtime.opsets.checks import (
    one_of_dtypes,
    same_element_type,
    same_shape,
    same_type,
    shows_in_types,
)
from nodegen_runtime.opsets.elementwise import ComputeInstruction
from nodegen_runtime.opsets.formulas import chained, number
from nodegen_runtime.opsets.graph_builder import BaseGraphBuilder, ValueLike
from nodegen_runtime.opsets.ir_builder import BaseIRBuilder
from nodegen_runtime.opsets.irgen import IRGen
from nodegen_runtime.opsets.kernels import bind_kernel, check_activation
from nodegen_runtime.opsets.opset import (
    BackendKernel,
    Case,
    Family,
    OpSet,
    Rule,
    Stage,
    require_interface,
)
from nodegen_runtime.opsets.patterns import (
    either_order,
    is_constant,
    is_number,
    made_by,
    uniform,
    unshared,
)
from nodegen_runtime.opsets.primitives import (
    cast,
    div,
    erf,
    power,
    real,
    store,
    where,
)
from nodegen_runtime.sizes.size import Dim
from nodegen_runtime.tensor import (
    ANY,
    BOOL,
    FLOAT,
    INT,
    NARROW,
    NUMBER,
    STORABLE,
    Array,
    DType,
    DTypeLike,
    DTypeSet,
    TensorType,
    as_dtype,
    dtype_max,
    dtype_min,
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
    "FUNCTION_MEMBER",
    "INT",
    "INTS_MEMBER",
    "INT_MEMBER",
    "NARROW",
    "NEW_DIMS_MEMBER",
    "NEW_DIM_MEMBER",
    "NUMBER",
    "STORABLE",
    "STRING_MEMBER",
    "TYPE_MEMBER",
    "UNSIGNEDS_MEMBER",
    "UNSIGNED_MEMBER",
    "Array",
    "BackendKernel",
    "BaseGraphBuilder",
    "BaseIRBuilder",
    "Body",
    "Buffer",
    "Case",
    "ComputeInstruction",
    "DType",
    "DTypeLike",
    "DTypeSet",
    "Dim",
    "ElementInstruction",
    "Family",
    "Function",
    "GradNode",
    "IRGen",
    "Input",
    "Instruction",
    "Member",
    "Memory",
    "Module",
    "Node",
    "OpSet",
    "Operand",
    "Replacement",
    "Result",
    "Rule",
    "Sig",
    "Stage",
    "Step",
    "TensorType",
    "Types",
    "Value",
    "ValueLike",
    "as_dtype",
    "bind_kernel",
    "cast",
    "chained",
    "check_activation",
    "custom_member",
    "div",
    "dtype_max",
    "dtype_min",
    "either_order",
    "enum_member",
    "erf",
    "from_data",
    "is_constant",
    "is_number",
    "made_by",
    "number",
    "one_of_dtypes",
    "power",
    "real",
    "require",
    "require_interface",
    "same_element_type",
    "same_shape",
    "same_type",
    "shows_in_types",
    "store",
    "types_of",
    "uniform",
    "unshared",
    "where",
]
