"""Plans the kernels that go through rows once: element-wise loops and normalizations."""

import math

from nodegen_c_ops import CLoopInst
from nodegen_c_reference.scalar import FLOAT32, ScalarProgram
from nodegen_ops import LayerNormalizationInst, LogSoftMaxInst, SoftMaxInst
from nodegen_runtime import Buffer, Instruction
from nodegen_runtime.tooling import same
from nodegen_toolkit.c_backend.formulas.expressions import scalar_lines
from nodegen_toolkit.c_backend.formulas.tracing import FaultyFormula, Tracer, operand, trace
from nodegen_toolkit.c_backend.planners.epilogues import epilogue
from nodegen_toolkit.c_backend.planners.plans import (
    PIECE,
    Kernel,
    Target,
    parts,
    takes_varying_sizes,
)
from nodegen_toolkit.c_backend.planners.sequential import scalar_softmax


@takes_varying_sizes
def loop(inst: CLoopInst, target: Target) -> Kernel:
    return _loop(inst, target, inst.steps)


def compute(inst: Instruction, target: Target) -> Kernel | None:
    """Any instruction that has a `compute`, by itself."""
    if inst.formula is None:
        return None
    tracer, (result, *sources) = Tracer(), inst.operands
    flat = [None, *(operand(index, buffer.dtype) for index, buffer in enumerate(sources))]
    inputs = [field.pick(flat, inst.operand_groups) for field in inst.operand_fields[1:]]
    try:
        traced = trace(tracer, inst.formula, inputs, inst.members, result.dtype)
    except FaultyFormula:
        return None
    return _loop(inst, target, tracer.program(traced))


def _loop(inst: Instruction, target: Target, program: ScalarProgram) -> Kernel:
    result = inst.operands[0]
    body = epilogue(inst, program, range(1, len(inst.operands)), result.shape, first_in_row=0)
    rows, pieces = math.prod(result.shape[: body.split]), parts(body.columns, PIECE)
    if target.is_plain:
        lines = scalar_lines(program, body.formula.inputs)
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
def softmax(inst: SoftMaxInst | LogSoftMaxInst, target: Target) -> Kernel | None:
    is_along_rows = same(math.prod(inst.input.shape[inst.axis :]), inst.input.shape[inst.axis])
    if not is_along_rows or inst.input.dtype != FLOAT32 or target.is_plain:
        return scalar_softmax(inst, target)
    mode = "softmax" if isinstance(inst, SoftMaxInst) else "log softmax"
    return _rows(inst.input, inst.axis, target, mode=mode)


@takes_varying_sizes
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
