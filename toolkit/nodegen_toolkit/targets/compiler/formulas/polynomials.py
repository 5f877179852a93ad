"""Polynomials over named integers, and a solver for equations between them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from nodegen_runtime.forking import cached_property
from nodegen_runtime.sizes.polynomials import add, multiply

Values: TypeAlias = dict[str, Any]
"""The value of each symbol that has one so far."""


@dataclass(frozen=True)
class Polynomial:
    """A sum of products of symbols, each with its factor."""

    products: tuple[tuple[tuple[str, ...], int], ...] = ()

    @staticmethod
    def of(value: int | str) -> Polynomial:
        """A number or a symbol."""
        return _sum_of({(value,): 1} if isinstance(value, str) else {(): value})

    def __add__(self, other: Polynomial) -> Polynomial:
        return _sum_of(add(dict(self.products), dict(other.products)))

    def __sub__(self, other: Polynomial) -> Polynomial:
        return _sum_of(add(dict(self.products), dict(other.products), -1))

    def __mul__(self, other: Polynomial) -> Polynomial:
        return _sum_of(multiply(dict(self.products), dict(other.products)))

    def __bool__(self) -> bool:
        return bool(self.products)

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset(symbol for symbols, _ in self.products for symbol in symbols)

    @cached_property
    def number(self) -> int | None:
        """Its value, if it has no symbols."""
        return None if self.symbols else self.value({})

    def factor_of(self, symbol: str) -> Polynomial:
        """What a symbol is multiplied by. That still has the symbol, unless it is linear in it."""
        factors = {}
        for symbols, factor in self.products:
            if symbol in symbols:
                place = symbols.index(symbol)
                factors[symbols[:place] + symbols[place + 1 :]] = factor
        return _sum_of(factors)

    def without(self, gone: Collection[str]) -> Polynomial:
        """What is left when some symbols are 0."""
        return Polynomial(tuple(e for e in self.products if not any(s in gone for s in e[0])))

    def value(self, values: Mapping[str, int]) -> int:
        total = 0
        for symbols, factor in self.products:
            for symbol in symbols:
                factor *= values[symbol]
            total += factor
        return total


def _sum_of(factors: Mapping[tuple[str, ...], int]) -> Polynomial:
    return Polynomial(tuple(sorted(each for each in factors.items() if each[1])))


ZERO, ONE = Polynomial(), Polynomial.of(1)
Equation: TypeAlias = tuple[Polynomial, int]


class Domain(NamedTuple):
    """The values that a symbol may take: from `low` to `high` in steps, or any float."""

    low: Any
    high: Any
    step: int = 1
    """It is 0 for a float."""

    def has(self, value: float) -> bool:
        is_on_step = not self.step or (value - self.low) % self.step == 0
        return bool(self.low <= value <= self.high and is_on_step)

    @property
    def default(self) -> Any:
        """The value for a symbol that does not matter, which is the least that is not negative."""
        if self.low >= 0 or self.high < 0:
            return self.low
        return min(self.low % self.step, self.high) if self.step else 0.0

    def within(self, low: float = -math.inf, high: float = math.inf) -> Domain | None:
        """The integers of the domain between two bounds, or None if there are none."""
        first, last = max(self.low, low), min(self.high, high)
        first += (self.low - first) % self.step
        last -= (last - self.low) % self.step
        return Domain(first, last, self.step) if first <= last else None

    def multiples_of(self, number: int) -> Domain | None:
        step = math.lcm(self.step, number)
        firsts = range(self.low, self.low + step, self.step)
        first = next((each for each in firsts if each % number == 0), None)
        return None if first is None else Domain(first, self.high, step).within()


def solve(
    equations: Iterable[Equation], values: Values, domains: Mapping[str, Domain]
) -> list[Equation] | None:
    """Add to `values` all that follows from equations with one unknown.

    Returns the equations that have more, or None if there is no solution.
    """
    while True:
        unsolved, has_learned = [], False
        for equation in equations:
            rest, unknown, slope, is_simple = -equation[1], None, 0, True
            for symbols, factor in equation[0].products:
                missing, degree = "", 0
                for symbol in symbols:
                    if symbol in values:
                        factor *= values[symbol]
                    else:
                        missing, degree = symbol, degree + 1
                if not degree:
                    rest += factor
                elif factor:
                    is_simple &= degree == 1 and unknown in (None, missing)
                    unknown, slope = missing, slope + factor
            if not is_simple:
                unsolved.append(equation)
            elif unknown is None or not slope:
                if rest:
                    return None
            elif rest % slope or not domains[unknown].has(-rest // slope):
                return None
            else:
                values[unknown], has_learned = -rest // slope, True
        if not has_learned or not unsolved:
            return unsolved
        equations = unsolved


def rounded_up(number: int, step: int) -> int:
    """The least multiple of `step` that is at least `number`."""
    return number + -number % step
