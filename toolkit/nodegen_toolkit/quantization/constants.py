"""Builds quantized constants, each with the node that dequantizes it."""

from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.tensor import Array, DType, as_dtype, dtype_max
from nodegen_toolkit.quantization.fingerprints import digest_of
from nodegen_toolkit.quantization.grids import Grid
from nodegen_toolkit.quantization.options import QuantizationError

_INT32 = as_dtype("int32")


class Weights(NamedTuple):
    """Quantized weights."""

    levels: Array
    grid: Grid

    def transposed(self) -> "Weights":
        """Those of the transpose of a matrix."""
        grid = self.grid
        flipped = grid._replace(scale=grid.scale.T, zero_point=grid.zero_point.T)
        return Weights(self.levels.T, flipped._replace(along=1 - grid.along % 2))


class ConstantPool:
    """Adds constants to a function, each once however many nodes read it."""

    def __init__(self, g: ops.GraphBuilder) -> None:
        self._g = g
        self._values: dict[str, rt.Value] = {}
        self._shapes: set[tuple[int, ...]] = set()

    def constant(self, name: str, array: Array, dtype: DType) -> rt.Value:
        """A constant with these elements, or the transpose of a matrix that is stored already."""
        array = np.asarray(array).astype(dtype, order="C")
        key = digest_of(array)
        if key not in self._values:
            is_matrix = array.ndim == 2 and 1 not in array.shape
            may_be_tied = is_matrix and array.shape[::-1] in self._shapes
            tied = self._values.get(digest_of(array.T)) if may_be_tied else None
            self._shapes.add(array.shape)
            self._values[key] = (
                self._g.transpose(tied, [1, 0]) if tied else self._g.constant(name, array)
            )
        return self._values[key]

    def weights(self, name: str, weights: Weights) -> rt.Value:
        """The numbers that some weights stand for."""
        g, (array, grid) = self._g, weights
        shape = grid.blocked_shape(array.shape) if grid.block_size else array.shape
        levels = self.constant(name, array.reshape(shape), grid.dtype)
        scale = self.constant(f"{name}.scale", grid.scale, grid.scale.dtype)
        if not grid.block_size and not grid.zero_point.any():
            return g.dequantize(levels, scale, g.scalar(0, grid.dtype))
        zero = self.constant(f"{name}.zero_point", grid.zero_point, grid.dtype)
        if not grid.block_size:
            return g.dequantize(levels, scale, zero)
        real = g.dequantize_blocks(levels, scale, zero, grid.block_size, grid.along)
        return real if shape == array.shape else g.reshape(real, array.shape)

    def bias(self, name: str, bias: Array, input_scale: Array, grid: Grid) -> rt.Value:
        """A bias as int32, in the steps of the sums of a product whose weights have this grid."""
        scale = input_scale * (grid.scale.reshape(-1) if grid.scale.ndim else grid.scale)
        steps = np.rint(bias.astype(float) / scale)
        if np.abs(steps).max() > dtype_max(_INT32):
            raise QuantizationError(f"the profile's means would move the bias {name!r} past int32")
        levels = self.constant(name, steps, _INT32)
        return self._g.dequantize(levels, self.constant(f"{name}.scale", scale, scale.dtype), 0)
