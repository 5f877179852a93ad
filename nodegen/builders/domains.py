"""Reads `domain` keys, which say where `nodegen test` draws an input's elements or a member."""

from nodegen.diagnostics import SpecError
from nodegen.formula.expr import Expr, Sort, const
from nodegen.formula.resolve import Scope
from nodegen.spec import scalars
from nodegen.spec.tree import Table, Text


def _number(end: Text) -> float | None:
    """An end of a domain as a number, or None if it is a formula.

    Text with no letter or operator in it can only be meant as a number, and is refused as one.
    """
    try:
        return scalars.as_number(end)
    except SpecError:
        if not any(character.isalpha() or character in "*/(" for character in end.value):
            raise
        return None


def fixed_domain(entry: Table) -> tuple[float, float] | None:
    """The domain, if it is two numbers."""
    if "domain" not in entry:
        return None
    ends = entry.texts("domain")
    if len(ends) != 2:
        hint = "; quote a formula that has a comma" if len(ends) > 2 else ""
        raise SpecError(entry["domain"].at, f"a domain is [low, high]{hint}")
    numbers = [number for number in map(_number, ends) if number is not None]
    if numbers != sorted(numbers):
        raise SpecError(entry["domain"].at, "a domain is [low, high], and low comes first")
    return (numbers[0], numbers[1]) if len(numbers) == 2 else None


def domain_formulas(entry: Table, scope: Scope) -> dict[str, tuple[Expr, Expr]]:
    """The domain of each member of a node, and of each input whose domain is not fixed."""

    def resolved(end: Text) -> Expr:
        number = _number(end)
        return scope.formula(end, Sort.PLAIN).expr if number is None else const(number)

    found = {}
    for part in ("inputs", "members"):
        for key, each in entry.table(part).table_entries():
            if "domain" in each and (fixed_domain(each) is None or part == "members"):
                low, high = each.texts("domain")
                found[key.value] = resolved(low), resolved(high)
    return found
