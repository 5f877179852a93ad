"""The base of the instructions that come from a `compute` formula."""

from collections.abc import Callable, Sequence
from typing import Any

from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.fields import grouped
from nodegen_runtime.formulas.compute import compute_term
from nodegen_runtime.formulas.ufuncs import bind_term
from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.opsets.checks import broadcast_to_first
from nodegen_runtime.tensor import Array


class ComputeInstruction(Instruction):
    """The base of instructions that come from a `compute` formula.

    The first operand is the result, and the others are the inputs.
    """

    __slots__ = ()
    is_data_parallel = True

    def check(self) -> None:
        """Raise GraphError unless every input broadcasts to the shape of the result."""
        broadcast_to_first(self)

    @classmethod
    def numpy_kernel(cls, *arrays: Array | None, **members: Any) -> None:
        """Run the formula on the result's array and one array, or None, for each input."""
        _bound(cls.formula, arrays, members)()

    def bind(self, arrays: Sequence[Array]) -> Step:
        """A call that runs the formula on one array for each operand."""
        entries = arrays
        if self.operand_groups is not None:
            entries = grouped(self.operand_fields, arrays, self.operand_groups)
        try:
            return _bound(self.formula, entries, self.members)
        except FORMULA_ERRORS:
            # It fails again when the program runs, with the instruction's name.
            return lambda: _bound(self.formula, entries, self.members)


def _bound(
    formula: Callable[..., Any], entries: Sequence[Array | None], members: dict[str, Any]
) -> Step:
    arrays = [array for array in entries if array is not None]
    dtypes = [None if array is None else array.dtype for array in entries[1:]]
    return bind_term(compute_term(formula, dtypes, members, arrays[0].dtype), arrays)
