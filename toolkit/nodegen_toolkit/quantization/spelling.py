"""Spells a device's rounding out in integer ops, where it is not that of `Quantize`."""

from typing import Any

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array, dtype_max, dtype_min
from nodegen_standard.rewrites.integer import LONGEST_SHIFT
from nodegen_toolkit.quantization.options import Arithmetic

_MULTIPLIER_BITS = 31
_WIDEST_GAP = 16
"""Levels are shifted left by at most so many bits, so that their sum fits int32."""


def spell_out(function: rt.Function, arithmetic: Arithmetic) -> None:
    """Turn a quantized function into integer ops that round as `arithmetic` says."""
    if arithmetic.is_standard:
        return
    rt.run_passes(function, ["simplify", "integer"])
    g = ops.GraphBuilder(function)
    for node in function.nodes:
        if isinstance(node, ops.QuantizedAddNode) and arithmetic.adding != "float":
            _replace(node, _added(g, node, arithmetic))
    for node in function.nodes:
        if isinstance(node, ops.RequantizeNode):
            _replace(node, _RESCALED[arithmetic.rescaling](g, node))
    editing.erase_dead(function)
    rt.run_passes(function, ["simplify"])


def _replace(node: rt.Node, new: rt.Value | None) -> None:
    if new is not None:
        rt.set_origins(new.node, rt.origins(node))
        editing.replace(node.results[0], new)


def _exponents(ratios: Any) -> Array | None:
    """The logarithms of some ratios of scales, if all are powers of two but for their rounding."""
    exponents = np.log2(np.asarray(ratios, float))
    whole = np.rint(exponents)
    return np.asarray(whole, np.int32) if np.allclose(exponents, whole, 0, 1e-4) else None


def _added(g: ops.GraphBuilder, node: ops.QuantizedAddNode, how: Arithmetic) -> rt.Value | None:
    """Bring both operands to one scale, add them, and requantize the sum."""
    parameters = node.lhs_scale, node.rhs_scale, node.scale, node.lhs_zero, node.rhs_zero
    if any(payload(each) is None for each in parameters):
        return None
    *scales, scale, lhs_zero, rhs_zero = (np.asarray(payload(each)).item() for each in parameters)
    common = min(scales) if how.adding == "shift" else max(scales)
    shifts = _exponents(np.divide(scales, common))
    if how.adding == "shift" and (shifts is None or shifts.max() > _WIDEST_GAP):
        return None
    parts = []
    for number, (levels, zero) in enumerate([(node.lhs, lhs_zero), (node.rhs, rhs_zero)]):
        part = g.convert_to(levels, "int32")
        part = g.sub(part, zero) if zero else part
        if how.adding == "shift" and shifts is not None and shifts[number]:
            part = g.bitwise_left_shift(part, int(shifts[number]))
        elif how.adding == "parts":
            ratio = g.scalar(scales[number] / common, "float32")
            part = g.convert_to(g.requantize(part, ratio, g.scalar(0, "int8")), "int32")
        parts.append(part)
    return g.requantize(g.add(*parts), g.scalar(common / scale, "float32"), node.zero_point)


def _by_float(g: ops.GraphBuilder, node: ops.RequantizeNode) -> rt.Value:
    """The form that a file can hold, and of which `compile` makes this very node again."""
    real = g.dequantize(node.input, node.scale, g.scalar(0, "int32"))
    return g.quantize(real, g.scalar(1, "float32"), node.zero_point, name=node.name)


def _in_fixed_point(g: ops.GraphBuilder, node: ops.RequantizeNode) -> rt.Value | None:
    """The form of `requantize_fixed` that a file can hold, and that `compile` knows again."""
    scale, zero = payload(node.scale), payload(node.zero_point)
    if scale is None or zero is None:
        return None
    bits = (_MULTIPLIER_BITS - np.frexp(scale)[1]).clip(2, LONGEST_SHIFT).astype(np.int64)
    multiplier = np.rint(np.ldexp(scale.astype(float), bits)).clip(max=dtype_max("int32"))
    multiplier, offset, shift = (
        g.constant(f"{node.name}.{name}", np.asarray(array, np.int64))
        for name, array in (
            ("multiplier", multiplier),
            ("offset", (2 * zero.astype(np.int64) + 1) << (bits - 1)),
            ("shift", bits),
        )
    )
    scaled = g.add(g.mul(g.convert_to(node.input, "int64"), multiplier), offset)
    return _as_levels(g, g.bitwise_right_shift(scaled, shift), node)


def _as_levels(g: ops.GraphBuilder, steps: rt.Value, node: ops.RequantizeNode) -> rt.Value:
    dtype = node.result.dtype
    limited = g.minimum(g.maximum(steps, int(dtype_min(dtype))), int(dtype_max(dtype)))
    return g.convert_to(limited, dtype, name=node.name)


def _shifted(g: ops.GraphBuilder, node: ops.RequantizeNode) -> rt.Value | None:
    """Requantize by a power of two, with ties going up. It is None for any other scale."""
    scale, zero = payload(node.scale), payload(node.zero_point)
    if scale is None or zero is None or (exponents := _exponents(scale)) is None:
        return None

    def constant(name: str, array: Array) -> rt.Value:
        is_even = (array == array.flat[0]).all()
        return g.constant(f"{node.name}.{name}", np.int32(array.flat[0] if is_even else array))

    down, up, sums = (-exponents).clip(0, 30), exponents.clip(0, _WIDEST_GAP), node.input
    if down.any():
        half = constant("half", (1 << down) >> 1)
        # A constant bias takes the half at no cost.
        if isinstance(biased := sums.node, ops.AddNode) and payload(biased.rhs) is not None:
            sums, half = biased.lhs, g.add(biased.rhs, half)
        sums = g.bitwise_right_shift(g.add(sums, half), constant("shift", down))
    if up.any():
        sums = g.bitwise_left_shift(g.minimum(g.maximum(sums, -256), 256), constant("gain", up))
    return _as_levels(g, g.add(sums, constant("zero", zero)) if zero.any() else sums, node)


_RESCALED = {"float": _by_float, "fixed": _in_fixed_point, "shift": _shifted}
