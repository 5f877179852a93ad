"""What the planners of all kernels share: the machine, index arithmetic and epilogues."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from nodegen_c_reference.scalar import ScalarProgram
from nodegen_runtime import Instruction, Size
from nodegen_runtime.opdef import DType
from nodegen_runtime.standard import larger, smaller
from nodegen_runtime.tooling import Shape, same
from nodegen_toolkit.c_backend.formulas.vectors import Formula, formula

Axes: TypeAlias = tuple[tuple[int, int], ...]
"""Sizes and strides, outermost first, that turn a flat index into an offset."""

PIECE = 4096
"""A long row is shared out in pieces of this many elements."""
_CACHE_LINE = 64
_TASK_ELEMENTS = 8192
"""Less work than this is not worth handing to another thread."""
_FUNCTIONS = {"floor_div": "floor_quotient", "max": "greatest", "min": "least"}
Planner = TypeVar("Planner", bound=Callable[..., object])


def takes_varying_sizes(planner: Planner) -> Planner:
    """Marks a planner whose kernels take sizes as arguments. Others are given plain integers."""
    vars(planner)["takes_varying_sizes"] = True
    return planner


class Target(NamedTuple):
    """`lanes` floats fit a vector, and a tile of sums is at most `widest` vectors wide.

    `dims` has the names of the program's Dims, in the order in which kernels get their sizes.
    """

    lanes: int
    widest: int
    threads: int
    dims: tuple[str, ...] = ()
    has_matrix_unit: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether kernels do without vectors."""
        return self.lanes == 1

    def tasks(self, pieces: int, elements: int) -> int:
        """Into how many tasks to group the pieces of a job that is bound by memory."""
        worthwhile = smaller(smaller(pieces, elements // _TASK_ELEMENTS), 8 * self.threads)
        return larger(worthwhile, 1)

    def text(self, value: object) -> str:
        """For C. The Dims in a size are the variables `size0`, `size1` and so on."""
        if not isinstance(value, Size):
            return str(value)
        return f"({value.text(lambda atom: self._atom_text(atom.kind, atom.operands))})"

    def _atom_text(self, kind: str, operands: tuple[Any, ...]) -> str:
        if kind == "dim":
            return f"size{self.dims.index(operands[0])}"
        return f"{_FUNCTIONS[kind]}({', '.join(map(self.text, operands))})"


class Weights(NamedTuple):
    """How to lay out some constant operands once: by which factors, function and plan."""

    factors: str
    function: str
    plan: tuple[int, ...]
    nbytes: int
    operands: tuple[int, ...] = (2,)
    replaces_operands: bool = True
    """False if the kernel may also read them as they are."""


class Kernel(NamedTuple):
    """A template and its variables. The C function takes the operands, then packed weights.

    `factors` names those whose tiles or packing it uses. `scratch` counts the bytes that it needs
    beside its operands.
    """

    template: str
    variables: dict[str, Any]
    weights: Weights | None = None
    factors: tuple[str, ...] = ()
    scratch: int = 0


class Read(NamedTuple):
    """How a formula finds an operand: by the result's row, and by its column if it `moves`."""

    operand: int
    dtype: DType
    rows: Axes
    moves: bool


class Epilogue(NamedTuple):
    """A formula over a result that is seen as rows, which are its axes from `split` on."""

    formula: Formula
    reads: tuple[Read, ...]
    split: int
    columns: int


def parts(whole: int, part: int) -> int:
    return (whole + part - 1) // part


def in_lines(nbytes: int) -> int:
    """Rounded up to whole cache lines."""
    return parts(nbytes, _CACHE_LINE) * _CACHE_LINE


def odd(number: int) -> int:
    """It, or the next. Rows that are an odd number of vectors apart spread over the cache."""
    return number // 2 * 2 + 1


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def spread(shape: Shape, strides: Shape, whole: Sequence[int]) -> Shape:
    """The strides of a tensor that is broadcast to a larger shape."""
    missing = len(whole) - len(shape)
    axes = zip(shape, strides, whole[missing:], strict=True)
    own = [0 if same(size, 1) or size != full else stride for size, stride, full in axes]
    return (0,) * missing + tuple(own)


def axes_of(shape: Sequence[int], strides: Sequence[int]) -> Axes:
    """The fewest axes that give the same offsets."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if merged and same(merged[-1][1], size * stride):
            merged[-1] = (merged[-1][0] * size, stride)
        elif not same(size, 1):
            merged.append((size, stride))
    return tuple(merged)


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
