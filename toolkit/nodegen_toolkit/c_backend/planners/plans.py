"""What every planner takes and gives: the target machine, and the plan of a kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from nodegen_runtime.standard import larger, smaller
from nodegen_toolkit.c_backend.sizes import c_expression

PIECE = 4096
"""A long row is shared out in pieces of this many elements."""
CACHE_LINE = 64
_TASK_ELEMENTS = 8192
"""Less work than this is not worth handing to another thread."""
_FUNCTIONS = {"floor_div": "floor_quotient", "max": "greatest", "min": "least"}
_Planner = TypeVar("_Planner", bound=Callable[..., object])


def takes_varying_sizes(planner: _Planner) -> _Planner:
    """Marks a planner whose kernels take sizes as arguments. Others are given plain integers."""
    vars(planner)["takes_varying_sizes"] = True
    return planner


def takes_no_halves(planner: _Planner) -> _Planner:
    """Marks a planner that wants float32. 16-bit floats are converted before and after its op."""
    vars(planner)["takes_no_halves"] = True
    return planner


class Target(NamedTuple):
    """The machine that kernels are planned for.

    `lanes` floats fit a vector, and a tile of sums is at most `widest` vectors wide. `dims` has the
    names of the program's Dims, in the order in which kernels get their sizes.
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
        """A number or a size as C, where Dims are the variables `size0`, `size1` and so on."""
        return c_expression(value, lambda name: f"size{self.dims.index(name)}", _FUNCTIONS)


class Weights(NamedTuple):
    """How to pack a kernel's constant operands, once, before the first run.

    `function` is the library's packing function, and `factors` names the kind of product. `plan`
    has the fields of the C struct that the function takes. The packed form has `nbytes`.
    """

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


def parts(whole: int, part: int) -> int:
    """How many parts of that size it takes to cover the whole."""
    return (whole + part - 1) // part


def in_lines(nbytes: int) -> int:
    """A count of bytes, rounded up to whole cache lines."""
    return parts(nbytes, CACHE_LINE) * CACHE_LINE


def odd(number: int) -> int:
    """Round up to an odd number. Rows an odd number of vectors apart spread over the cache."""
    return number // 2 * 2 + 1
