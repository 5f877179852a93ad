"""Puts the terms of `compute` formulas together, into the formula of one kernel."""

from collections.abc import Callable, Mapping, Sequence

from nodegen_runtime import Instruction, Node, fused_activation
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.formulas.compute import compute_term
from nodegen_runtime.formulas.terms import Term, Terms
from nodegen_runtime.tensor import DType


def term_in_c(
    formula: Callable[..., object],
    dtypes: Sequence[DType | None],
    members: Mapping[str, object],
    result: DType,
) -> Term | None:
    """The term of a `compute` formula, or None if it holds an array or does not suit its types.

    Such a formula is left to its NumPy kernel, which explains what is wrong.
    """
    try:
        root = compute_term(formula, dtypes, members, result)
    except FORMULA_ERRORS:
        return None
    has_array = any(each.kind == "constant" and each.detail.ndim for each in root.walk())
    return None if has_array else root


def activated(terms: Terms, sums: Term, op: Node | Instruction) -> Term:
    """The sums, followed by the op's fused activation if it has one."""
    epilogue = fused_activation(op)
    return sums if epilogue is None else terms.substituted(epilogue.term(sums.dtype), [sums])
