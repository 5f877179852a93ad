"""Plans matrix products, and what all products share: their tiles, blocks and epilogues."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from nodegen_c_ops import CConvolutionInst, CMatMulInst
from nodegen_c_reference.fused import flipped, sums_dtype
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import ConvolutionInst, FullyConnectedInst, MatMulInst
from nodegen_runtime import Buffer, Size, WeightVar, byte_range
from nodegen_runtime.formulas.terms import FLOAT32, Terms
from nodegen_runtime.sizes.holders import dims_in, same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.standard import larger, smaller
from nodegen_toolkit.c_backend.formulas.composing import activated
from nodegen_toolkit.c_backend.packing import bytes_of
from nodegen_toolkit.c_backend.planners.epilogues import Epilogue, epilogue
from nodegen_toolkit.c_backend.planners.factors import (
    BFLOAT16_PAIRS,
    BYTE_FOURS,
    FLOATS,
    WIDENED_PAIRS,
    Factors,
    Matrices,
    factors_for,
    packing,
)
from nodegen_toolkit.c_backend.planners.plans import (
    Kernel,
    Target,
    Weights,
    in_lines,
    odd,
    parts,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.planners.strides import Axes, axes_of, dense_strides, spread

MatrixProduct: TypeAlias = MatMulInst | FullyConnectedInst | CMatMulInst
Convolution: TypeAlias = ConvolutionInst | CConvolutionInst

DEPTH = 384
"""How many steps a tile goes along the inner dimension before the next tile has its turn."""
CACHE_BYTES = 1 << 20
"""The second-level cache. A block of the left side stays in it while the panels pass by."""
MOST_ROWS = 192
ENOUGH_ROWS = 56
"""A panel that serves this many rows has time to fetch the next from main memory."""
LEVELS_IN_A_WORD = 8
_FEWEST_MATRIX_ROWS = 5
_MATRIX_STEPS = range(10, 8192)
"""The lengths of sum that suit AMX, whose copy of the rows must pay and stay in the cache."""
_MATRIX_ROWS = 4
"""AMX needs this many times ENOUGH_ROWS, since it is faster."""
_SHORT_SUM = 64
_TASK_PRODUCTS = 1 << 17
_WIDEST_IN_PLACE = 256
"""Rows of the right side that lie further apart than this would fall into few sets of the cache."""


class Padding(NamedTuple):
    """How to copy an input into a padded one, in bytes.

    A line is the last spatial axis with its channels. The copy has `lines` of `line` bytes, in
    which `length` bytes of the input follow `before` bytes of pads. `axes` has the size, the pads
    before, the padded size and the stride of each outer axis. `pad` is the operand that has the
    byte to fill with, if that is not zero.
    """

    lines: int
    line: int
    before: int
    length: int
    axes: list[tuple[int, int, int, int]]
    tasks: int
    pad: int | None = None


class Left(NamedTuple):
    """Where the elements of a product's left side lie.

    A row is some runs, each of `run` elements that are `step` apart. `batches`, `rows` and `runs`
    give their offsets. Each row brings `cached` new elements into the cache.
    """

    batches: Axes
    rows: Axes
    runs: Axes
    run: int
    step: int
    cached: int
    padding: Padding | None = None


class Result(NamedTuple):
    """`batches` of `m` rows. `abreast` of them lie side by side, and then the next follow."""

    batches: int
    m: int
    abreast: int = 1


def is_constant(buffer: Buffer) -> bool:
    root, start, end = byte_range(buffer)
    return isinstance(root, WeightVar) and root.is_constant and not dims_in([start, end])


def panel_width(columns: int, target: Target) -> int:
    """The widest panel that leaves no lone vector over, whose tiles would wait for loads."""
    if isinstance(columns, Size):
        return target.widest * target.lanes
    vectors, widest = parts(columns, target.lanes), target.widest
    if vectors > widest > 2 and vectors % widest == 1 and vectors % (widest - 1) != 1:
        widest -= 1
    return min(vectors, widest) * target.lanes


def epilogue_of(inst: MatrixProduct | Convolution) -> Epilogue:
    """The formula of one of this backend's products, or the bias and activation of another."""
    shape, dtype = inst.operands[0].shape, sums_dtype(inst.operands[1].dtype)
    if isinstance(inst, CMatMulInst | CConvolutionInst):
        return epilogue(inst, inst.steps, range(3, 3 + len(inst.arguments)), shape, dtype)
    terms, reads = Terms(), range(0)
    sums = terms.input(0, dtype)
    if not isinstance(inst, MatMulInst) and inst.bias is not None:
        sums, reads = terms.apply("add", sums, terms.input(1, dtype)), range(3, 4)
    return epilogue(inst, ScalarProgram.of(activated(terms, sums, inst)), reads, shape, dtype)


def factors_of(inst: MatrixProduct | Convolution) -> Factors | None:
    """The kind of product. A standard instruction has one only in float32."""
    left, right = (buffer.dtype for buffer in inst.operands[1:3])
    is_own = isinstance(inst, CMatMulInst | CConvolutionInst)
    return factors_for(left, right) if is_own or left == FLOAT32 else None


def product_kernel(
    operands: Sequence[Buffer],
    target: Target,
    factors: Factors,
    left: Left,
    right: Matrices,
    *,
    right_batches: Axes,
    result: Result,
    ending: Epilogue,
    block: int = 0,
) -> Kernel:
    """Choose a product's blocks, threads and scratch memory, for product.c.j2.

    With a `block` size, the right side is levels, and the last two operands are their scales and
    zero points.
    """
    # A right side of float32 is there to be rounded, but bfloat16 tensors count as they are.
    keeps_subnormals = factors == BFLOAT16_PAIRS and operands[2].dtype != FLOAT32
    if keeps_subnormals and any(map(_has_subnormal, filter(is_constant, operands[1:3]))):
        factors, keeps_subnormals = WIDENED_PAIRS, False
    searched = [each for each in (1, 2) if keeps_subnormals and not is_constant(operands[each])]
    item, runs = operands[1].dtype.itemsize, math.prod(size for size, _ in left.runs)
    width, steps = panel_width(right.n, target), parts(left.run, factors.group)
    layout = packing(factors, right, operands[2].dtype, width, runs, left.run)._replace(block=block)
    sources = (2, len(operands) - 2, len(operands) - 1) if block else (2,)
    is_packed_once = all(is_constant(operands[index]) for index in sources)
    products = result.batches * larger(result.m, 6) * right.k * right.n
    cached_rows = CACHE_BYTES * 2 // 5 // (item * max(example_of(left.cached), 1))
    # A short sum makes little work of each row, so a task needs more of them.
    most_rows = MOST_ROWS * min(max(_SHORT_SUM // max(example_of(runs * steps), 1), 1), 4)
    depth = DEPTH // factors.group if block else DEPTH
    suits_matrix_unit = is_for_matrix_unit(target, factors, result.m, runs * steps)
    enough_rows = ENOUGH_ROWS * (_MATRIX_ROWS if suits_matrix_unit else 1)
    most_rows = min(max(cached_rows, ENOUGH_ROWS), most_rows)
    runs_at_once = larger(depth // larger(steps, 1), 1)
    reads_in_place = factors == FLOATS and not is_packed_once and _suits_tiles(right, target)
    space_bytes = _space_bytes(
        most_rows if isinstance(result.m, Size) else min(result.m, most_rows),
        width,
        widened_rows=runs_at_once * steps * factors.group if block else 0,
        gathered_steps=runs * steps if suits_matrix_unit else 0,
    )
    packed_bytes = 0 if is_packed_once or reads_in_place else layout.nbytes
    tiles_bytes = target.threads * space_bytes + in_lines(8 * runs) + in_lines(packed_bytes)
    # The last step of a run of bytes may read three more, which meet weights of zero.
    padded_bytes = left.padding.lines * left.padding.line + 3 if left.padding else 0
    variables = {
        "factors": factors,
        "suits_matrix_unit": suits_matrix_unit,
        "widened": FLOATS if block else None,
        "searched": {each: operands[each].size for each in searched},
        "right": layout,
        "sources": sources,
        "reads_in_place": reads_in_place,
        "right_batches": right_batches,
        "left": left,
        "item": item,
        "runs": runs,
        "steps": steps,
        "result": result,
        "threads": larger(smaller(products // _TASK_PRODUCTS, target.threads), 1),
        "most_rows": most_rows,
        "enough_rows": enough_rows,
        "runs_at_once": runs_at_once,
        "run_at_once": parts(steps, larger(parts(steps, depth), 1)),
        "epilogue": ending,
        "tiles_bytes": tiles_bytes,
    }
    weights = Weights(factors.name, "pack_matrices", layout, layout.nbytes, sources)
    others = [FLOATS] if block else [WIDENED_PAIRS] if searched else []
    used = tuple(each.name for each in (factors, *others))
    return Kernel(
        "product", variables, weights if is_packed_once else None, used, tiles_bytes + padded_bytes
    )


def _has_subnormal(constant: Buffer) -> bool:
    """Whether a constant of bfloat16 holds a subnormal number."""
    magnitudes = bytes_of(constant)[: constant.nbytes].view(np.uint16) & 0x7FFF
    return bool(((magnitudes > 0) & (magnitudes < 0x80)).any())


def _space_bytes(rows: int, width: int, *, widened_rows: int, gathered_steps: int) -> int:
    """The most that a `struct product_space` of `product.c` takes, on either kind of unit."""
    rows = parts(rows, 16) * 16
    on_vectors = 4 * width * (2 * rows + widened_rows)
    on_matrix_unit = rows * odd(parts(gathered_steps, 16)) * 64
    return 64 + in_lines(8 * rows + larger(on_vectors, on_matrix_unit))


def is_for_matrix_unit(target: Target, factors: Factors, rows: int, steps: int) -> bool:
    if not target.has_matrix_unit or factors not in (BYTE_FOURS, BFLOAT16_PAIRS):
        return False
    return example_of(rows) >= _FEWEST_MATRIX_ROWS and example_of(steps) in _MATRIX_STEPS


def _suits_tiles(right: Matrices, target: Target) -> bool:
    """Whether tiles can read the right side as it lies, with no packing."""
    is_whole = same(right.n_stride, 1) and same(right.n % target.lanes, 0)
    return is_whole and example_of(right.k_stride) <= _WIDEST_IN_PLACE


def run_of_levels(k: int, block: int) -> int | None:
    """The longest run of whole steps that stays within a block, if all runs can be alike."""
    lengths = range(DEPTH, 0, -LEVELS_IN_A_WORD)
    return next((length for length in lengths if math.gcd(k, block) % length == 0), None)


@takes_varying_sizes
def matmul(inst: MatrixProduct, target: Target) -> Kernel | None:
    factors = factors_of(inst)
    result, lhs, rhs = (buffer.shape for buffer in inst.operands[:3])
    flip_left, flip_right = (inst.members.get(f"transpose_{s}", False) for s in ("lhs", "rhs"))
    (k, n), block = flipped(rhs, flip_right)[-2:], inst.members.get("block_size", 0)
    run = run_of_levels(k, block) if block else k
    if factors is None or run is None or (flip_left and factors.group > 1):
        return None
    matrices = math.prod(rhs[:-2])
    if same(matrices, 1) and not flip_left:
        result, lhs, rhs = (math.prod(result[:-1]), n), (math.prod(lhs[:-1]), k), rhs[-2:]
    *batch, m, _ = result
    row_stride, step = flipped(dense_strides(lhs), flip_left)[-2:]
    left = Left(
        batches=axes_of(batch, spread(lhs[:-2], dense_strides(lhs)[:-2], batch)),
        rows=axes_of([m], [row_stride]),
        runs=axes_of([k // run], [run]) if block else (),
        run=run,
        step=step,
        cached=k,
    )
    if not same(run % factors.group, 0):
        if factors != BYTE_FOURS:
            return None
        # The last step reads past the end, for which a copy has room.
        size = inst.operands[1].nbytes
        left = left._replace(padding=Padding(1, size, 0, size, [], 1))
    return product_kernel(
        inst.operands,
        target,
        factors,
        left,
        Matrices(matrices, k, n, *flipped(dense_strides(rhs), flip_right)[-2:]),
        right_batches=axes_of(batch, spread(rhs[:-2], dense_strides(rhs[:-2]), batch)),
        result=Result(math.prod(batch), m),
        ending=epilogue_of(inst),
        block=block,
    )
