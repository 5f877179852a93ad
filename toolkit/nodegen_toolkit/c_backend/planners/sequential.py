"""Plans the kernels that work through one axis in steps: running sums, rankings and transforms."""

import math
from typing import Any

from nodegen_ops import (
    CumProdInst,
    CumSumInst,
    DFTInst,
    LogSoftMaxInst,
    SoftMaxInst,
    TopKGradInst,
    TopKInst,
)
from nodegen_runtime import Buffer, Size
from nodegen_runtime.standard import smaller
from nodegen_toolkit.c_backend.formulas.expressions import conversions
from nodegen_toolkit.c_backend.planners.plans import Kernel, Target, parts, takes_varying_sizes

_BLOCK = 64
"""So many neighbours keep their running totals at once."""
_COMPLEX_BYTES = 16


def _around(buffer: Buffer, axis: int) -> dict[str, Any]:
    """Template variables that show a buffer as [outer, length, inner], around an axis."""
    shape, axis = buffer.shape, axis % buffer.ndim
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return {"outer": outer, "length": shape[axis], "inner": inner, **conversions(buffer.dtype)}


@takes_varying_sizes
def running(inst: CumSumInst | CumProdInst, target: Target) -> Kernel:
    variables = _around(inst.input, inst.axis)
    blocks = parts(variables["inner"], _BLOCK)
    variables |= {
        "is_sum": isinstance(inst, CumSumInst),
        "exclusive": inst.exclusive,
        "reverse": inst.reverse,
        "block": _BLOCK,
        "blocks": blocks,
        "tasks": target.tasks(variables["outer"] * blocks, inst.input.size),
    }
    return Kernel("running", variables)


def scalar_softmax(inst: SoftMaxInst | LogSoftMaxInst, target: Target) -> Kernel:
    variables = _around(inst.input, inst.axis)
    tasks = target.tasks(variables["outer"] * variables["inner"], 16 * inst.input.size)
    is_log = isinstance(inst, LogSoftMaxInst)
    return Kernel("scalar_softmax", variables | {"is_log": is_log, "tasks": tasks})


@takes_varying_sizes
def topk(inst: TopKInst, target: Target) -> Kernel:
    variables = _ranking(inst.src, inst.values, inst.axis, target)
    return Kernel("topk", variables | {"largest": inst.largest})


@takes_varying_sizes
def topk_grad(inst: TopKGradInst, target: Target) -> Kernel:
    return Kernel("topk_grad", _ranking(inst.src_grad, inst.values_grad, inst.axis, target))


def _ranking(whole: Buffer, chosen: Buffer, axis: int, target: Target) -> dict[str, Any]:
    variables = _around(whole, axis)
    rows = variables["outer"] * variables["inner"]
    tasks = target.tasks(rows, whole.size + 16 * chosen.size)
    return variables | {"rows": rows, "k": chosen.shape[axis], "tasks": tasks}


@takes_varying_sizes
def fft(inst: DFTInst, target: Target) -> Kernel:
    variables = _around(inst.input, -2)
    tasks = target.tasks(variables["outer"], 16 * inst.input.size)
    # The transforms have a power of two as their length, which is below four times the input's.
    length = variables["length"]
    is_power = not isinstance(length, Size) and length.bit_count() == 1
    buffers = 3 + 2 * smaller(tasks, target.threads)
    scratch = buffers * (length if is_power else 4 * length) * _COMPLEX_BYTES
    return Kernel("fft", variables | {"inverse": inst.inverse, "tasks": tasks}, scratch=scratch)
