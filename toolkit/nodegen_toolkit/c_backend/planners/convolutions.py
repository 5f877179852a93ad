"""Plans convolutions and their filters' gradients: as products, by channel, or as Winograd does."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nodegen_c_ops import CConvolutionInst, CFilterGradientInst
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import ConvolutionInst
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import Shape
from nodegen_standard.functions import Window, window_of
from nodegen_toolkit.c_backend.planners.epilogues import epilogue
from nodegen_toolkit.c_backend.planners.factors import (
    BFLOAT16_PAIRS,
    BYTE_FOURS,
    FLOATS,
    Factors,
    Matrices,
)
from nodegen_toolkit.c_backend.planners.plans import (
    Kernel,
    Target,
    Weights,
    odd,
    parts,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.planners.products import (
    CACHE_BYTES,
    ENOUGH_ROWS,
    Convolution,
    Left,
    Padding,
    Result,
    epilogue_of,
    factors_of,
    is_constant,
    panel_width,
    product_kernel,
)
from nodegen_toolkit.c_backend.planners.strides import axes_of, dense_strides
from nodegen_toolkit.c_backend.planners.windows import depthwise_kernel

PRODUCTS_PER_WEIGHT = 14
"""A core does this many vector multiplications while one vector arrives from main memory."""
MATRIX_UNIT_SPEED = 8
"""How many times as fast AMX multiplies bfloat16 as vectors do float32, counting loads."""


class Method(NamedTuple):
    """How to convolve. `size` is the side of Winograd's patches, or 1 for a direct sum."""

    size: int
    factors: Factors


DIRECT, ROUNDED_DIRECT = Method(1, FLOATS), Method(1, BFLOAT16_PAIRS)
WINOGRAD = (Method(2, FLOATS), Method(4, FLOATS))
ROUNDED_WINOGRAD = Method(2, BFLOAT16_PAIRS)
"""Larger patches would magnify the rounding too much."""


class Geometry(NamedTuple):
    """The sizes of a channels-last convolution."""

    images: int
    channels: int
    outputs: int
    group: int
    window: Window

    @staticmethod
    def of(input: Shape, filter: Shape, members: Mapping[str, Any]) -> "Geometry":
        win = window_of(members, input, filter)
        return Geometry(input[0], input[-1], filter[0], members["group"], win)

    @property
    def is_depthwise(self) -> bool:
        return 1 < self.group == self.channels == self.outputs

    @property
    def joins_taps(self) -> bool:
        """Whether a window's elements along the last axis lie side by side, with all channels."""
        return self.group == 1 and self.window.dilations[-1] == 1

    @property
    def run(self) -> int:
        """How many elements of a window lie side by side."""
        depth = self.channels // self.group
        return depth * self.window.kernels[-1] if self.joins_taps else depth

    def patches(self, size: int) -> int:
        """How many patches with that side cover all the results."""
        return self.images * math.prod(parts(count, size) for count in self.window.counts)


@takes_varying_sizes
def convolution(inst: Convolution, target: Target) -> Kernel | None:
    input, filter = inst.operands[1:3]
    factors = factors_of(inst)
    if factors is None or (isinstance(inst, ConvolutionInst) and inst.layout == "NCHW"):
        return None
    sizes = Geometry.of(input.shape, filter.shape, inst.members)
    has_pad = isinstance(inst, CConvolutionInst) and inst.pad is not None
    pad = len(inst.operands) - 1 if has_pad else None
    if sizes.is_depthwise and filter.dtype.itemsize == 4 and factors in (FLOATS, BYTE_FOURS):
        return depthwise_kernel(
            inst, target, sizes.window, epilogue_of(inst), is_constant(filter), pad
        )
    if factors == FLOATS:
        methods = [DIRECT, *WINOGRAD]
        if inst.members.get("may_round"):
            methods.append(ROUNDED_WINOGRAD)
        method = fastest(methods, sizes, target, is_constant=is_constant(filter))
        if method.size > 1:
            return _winograd(inst, target, sizes, method)
    return _direct(inst, target, sizes, factors, pad)


def _direct(
    inst: Convolution, target: Target, sizes: Geometry, factors: Factors, pad: int | None
) -> Kernel | None:
    """One product for each group, in which a row of the left side is a window of the input."""
    input, filter = inst.operands[1:3]
    win, group, depth = sizes.window, inst.group, filter.shape[-1]
    reads_past_runs = not same(sizes.run % factors.group, 0)
    if reads_past_runs and factors != BYTE_FOURS:
        return None
    image, reaches, moves = strides_of(sizes)
    outer = len(reaches) - 1 if sizes.joins_taps else len(reaches)
    left = Left(
        batches=axes_of([group], [depth]),
        rows=axes_of([sizes.images, *win.counts], [image, *moves]),
        runs=axes_of(win.kernels[:outer], reaches[:outer]),
        run=sizes.run,
        step=1,
        cached=depth * min(math.prod(win.kernels), 2 * math.prod(win.strides)),
    )
    if reads_past_runs or win.padded != win.sizes:
        left = left._replace(
            padding=_padding(sizes, input.dtype.itemsize, target)._replace(pad=pad)
        )
    k, n = math.prod(win.kernels) * depth, sizes.outputs // group
    return product_kernel(
        inst.operands,
        target,
        factors,
        left,
        Matrices(group, k, n, 1, k),
        right_batches=axes_of([group], [1]),
        result=Result(group, sizes.patches(1), group),
        ending=epilogue_of(inst),
    )


def strides_of(sizes: Geometry) -> tuple[int, list[int], list[int]]:
    """The strides in the padded input between images, between taps, and between windows."""
    win = sizes.window
    image, *strides, _ = dense_strides((sizes.images, *win.padded, sizes.channels))
    reaches = [step * stride for step, stride in zip(win.dilations, strides, strict=True)]
    moves = [step * stride for step, stride in zip(win.strides, strides, strict=True)]
    return image, reaches, moves


def _padding(sizes: Geometry, item: int, target: Target) -> Padding:
    win, pixel = sizes.window, sizes.channels * item
    shape, padded = (sizes.images, *win.sizes, pixel), (sizes.images, *win.padded)
    axes = list(zip(shape, (0, *win.before), padded, dense_strides(shape), strict=False))[:-1]
    lines, line = math.prod(padded[:-1]), padded[-1] * pixel
    tasks = target.tasks(lines, lines * line // 4)
    return Padding(lines, line, win.before[-1] * pixel, win.sizes[-1] * pixel, axes, tasks)


def fastest(
    methods: Sequence[Method], sizes: Geometry, target: Target, *, is_constant: bool
) -> Method:
    """The method with the least estimated cost. The first of `methods` must be a direct one.

    Larger patches need fewer multiplications, but more weights have to come from memory.
    """
    win, channels = sizes.window, sizes.channels
    is_plain = win.kernels == (3, 3) and win.strides == win.dilations == (1, 1) and sizes.group == 1
    if not is_plain or channels % target.lanes:
        return methods[0]

    def cost(method: Method) -> float:
        count, speed = example_of(sizes.patches(method.size)), method.factors.group
        # Weights that change are read, written and read again.
        packing = 0 if is_constant else 3 * PRODUCTS_PER_WEIGHT
        if method == ROUNDED_DIRECT and target.has_matrix_unit:
            speed = MATRIX_UNIT_SPEED
        if method.size == 1:
            return 9 * (max(count, PRODUCTS_PER_WEIGHT) / speed + packing)
        products = max(count, 1.5 * PRODUCTS_PER_WEIGHT) / speed
        transforms = count * (16 / channels + 16 / sizes.outputs)
        return (method.size + 2) ** 2 * (products + transforms + packing)

    return min(methods, key=cost)


def _winograd(inst: Convolution, target: Target, sizes: Geometry, method: Method) -> Kernel:
    size, factors = method
    win, channels, outputs = sizes.window, sizes.channels, sizes.outputs
    words = channels // factors.group
    width, points = panel_width(outputs, target), (size + 2) ** 2
    # A block's transforms leave room in the cache for the weights, unless those cannot stay anyway.
    weights_stay = 4 * points * words * outputs < CACHE_BYTES
    budget = CACHE_BYTES // 2 if weights_stay else CACHE_BYTES
    most_rows = max(budget // (4 * points * (words + width)), ENOUGH_ROWS // 2)
    panels = parts(outputs, width)
    layout = {"size": size, "channels": channels, "outputs": outputs, "width": width}
    plan = layout | {
        "threads": target.threads,
        "images": sizes.images,
        "in_height": win.sizes[0],
        "in_width": win.sizes[1],
        "out_height": win.counts[0],
        "out_width": win.counts[1],
        "top": win.before[0],
        "left": win.before[1],
    }
    nbytes = 4 * points * words * panels * width
    weights = Weights(
        factors.name, "pack_winograd", tuple(layout.values()), nbytes, replaces_operands=False
    )
    blocks = {"patches": sizes.patches(size), "most_rows": most_rows, "panels": panels}
    variables = {"plan": plan, "factors": factors.name, "epilogue": epilogue_of(inst), **blocks}
    is_packed_once = is_constant(inst.operands[2])
    # As in `winograd.c`: each worker's transformed inputs and sums, zeros, and the filter.
    point_lines = sum(odd(parts(most_rows * each, 16)) for each in (words, width))
    scratch = target.threads * 64 * (1 + points * point_lines) + 4 * channels
    scratch += 0 if is_packed_once else 4 * points * channels * panels * width
    return Kernel(
        "winograd", variables, weights if is_packed_once else None, (factors.name,), scratch
    )


@takes_varying_sizes
def filter_gradient(inst: CFilterGradientInst, target: Target) -> Kernel:
    """Plan the gradient of a filter, as a product whose sums run over the images' pixels."""
    depth, outputs = inst.result.shape[-2:]
    sizes = Geometry.of(inst.input.shape, (outputs, *inst.kernels, depth), inst.members)
    win, shares, group = sizes.window, inst.shares, inst.group
    images = sizes.images // shares
    if sizes.is_depthwise:
        variables = {
            "window": win,
            "channels": outputs,
            "shares": shares,
            "images": images,
            "lines": math.prod(win.counts[:-1]),
            "taps": math.prod(win.kernels),
            "lines_after": dense_strides((images, *win.counts[:-1])),
            "taps_after": dense_strides(win.kernels),
            "pixels_after": dense_strides((images, *win.sizes)),
        }
        return Kernel(
            "depthwise_gradient", variables, scratch=8 * shares * math.prod(win.kernels) * outputs
        )
    image, reaches, moves = strides_of(sizes)
    pixels = axes_of([images, *win.counts], [image, *moves]) or ((1, 1),)
    m, k, n = math.prod(win.kernels) * depth, images * math.prod(win.counts), outputs // group
    left = Left(
        batches=axes_of([shares, group], [images * image, depth]),
        rows=axes_of([*win.kernels, depth], [*reaches, 1]),
        runs=pixels[:-1],
        run=pixels[-1][0],
        step=pixels[-1][1],
        cached=1,
        padding=_padding(sizes, 4, target) if win.padded != win.sizes else None,
    )
    return product_kernel(
        inst.operands,
        target,
        FLOATS,
        left,
        Matrices(shares * group, k, n, outputs, 1, group),
        right_batches=axes_of([shares * group], [1]),
        result=Result(shares * group, m, group),
        ending=epilogue(inst, ScalarProgram(), range(0), inst.result.shape, FLOAT32),
    )
