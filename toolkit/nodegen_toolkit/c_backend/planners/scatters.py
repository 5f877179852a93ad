"""Plans the kernels that write or combine slices at indices."""

import math
from typing import Any

from nodegen_ops import GatherGradInst, IndexReduceInst, ScatterDataInst
from nodegen_runtime import Buffer
from nodegen_runtime.tensor import Shape, is_real
from nodegen_toolkit.c_backend.formulas.expressions import conversions, ctype
from nodegen_toolkit.c_backend.planners.plans import Kernel, Target, parts, takes_varying_sizes

_BLOCK = 256
"""So many elements of a slice keep their totals at once."""


@takes_varying_sizes
def scatter_data(inst: ScatterDataInst, target: Target) -> Kernel:
    *picks, k = inst.indices.shape
    adding = "any" if inst.data.dtype.kind == "b" else "sum"
    mode = adding if inst.cumulative else "last"
    settings = {"table": 0, "indices": 1, "updates": 2, "start": "kept", "mode": mode}
    return _scatter(inst.data, inst.indices, (0, int(k)), tuple(picks), target, settings)


@takes_varying_sizes
def gather_grad(inst: GatherGradInst, target: Target) -> Kernel:
    axis = inst.axis % inst.data_grad.ndim
    settings = {"table": 2, "indices": 0, "updates": 1, "start": "zeros", "mode": "sum"}
    axes = (axis, axis + 1)
    return _scatter(inst.data_grad, inst.indices, axes, inst.indices.shape, target, settings)


@takes_varying_sizes
def index_reduce(inst: IndexReduceInst, target: Target) -> Kernel:
    settings = {"table": 0, "indices": 2, "updates": 3, "start": "copied", "mode": inst.reduction}
    return _scatter(inst.result, inst.indices, (0, 1), inst.indices.shape, target, settings)


def _scatter(
    table: Buffer,
    indices: Buffer,
    axes: tuple[int, int],
    picks: Shape,
    target: Target,
    settings: dict[str, Any],
) -> Kernel:
    """The plan of scatter.c.j2. Each of the `picks` has an index for each axis in `range(*axes)`.

    `settings` gives the numbers of the operands `table`, `indices` and `updates`, and the `mode` of
    combining. Its `start` says whether the table is first "kept", set to "zeros" or "copied" from
    operand 1.
    """
    first, end = axes
    outer, width = math.prod(table.shape[:first]), math.prod(table.shape[end:])
    count, rows, blocks = math.prod(picks), math.prod(table.shape[first:end]), parts(width, _BLOCK)
    variables = {
        "index_type": ctype(indices.dtype),
        "is_real": is_real(table.dtype),
        "nbytes": table.nbytes,
        "outer": outer,
        "limits": table.shape[first:end],
        "rows": rows,
        "width": width,
        "picks": count,
        "block": _BLOCK,
        "blocks": blocks,
        "start_tasks": target.tasks(table.size, table.size),
        "tasks": target.tasks(outer * count * blocks, outer * count * width),
    }
    return Kernel(
        "scatter", variables | settings | conversions(table.dtype), scratch=8 * (2 * count + rows)
    )
