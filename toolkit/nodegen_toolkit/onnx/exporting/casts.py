"""Converts floats to integers as the interpreter does, which ONNX's Cast leaves undefined."""

import math

import numpy as np

from nodegen_runtime.tensor import (
    BOOL,
    NARROW,
    DTypeLike,
    as_dtype,
    dtype_max,
    dtype_min,
    is_real,
    working_dtype,
)
from nodegen_toolkit.onnx.exporting.graph import Graph, Symbol


class SaturatingGraph(Graph):
    """A graph in which a float saturates when it is cast to an integer, and NaN becomes 0."""

    def cast(self, tensor: Symbol, to: DTypeLike) -> Symbol:
        dtype = as_dtype(to)
        if not is_real(tensor.dtype) or is_real(dtype) or dtype in BOOL:
            return super().cast(tensor, dtype)
        x = self.cast(tensor, working_dtype(tensor.dtype))
        low, high = dtype_min(dtype), dtype_max(dtype)
        known = self._range_of(x.name)
        is_inside = known is not None and low <= known[0] and known[1] <= high
        # The greatest float below the end of the range may be far below it.
        top = min(float(np.nextafter(x.dtype.type(high + 1), 0)), high)
        inside = x
        if not is_inside:
            inside = self.op("Clip", self.op("Where", self.op("IsNaN", x), 0, x), low, top)
        # onnxruntime rounds to the nearest integer of 2 or 4 bits, and towards zero to others.
        whole = super().cast(inside, "int32" if dtype in NARROW else dtype)
        if not is_inside and top < high:
            whole = self.op("Where", self.op("Greater", x, top), high, whole)
        return self.cast(whole, dtype)

    def _range_of(self, name: str) -> tuple[float, float] | None:
        """Two numbers that all elements lie between, if they are known not to be NaN.

        It knows what `cast` writes, so that a model that is imported and exported
        again does not get the same nodes twice.
        """
        if name in self.constants and (array := self.constants[name]).size == 1:
            return None if math.isnan(number := array.item()) else (number, number)
        node = self.makers.get(name)
        if node and node.op_type == "Clip" and len(node.input) == 3:
            inner, low, high = map(self._range_of, node.input)
            return (min(low[0], high[0]), high[1]) if inner and low and high else None
        if node and node.op_type == "Where" and (test := self.makers.get(node.input[0])):
            is_repair = test.op_type == "IsNaN" and test.input[0] == node.input[2]
            return (-math.inf, math.inf) if is_repair and self._range_of(node.input[1]) else None
        return None
