"""Plans epilogues: the element-wise formulas that kernels apply to their results, row by row."""

import math
from typing import NamedTuple

from nodegen_c_reference.scalar import ScalarProgram
from nodegen_runtime import Instruction
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.tensor import DType, Shape
from nodegen_toolkit.c_backend.formulas.vectors import Formula, formula
from nodegen_toolkit.c_backend.planners.strides import Axes, axes_of, dense_strides, spread


class Read(NamedTuple):
    """Where a formula finds an operand.

    `rows` turns a row of the result into an offset. An operand that `moves` has an element for each
    column, and any other has one for the whole row.
    """

    operand: int
    dtype: DType
    rows: Axes
    moves: bool


class Epilogue(NamedTuple):
    """A formula over a result, seen as rows of `columns` elements: its axes from `split` on."""

    formula: Formula
    reads: tuple[Read, ...]
    split: int
    columns: int


def epilogue(
    inst: Instruction,
    program: ScalarProgram,
    operands: range,
    shape: Shape,
    sums: DType | None = None,
    *,
    first_in_row: int | None = None,
    is_stored: bool = True,
) -> Epilogue:
    """Plan how a kernel applies a scalar program to each element of a result of that shape.

    The program's inputs are the kernel's sums, if `sums` gives their type, and then the
    instruction's operands whose numbers are in `operands`. A row is the last axis. With
    `first_in_row`, it is as many axes from that one on as each operand crosses with one stride.
    `is_stored` is as in `formula`.
    """
    buffers = [inst.operands[index] for index in operands]
    strides = [spread(b.shape, dense_strides(b.shape), shape) for b in buffers]

    def is_even(split: int) -> bool:
        return all(len(axes_of(shape[split:], each[split:])) < 2 for each in strides)

    split = len(shape) - 1
    if first_in_row is not None:
        split = next(axis for axis in range(first_in_row, len(shape) + 1) if is_even(axis))
    reads = []
    for index, buffer, own in zip(operands, buffers, strides, strict=True):
        moves = not all(same(stride, 0) for stride in own[split:])
        reads.append(Read(index, buffer.dtype, axes_of(shape[:split], own[:split]), moves))
    inputs = ([] if sums is None else [sums]) + [buffer.dtype for buffer in buffers]
    body = formula(program, inputs, is_stored=is_stored)
    return Epilogue(body, tuple(reads), split, math.prod(shape[split:]))
