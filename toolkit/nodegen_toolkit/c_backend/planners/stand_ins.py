"""Plans a standard instruction by the `element` formula of one that stands in for it.

The program keeps the standard one, whose NumPy kernel says what is wrong with a bad index.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import nodegen_c_ops as c_ops
import nodegen_ops as ops
from nodegen_runtime import Buffer, Instruction, TensorType
from nodegen_runtime.opdef import ElementInstruction
from nodegen_runtime.tooling import same
from nodegen_standard.functions import Window, window
from nodegen_toolkit.c_backend.planners import elements
from nodegen_toolkit.c_backend.planners.plans import Kernel, Target
from nodegen_toolkit.c_backend.planners.strides import axes_of, dense_strides, spread

_OPERAND_NAMES = {"result": "dest", "input": "src"}


def kernel(inst: Instruction, target: Target) -> Kernel | None:
    stand_in = _STAND_INS.get(type(inst))
    return None if stand_in is None else elements.kernel(stand_in(inst), target)


def _like(kind: type[ElementInstruction], inst: Instruction, **changed: Any) -> ElementInstruction:
    """An instruction of that kind, with the operands and members of `inst` that it names."""
    given = {
        _OPERAND_NAMES.get(each.name, each.name): each.read(inst) for each in inst.operand_fields
    }
    operands = [given[field.name] for field in kind.operand_fields]
    members = inst.members | changed
    return kind(operands, {field.name: members[field.name] for field in kind.member_fields})


def _reshaped(buffer: Buffer, shape: Sequence[int]) -> Buffer:
    return Buffer(buffer.name, TensorType(buffer.dtype, shape))


def _splat(inst: ops.SplatInst) -> ElementInstruction:
    return c_ops.CSplatInst([_reshaped(inst.result, [inst.result.size])], {"value": inst.value})


def _broadcast(inst: ops.BroadcastInst) -> ElementInstruction:
    given, shape = inst.input.shape, inst.result.shape
    axes = axes_of(shape, spread(given, dense_strides(given), shape))
    sizes = [size for size, _ in axes]
    kept = [axis for axis, (_, stride) in enumerate(axes) if not same(stride, 0)]
    source = _reshaped(inst.input, [sizes[axis] for axis in kept])
    return c_ops.CBroadcastInst([_reshaped(inst.result, sizes), source], {"kept": kept})


def _matmul(inst: ops.MatMulInst) -> ElementInstruction:
    return c_ops.CProductInst([*inst.operands, None], inst.members)


def _integer_matmul(inst: ops.MatMulIntegerInst) -> ElementInstruction:
    def lifted(buffer: Buffer, rank: int) -> Buffer:
        return _reshaped(buffer, [1] * (rank - buffer.ndim) + [*buffer.shape])

    factors = [lifted(each, inst.result.ndim) for each in (inst.lhs, inst.rhs)]
    zeros = [lifted(each, inst.result.ndim - 1) for each in (inst.lhs_zero, inst.rhs_zero)]
    return c_ops.CIntegerProductInst([inst.result, *factors, *zeros], {})


def _fully_connected(inst: ops.FullyConnectedInst) -> ElementInstruction:
    rows = math.prod(inst.input.shape[:-1])
    result, input = (_reshaped(each, [rows, each.shape[-1]]) for each in inst.operands[:2])
    members = {"transpose_lhs": False, "transpose_rhs": False}
    return c_ops.CProductInst([result, input, inst.weights, inst.bias], members)


def _laid_out(
    kind: type[ElementInstruction], inst: Instruction, **changed: Any
) -> ElementInstruction:
    return _like(kind, inst, first=1 if inst.members["layout"] == "NHWC" else 2, **changed)


def _spatial(buffer: Buffer, layout: str) -> tuple[int, ...]:
    return buffer.shape[1:-1] if layout == "NHWC" else buffer.shape[2:]


def _steps(win: Window) -> dict[str, Any]:
    return {"strides": win.strides, "pads": win.before + win.after, "dilations": win.dilations}


def _taps(inst: ops.ConvolutionInst | ops.ConvolutionIntegerInst) -> dict[str, Any]:
    sizes, kernels = (_spatial(each, inst.layout) for each in inst.operands[1:3])
    win = window(sizes, kernels, inst.strides, inst.pads, inst.dilations)
    return {"kernels": kernels, **_steps(win)}


def _integer_convolution(inst: ops.ConvolutionIntegerInst) -> ElementInstruction:
    return _laid_out(c_ops.CIntegerConvolutionInst, inst, **_taps(inst))


def _convolution(inst: ops.ConvolutionInst) -> ElementInstruction:
    activation = {"activation": inst.fused_activation, "arguments": inst.fused_activation_args}
    return _laid_out(c_ops.CAnyConvolutionInst, inst, **_taps(inst), **activation)


def _pool(
    kind: type[ElementInstruction], inst: ops.MaxPoolInst | ops.AvgPoolInst
) -> ElementInstruction:
    sizes = _spatial(inst.src, inst.layout)
    win = window(sizes, inst.kernels, inst.strides, inst.pads, inst.dilations, inst.ceil_mode)
    return _laid_out(kind, inst, **_steps(win))


def _max_pool(inst: ops.MaxPoolInst) -> ElementInstruction:
    return _pool(c_ops.CMaxPoolInst if inst.argmax is None else c_ops.CArgMaxPoolInst, inst)


def _fold(inst: ops.Col2ImInst) -> ElementInstruction:
    win = window(**inst.members)
    columns = _reshaped(inst.input, [*inst.result.shape[:2], *win.kernels, *win.counts])
    return c_ops.CCol2ImInst([inst.result, columns], _steps(win))


_STAND_INS: dict[type[Instruction], Callable[[Any], ElementInstruction]] = {
    ops.AdaptiveAvgPoolInst: partial(_laid_out, c_ops.CAdaptiveAvgPoolInst),
    ops.ArgMaxInst: partial(_like, c_ops.CArgMaxInst),
    ops.ArgMinInst: partial(_like, c_ops.CArgMinInst),
    ops.AvgPoolInst: partial(_pool, c_ops.CAvgPoolInst),
    ops.BatchedReduceAddInst: partial(_like, c_ops.CReduceSumInst),
    ops.BatchedReduceMaxInst: partial(_like, c_ops.CReduceMaxInst),
    ops.BatchedReduceMeanInst: partial(_like, c_ops.CReduceMeanInst),
    ops.BatchedReduceMinInst: partial(_like, c_ops.CReduceMinInst),
    ops.BatchedReduceProdInst: partial(_like, c_ops.CReduceProdInst),
    ops.BroadcastInst: _broadcast,
    ops.Col2ImInst: _fold,
    ops.ConvolutionInst: _convolution,
    ops.ConvolutionIntegerInst: _integer_convolution,
    ops.CrossEntropyLossGradInst: partial(_like, c_ops.CCrossEntropyGradInst),
    ops.CrossEntropyLossInst: partial(_like, c_ops.CCrossEntropyInst),
    ops.FullyConnectedInst: _fully_connected,
    ops.LocalResponseNormalizationGradInst: partial(_like, c_ops.CLocalResponseGradInst),
    ops.LocalResponseNormalizationInst: partial(_like, c_ops.CLocalResponseInst),
    ops.MatMulInst: _matmul,
    ops.MatMulIntegerInst: _integer_matmul,
    ops.MaxPoolInst: _max_pool,
    ops.ROIAlignInst: partial(_like, c_ops.CROIAlignInst),
    ops.SizesInst: partial(_like, c_ops.CSizesInst),
    ops.SplatInst: _splat,
}
