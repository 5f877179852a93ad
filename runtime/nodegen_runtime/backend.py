"""Helpers for the authors of backends, passes and hand-written rules."""

from nodegen_runtime.editing import erase_dead
from nodegen_runtime.elements.planning import Loops
from nodegen_runtime.formulas.compute import typed_formula
from nodegen_runtime.formulas.terms import Nest, Term
from nodegen_runtime.graph.signature import broadcast_shapes, require
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.ir.alias import ByteRange
from nodegen_runtime.ir.function import Interface, interface_of
from nodegen_runtime.opsets.conditions import is_constant
from nodegen_runtime.opsets.instructions import loops_of
from nodegen_runtime.sizes.guards import Guard
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import as_dtype, is_real, working_dtype

__all__ = [
    "ByteRange",
    "Guard",
    "Interface",
    "Loops",
    "Nest",
    "Term",
    "as_dtype",
    "broadcast_shapes",
    "dims_in",
    "erase_dead",
    "example_of",
    "interface_of",
    "is_constant",
    "is_real",
    "loops_of",
    "payload",
    "require",
    "same",
    "typed_formula",
    "working_dtype",
]
