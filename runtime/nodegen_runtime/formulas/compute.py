"""Turns a `compute` formula into a term, and lists that term's steps for a backend."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

from nodegen_runtime.formulas.terms import FLOAT64, Term, Terms
from nodegen_runtime.formulas.types import LONG_DOUBLE, Element, Typer
from nodegen_runtime.members import members_key
from nodegen_runtime.tensor import FLOAT, Array, DType, working_dtype

_MEMO_SIZE = 1024
_memo: dict[Hashable, Term] = {}


def compute_term(
    formula: Callable[..., Any],
    dtypes: Sequence[DType | None],
    members: Mapping[str, Any],
    result: DType,
    widest: DType = LONG_DOUBLE,
) -> Term:
    """The term of an `Instruction.formula`, whose value has the type `result`.

    `dtypes` has the element type of each input, or None for an absent one. The inputs that are
    present are numbered from 0. `widest` is the float type for integers that float64 cannot hold.
    """
    key = (formula, *dtypes, members_key(members.values()) if members else None, result, widest)
    found = _memo.get(key)
    if found is None:
        if len(_memo) >= _MEMO_SIZE:
            _memo.clear()
        terms, numbers = Terms(), count()
        inputs = [None if t is None else Element(terms.input(next(numbers), t)) for t in dtypes]
        typer = Typer(terms, least_float_for(result), widest)
        found = _memo[key] = typer.cast(formula(typer, *inputs, **members), result).term
    return found


def least_float_for(result: DType) -> DType:
    """The least type in which a formula with such a result works on integers as floats."""
    return working_dtype(result) if result in FLOAT else FLOAT64


class TypedStep(NamedTuple):
    """A primitive with the type of its result. `cast` has one argument, and converts to that."""

    primitive: str
    arguments: tuple[int | Array, ...]
    dtype: DType


class TypedFormula(NamedTuple):
    """A `compute` formula as a `term`, and that term as `steps` in the order to take them."""

    steps: tuple[TypedStep, ...]
    term: Term


def typed_formula(
    formula: Callable[..., Any],
    dtypes: Sequence[DType | None],
    members: Mapping[str, Any],
    result: DType,
    *,
    widest: DType = FLOAT64,
) -> TypedFormula:
    """Work out the `term` and the `steps` of an `Instruction.formula`, with every conversion.

    `dtypes` has the element type of each input, or None for an absent one, and `result` that of the
    result. `widest` is the float type for integers that float64 cannot hold.

    Each step has a `primitive`, a `dtype` and `arguments`. An argument is a constant array, or the
    number of a value: the inputs that are present come first, and then the steps. The last step
    gives the result.
    """
    root = compute_term(formula, dtypes, members, result, widest)
    inputs = sum(dtype is not None for dtype in dtypes)
    values = {term: term.detail for term in root.walk() if not term.arguments}
    steps: list[TypedStep] = []
    for term in root.ordered():
        if term.arguments:
            values[term] = inputs + len(steps)
            primitive = "where" if term.kind == "choose" else term.kind
            steps.append(TypedStep(primitive, tuple(values[a] for a in term.arguments), term.dtype))
    return TypedFormula(tuple(steps or [TypedStep("cast", (root.detail,), result)]), root)
