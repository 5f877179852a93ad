"""The gradient of a convolution's filter: a product whose sums run over the images' pixels."""

import math

from nodegen_c_ops import CFilterGradientInst
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_toolkit.c_backend.planners.convolutions import Geometry, border, strides_of
from nodegen_toolkit.c_backend.planners.epilogues import epilogue
from nodegen_toolkit.c_backend.planners.factors import FLOATS, Matrices
from nodegen_toolkit.c_backend.planners.plans import Kernel, Target, takes_varying_sizes
from nodegen_toolkit.c_backend.planners.products import Left, Result, product_kernel
from nodegen_toolkit.c_backend.planners.strides import axes_of, dense_strides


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
