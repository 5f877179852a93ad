"""The gradient of a convolution's filter: a product whose sums run over the images' pixels."""

import math
from typing import Any

from nodegen_c_ops import CFilterGradientInst, CFilterGradientNode, GraphBuilder
from nodegen_c_reference.scalar import FLOAT32, ScalarProgram
from nodegen_runtime import Function, Size, editing
from nodegen_runtime.tooling import example_of
from nodegen_toolkit.c_backend.convolutions import Geometry, border, strides_of
from nodegen_toolkit.c_backend.factors import FLOATS, Matrices
from nodegen_toolkit.c_backend.plans import (
    Kernel,
    Target,
    axes_of,
    dense_strides,
    epilogue,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.products import Left, Result, product_kernel

_MOST_SHARES = 16
_READ_PER_WRITTEN = 8
"""A share reads at least this many times as many elements as it gives."""


def share_out_images(function: Function) -> None:
    """A small filter has too few elements to share out, so threads take some images each."""
    g = GraphBuilder(function)
    for node in function.nodes:
        if not isinstance(node, CFilterGradientNode) or node.predicate or node.shares > 1:
            continue
        images, result = node.input.shape[0], node.result
        read = example_of(node.input.size + node.grad.size)
        most = min(read // (_READ_PER_WRITTEN * max(example_of(result.size), 1)), _MOST_SHARES)
        divisors = (
            [] if isinstance(images, Size) else [n for n in range(2, most + 1) if images % n == 0]
        )
        if divisors:
            members: dict[str, Any] = {**node.members, "shares": divisors[-1]}
            parts = g.c_filter_gradient(node.input, node.grad, **members, name=node.name)
            editing.replace(result, g.sum(g.reshape(parts, [divisors[-1], *result.shape]), [0]))


@takes_varying_sizes
def filter_gradient(inst: CFilterGradientInst, target: Target) -> Kernel:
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
        return Kernel("depthwise_gradient", variables)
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
        border=border(sizes, 4, target) if win.padded != win.sizes else None,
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
