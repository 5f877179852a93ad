"""Plans the kernels that are bound by memory: loops, pools, normalizations and sums."""

import math

from nodegen_c_ops import CLoopInst
from nodegen_c_reference.scalar import FLOAT32, TRUTH, ScalarProgram
from nodegen_ops import (
    AdaptiveAvgPoolInst,
    AvgPoolInst,
    BatchedReduceAddInst,
    BatchedReduceMeanInst,
    LayerNormalizationInst,
    LogSoftMaxInst,
    MaxPoolInst,
    SoftMaxInst,
)
from nodegen_runtime import Buffer, Instruction
from nodegen_runtime.standard import Window, window
from nodegen_runtime.tooling import same
from nodegen_toolkit.c_backend.plans import (
    Epilogue,
    Kernel,
    Target,
    dense_strides,
    epilogue,
    parts,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.tracing import NoVectorForm, Tracer, operand, trace

_PIECE = 4096
"""A long row of a loop is shared out in pieces of this many elements."""


@takes_varying_sizes
def loop(inst: CLoopInst, target: Target) -> Kernel:
    return _loop(inst, target, inst.steps)


def compute(inst: Instruction, target: Target) -> Kernel | None:
    """Any instruction that has a `compute`, by itself."""
    if inst.formula is None:
        return None
    tracer, (result, *sources) = Tracer(), inst.operands
    flat = [None, *(operand(index, buffer.dtype) for index, buffer in enumerate(sources))]
    inputs = [field.pick(flat, inst.operand_groups) for field in inst.operand_fields[1:]]
    try:
        traced = trace(tracer, inst.formula, inputs, inst.members, result.dtype)
    except NoVectorForm:
        return None
    return _loop(inst, target, tracer.program(traced))


def _loop(inst: Instruction, target: Target, formula: ScalarProgram) -> Kernel:
    result = inst.operands[0]
    body = epilogue(inst, formula, range(1, len(inst.operands)), result.shape, is_loop=True)
    rows, pieces = result.size // body.columns, parts(body.columns, _PIECE)
    variables = {
        "epilogue": body,
        "is_bool": result.dtype == TRUTH,
        "rows": rows,
        "piece": _PIECE,
        "pieces": pieces,
        "tasks": target.tasks(rows * pieces, result.size),
    }
    return Kernel("loop", variables)


def window_kernel(
    inst: Instruction, target: Target, win: Window, mode: str, finish: Epilogue
) -> Kernel:
    result, input = inst.operands[:2]
    channels = int(input.shape[-1])
    image, *strides, _ = dense_strides(input.shape)
    rows = result.size // channels
    variables = {
        "mode": mode,
        "unpacked": None,
        "window": win,
        "epilogue": finish,
        "channels": channels,
        "rows": rows,
        "positions": math.prod(win.counts),
        "image": image,
        "strides": strides,
        "counts_after": dense_strides(win.counts),
        "taps_after": dense_strides(win.kernels),
        "counts_pads": inst.members.get("count_include_pads", False),
        "tasks": target.tasks(rows, result.size * math.prod(win.kernels)),
    }
    return Kernel("window", variables)


@takes_varying_sizes
def pool(inst: MaxPoolInst | AvgPoolInst, target: Target) -> Kernel | None:
    if inst.dest.dtype != FLOAT32 or inst.layout != "NHWC" or len(inst.operands) != 2:
        return None
    sizes = inst.src.shape[1:-1]
    win = window(sizes, inst.kernels, inst.strides, inst.pads, inst.dilations, inst.ceil_mode)
    mode = "maximum" if isinstance(inst, MaxPoolInst) else "mean"
    finish = epilogue(inst, ScalarProgram(), range(0), inst.dest.shape)
    return window_kernel(inst, target, win, mode, finish)


@takes_varying_sizes
def global_pool(inst: AdaptiveAvgPoolInst, target: Target) -> Kernel | None:
    images, *cells, channels = inst.dest.shape
    if inst.dest.dtype != FLOAT32 or inst.layout != "NHWC" or not same(math.prod(cells), 1):
        return None
    return _sum(target, images, math.prod(inst.src.shape[1:-1]), channels, is_mean=True)


@takes_varying_sizes
def softmax(inst: SoftMaxInst | LogSoftMaxInst, target: Target) -> Kernel | None:
    if not same(math.prod(inst.input.shape[inst.axis :]), inst.input.shape[inst.axis]):
        return None
    mode = "softmax" if isinstance(inst, SoftMaxInst) else "log softmax"
    return _rows(inst.input, inst.axis, target, mode=mode)


@takes_varying_sizes
def layer_normalization(inst: LayerNormalizationInst, target: Target) -> Kernel | None:
    settings = {"has_bias": inst.bias is not None, "epsilon": inst.epsilon}
    return _rows(inst.input, inst.axis, target, mode="layer normalization", **settings)


def _rows(input: Buffer, axis: int, target: Target, **settings: object) -> Kernel | None:
    if input.dtype != FLOAT32:
        return None
    length = math.prod(input.shape[axis:])
    rows = input.size // length
    tasks = target.tasks(rows, 2 * input.size)
    return Kernel("rows", {"length": length, "rows": rows, "tasks": tasks, **settings})


@takes_varying_sizes
def reduction(inst: BatchedReduceAddInst | BatchedReduceMeanInst, target: Target) -> Kernel | None:
    shape = inst.input.shape
    axes = sorted(axis % len(shape) for axis in inst.axes)
    length = math.prod(shape[axis] for axis in axes)
    if (
        inst.input.dtype != FLOAT32
        or not axes
        or not same(length, math.prod(shape[axes[0] : axes[-1] + 1]))
    ):
        return None
    outer, inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
    return _sum(target, outer, length, inner, is_mean=isinstance(inst, BatchedReduceMeanInst))


def _sum(target: Target, outer: int, length: int, inner: int, *, is_mean: bool) -> Kernel:
    tasks = target.tasks(outer * parts(inner, target.lanes), outer * length * inner)
    sizes = {"outer": outer, "length": length, "inner": inner}
    return Kernel("reduce", sizes | {"divisor": length if is_mean else 1, "tasks": tasks})
