"""Plans the kernels that go through rows once: element-wise loops and normalizations."""

import math

from nodegen_c_ops import CLoopInst
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_ops import LayerNormalizationInst, LogSoftMaxInst, SoftMaxInst
from nodegen_runtime import Buffer, Instruction
from nodegen_runtime.formulas.terms import FLOAT32
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.c_backend.formulas.composing import term_in_c
from nodegen_toolkit.c_backend.formulas.expressions import scalar_lines
from nodegen_toolkit.c_backend.formulas.simplifying import simplified
from nodegen_toolkit.c_backend.planners.epilogues import epilogue
from nodegen_toolkit.c_backend.planners.plans import (
    PIECE,
    Kernel,
    Target,
    parts,
    takes_no_halves,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.planners.sequential import scalar_softmax


@takes_varying_sizes
def loop(inst: CLoopInst, target: Target) -> Kernel:
    return _loop(inst, target, inst.steps)


def compute(inst: Instruction, target: Target) -> Kernel | None:
    """Plan an unfused instruction by its `compute` formula, if it has one."""
    if inst.formula is None:
        return None
    result, *entries = [each.read(inst) for each in inst.operand_fields]
    dtypes = [entry and entry.dtype for entry in entries]
    term = term_in_c(inst.formula, dtypes, inst.members, result.dtype)
    return None if term is None else _loop(inst, target, ScalarProgram.of(term))


def _loop(inst: Instruction, target: Target, program: ScalarProgram) -> Kernel:
    result = inst.operands[0]
    body = epilogue(inst, program, range(1, len(inst.operands)), result.shape, first_in_row=0)
    rows, pieces = math.prod(result.shape[: body.split]), parts(body.columns, PIECE)
    if target.is_plain:
        lines = scalar_lines(simplified(program.term_for(body.formula.inputs)))
        return Kernel("scalar_loop", {"epilogue": body, "rows": rows, "lines": lines})
    variables = {
        "epilogue": body,
        "rows": rows,
        "piece": PIECE,
        "pieces": pieces,
        "tasks": target.tasks(rows * pieces, result.size),
    }
    return Kernel("loop", variables)


@takes_varying_sizes
@takes_no_halves
def softmax(inst: SoftMaxInst | LogSoftMaxInst, target: Target) -> Kernel | None:
    is_along_rows = same(math.prod(inst.input.shape[inst.axis :]), inst.input.shape[inst.axis])
    if not is_along_rows or inst.input.dtype != FLOAT32 or target.is_plain:
        return scalar_softmax(inst, target)
    mode = "softmax" if isinstance(inst, SoftMaxInst) else "log softmax"
    return _rows(inst.input, inst.axis, target, mode=mode)


@takes_varying_sizes
@takes_no_halves
def layer_normalization(inst: LayerNormalizationInst, target: Target) -> Kernel | None:
    settings = {"has_bias": inst.bias is not None, "epsilon": inst.epsilon}
    return _rows(inst.input, inst.axis, target, mode="layer normalization", **settings)


def _rows(input: Buffer, axis: int, target: Target, **settings: object) -> Kernel | None:
    if input.dtype != FLOAT32:
        return None
    length = math.prod(input.shape[axis:])
    rows = input.size // length
    tasks = target.tasks(rows, 2 * input.size)
    return Kernel("rows", {"length": length, "rows": rows, "tasks": tasks, **settings})
