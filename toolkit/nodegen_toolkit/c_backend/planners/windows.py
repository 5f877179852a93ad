"""Plans the kernels that read a window of each channel: pools, depthwise sums and resizing."""

import math
from typing import Any

import numpy as np

from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import AvgPoolInst, MaxPoolGradInst, MaxPoolInst, ResizeTapsInst
from nodegen_runtime import Instruction
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.standard import larger, smaller
from nodegen_standard.functions import ResizedAxis, Window, window_of
from nodegen_toolkit.c_backend.formulas.vectors import holder
from nodegen_toolkit.c_backend.planners.epilogues import Epilogue, epilogue
from nodegen_toolkit.c_backend.planners.factors import FLOATS, Matrices, float_packing
from nodegen_toolkit.c_backend.planners.plans import (
    Kernel,
    Target,
    Weights,
    parts,
    takes_no_halves,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.planners.strides import dense_strides

_NEIGHBOURS = 4
"""So many windows of a line are worked out together, and load what they share once."""


def _variables(inst: Instruction, source: int, target: Target, win: Window) -> dict[str, Any]:
    """What window.c.j2 needs in every mode. `source` is the number of the input operand."""
    result, input = inst.operands[0], inst.operands[source]
    lines = math.prod(result.shape[:-2])
    size, kernel, stride, dilation, before, _, count = (each[-1] for each in win)
    # The windows of a line that meet no pad, in whole groups of neighbours.
    first = parts(parts(before, stride), _NEIGHBOURS) * _NEIGHBOURS
    end = smaller((size + before - (kernel - 1) * dilation - 1) // stride + 1, count)
    return {
        "window": win,
        "source": source,
        "dtype": input.dtype,
        "channels": input.shape[-1],
        "lines": lines,
        "lines_after": dense_strides((result.shape[0], *win.counts[:-1])),
        "taps_after": dense_strides(win.kernels),
        "pixels_after": dense_strides((result.shape[0], *win.sizes)),
        "neighbours": _NEIGHBOURS,
        "inside": (first, first + larger(end - first, 0) // _NEIGHBOURS * _NEIGHBOURS),
        "tasks": target.tasks(lines, result.size * math.prod(win.kernels)),
        "counts_pads": inst.members.get("count_include_pads", False),
        "unpacked": None,
    }


def depthwise_kernel(
    inst: Instruction,
    target: Target,
    win: Window,
    ending: Epilogue,
    is_constant: bool,
    pad: int | None,
) -> Kernel:
    """A depthwise convolution. Packing only moves bits, so int32 weights go as floats do."""
    taps, channels = math.prod(win.kernels), int(inst.operands[1].shape[-1])
    width = parts(channels, target.lanes) * target.lanes
    packing = float_packing(Matrices(1, taps, channels, 1, taps), width)
    variables = _variables(inst, 1, target, win)
    variables |= {"mode": "weighted sum", "epilogue": ending, "width": width, "pad": pad}
    if not is_constant:
        return Kernel(
            "window", variables | {"unpacked": packing}, None, (FLOATS.name,), packing.nbytes
        )
    weights = Weights(FLOATS.name, "pack_matrices", packing, packing.nbytes)
    return Kernel("window", variables, weights, (FLOATS.name,))


@takes_varying_sizes
@takes_no_halves
def pool(inst: MaxPoolInst | AvgPoolInst, target: Target) -> Kernel | None:
    dtype = inst.src.dtype
    if inst.layout != "NHWC" or holder(dtype) not in ("vec", "ints"):
        return None
    win = window_of(inst.members, inst.src.shape)
    variables = _variables(inst, len(inst.operands) - 1, target, win)
    if isinstance(inst, AvgPoolInst):
        variables["mode"] = "mean"
    else:
        variables["mode"] = "maximum" if inst.argmax is None else "maximum and its place"
        variables["lowest"] = np.array(-np.inf if dtype == FLOAT32 else np.iinfo(dtype).min, dtype)
    variables["epilogue"] = epilogue(inst, ScalarProgram(), range(0), inst.dest.shape, dtype)
    return Kernel("window", variables)


@takes_varying_sizes
def max_pool_gradient(inst: MaxPoolGradInst, target: Target) -> Kernel | None:
    if inst.src_grad.dtype != FLOAT32:
        return None
    images, *shape = inst.src_grad.shape
    variables = {
        "images": images,
        "elements": math.prod(shape),
        "windows": math.prod(inst.dest_grad.shape[1:]),
        "tasks": target.tasks(images, inst.src_grad.size),
    }
    return Kernel("unpool", variables)


@takes_varying_sizes
def taps(inst: ResizeTapsInst, target: Target) -> Kernel:
    """Plan the kernel that says which elements go into each element of a resized axis."""
    settings = {"taps": inst.picks.shape[1], "is_single": ResizedAxis(**inst.members).is_single}
    return Kernel("resize_taps", inst.members | settings)
