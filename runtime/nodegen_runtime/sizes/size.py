"""`Size` and `Dim`, and the arithmetic that keeps their expressions simple."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from nodegen_runtime.errors import GraphError
from nodegen_runtime.pickling import restore
from nodegen_runtime.sizes import polynomials
from nodegen_runtime.sizes.guards import current_recording, decide
from nodegen_runtime.sizes.integers import IntegerLike
from nodegen_runtime.sizes.polynomials import Atom, Polynomial

_USUAL_EXAMPLES = (120, 168, 264, 312, 408, 456)
"""The default examples. They have many divisors, and are seldom a size that a model has."""
LARGEST_BOUND = 1 << 59
_LONG = 16
"""Up to this length a size stays a sum, in which terms cancel. Past it, the shortest form wins."""
Number = TypeVar("Number", bound=float | None)


class Size(IntegerLike):
    """An integer that depends on some `Dim`s, and so may vary from run to run.

    It can stand wherever an op takes an integer. Adding, subtracting, multiplying and
    floor-dividing give other sizes.

    While a function is compiled, comparing a size or calling `int` on it uses the Dims' examples.
    That records a guard, which is a condition that later runs must meet. At other times, `==` says
    whether two sizes are always equal, and a question that the bounds do not decide raises
    GraphError. A size cannot be hashed, but its `key` can.
    """

    def _combined(self, other: Any, function: Callable[[Any, Any], Any]) -> Any:
        """The sum, difference or product with `other`.

        If that is no integer or size, such as a float, this size is taken for a plain number.
        """
        terms = _terms_of(other)
        if terms is None:
            is_numeric = hasattr(other, "__float__")
            return function(int(self), other) if is_numeric else NotImplemented
        if function is operator.mul:
            return _of(polynomials.multiply(self.terms, terms))
        return _shortened(polynomials.add(self.terms, terms, 1 if function is operator.add else -1))

    def __add__(self, other: Any) -> Any:
        return self._combined(other, operator.add)

    def __sub__(self, other: Any) -> Any:
        return self._combined(other, operator.sub)

    def __mul__(self, other: Any) -> Any:
        return self._combined(other, operator.mul)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Any:
        return larger(self, -self)

    def __floordiv__(self, other: Any) -> Any:
        return int(self) // other if _terms_of(other) is None else _floor_div(self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return other // int(self) if _terms_of(other) is None else _floor_div(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        is_small = type(other) is int and 0 <= other <= 8 and modulus is None
        return math.prod([self] * other) if is_small else pow(int(self), other, modulus)

    def __round__(self, digits: Any = None) -> Any:
        return self if digits is None or digits >= 0 else round(int(self), digits)

    __floor__ = __ceil__ = __trunc__ = __pos__

    def __index__(self) -> int:
        if current_recording() is None and self.bounds[0] != self.bounds[1]:
            raise GraphError(
                f"the size {self} varies, so it is no plain number; "
                "an op takes it as an input or a member as it is"
            )
        decide(self - self.example, "==")
        return self.example

    def __bool__(self) -> bool:
        return self != 0

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Size) and other.key == self.key:
            return True
        if _terms_of(other) is None:
            if not hasattr(other, "__float__"):
                return NotImplemented
            if not isinstance(other, numbers.Real):
                # Such as an array, which has an answer for each of its elements.
                return int(self) == other
            if not math.isfinite(other) or other != math.floor(other):
                return False
            other = math.floor(other)
        difference = self - other
        if current_recording() is None:
            return bounds_of(difference) == (0, 0)
        return decide(difference, "==")

    __hash__ = IntegerLike.__hash__

    def __ge__(self, other: Any) -> bool:
        if isinstance(other, float):
            return other < 0 if not math.isfinite(other) else self >= math.ceil(other)
        return decide(self - other, ">=")

    def __le__(self, other: Any) -> bool:
        if isinstance(other, float):
            return other > 0 if not math.isfinite(other) else self <= math.floor(other)
        return decide(other - self, ">=")

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __reduce__(self) -> tuple[Any, ...]:
        if self.atom:
            kind = "inferred size" if self.atom.kind == "computed" else self.atom.kind
            return restore, (kind, *self.atom.operands)
        return restore, ("sum", [(f, *map(of_atom, each)) for each, f in self.terms.items()])


class Dim(Size):
    """A named size that varies, as in `Dim("tokens", max=2048)`.

    Each run reads it from the shapes of its feeds, or an op finds it. `example` is a typical size:
    ops are checked with it, and the first program is tuned for it. By default it is a number
    between 120 and 456, or the nearest bound.
    """

    def __init__(
        self, name: str, max: int | None = None, *, min: int = 0, example: int | None = None
    ) -> None:
        if not isinstance(name, str) or not name.isidentifier() or not name.isascii():
            raise GraphError(f"a Dim's name is an ASCII identifier such as tokens, found {name!r}")
        self.name = name
        """The name, an ASCII identifier. Within a function, one name is one Dim."""
        self.min = _checked(name, "min", min, 0, LARGEST_BOUND)
        """The least size that a run may have."""
        self.max = None if max is None else _checked(name, "max", max, min, LARGEST_BOUND)
        """The greatest size that a run may have, or None if there is no bound."""
        high = LARGEST_BOUND if self.max is None else self.max
        if example is None:
            usual = _USUAL_EXAMPLES[sum(name.encode()) % len(_USUAL_EXAMPLES)]
            example = _clamped(usual, self.min, high)
        example = _checked(name, "example", example, self.min, high)
        key = f"{name}<{self.min},{self.max},{example}>"
        operands = (name, self.max, self.min, example)
        compute = operator.itemgetter(name)
        atom = Atom(key, "dim", operands, (self.min, high), example, {name: self}, compute)
        super().__init__({(atom,): 1})


def _clamped(number: int, low: int, high: int) -> int:
    return min(max(number, low), high)


def _checked(name: str, what: str, given: Any, low: int, high: int) -> int:
    is_integer = hasattr(given, "__index__") and not isinstance(given, bool | Size)
    if not is_integer or not low <= given <= high:
        expected = f"at least {low}" if high == LARGEST_BOUND > low else f"from {low} to {high}"
        raise GraphError(f"Dim {name!r}: `{what}` is an integer, {expected}, found {given!r}")
    return int(given)


def _terms_of(given: Any) -> Polynomial | None:
    if isinstance(given, Size):
        return given.terms
    is_integer = hasattr(given, "__index__") and not getattr(given, "ndim", 0)
    if not is_integer or getattr(getattr(given, "dtype", None), "kind", "i") not in "iu":
        return None
    return polynomials.constant(int(given))


def _of(terms: Polynomial) -> Any:
    """The size of a polynomial.

    That is an int if it is constant, and the Dim itself if it is one.
    """
    if not any(terms):
        return terms.get((), 0)
    size = Size(terms)
    atom = size.atom
    return next(iter(atom.dims.values())) if atom and atom.kind == "dim" else size


def _shortened(terms: Polynomial) -> Any:
    """The size of a polynomial, with its terms moved into a `max` or `min` if they cancel there.

    `n - max(n - 64, 0)` becomes `min(n, 64)`. The first form would double in length each time that
    it was applied to its own result.
    """
    length = polynomials.length(terms)
    for kind, first, second in polynomials.as_choices(terms) if length > _LONG else ():
        if polynomials.length(first) + polynomials.length(second) + 1 < length:
            return _chosen(kind, _of(first), _of(second))
    return _of(terms)


def of_atom(atom: Atom) -> int:
    size: int = _of({(atom,): 1})
    return size


def bounds_of(size: int | Size) -> tuple[int, int]:
    return size.bounds if isinstance(size, Size) else (size, size)


def example_of(size: Number) -> Number | int:
    """The example of a size, or a plain number itself.

    It leaves no guard, so use it only for choices that change nothing but the speed.
    """
    return size.example if isinstance(size, Size) else size


def operation(
    kind: str, function: Callable[[int, int], int], first: int, second: int, bounds: tuple[int, int]
) -> int:
    """The size that stands for `function(first, second)`, where that cannot be simplified."""
    sides = [each for each in (first, second) if isinstance(each, Size)]

    def compute(sizes: Mapping[str, Any]) -> Any:
        left = first.at(sizes) if isinstance(first, Size) else first
        return function(left, second.at(sizes) if isinstance(second, Size) else second)

    key = f"{kind}({getattr(first, 'key', first)},{getattr(second, 'key', second)})"
    dims = {name: dim for each in sides for name, dim in each.dims.items()}
    example = function(example_of(first), example_of(second))
    inner = [_terms_of(each) or {} for each in (first, second)]
    return of_atom(Atom(key, kind, (first, second), bounds, example, dims, compute, inner))


def larger(first: int, second: int) -> int:
    """The greater of two integers or sizes. Unlike `max`, it leaves no guard."""
    return _chosen("max", first, second)


def smaller(first: int, second: int) -> int:
    """The lesser of two integers or sizes. Unlike `min`, it leaves no guard."""
    return _chosen("min", first, second)


def _chosen(kind: str, first: int, second: int) -> int:
    """The maximum or the minimum of two sizes, without any candidate that cannot win."""
    sign, choose = (1, max) if kind == "max" else (-1, min)
    low, high = bounds_of(first - second)
    if low >= 0 or high <= 0:
        return first if (low >= 0) == (kind == "max") else second
    for nested, other in (first, second), (second, first):
        terms = _terms_of(nested) or {}
        length = polynomials.length(terms)
        for inner, *sides in polynomials.as_choices(terms) if length > _LONG else ():
            for kept, dropped in (sides, sides[::-1]) if inner == kind else ():
                is_shorter = polynomials.length(kept) < length
                if is_shorter and bounds_of(sign * (other - _of(dropped)))[0] >= 0:
                    return _chosen(kind, _of(kept), other)
    low, high = map(choose, bounds_of(first), bounds_of(second))
    return operation(kind, larger if kind == "max" else smaller, first, second, (low, high))


def _floor_div(dividend: Any, divisor: Any) -> Any:
    if isinstance(divisor, Size):
        quotient = polynomials.exact_quotient(_terms_of(dividend) or {}, divisor.terms)
        if quotient is not None:
            return _of(quotient)
        if divisor.bounds[0] < 0 and divisor < 0:
            return _floor_div(-dividend, -divisor)
        return _quotient(dividend, divisor)
    divisor = int(divisor)
    if divisor < 0:
        return _floor_div(-dividend, -divisor)
    terms: Polynomial = dividend.terms
    whole = {each: f // divisor for each, f in terms.items() if not each or f % divisor == 0}
    whole = polynomials.add({}, whole)
    rest = polynomials.add(terms, whole, -divisor)
    number = rest.pop((), 0)
    if not rest:
        return _of(whole)
    common = math.gcd(divisor, *rest.values())
    varying = _of({monomial: factor // common for monomial, factor in rest.items()})
    number, divisor = number // common, divisor // common
    inner = varying.atom
    if inner and inner.kind == "floor_div" and isinstance(inner.operands[1], int):
        # Two divisions in a row, as strided windows give, are one.
        top, bottom = inner.operands
        return _of(whole) + (top + number * bottom) // (bottom * divisor)
    return _of(whole) + _quotient(varying + number, divisor)


def _quotient(dividend: Any, divisor: Any) -> Any:
    low, high = polynomials.quotient_bounds(bounds_of(dividend), bounds_of(divisor))
    if isinstance(divisor, Size) and current_recording() is not None and not divisor:
        raise ZeroDivisionError(f"{dividend} is divided by {divisor}, which is 0")
    if low == high:
        return low
    return operation("floor_div", operator.floordiv, dividend, divisor, (low, high))


# Unpickling calls the next two functions.


def _dim(name: str, high: int | None, low: int, example: int) -> Dim:
    return Dim(name, high, min=low, example=example)


def _sum_of_products(products: list[tuple[Any, ...]]) -> Any:
    return sum(map(math.prod, products))
