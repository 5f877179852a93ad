"""Plans the kernels that are bound by memory: loops, pools, normalizations, sums, transposes."""

import math
from typing import Any

from nodegen_runtime.c_backend.formula import FLOAT32, TRUTH, NoVectorForm, Traced, Tracer, trace
from nodegen_runtime.c_backend.plans import (
    Epilogue,
    Kernel,
    Target,
    axes_of,
    dense_strides,
    epilogue,
    parts,
)
from nodegen_runtime.ops.windows import Window, window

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
    result, strides = inst.result, dense_strides(inst.input.shape)
    axes = axes_of(result.shape, [strides[axis] for axis in inst.perm]) or ((1, 1),)
    *outer, (length, stride) = axes
    if stride == 1:
        count, item = result.size // length, result.dtype.itemsize
        variables = {"rows": 0, "count": count, "run": length * item}
        variables["sources"] = tuple((size, step * item) for size, step in outer)
        return Kernel("transpose", variables | {"tasks": target.tasks(count, result.size)})
    if result.dtype != FLOAT32:
        return None
    targets = list(dense_strides(tuple(size for size, _ in axes))[:-1])
    inner = next(index for index, (_, step) in enumerate(outer) if step == 1)
    columns, to_stride = outer.pop(inner)[0], targets.pop(inner)
    count = result.size // (length * columns)
    variables = {
        "count": count,
        "rows": length,
        "columns": columns,
        "from_stride": stride,
        "to_stride": to_stride,
        "sources": tuple(outer),
        "targets": axes_of([size for size, _ in outer], targets),
        "tasks": target.tasks(count * parts(length, target.lanes), result.size),
    }
    return Kernel("transpose", variables)
