"""Plans sums, means, maxima and minima over any axes, of a tensor or of a formula's values."""

import math
from collections.abc import Sequence

import numpy as np

from nodegen_c_ops import CReduceInst
from nodegen_c_reference.fused import REDUCTION_OF_MODE
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import (
    BatchedReduceAddInst,
    BatchedReduceMaxInst,
    BatchedReduceMeanInst,
    BatchedReduceMinInst,
)
from nodegen_runtime import Instruction
from nodegen_runtime.formulas.terms import FLOAT64, TRUTH, Terms, identity
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.standard import larger, smaller
from nodegen_runtime.tensor import FLOAT, DType, Shape, working_dtype
from nodegen_toolkit.c_backend.formulas.vectors import Formula, formula
from nodegen_toolkit.c_backend.planners.epilogues import epilogue
from nodegen_toolkit.c_backend.planners.plans import (
    PIECE,
    Kernel,
    Target,
    parts,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.planners.strides import axes_of, dense_strides

Reduction = (
    BatchedReduceAddInst | BatchedReduceMeanInst | BatchedReduceMaxInst | BatchedReduceMinInst
)
_MODES = {kind: mode for mode, kind in REDUCTION_OF_MODE.items()}
_PRIMITIVES = {"sum": "add", "mean": "add", "max": "maximum", "min": "minimum"}
_VECTORS = 4
"""How many vectors of neighbouring results are worked out together."""
_MOST_PARTS = 32
"""Few results are each worked out in parts. Their count ignores the threads, so sums repeat."""
_PART_ELEMENTS, _PART_ROWS = 16384, 64


@takes_varying_sizes
def reduction(inst: Reduction, target: Target) -> Kernel:
    return _kernel(inst, target, _MODES[type(inst)], ScalarProgram(), inst.input.shape, inst.axes)


@takes_varying_sizes
def fused_reduction(inst: CReduceInst, target: Target) -> Kernel:
    return _kernel(inst, target, inst.mode, inst.steps, inst.shape, inst.axes)


def _kernel(
    inst: Instruction,
    target: Target,
    mode: str,
    steps: ScalarProgram,
    shape: Shape,
    axes: Sequence[int],
) -> Kernel:
    """Reduce the values of `steps`, which have that shape, over `axes`.

    They are seen as rows. Either each row is reduced to one value, or its columns are neighbouring
    results and rows are combined with each other.
    """
    result, *arguments = inst.operands
    is_wide = mode in ("sum", "mean") and result.dtype in FLOAT
    total = FLOAT64 if is_wide else working_dtype(result.dtype)
    values = steps.term_for([each.dtype for each in arguments])
    program = ScalarProgram.of(Terms().cast(values, total))

    gone = {axis % len(shape) for axis in axes}
    # A row has the last axes, for as long as they are all reduced or all kept.
    long = [axis for axis, size in enumerate(shape) if not same(size, 1)]
    reduces_rows = bool(long) and long[-1] in gone
    first = max((axis + 1 for axis in long if (axis in gone) != reduces_rows), default=0)
    operands = range(1, len(inst.operands))
    terms = epilogue(inst, program, operands, shape, first_in_row=first, is_stored=False)
    leading = shape[: terms.split]

    def row_axes(*, are_gone: bool) -> tuple[tuple[int, int], ...]:
        picked = [axis for axis in range(len(leading)) if (axis in gone) == are_gone]
        return axes_of([leading[a] for a in picked], [dense_strides(leading)[a] for a in picked])

    kept, reduced = row_axes(are_gone=False), row_axes(are_gone=True)
    kept_rows, rows = (math.prod(size for size, _ in each) for each in (kept, reduced))
    pieces = parts(terms.columns, PIECE) if reduces_rows else 1
    blocks = 1 if reduces_rows else parts(terms.columns, _VECTORS * target.lanes)
    most = rows * pieces if reduces_rows else rows // _PART_ROWS
    worthwhile = smaller(most, rows * terms.columns // _PART_ELEMENTS)
    shares = larger(smaller(worthwhile, _MOST_PARTS // larger(kept_rows, 1)), 1)
    variables = {
        "mode": mode,
        "epilogue": terms,
        "start": np.array(identity("sum" if mode == "mean" else mode, total), total),
        "combine": _combination(_PRIMITIVES[mode], total),
        "ending": _ending(total, result.dtype, is_mean=mode == "mean"),
        "count": math.prod(shape[axis] for axis in gone),
        "reduces_rows": reduces_rows,
        "kept": kept,
        "kept_rows": kept_rows,
        "reduced": reduced,
        "rows": rows,
        "piece": PIECE,
        "pieces": pieces,
        "vectors": _VECTORS,
        "blocks": blocks,
        "shares": shares,
        "results": result.size,
        "tasks": target.tasks(kept_rows * shares * blocks, math.prod(shape)),
    }
    return Kernel(
        "reduce", variables, scratch=0 if same(shares, 1) else shares * result.size * total.itemsize
    )


def _combination(primitive: str, dtype: DType) -> Formula:
    """The formula that joins two partial totals."""
    if dtype == TRUTH:
        primitive = "logical_or" if primitive == "maximum" else "logical_and"
    terms = Terms()
    both = terms.apply(primitive, terms.input(0, dtype), terms.input(1, dtype))
    return formula(ScalarProgram.of(both), [dtype, dtype])


def _ending(total: DType, result: DType, *, is_mean: bool) -> Formula:
    """The result, from the total and the count."""
    terms = Terms()
    value = terms.input(0, total)
    if is_mean:
        value = terms.apply("div", value, terms.input(1, FLOAT64))
    return formula(ScalarProgram.of(terms.cast(value, result)), [total, FLOAT64])
