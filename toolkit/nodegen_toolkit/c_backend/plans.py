"""What the planners of all kernels share: the machine, index arithmetic and epilogues."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from nodegen_c_reference.scalar import TRUTH, ScalarProgram, Step
from nodegen_runtime import Instruction, Size
from nodegen_runtime.standard import larger, smaller
from nodegen_runtime.tooling import Shape, same
from nodegen_toolkit.c_backend.expressions import ctype

Axes: TypeAlias = tuple[tuple[int, int], ...]
"""Sizes and strides, outermost first, that turn a flat index into an offset."""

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


class Packing(NamedTuple):
    """A `struct packing`."""

    matrices: int
    k: int
    n: int
    k_stride: int
    n_stride: int
    width: int

    @property
    def size(self) -> int:
        return self.matrices * self.k * parts(self.n, self.width) * self.width


class Weights(NamedTuple):
    """How to lay out operand 2 once: a function of the library, its plan, and the floats."""

    function: str
    plan: tuple[int, ...]
    size: int


class Kernel(NamedTuple):
    """A template and its variables. The C function takes the operands, then packed weights."""

    template: str
    variables: dict[str, Any]
    weights: Weights | None = None


class Read(NamedTuple):
    """How a formula finds an operand: by the result's row, and by its column if it `moves`.

    Any byte but 0 of a bool is true.
    """

    operand: int
    ctype: str
    rows: Axes
    moves: bool
    is_bool: bool


class Epilogue(NamedTuple):
    """A formula over a result that is seen as rows of `columns` elements."""

    steps: tuple[Step, ...]
    reads: tuple[Read, ...]
    columns: int


def parts(whole: int, part: int) -> int:
    return (whole + part - 1) // part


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
    formula: ScalarProgram,
    operands: range,
    shape: Shape,
    *,
    is_loop: bool = False,
) -> Epilogue:
    """A row is the last axis. For a loop it is as many axes as all operands run through evenly."""
    buffers = [inst.operands[index] for index in operands]
    strides = [spread(b.shape, dense_strides(b.shape), shape) for b in buffers]
    split = len(shape) if is_loop else len(shape) - 1
    while (
        is_loop
        and split
        and all(len(axes_of(shape[split - 1 :], s[split - 1 :])) < 2 for s in strides)
    ):
        split -= 1
    reads = [
        Read(
            index,
            ctype(b.dtype),
            axes_of(shape[:split], s[:split]),
            not all(same(stride, 0) for stride in s[split:]),
            b.dtype == TRUTH,
        )
        for index, b, s in zip(operands, buffers, strides, strict=True)
    ]
    return Epilogue(formula.steps, tuple(reads), math.prod(shape[split:]))
