"""Plans the kernels that are bound by memory: loops, pools, normalizations, sums and copies."""

import math
import operator
from typing import Any

from nodegen_runtime.c_backend.formula import TRUTH, NoVectorForm, Traced, Tracer, trace
from nodegen_runtime.c_backend.ops import Strided
from nodegen_runtime.c_backend.plans import (
    Epilogue,
    Kernel,
    Target,
    dense_strides,
    epilogue,
    parts,
)
from nodegen_runtime.ir.instruction import Buffer
from nodegen_runtime.ops.windows import Window, window
from nodegen_runtime.tensor import DType

_PIECE = 4096
"""A long row of a loop is shared out in pieces of this many elements."""


def loop(inst: Any, target: Target) -> Kernel:
    return _loop(inst, target, inst.steps)


def compute(inst: Any, target: Target) -> Kernel | None:
    """Any instruction that has a `compute`, by itself."""
    tracer, (result, *operands) = Tracer(), inst.operands
    inputs = [Traced(f"x{index}", buffer.dtype) for index, buffer in enumerate(operands)]
    try:
        traced = trace(tracer, type(inst).formula, inputs, inst, result.dtype)
    except NoVectorForm:
        return None
    return _loop(inst, target, tracer.text(traced))


def _loop(inst: Any, target: Target, formula: str) -> Kernel:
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


def window_kernel(inst: Any, target: Target, win: Window, mode: str, finish: Epilogue) -> Kernel:
    result, input = inst.operands[:2]
    channels = input.shape[-1]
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


def pool(inst: Any, target: Target) -> Kernel | None:
    if inst.layout != "NHWC" or len(inst.operands) != 2:
        return None
    sizes, result = inst.src.shape[1:-1], inst.dest.shape
    if inst.kind == "AdaptiveAvgPool":
        if math.prod(result[1:-1]) > 1:
            return None
        return _sum(target, result[0], math.prod(sizes), result[-1], is_mean=True)
    win = window(sizes, inst.kernels, inst.strides, inst.pads, inst.dilations, inst.ceil_mode)
    mode = "maximum" if inst.kind == "MaxPool" else "mean"
    return window_kernel(inst, target, win, mode, epilogue(inst, "", range(0), result))


def normalization(inst: Any, target: Target) -> Kernel | None:
    shape, size = inst.input.shape, inst.input.size
    length = math.prod(shape[inst.axis :])
    variables: dict[str, Any] = {"length": length, "rows": size // length}
    variables["tasks"] = target.tasks(size // length, 2 * size)
    if inst.kind == "LayerNormalization":
        variables |= {"has_bias": inst.bias is not None, "epsilon": repr(inst.epsilon)}
        return Kernel("rows", variables | {"mode": "layer normalization"})
    if length != shape[inst.axis]:
        return None
    return Kernel(
        "rows", variables | {"mode": "softmax" if inst.kind == "SoftMax" else "log softmax"}
    )


def reduction(inst: Any, target: Target) -> Kernel | None:
    shape = inst.input.shape
    axes = sorted(axis % len(shape) for axis in inst.axes)
    length = math.prod(shape[axis] for axis in axes)
    if not axes or length != math.prod(shape[axes[0] : axes[-1] + 1]):
        return None
    outer, inner = math.prod(shape[: axes[0]]), math.prod(shape[axes[-1] + 1 :])
    return _sum(target, outer, length, inner, is_mean=inst.kind == "BatchedReduceMean")


def _sum(target: Target, outer: int, length: int, inner: int, *, is_mean: bool) -> Kernel:
    tasks = target.tasks(outer * parts(inner, target.lanes), outer * length * inner)
    sizes = {"outer": outer, "length": length, "inner": inner}
    return Kernel("reduce", sizes | {"divisor": length if is_mean else 1, "tasks": tasks})


def transpose(inst: Any, target: Target) -> Kernel | None:
    strides = dense_strides(inst.src.shape)
    source = Strided(0, inst.dest.shape, tuple(strides[axis] for axis in inst.perm))
    return _copy(_whole(inst.dest), source, inst.dest.dtype, target)


def extract(inst: Any, target: Target) -> Kernel | None:
    return _copy(_whole(inst.dest), _box(inst, inst.src, inst.dest), inst.dest.dtype, target)


def insert(inst: Any, target: Target) -> Kernel | None:
    to, source = _box(inst, inst.dest, inst.src), _whole(inst.src)
    if inst.count > 1:
        shape, apart = (inst.count, *to.shape), to.shape[inst.axis] * to.strides[inst.axis]
        to = Strided(to.start, shape, (apart, *to.strides))
        source = Strided(0, shape, (0, *source.strides))
    return _copy(to, source, inst.dest.dtype, target)


def _whole(buffer: Buffer) -> Strided:
    return Strided(0, buffer.shape, dense_strides(buffer.shape))


def _box(inst: Any, big: Buffer, small: Buffer) -> Strided:
    strides = dense_strides(big.shape)
    moves = tuple(map(operator.mul, strides, inst.steps or [1] * big.ndim))
    return Strided(sum(map(operator.mul, strides, inst.starts)), small.shape, moves)


def _copy(to: Strided, source: Strided, dtype: DType, target: Target) -> Kernel | None:
    """Copy runs of bytes, or transpose matrices of floats, between two views of one shape."""
    axes: list[tuple[int, int, int]] = []
    for size, to_stride, from_stride in zip(to.shape, to.strides, source.strides, strict=True):
        if axes and axes[-1][1:] == (size * to_stride, size * from_stride):
            axes[-1] = (axes[-1][0] * size, to_stride, from_stride)
        elif size > 1:
            axes.append((size, to_stride, from_stride))
    variables: dict[str, Any] = {"item": dtype.itemsize, "to": to.start, "source": source.start}
    across = next((axis for axis in axes[:-1] if axis[2] == 1), None)
    if across is not None and axes[-1][1] == 1 and dtype.itemsize == 4:
        rows, _, from_stride = axes.pop()
        axes.remove(across)
        variables |= {"columns": across[0], "to_stride": across[1], "from_stride": from_stride}
    else:
        rows = 0
        variables["run"] = axes.pop()[0] if axes and axes[-1][1:] == (1, 1) else 1
    count = math.prod(size for size, _, _ in axes)
    variables |= {
        "rows": rows,
        "count": count,
        "targets": tuple((size, stride) for size, stride, _ in axes),
        "sources": tuple((size, stride) for size, _, stride in axes),
        "tasks": target.tasks(count * parts(rows or 1, target.lanes), math.prod(to.shape)),
    }
    return Kernel("copy", variables)
