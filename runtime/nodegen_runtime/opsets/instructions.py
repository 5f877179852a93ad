"""The bases of the instructions that come from a `compute` or an `element` formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from nodegen_runtime.errors import FORMULA_ERRORS, GraphError
from nodegen_runtime.fields import grouped
from nodegen_runtime.formulas.compute import compute_term
from nodegen_runtime.formulas.terms import Nest, Terms
from nodegen_runtime.formulas.ufuncs import bind_term
from nodegen_runtime.ir.function import dims_of_instruction
from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.members import members_key
from nodegen_runtime.opsets.conditions import broadcast_to_first
from nodegen_runtime.tensor import Array

if TYPE_CHECKING:
    from nodegen_runtime.elements.hoisting import IsCostly
    from nodegen_runtime.elements.planning import Loops

_MEMO_SIZE = 256
_memo: dict[object, Loops] = {}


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


class ElementInstruction(Instruction):
    """The base of the instructions that come from an `element` formula.

    `loops.loops_of` gives the formula as loops.
    """

    __slots__ = ()
    _elements: ClassVar[Any]

    def bind(self, arrays: Sequence[Array]) -> Step:
        """A call that runs the instruction's kernel if it has one, and else its formula."""
        if self.numpy_kernel is not None:
            return super().bind(arrays)
        # These are imported on first use, which keeps importing an op set fast.
        from nodegen_runtime.elements.running import run

        try:
            loops = loops_of(self)
        except GraphError:
            # It fails again when the program runs, with the instruction's name.
            return lambda: loops_of(self)
        return lambda: run(loops, arrays)


def loops_of(inst: ElementInstruction, is_costly: IsCostly | None = None) -> Loops:
    """The loops that an instruction's `element` formula stands for, for any target.

    A reduction that does not depend on all the loops around it is worked out beforehand, into a
    scratch tensor. So is any other such term for which `is_costly(term, counters, types)` is true.
    Raises GraphError if the formula fails on these operands and members.
    """
    types = tuple(each.type for each in inst.operands)
    if dims_of_instruction(inst):
        # Tracing it again leaves its guards again.
        return _traced(inst, is_costly)
    key = (type(inst), types, inst.operand_groups, members_key(inst.members.values()), is_costly)
    loops = _memo.get(key)
    if loops is None:
        if len(_memo) >= _MEMO_SIZE:
            _memo.clear()
        loops = _memo[key] = _traced(inst, is_costly)
    return loops


def stated_nests(inst: ElementInstruction) -> tuple[Terms, list[Nest]]:
    """The nests as the formula states them, with no checks and nothing moved out of a loop."""
    from nodegen_runtime.elements.tracing import Tensor, Tracer

    terms = Terms([each.type for each in inst.operands], list(map(repr, inst.operand_names)))
    tensors = [Tensor(number, type) for number, type in enumerate(terms.types)]
    operands = grouped(inst.operand_fields, tensors, inst.operand_groups)
    tracer = Tracer(terms)
    try:
        inst._elements(tracer, *operands, **inst.members)
    except (*FORMULA_ERRORS, AttributeError) as error:
        raise GraphError(f"in its `element` formula: {error}") from None
    return terms, tracer.nests


def _traced(inst: ElementInstruction, is_costly: IsCostly | None) -> Loops:
    from nodegen_runtime.elements.planning import planned

    specs = list(enumerate(inst.operand_specs))
    outputs = [number for number, spec in specs if spec.kind in ("out", "inout")]
    overwriting = [
        number for number, spec in specs if spec.kind == "inout" or spec.name in inst.in_place
    ]
    return planned(*stated_nests(inst), outputs, overwriting, is_costly)
