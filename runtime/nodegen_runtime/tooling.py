"""Helpers for tools and backends that read, write, draw or compile any op."""

from nodegen_runtime.errors import FORMULA_ERRORS, choices
from nodegen_runtime.execution.feeds import read_sizes
from nodegen_runtime.execution.frame import on_integers
from nodegen_runtime.forking import add_locks
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.graph.resizing import dims_of, found_dims, pruned, resized
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.ir.alias import ByteRange
from nodegen_runtime.ir.function import Interface, dims_of_instruction, interface_of, ir_dims
from nodegen_runtime.ir.memory import uses_device_memory
from nodegen_runtime.ir.verifier import PlacementError
from nodegen_runtime.members import MemberType, members_key, new_dims
from nodegen_runtime.names import Names
from nodegen_runtime.opsets.formulas import TESTS, typed_formula
from nodegen_runtime.opsets.irgen import case_of, cases_for
from nodegen_runtime.opsets.opset import opsets_of
from nodegen_runtime.opsets.primitives import ERF_SERIES, numpy_function
from nodegen_runtime.opsets.replaying import verify_against_ops
from nodegen_runtime.passes.backend import find_backend, verify_for_backends
from nodegen_runtime.passes.driver import prober
from nodegen_runtime.passes.lowering import expand
from nodegen_runtime.passes.variants import Prober
from nodegen_runtime.sizes.holders import agree, dims_in, same
from nodegen_runtime.sizes.inferred import position
from nodegen_runtime.sizes.polynomials import Atom
from nodegen_runtime.sizes.recording import Guard, Recording
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import DTYPES, MAX_RANK, Shape, as_shape, is_real, working_dtype

__all__ = [
    "DTYPES",
    "ERF_SERIES",
    "FORMULA_ERRORS",
    "MAX_RANK",
    "TESTS",
    "Atom",
    "ByteRange",
    "Guard",
    "Interface",
    "MemberType",
    "Names",
    "PlacementError",
    "Prober",
    "Recording",
    "Shape",
    "add_locks",
    "agree",
    "as_shape",
    "bodies_in",
    "broadcast_shapes",
    "case_of",
    "cases_for",
    "choices",
    "dims_in",
    "dims_of",
    "dims_of_instruction",
    "example_of",
    "expand",
    "find_backend",
    "found_dims",
    "interface_of",
    "ir_dims",
    "is_real",
    "members_key",
    "new_dims",
    "numpy_function",
    "on_integers",
    "opsets_of",
    "payload",
    "position",
    "prober",
    "pruned",
    "read_sizes",
    "resized",
    "same",
    "typed_formula",
    "uses_device_memory",
    "verify_against_ops",
    "verify_for_backends",
    "working_dtype",
]
