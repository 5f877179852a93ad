"""Plans matrix products, convolutions and attention: tiles, blocks and the choice of method."""

import math
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from nodegen_c_ops import CAttentionInst, CConvolutionInst, CMatMulInst
from nodegen_c_reference.fused import Strided, flipped
from nodegen_c_reference.scalar import FLOAT32
from nodegen_ops import ConvolutionInst, FullyConnectedInst, MatMulInst
from nodegen_runtime import Instruction, Size, WeightVar, byte_range
from nodegen_runtime.standard import Window, larger, smaller, window
from nodegen_runtime.tooling import Shape, dims_in, example_of, same
from nodegen_toolkit.c_backend.plans import (
    Axes,
    Epilogue,
    Kernel,
    Packing,
    Target,
    Weights,
    axes_of,
    dense_strides,
    epilogue,
    odd,
    parts,
    spread,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.streams import window_kernel
from nodegen_toolkit.c_backend.tracing import Tracer, activated, operand

MatrixProduct: TypeAlias = MatMulInst | FullyConnectedInst | CMatMulInst
Convolution: TypeAlias = ConvolutionInst | CConvolutionInst

DEPTH = 384
"""How far a tile goes along the inner dimension before the next tile has its turn."""
LONGEST_SUM = 1 << 19
"""Past this many terms even sums of stretches drift. The NumPy kernel adds them in float64."""
CACHE_BYTES = 1 << 20
"""The second-level cache. A block of the left side stays in it while the panels pass by."""
MOST_ROWS = 192
ATTENTION_ROWS = 32
ENOUGH_ROWS = 56
"""A panel that serves this many rows has time to fetch the next from main memory."""
_MOST_TAPS = 2048
_TASK_PRODUCTS = 1 << 17
PRODUCTS_PER_WEIGHT = 14
"""A core does this many vector multiplications while one vector arrives from main memory."""


class _Border(NamedTuple):
    """The copy of an input into zeros. A line is the last spatial axis with its channels."""

    lines: int
    line: int
    before: int
    length: int
    axes: list[tuple[int, int, int, int]]
    tasks: int


class _Matrices(NamedTuple):
    """Where each head of an attention operand lies."""

    start: int
    heads: Axes
    row: int
    column: int


def _has_constant_weights(inst: Instruction) -> bool:
    root, start, end = byte_range(inst.operands[2])
    return isinstance(root, WeightVar) and root.is_constant and not dims_in([start, end])


def _width(columns: int, target: Target) -> int:
    """The widest panel that leaves no lone vector over, whose tiles would wait for loads."""
    if isinstance(columns, Size):
        return target.widest * target.lanes
    vectors, widest = parts(columns, target.lanes), target.widest
    if vectors > widest > 2 and vectors % widest == 1 and vectors % (widest - 1) != 1:
        widest -= 1
    return min(vectors, widest) * target.lanes


def _finish(inst: MatrixProduct | Convolution) -> Epilogue:
    """The formula of one of this backend's products, or the bias and activation of another."""
    shape = inst.operands[0].shape
    if isinstance(inst, CMatMulInst | CConvolutionInst):
        return epilogue(inst, inst.steps, range(3, len(inst.operands)), shape)
    tracer, sums, reads = Tracer(), operand(0), range(0)
    if not isinstance(inst, MatMulInst) and inst.bias is not None:
        sums, reads = tracer.add(sums, operand(1)), range(3, 4)
    return epilogue(inst, tracer.program(activated(tracer, sums, inst)), reads, shape)


def _product(
    inst: MatrixProduct | Convolution, target: Target, right: Packing, row_floats: int, **plan: Any
) -> Kernel:
    """Complete a `struct product`. Each row brings `row_floats` of the left side into cache."""
    batches, m, run = plan["batches"], plan["m"], plan["run"]
    products = batches * larger(m, 6) * right.k * right.n
    cached_rows = CACHE_BYTES * 2 // 5 // (4 * max(example_of(row_floats), 1))
    plan |= {
        "right": right,
        "threads": larger(smaller(products // _TASK_PRODUCTS, target.threads), 1),
        "most_rows": min(max(cached_rows, ENOUGH_ROWS), MOST_ROWS),
        "enough_rows": ENOUGH_ROWS,
        "runs_at_once": larger(DEPTH // larger(run, 1), 1),
        "run_at_once": parts(run, larger(parts(run, DEPTH), 1)),
        "epilogue": _finish(inst),
    }
    weights = Weights("pack_matrices", right, right.size)
    return Kernel("product", plan, weights if _has_constant_weights(inst) else None)


@takes_varying_sizes
def matmul(inst: MatrixProduct, target: Target) -> Kernel | None:
    if inst.result.dtype != FLOAT32:
        return None
    result, lhs, rhs = (buffer.shape for buffer in inst.operands[:3])
    flip_left, flip_right = (inst.members.get(f"transpose_{s}", False) for s in ("lhs", "rhs"))
    k, n = flipped(rhs, flip_right)[-2:]
    if k > LONGEST_SUM:
        return None
    matrices = math.prod(rhs[:-2])
    if same(matrices, 1) and not flip_left:
        result, lhs, rhs = (math.prod(result[:-1]), n), (math.prod(lhs[:-1]), k), rhs[-2:]
    *batch, m, _ = result
    row_stride, step = flipped(dense_strides(lhs), flip_left)[-2:]
    k_stride, n_stride = flipped(dense_strides(rhs), flip_right)[-2:]
    return _product(
        inst,
        target,
        Packing(matrices, k, n, k_stride, n_stride, _width(n, target)),
        k,
        batches=math.prod(batch),
        m=m,
        left_batches=axes_of(batch, spread(lhs[:-2], dense_strides(lhs)[:-2], batch)),
        left_rows=axes_of([m], [row_stride]),
        right_batches=axes_of(batch, spread(rhs[:-2], dense_strides(rhs[:-2]), batch)),
        offsets=[0],
        run=k,
        step=step,
        batch_rows=m,
        batch_columns=0,
        border=None,
    )


@takes_varying_sizes
def convolution(inst: Convolution, target: Target) -> Kernel | None:
    is_channels_first = isinstance(inst, ConvolutionInst) and inst.layout == "NCHW"
    if is_channels_first or inst.operands[0].dtype != FLOAT32:
        return None
    images, *sizes, channels = inst.operands[1].shape
    outputs, *kernels, depth = inst.operands[2].shape
    win = window(tuple(sizes), tuple(kernels), inst.strides, inst.pads, inst.dilations)
    taps, group = math.prod(kernels), inst.group
    if taps * depth > LONGEST_SUM or taps > _MOST_TAPS:
        return None
    if 1 < group == channels == outputs:
        packing = Packing(1, taps, channels, 1, taps, parts(channels, target.lanes) * target.lanes)
        kernel = window_kernel(inst, target, win, "weighted sum", _finish(inst))
        kernel.variables["width"] = packing.width
        if not _has_constant_weights(inst):
            kernel.variables["unpacked"] = packing
            return kernel
        return kernel._replace(weights=Weights("pack_matrices", packing, packing.size))
    if (faster := _winograd(inst, target, win)) is not None:
        return faster
    image_stride, *strides, _ = dense_strides((images, *win.padded, channels))
    # Along the last axis, a window's elements lie side by side with all their channels.
    is_joined = group == 1 and win.dilations[-1] == 1
    reaches = [
        [tap * dilation * stride for tap in range(kernel)]
        for kernel, dilation, stride in zip(kernels, win.dilations, strides, strict=True)
    ]
    moves = [move * stride for move, stride in zip(win.strides, strides, strict=True)]
    k, n = taps * depth, outputs // group
    return _product(
        inst,
        target,
        Packing(group, k, n, 1, k, _width(n, target)),
        depth * min(taps, 2 * math.prod(win.strides)),
        batches=group,
        m=images * math.prod(win.counts),
        left_batches=axes_of([group], [depth]),
        left_rows=axes_of([images, *win.counts], [image_stride, *moves]),
        right_batches=axes_of([group], [1]),
        offsets=[sum(each) for each in product(*reaches[: len(reaches) - is_joined])],
        run=depth * kernels[-1] if is_joined else depth,
        step=1,
        batch_rows=0,
        batch_columns=n,
        border=_border(inst.operands[1].shape, win, target),
    )


def _border(shape: Shape, win: Window, target: Target) -> _Border | None:
    if win.padded == win.sizes:
        return None
    channels, padded = shape[-1], (shape[0], *win.padded)
    axes = list(zip(shape, (0, *win.before), padded, dense_strides(shape), strict=False))[:-1]
    lines, line = math.prod(padded[:-1]), padded[-1] * channels
    tasks = target.tasks(lines, lines * line)
    return _Border(lines, line, win.before[-1] * channels, shape[-2] * channels, axes, tasks)


def _winograd(inst: Convolution, target: Target, win: Window) -> Kernel | None:
    """Larger patches need fewer multiplications, but more weights have to come from memory."""
    shapes: list[Shape] = [buffer.shape for buffer in inst.operands]
    images, channels, outputs = shapes[1][0], shapes[1][-1], shapes[0][-1]
    is_plain = win.kernels == (3, 3) and win.strides == win.dilations == (1, 1) and inst.group == 1
    if not is_plain or channels % target.lanes or not _has_constant_weights(inst):
        return None

    def patches(size: int) -> int:
        return images * parts(win.counts[0], size) * parts(win.counts[1], size)

    def cost(size: int) -> float:
        count = example_of(patches(size))
        if size == 1:
            return 9 * max(count, PRODUCTS_PER_WEIGHT)
        transforms = count * (16 / channels + 16 / outputs)
        return (size + 2) ** 2 * (max(count, 2 * PRODUCTS_PER_WEIGHT) + transforms)

    size = min((1, 2, 4), key=cost)
    if size == 1:
        return None
    width, points = _width(outputs, target), (size + 2) ** 2
    # A block's transforms leave room in the cache for the weights, unless those cannot stay anyway.
    weights_stay = 4 * points * channels * outputs < CACHE_BYTES
    room = CACHE_BYTES // 2 if weights_stay else CACHE_BYTES
    most_rows = max(room // (4 * points * (channels + width)), ENOUGH_ROWS // 2)
    panels = parts(outputs, width)
    layout = {"size": size, "channels": channels, "outputs": outputs, "width": width}
    plan = layout | {
        "threads": target.threads,
        "images": images,
        "in_height": win.sizes[0],
        "in_width": win.sizes[1],
        "out_height": win.counts[0],
        "out_width": win.counts[1],
        "top": win.before[0],
        "left": win.before[1],
    }
    weights = Weights("pack_winograd", tuple(layout.values()), points * channels * panels * width)
    blocks = {"patches": patches(size), "most_rows": most_rows, "panels": panels}
    return Kernel("winograd", {"plan": plan, "epilogue": _finish(inst), **blocks}, weights)


@takes_varying_sizes
def attention(inst: CAttentionInst, target: Target) -> Kernel | None:
    query, key, value = map(Strided.of, (inst.query_view, inst.key_view, inst.value_view))
    stored = inst.result.shape
    places = [inst.perm.index(axis) for axis in range(len(stored))]
    shape = tuple(stored[place] for place in places)
    result = Strided(0, shape, tuple(dense_strides(stored)[place] for place in places))
    *batch, queries, _ = shape

    def matrices(view: Strided) -> _Matrices:
        heads = axes_of(batch, spread(view.shape[:-2], view.strides[:-2], batch))
        return _Matrices(view.start, heads, *view.strides[-2:])

    def packing(view: Strided) -> Packing:
        k, n = view.shape[-2:]
        return Packing(1, k, n, view.strides[-2], view.strides[-1], _width(n, target))

    keys, values, heads = packing(key), packing(value), math.prod(batch)
    scores = epilogue(inst, inst.steps, range(4, len(inst.operands)), (*batch, queries, keys.n))
    is_shared = all(same(view.shape[-3:-2], (1,)) for view in (key, value))
    variables = {
        "query": matrices(query),
        "key": matrices(key),
        "value": matrices(value),
        "result": matrices(result),
        "keys": keys,
        "values": values,
        "heads": heads,
        "sharing": batch[-1] if is_shared else 1,
        "queries": queries,
        "most_rows": ATTENTION_ROWS,
        "key_floats": parts(keys.size, 16) * 16,
        "value_floats": parts(values.size, 16) * 16,
        "score_stride": odd(parts(keys.n, 16)) * 16,
        "sum_stride": parts(values.n, 16) * 16,
        "scale": inst.scale,
        "scores": scores,
        "weights": inst.weight_steps.steps,
    }
    return Kernel("attention", variables)
