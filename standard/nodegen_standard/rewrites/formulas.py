"""Builds standard ops from a formula's primitives, for the gradients that come from `compute`."""

from typing import Any

import numpy as np

from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.graph.node import Value
from nodegen_runtime.opsets.formulas import TESTS, Operand, Typer
from nodegen_runtime.opsets.graph_builder import BaseGraphBuilder
from nodegen_runtime.tensor import BOOL, FLOAT, DType

_METHODS = {"left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift"}
_FOR_FLOATS = ("floor", "ceil", "trunc", "isnan", "isinf")
_FOR_BOOLS = ("where", "eq", "ne", "logical_and", "logical_or", "logical_xor", "logical_not")


class GradientBuilder(Typer):
    """Builds the nodes of a gradient that was derived from a `compute` formula.

    It has a method for each primitive, which adds standard ops with the builder `g`.
    """

    def __init__(self, g: BaseGraphBuilder, node: GradNode) -> None:
        super().__init__(0, node.inputs[-1].dtype, np.dtype(np.float64))
        # A pack may have given the names of the standard ops to its own.
        self._g, self._node = g.function.builder("nodegen_ops"), node
        self._values: list[Value] = []
        self._totals: dict[str, Value] = {}

    def accumulate(self, field: str, term: Any) -> None:
        """Add a term to the gradient of an input."""
        like = getattr(self._node, field)
        if like is not None and like.dtype in FLOAT:
            value = self._value(self.cast(term, like.dtype))
            earlier = self._totals.get(field)
            self._totals[field] = value if earlier is None else self._g.add(earlier, value)

    def gradients(self) -> list[Value | None]:
        """The gradient for each result of the node. It is zeros where no term was added."""
        found = []
        for field in self._node.result_fields:
            like = getattr(self._node, field.gradient_of)
            total = self._totals.get(field.gradient_of)
            if total is not None:
                found.append(self._g.unbroadcast(total, like))
            else:
                found.append(like and self._g.splat(like.shape, 0, like.dtype))
        return found

    def _operand(self, given: Any) -> Operand | float:
        return self._kept(given) if isinstance(given, Value) else super()._operand(given)

    def _kept(self, value: Value) -> Operand:
        self._values.append(value)
        return Operand(len(self._values) - 1, value.dtype)

    def _value(self, operand: Operand) -> Value:
        if isinstance(operand.argument, int):
            return self._values[operand.argument]
        constant: Value = self._g.constant("number", operand.argument)
        return constant

    def _record(self, primitive: str, operands: list[Operand], dtype: DType) -> Operand:
        g, values = self._g, [self._value(each) for each in operands]
        if primitive == "cast":
            return self._kept(g.convert_to(values[0], dtype))
        # Some primitives take more types than their ops do.
        if primitive in _FOR_FLOATS and values[0].dtype not in FLOAT:
            values = [g.convert_to(values[0], "float64")]
        elif primitive == "bitwise_not" and dtype in BOOL:
            primitive = "logical_not"
        elif primitive not in _FOR_BOOLS and values[0].dtype in BOOL:
            values = [g.convert_to(value, "uint8") for value in values]
        built = getattr(g, _METHODS.get(primitive, primitive))(*values)
        is_right = primitive in TESTS or built.dtype == dtype
        return self._kept(built if is_right else g.convert_to(built, dtype))
