"""Refuses a formula that its `let` names and the ops that it calls make too large."""

from nodegen.diagnostics import SpecError
from nodegen.formula.expr import Expr, Form
from nodegen.formula.parse import MAX_DEPTH
from nodegen.spec.tree import Text

MAX_SIZE = 20_000
"""The most terms in the code that is generated for a formula."""
_MAX_UNSHARED_SIZE = 1_000_000
"""The most terms with each `let` name written out at each use, as some analyses see it."""


def checked_size(expr: Expr, text: Text, *, defines_functions: bool = False) -> Expr:
    """The formula, unless it is too large. Code that `defines_functions` has each `let` once."""
    if expr.depth > 2 * MAX_DEPTH or expr.size > _MAX_UNSHARED_SIZE:
        limits = f"{2 * MAX_DEPTH} levels or {_MAX_UNSHARED_SIZE:,} terms"
        raise SpecError(text.at, f"written out in full, the formula is past {limits}")
    if not defines_functions and expr.size > MAX_SIZE and _generated_size(expr) > MAX_SIZE:
        message = (
            f"the formula's code is past {MAX_SIZE:,} terms; a `let` name is written out at each"
            " use under an `if` on members, and in a comprehension"
        )
        raise SpecError(text.at, message)
    return expr


def _generated_size(root: Expr) -> int:
    """A `let` name counts once where it is sure to be needed, and elsewhere at each use."""
    total, named, pending = 0, set[Expr](), [root]
    while pending:
        expr = pending.pop()
        if expr in named:
            continue
        if expr.form is Form.LET:
            named.add(expr)
        certain = expr.certain_args
        total += 1 + sum(arg.size for arg in expr.args[len(certain) :])
        pending += certain
    return total
