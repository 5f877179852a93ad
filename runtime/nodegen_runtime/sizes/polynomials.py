"""Polynomials with integer factors, in a form in which equal ones look alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from nodegen_runtime.errors import NeedsIntegerError
from nodegen_runtime.forking import cached_property

MAX_TERMS = 256
MAX_LENGTH = 2_000
MAX_DEPTH = 100
_MOST_CHOICES = 5
"""The work on the bounds of a size doubles with each `max` or `min` that is looked into."""


class Atom:
    """A variable of the polynomial that a size is: a Dim, a quotient, a maximum and the like."""

    def __init__(
        self,
        key: str,
        kind: str,
        operands: tuple[Any, ...],
        bounds: tuple[int, int],
        example: int,
        dims: Mapping[str, Any],
        compute: Callable[[Mapping[str, Any]], Any],
        sides: Sequence[Polynomial] = (),
    ) -> None:
        inner = [atom for side in sides for monomial in side for atom in monomial]
        self._length: int = 1 if kind == "computed" else 1 + sum(map(length, sides))
        self._depth: int = 1 + max((atom._depth for atom in inner), default=-1)
        if self._depth > MAX_DEPTH:
            raise _past_the_limit(f"{MAX_DEPTH} levels")
        self.key = key
        """A text that only equal atoms share."""
        self.kind = kind
        """One of `dim`, `floor_div`, `max`, `min`, `broadcast`, `position` and `computed`."""
        self.operands = operands
        """The two sides of an operation. A Dim's name is its first."""
        self.sides = sides
        """The same as polynomials. For a computed size, the sizes that it is worked out from."""
        self.bounds = bounds
        """Two numbers that the value lies between."""
        self.example = example
        """The value when each Dim has its example."""
        self.dims = dims
        """The Dims that it depends on, by name."""
        self.compute = compute
        """Gives the value, from an integer or a size for the name of each of `dims`."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)


Monomial: TypeAlias = tuple[Atom, ...]
Polynomial: TypeAlias = dict[Monomial, int]
"""The factor of each product of atoms. No factor is 0, and each product's atoms are sorted."""
_Symbol = TypeVar("_Symbol", Atom, str)
_Over: TypeAlias = dict[tuple[_Symbol, ...], int]


def constant(number: int) -> Polynomial:
    return {(): number} if number else {}


def add(first: _Over[_Symbol], second: _Over[_Symbol], times: int = 1) -> _Over[_Symbol]:
    total = dict(first)
    for monomial, factor in second.items():
        total[monomial] = total.get(monomial, 0) + times * factor
    return {monomial: factor for monomial, factor in total.items() if factor}


def multiply(first: _Over[_Symbol], second: _Over[_Symbol]) -> _Over[_Symbol]:
    if len(first) * len(second) > MAX_TERMS:
        raise _past_the_limit(f"{MAX_TERMS} terms")
    total: _Over[_Symbol] = {}
    for left, left_factor in first.items():
        for right, right_factor in second.items():
            monomial = tuple(sorted(left + right))
            total[monomial] = total.get(monomial, 0) + left_factor * right_factor
    return {monomial: factor for monomial, factor in total.items() if factor}


def in_order(polynomial: Polynomial) -> list[Monomial]:
    """The longest products first, and so the constant last."""
    return sorted(polynomial, key=lambda monomial: (-len(monomial), monomial))


def exact_quotient(dividend: Polynomial, divisor: Polynomial) -> Polynomial | None:
    """Long division. None if it leaves a remainder."""
    leading = in_order(divisor)[0]
    quotient: Polynomial = {}
    while dividend:
        monomial = in_order(dividend)[0]
        rest = list(monomial)
        for atom in leading:
            if atom not in rest:
                return None
            rest.remove(atom)
        factor, remainder = divmod(dividend[monomial], divisor[leading])
        if remainder or len(quotient) > MAX_TERMS:
            return None
        quotient[tuple(rest)] = factor
        dividend = add(dividend, multiply({tuple(rest): factor}, divisor), -1)
    return quotient


def as_choices(polynomial: Polynomial) -> Iterator[tuple[str, Polynomial, Polynomial]]:
    """The ways to write a polynomial as one `max` or `min`, each with its two sides."""
    for monomial, factor in polynomial.items():
        if len(monomial) == 1 and monomial[0].kind in ("max", "min"):
            rest, (first, second) = add(polynomial, {monomial: factor}, -1), monomial[0].sides
            kind = "max" if (monomial[0].kind == "max") == (factor > 0) else "min"
            yield kind, add(rest, first, factor), add(rest, second, factor)


def lone_atom(polynomial: Polynomial) -> Atom | None:
    """The atom that is the whole polynomial, or None if that is a number, a sum or a product."""
    if len(polynomial) != 1:
        return None
    ((monomial, factor),) = polynomial.items()
    return monomial[0] if len(monomial) == factor == 1 else None


def length(polynomial: Polynomial) -> int:
    """How many Dims and operations on atoms the polynomial has when it is written out."""
    return sum(atom._length for monomial in polynomial for atom in monomial)


def key_of(polynomial: Polynomial) -> str:
    """A text that only equal polynomials share."""
    if length(polynomial) > MAX_LENGTH:
        raise _past_the_limit(f"{MAX_LENGTH:,} parts")
    return "+".join(
        "*".join([str(polynomial[monomial]), *(atom.key for atom in monomial)])
        for monomial in in_order(polynomial)
    )


def _past_the_limit(limit: str) -> NeedsIntegerError:
    return NeedsIntegerError(f"a size is past the limit of {limit}")


def bounds(polynomial: Polynomial) -> tuple[int, int]:
    """Two numbers that the value lies between."""
    low = 0
    high = 0
    for monomial, factor in polynomial.items():
        corners = [factor]
        for atom in monomial:
            corners = [a * b for a in (min(corners), max(corners)) for b in atom.bounds]
        low, high = low + min(corners), high + max(corners)
    return low, high


def quotient_bounds(dividend: tuple[int, int], divisor: tuple[int, int]) -> tuple[int, int]:
    """The bounds of a floor division, given those of its sides. The divisor is at least 1."""
    least, most = max(divisor[0], 1), max(divisor[1], 1)
    corners = [end // by for end in dividend for by in (least, most)]
    return min(corners), max(corners)


def text(polynomial: Polynomial, atom_text: Callable[[Atom], str]) -> str:
    """A polynomial as a sum of products in Python or C, with `atom_text` for each factor."""
    written = ""
    for monomial in in_order(polynomial):
        factor, parts = polynomial[monomial], [atom_text(atom) for atom in monomial]
        if abs(factor) != 1 or not monomial:
            parts.insert(0, str(abs(factor)))
        written += f" {'-' if factor < 0 else '+'} {' * '.join(parts)}"
    return f"-{written[3:]}" if written.startswith(" -") else written[3:] or "0"


def as_python(polynomial: Polynomial, name_of: Callable[[Atom], str]) -> str:
    """A polynomial as a Python expression. `name_of` names each Dim and each computed size."""

    def operand_text(side: Polynomial) -> str:
        atom, written = lone_atom(side), as_python(side, name_of)
        return written if not any(side) or (atom and atom.kind == "dim") else f"({written})"

    def atom_text(atom: Atom) -> str:
        if atom.kind in ("dim", "computed"):
            return name_of(atom)
        if atom.kind == "floor_div":
            return f"({' // '.join(map(operand_text, atom.sides))})"
        return f"{atom.kind}({', '.join(as_python(side, name_of) for side in atom.sides)})"

    whole, written = lone_atom(polynomial), text(polynomial, atom_text)
    return written[1:-1] if whole and whole.kind == "floor_div" else written


if TYPE_CHECKING:
    # To a type checker a size is an int, since all code that takes one has to take the other.
    _Integer = int
else:
    _Integer = object


class Expression(_Integer):
    """The base of `Size`: a polynomial, with all that can be known of it without a guard."""

    def __init__(self, terms: Polynomial) -> None:
        self.terms = terms
        """The size as a polynomial: the factor of each product of atoms."""
        self.key = key_of(terms)
        """A text that only equal expressions share, to stand for the size in a dict or a set."""

    @cached_property
    def dims(self) -> Mapping[str, Any]:
        """The Dims that the size depends on, by name."""
        atoms = (atom for monomial in self.terms for atom in monomial)
        return {name: dim for atom in atoms for name, dim in atom.dims.items()}

    @cached_property
    def example(self) -> int:
        """The value when each Dim has its example."""
        terms = self.terms.items()
        return sum(factor * math.prod(atom.example for atom in each) for each, factor in terms)

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """Two numbers that the value lies between in every run."""
        low, high = bounds(self.terms)
        if self.key.count("max(") + self.key.count("min(") <= _MOST_CHOICES:
            # The size is one of two others, in which more may cancel: `n - min(n, 3)` is not < 0.
            for kind, *sides in as_choices(self.terms):
                lows, highs = zip(*(Expression(side).bounds for side in sides), strict=True)
                choose = max if kind == "max" else min
                return max(low, choose(lows)), min(high, choose(highs))
        return low, high

    @property
    def atom(self) -> Atom | None:
        """The atom that is the whole size, or None if the size is a sum or a product."""
        return lone_atom(self.terms)

    def at(self, sizes: Mapping[str, Any]) -> Any:
        """The value, given an integer or another size for the name of each Dim."""
        total = 0
        for monomial, term in self.terms.items():
            for atom in monomial:
                term = term * atom.compute(sizes)
            total = total + term
        return total

    def written(self, name_of: Callable[[Atom], str]) -> str:
        """The size as a Python expression. `name_of` names each Dim and each computed size."""
        return as_python(self.terms, name_of)

    def __repr__(self) -> str:
        return self.written(lambda atom: atom.operands[0] if atom.kind == "dim" else "?")
