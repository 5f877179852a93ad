"""`Size`, which stands where an integer would, `Dim`, and the guards that comparisons leave."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from nodegen_runtime.errors import GraphError
from nodegen_runtime.forking import cached_property
from nodegen_runtime.sizes import polynomials
from nodegen_runtime.sizes.polynomials import Atom, Polynomial
from nodegen_runtime.sizes.recording import current_recording, keeps_guards

_USUAL_EXAMPLES = (120, 168, 264, 312, 408, 456)
"""The default examples. They have many divisors, and are seldom a size that a model has."""
_LARGEST_BOUND = 1 << 59
_MOST_CHOICES = 5
"""The work on the bounds of a size doubles with each `max` or `min` that is looked into."""
_LONG = 16
"""Up to this length a size stays a sum, in which terms cancel. Past it, the shortest form wins."""
Number = TypeVar("Number", bound=float | None)
RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
}


class Guard(NamedTuple):
    """A condition on sizes, under which a graph or a program is valid."""

    size: Size
    """The size that is compared with 0."""
    relation: str
    """How it is compared: `==`, `!=` or `>=`."""

    def holds(self, sizes: Mapping[str, Any]) -> bool:
        """Whether the condition holds, given an integer for the name of each of its Dims."""
        try:
            return RELATIONS[self.relation](self.size.at(sizes), 0)
        except ZeroDivisionError:
            return False

    @property
    def sides(self) -> tuple[int, str, int]:
        """The condition as people write it: the part that varies, a relation, and a number."""
        number = self.size.terms.get((), 0)
        if self.relation == ">=" and all(f < 0 for each, f in self.size.terms.items() if each):
            return number - self.size, "<=", number
        return self.size - number, self.relation, -number

    def __hash__(self) -> int:
        return hash((self.size.key, self.relation))

    def __str__(self) -> str:
        return " ".join(map(str, self.sides))


if TYPE_CHECKING:
    # To a type checker a size is an int, since all code that takes one has to take the other.
    _Integer = int
else:
    _Integer = object


class Size(_Integer):
    """An integer that depends on some `Dim`s, and so may vary from run to run.

    It can stand wherever an op takes an integer. Adding, subtracting, multiplying and
    floor-dividing give other sizes.

    While a function is compiled, comparing, hashing or calling `int` on a size uses the Dims'
    examples. That records a guard, which is a condition that later runs must meet. At other times,
    `==` says whether two sizes are always equal, and a question that the bounds do not decide
    raises GraphError.
    """

    # This has NumPy's numbers leave their arithmetic with a size to the size.
    __array_priority__ = 1000

    def __init__(self, terms: Polynomial) -> None:
        self.terms = terms
        """The size as a polynomial: the factor of each product of atoms."""
        self.key = polynomials.key_of(terms)
        """A text that only equal polynomials share."""

    @cached_property
    def dims(self) -> Mapping[str, Dim]:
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
        low, high = polynomials.bounds(self.terms)
        if self.key.count("max(") + self.key.count("min(") <= _MOST_CHOICES:
            # The size is one of two others, in which more may cancel: `n - min(n, 3)` is not < 0.
            for kind, *sides in _as_operations(self.terms):
                lows, highs = zip(*(bounds_of(_of(side)) for side in sides), strict=True)
                choose = max if kind == "max" else min
                return max(low, choose(lows)), min(high, choose(highs))
        return low, high

    @property
    def atom(self) -> Atom | None:
        """The atom that is the whole size, or None if the size is a sum or a product."""
        (monomial, factor), *others = self.terms.items()
        return monomial[0] if len(monomial) == factor == 1 and not others else None

    def at(self, sizes: Mapping[str, Any]) -> Any:
        """The value, given an integer or another size for the name of each Dim."""
        total = 0
        for monomial, term in self.terms.items():
            for atom in monomial:
                term = term * atom.compute(sizes)
            total = total + term
        return total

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

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __index__(self) -> int:
        if current_recording() is None and self.bounds[0] != self.bounds[1]:
            raise GraphError(
                f"the size {self} varies, so it is no plain number; "
                "an op takes it as an input or a member as it is"
            )
        _decide(self - self.example, "==")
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
        recording = current_recording()
        if recording is None or not recording.seeks_equals:
            return bounds_of(difference) == (0, 0)
        return _decide(difference, "==")

    def __hash__(self) -> int:
        """While compiling, the hash of the example, which fixes the size by a guard.

        A look-up such as `size in {1, 2}` calls nothing else if it finds no entry. A table that is
        to leave its sizes open has their `key`s in it.
        """
        return hash(self.key if current_recording() is None else int(self))

    def __ge__(self, other: Any) -> bool:
        if isinstance(other, float):
            return other < 0 if not math.isfinite(other) else self >= math.ceil(other)
        return _decide(self - other, ">=")

    def __le__(self, other: Any) -> bool:
        if isinstance(other, float):
            return other > 0 if not math.isfinite(other) else self <= math.floor(other)
        return _decide(other - self, ">=")

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def text(self, atom_text: Callable[[Atom], str]) -> str:
        """The size as a sum of products in Python or C, with `atom_text` for each factor."""
        text = ""
        for monomial in polynomials.in_order(self.terms):
            factor, parts = self.terms[monomial], [atom_text(atom) for atom in monomial]
            if abs(factor) != 1 or not monomial:
                parts.insert(0, str(abs(factor)))
            text += f" {'-' if factor < 0 else '+'} {' * '.join(parts)}"
        return text[3:] if text.startswith(" +") else f"-{text[3:]}"

    def written(self, name_of: Callable[[Atom], str]) -> str:
        """The size as a Python expression. `name_of` names each Dim and each computed size."""
        text = self.text(lambda atom: _atom_text(atom, name_of))
        return text[1:-1] if self.atom and self.atom.kind == "floor_div" else text

    def __repr__(self) -> str:
        return self.written(lambda atom: atom.operands[0] if atom.kind == "dim" else "?")

    def __reduce__(self) -> tuple[Any, ...]:
        if self.atom:
            return _BUILDERS[self.atom.kind], self.atom.operands
        terms = self.terms.items()
        return _sum_of_products, ([(f, *map(of_atom, each)) for each, f in terms],)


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
        self.min = _checked(name, "min", min, 0, _LARGEST_BOUND)
        """The least size that a run may have."""
        self.max = None if max is None else _checked(name, "max", max, min, _LARGEST_BOUND)
        """The greatest size that a run may have, or None if there is no bound."""
        high = _LARGEST_BOUND if self.max is None else self.max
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
        expected = f"at least {low}" if high == _LARGEST_BOUND > low else f"from {low} to {high}"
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
    for kind, first, second in _as_operations(terms) if length > _LONG else ():
        if polynomials.length(first) + polynomials.length(second) + 1 < length:
            return _BUILDERS[kind](_of(first), _of(second))
    return _of(terms)


def _as_operations(terms: Polynomial) -> Iterator[tuple[str, Polynomial, Polynomial]]:
    """The ways to write a polynomial as one maximum or minimum, with its two sides."""
    for monomial, factor in terms.items():
        if len(monomial) == 1 and monomial[0].kind in ("max", "min"):
            rest = polynomials.add(terms, {monomial: factor}, -1)
            first, second = (_terms_of(each) or {} for each in monomial[0].operands)
            kind = "max" if (monomial[0].kind == "max") == (factor > 0) else "min"
            yield kind, polynomials.add(rest, first, factor), polynomials.add(rest, second, factor)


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


def _decide(size: Any, relation: str) -> bool:
    """Whether a size stands in a relation to 0.

    If its bounds do not tell, the example does, and the answer is recorded as a guard.
    """
    low, high = bounds_of(size)
    if low == high or high < 0 or low > 0 or (low == 0 and relation == ">="):
        return RELATIONS[relation](example_of(size), 0)
    recording = current_recording()
    if recording is None:
        raise GraphError(f"whether {Guard(size, relation)} depends on the sizes of a run")
    holds = RELATIONS[relation](size.example, 0)
    if not holds:
        size, relation = (size, "!=") if relation == "==" else (-size - 1, ">=")
    common = math.gcd(*(factor for monomial, factor in size.terms.items() if monomial))
    if relation != ">=":
        if size.terms.get((), 0) % common:
            return holds
        common *= 1 if size.terms[polynomials.in_order(size.terms)[0]] > 0 else -1
    simplest = {monomial: f // common for monomial, f in size.terms.items() if f // common}
    recording.guards[Guard(_of(simplest), relation)] = None
    return holds


def _operation(kind: str, first: Any, second: Any, low: int, high: int) -> int:
    function = _BUILDERS[kind]
    sides = [each for each in (first, second) if isinstance(each, Size)]

    def compute(sizes: Mapping[str, Any]) -> Any:
        left = first.at(sizes) if isinstance(first, Size) else first
        return function(left, second.at(sizes) if isinstance(second, Size) else second)

    key = f"{kind}({getattr(first, 'key', first)},{getattr(second, 'key', second)})"
    dims = {name: dim for each in sides for name, dim in each.dims.items()}
    example = function(example_of(first), example_of(second))
    inner = [each.terms for each in sides]
    return of_atom(Atom(key, kind, (first, second), (low, high), example, dims, compute, inner))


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
        for inner, *sides in _as_operations(terms) if length > _LONG else ():
            for kept, dropped in (sides, sides[::-1]) if inner == kind else ():
                is_shorter = polynomials.length(kept) < length
                if is_shorter and bounds_of(sign * (other - _of(dropped)))[0] >= 0:
                    return _chosen(kind, _of(kept), other)
    return _operation(kind, first, second, *map(choose, bounds_of(first), bounds_of(second)))


def broadcast_size(first: int, second: int) -> int:
    """The size that two sizes broadcast to, wherever they are equal or one of them is 1.

    Where guards are kept, it is the one that the examples choose.
    """
    if not isinstance(first, Size):
        return second if first == 1 else first
    if not isinstance(second, Size):
        return first if second == 1 else second
    if keeps_guards():
        # Only the comparison that holds is made, since each leaves a guard.
        if first.example == 1 != second.example and first == 1:
            return second
        return first if second == (1 if second.example != first.example else first) else second
    for one, other in (first, second), (second, first):
        if one.bounds[0] > 1 or _broadcast_sides(one) >= _broadcast_sides(other):
            return one
    lows, highs = zip(first.bounds, second.bounds, strict=True)
    return _operation("broadcast", first, second, min(lows), max(highs))


def position(index: int, size: int) -> int:
    """An index counted from the front of an axis. A negative one counts from its end.

    Where guards are kept, the examples tell the sign.
    """
    low, high = bounds_of(index)
    if keeps_guards() or not low < 0 <= high:
        return index + size if index < 0 else index
    least, most = bounds_of(size)
    return _operation("position", index, size, min(low + least, 0), max(high, most - 1))


def _broadcast_sides(size: Size) -> set[str]:
    """The keys of the sizes that were broadcast together to give this one."""
    if size.atom is None or size.atom.kind != "broadcast":
        return {size.key}
    return {key for side in size.atom.operands for key in _broadcast_sides(side)}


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
    return low if low == high else _operation("floor_div", dividend, divisor, low, high)


def _atom_text(atom: Atom, name_of: Callable[[Atom], str]) -> str:
    if atom.kind in ("dim", "computed"):
        return name_of(atom)
    sides = [each.written(name_of) if isinstance(each, Size) else each for each in atom.operands]
    if atom.kind != "floor_div":
        return f"{atom.kind}({sides[0]}, {sides[1]})"
    pairs = zip(atom.operands, sides, strict=True)
    top, bottom = (text if isinstance(each, int | Dim) else f"({text})" for each, text in pairs)
    return f"({top} // {bottom})"


class Evaluation(dict[str, Any]):
    """The size of each Dim by name, which also remembers the computed sizes that follow from them.

    Without that, a chain of computed sizes would take exponential time.
    """


def computed_size(
    function: Callable[[Mapping[str, Any]], Any],
    dims: Mapping[str, Dim],
    sources: Iterable[Size] = (),
) -> Any:
    """A size that no expression gives, but a function of the sizes of some Dims.

    `sources` are the sizes that the function works out on its way.
    """
    example = function(Evaluation((name, dim.example) for name, dim in dims.items()))
    key = f"computed({function!r},{','.join(dim.key for dim in dims.values())})"
    operands = (function, dict(dims))

    def compute(sizes: Mapping[str, Any]) -> Any:
        known = sizes if isinstance(sizes, Evaluation) else Evaluation(sizes)
        if key not in known:
            known[key] = function(known)
        return known[key]

    bounds, inner = (0, _LARGEST_BOUND), [size.terms for size in sources]
    return of_atom(Atom(key, "computed", operands, bounds, example, dims, compute, inner))


# Pickles name the next two functions, and those in `_BUILDERS`.


def _dim(name: str, high: int | None, low: int, example: int) -> Dim:
    return Dim(name, high, min=low, example=example)


def _sum_of_products(products: list[tuple[Any, ...]]) -> Any:
    return sum(map(math.prod, products))


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dim": _dim,
    "floor_div": operator.floordiv,
    "max": larger,
    "min": smaller,
    "broadcast": broadcast_size,
    "position": position,
    "computed": computed_size,
}
