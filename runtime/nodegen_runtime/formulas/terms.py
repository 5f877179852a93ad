"""Terms: a formula once its operands' types and its members are known."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.formulas.numpy_primitives import cast, numpy_function
from nodegen_runtime.members import members_key
from nodegen_runtime.primitives import CONDITIONALS, PRIMITIVES, REDUCTIONS
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import Size
from nodegen_runtime.tensor import NARROW, Array, DType, TensorType, working_dtype

INDEX, TRUTH = np.dtype(np.int64), np.dtype(np.bool_)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Term:
    """A typed scalar expression. Within one formula, equal terms are the same object.

    | `kind`      | `arguments`                | `detail`                                   |
    |-------------|----------------------------|--------------------------------------------|
    | "constant"  |                            | an array, of rank 0 unless in a `compute`  |
    | "input"     |                            | the number of an operand that broadcasts   |
    | "size"      | see below                  | a Size that varies                         |
    | "counter"   | how many values it takes   | its name; it counts from 0                 |
    | "load"      | an index for each axis     | the number of a tensor                     |
    | "check"     | an index                   | its bound, and a name for the error        |
    | "cast"      | a value of another type    |                                            |
    | a reduction | a counter, and the element | True if it must go in order                |
    | a primitive | its operands, of one type  |                                            |

    The arguments of a "size" are the products of Dims that it adds up, and there are none if it is
    just one such product. A "check" gives its index, once it has made sure that it is in range.
    The primitives are those of `compute`, `floor_div` and `choose`. That one is like `where`, but
    works out only the side that it takes. A reduction that must go in order has to round the same
    way wherever it stands.
    """

    __slots__ = ("arguments", "counters", "detail", "dtype", "height", "kind")

    def __init__(self, kind: str, dtype: DType, arguments: tuple[Term, ...], detail: Any) -> None:
        self.kind = kind
        """What the term is; see the table above."""
        self.dtype = dtype
        """The element type of its value."""
        self.arguments = arguments
        """The terms that it is made of."""
        self.detail = detail
        """What else its kind needs."""
        self.counters: frozenset[Term] = frozenset().union(*(each.counters for each in arguments))
        """The counters that the value depends on."""
        self.height: int = max((each.height for each in arguments), default=0)
        """How deeply reductions nest in it."""
        if kind == "counter":
            self.counters |= {self}
        elif kind in REDUCTIONS:
            self.counters -= {arguments[0]}
            self.height += 1

    @property
    def number(self) -> Any:
        """The value of a constant as Python's number, and None for any other term."""
        return self.detail.item() if self.kind == "constant" and not self.detail.ndim else None

    @property
    def length(self) -> int | None:
        """How many values a counter takes, unless that varies within a run. It may be a Size."""
        count = self.arguments[0]
        if count.kind == "size":
            size: Size = count.detail
            return size
        return int(count.detail) if count.kind == "constant" else None

    def walk(self) -> Iterator[Term]:
        """This term and each one inside it, once."""
        seen, stack = {self}, [self]
        while stack:
            yield (term := stack.pop())
            fresh = [each for each in dict.fromkeys(term.arguments) if each not in seen]
            seen.update(fresh)
            stack += fresh

    def ordered(self, parts: Callable[[Term], Sequence[Term]] | None = None) -> list[Term]:
        """The same terms, each after its arguments. `parts` may pick the arguments to follow."""
        done: dict[Term, None] = {}
        stack = [self]
        while stack:
            arguments = parts(stack[-1]) if parts else stack[-1].arguments
            if missing := [each for each in arguments if each not in done]:
                stack += reversed(missing)
            else:
                done[stack.pop()] = None
        return list(done)

    def rebuilt(self, make: Callable[[Term, list[Term]], Term]) -> Term:
        """The term made again from its leaves up. `make` gets each term and its new arguments."""
        done: dict[Term, Term] = {}
        for term in self.ordered():
            done[term] = make(term, [done[each] for each in term.arguments])
        return done[self]

    def has(self, *kinds: str) -> bool:
        """Whether this term or any inside it is of one of these kinds."""
        return any(term.kind in kinds for term in self.walk())


class Nest(NamedTuple):
    """A nest of loops that stores a value to each element of a tensor, or adds values to it."""

    tensor: int
    """The position of the tensor in `Loops.types`."""
    steps: tuple[Term, ...]
    """The counters to loop over and the conditions to test, outermost first."""
    indices: tuple[Term, ...]
    """The index of the element in each axis."""
    value: Term
    """The value to store or add."""
    adds: bool = False
    """Whether it adds. If not, its steps are just a counter for each axis of the tensor."""


class Terms:
    """Makes and simplifies the terms of one formula, and numbers its tensors, operands first."""

    def __init__(self, operands: Sequence[TensorType] = (), names: Sequence[str] = ()) -> None:
        self.types, self.names = list(operands), list(names)
        self.tables: dict[int, Array] = {}
        """The tensors that hold a list of numbers. All others after the operands are scratch."""
        self._known: dict[Hashable, Term] = {}

    def term(self, kind: str, dtype: DType, *arguments: Term, detail: Any = None) -> Term:
        content = (detail.shape, _bits(detail)) if kind == "constant" else members_key([detail])
        key = (kind, dtype, arguments, content)
        if key not in self._known:
            self._known[key] = Term(kind, dtype, arguments, detail)
        return self._known[key]

    def constant(self, value: Any, dtype: DType = INDEX) -> Term:
        if isinstance(value, Size):
            return self.cast(self._size(value), dtype)
        with np.errstate(all="ignore"):
            return self.term("constant", dtype, detail=cast(value, dtype))

    def input(self, number: int, dtype: DType) -> Term:
        return self.term("input", dtype, detail=number)

    def _size(self, size: Size) -> Term:
        products = [Size({monomial: 1}) for monomial in size.terms if monomial]
        parts = [] if same(products[0], size) else map(self._size, products)
        return self.term("size", INDEX, *parts, detail=size)

    def counter(self, name: Hashable, count: Term) -> Term:
        return self.term("counter", INDEX, count, detail=name)

    def axes(self, tensor: int) -> tuple[Term, ...]:
        """A counter for each axis of a tensor."""
        sizes = enumerate(self.types[tensor].shape)
        return tuple(self.counter(("axis", axis), self.constant(size)) for axis, size in sizes)

    def tensor(self, name: str, type: TensorType) -> int:
        self.types.append(type)
        self.names.append(name)
        return len(self.types) - 1

    def load(self, tensor: int, indices: Sequence[Term]) -> Term:
        return self.term("load", self.types[tensor].dtype, *indices, detail=tensor)

    def cast(self, value: Term, dtype: DType) -> Term:
        if value.dtype == dtype:
            return value
        if value.dtype in NARROW and dtype != working_dtype(value.dtype):
            return self.cast(self.cast(value, working_dtype(value.dtype)), dtype)
        if value.kind == "constant":
            return self.constant(value.detail, dtype)
        return self.term("cast", dtype, value)

    def choose(self, condition: Term, then: Term, otherwise: Term) -> Term:
        return self.apply("choose", condition, then, otherwise)

    def apply(self, primitive: str, *operands: Term) -> Term:
        """A primitive of operands that have one type, or a simpler term with the same value."""
        if operands[-1].dtype == TRUTH:
            primitive = primitive.replace("bitwise", "logical")
        dtype = TRUTH if PRIMITIVES[primitive].is_test else operands[-1].dtype
        if all(each.kind == "constant" for each in operands):
            with np.errstate(all="ignore"):
                value = numpy_function(primitive, dtype)(*(each.detail for each in operands))
            return self.constant(value, dtype)
        return self._simpler(primitive, operands) or self.term(primitive, dtype, *operands)

    def _simpler(self, primitive: str, operands: Sequence[Term]) -> Term | None:
        first, last = operands[0], operands[-1]
        left, right = first.number, last.number
        if primitive in CONDITIONALS:
            return None if left is None else operands[1] if left else last
        if primitive == "pow" and right == 2:
            return self.apply("mul", first, first)
        if primitive in ("mul", "pow") and right == 1:
            return first
        if primitive == "sub" and last is self.constant(0, last.dtype):
            return first
        if first.dtype.kind == "f":
            return None
        if primitive in ("add", "logical_or") and 0 in (left, right):
            return last if left == 0 else first
        if primitive in ("isnan", "isinf"):
            return self.constant(False, TRUTH)
        return first if primitive in ("floor", "ceil", "trunc") else None

    def reduction(self, kind: str, counter: Term, element: Term) -> Term:
        """A reduction over a loop.

        The counter is renamed by its height, so that no loop inside it can have the same one.
        """
        own = self.counter(max(element.height, counter.height), counter.arguments[0])
        return self.term(kind, element.dtype, own, self.replaced(element, counter, own))

    def remade(self, term: Term, arguments: Sequence[Term]) -> Term:
        """A term like one of any formula, but with these arguments, and simplified again."""
        if term.kind == "cast":
            return self.cast(arguments[0], term.dtype)
        if term.kind in PRIMITIVES:
            return self.apply(term.kind, *arguments)
        return self.term(term.kind, term.dtype, *arguments, detail=term.detail)

    def substituted(self, root: Term, inputs: Sequence[Term]) -> Term:
        """A term of any formula, with the given terms in place of its inputs."""

        def make(term: Term, arguments: list[Term]) -> Term:
            return inputs[term.detail] if term.kind == "input" else self.remade(term, arguments)

        return root.rebuilt(make)

    def replaced(self, root: Term, old: Term, new: Term) -> Term:
        """A term with one part of it changed, which must depend on some counter."""
        done = {old: new}

        def changed(term: Term) -> Term:
            if old.counters <= term.counters and term not in done:
                done[term] = self.mapped(term, changed)
            return done.get(term, term)

        return changed(root)

    def mapped(self, term: Term, change: Callable[[Term], Term]) -> Term:
        """The term with each argument changed."""
        return self.term(term.kind, term.dtype, *map(change, term.arguments), detail=term.detail)


def _bits(array: Array) -> Hashable:
    """What tells a constant from others of its type. A long double has padding among its bytes."""
    return array.tobytes() if array.itemsize <= 8 else str(array)


def identity(reduction: str, dtype: DType) -> float:
    """What the reduction of that kind gives for no elements of `dtype`."""
    if reduction in ("sum", "prod"):
        return int(reduction == "prod")
    if dtype.kind == "f":
        return np.inf if reduction == "min" else -np.inf
    if dtype == TRUTH:
        return reduction == "min"
    return np.iinfo(dtype).max if reduction == "min" else np.iinfo(dtype).min


class Linear(NamedTuple):
    """A constant plus some multiples of terms."""

    constant: int
    factors: dict[Term, int]

    def plus(self, other: Linear, times: int = 1) -> Linear:
        factors = dict(self.factors)
        for term, factor in other.factors.items():
            factors[term] = factors.get(term, 0) + times * factor
        kept = {term: factor for term, factor in factors.items() if not same(factor, 0)}
        return Linear(self.constant + times * other.constant, kept)

    @property
    def has_only_counters(self) -> bool:
        return all(term.kind == "counter" for term in self.factors)


ZERO = Linear(0, {})


def linear(term: Term, can_split: Callable[[Term], bool] = lambda term: True) -> Linear:
    """An integer term, taken apart as far as it is made of sums and constant factors."""
    if term.kind == "constant":
        return Linear(int(term.detail), {})
    if term.kind == "size" and term.arguments:
        factors = term.detail.terms
        products = {each: factors[next(iter(each.detail.terms))] for each in term.arguments}
        return Linear(factors.get((), 0), products)
    if term.kind in ("add", "sub", "neg", "mul") and term.dtype == INDEX and can_split(term):
        parts = [linear(each, can_split) for each in term.arguments]
        if term.kind == "neg":
            return ZERO.plus(parts[0], -1)
        if term.kind != "mul":
            return parts[0].plus(parts[1], 1 if term.kind == "add" else -1)
        for factor, other in (parts, parts[::-1]):
            if not factor.factors:
                return ZERO.plus(other, factor.constant)
    return Linear(0, {term: 1})
