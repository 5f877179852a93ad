"""Reads a layer from a formula: its axes, its operands, and what they are padded with."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.formulas.ranges import range_of
from nodegen_runtime.formulas.terms import FLOAT32, FLOAT64, Term, Terms, linear
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_runtime.tensor import Array, DType, working_dtype
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE, Algebra, is_integer
from nodegen_toolkit.targets.compiler.formulas.indices import (
    as_guarded,
    inequalities,
    polynomial_of,
    split_counters,
    without_reductions,
)
from nodegen_toolkit.targets.compiler.formulas.polynomials import ONE, Polynomial
from nodegen_toolkit.targets.compiler.layers.axes import Operand, merged, spread, with_unit_axes
from nodegen_toolkit.targets.compiler.layers.diagonals import block_diagonal
from nodegen_toolkit.targets.compiler.layers.formulas import Formula, constant_of
from nodegen_toolkit.targets.compiler.layers.layer import Axis, Dimension, Layer, Tensor
from nodegen_toolkit.targets.compiler.layers.phases import space_to_depth
from nodegen_toolkit.targets.meanings import loads_in, replaced
from nodegen_toolkit.targets.simulation.evaluation import Evaluation

_MOST_WORKED_OUT = 1 << 22
"""The most elements that the compiler works out for a part of a formula that reads no tensor."""


class _Guard(NamedTuple):
    """Where one of some `operands` is read outside its bounds, `inside` must equal `outside`."""

    operands: list[int]
    inside: Term
    outside: Term


Form: TypeAlias = Literal["block-diagonal", "space to depth", "plain"]
"""Ways to write one sum. `diagonals` and `phases` explain the first two."""


class LayerReader:
    """Raises Unsupported unless a formula has affine indices and at most one reduction."""

    def __init__(self, formula: Formula) -> None:
        self.formula, self._terms = formula, formula.terms
        root = _with_own_counters(self._terms, _in_own_precision(formula))
        root, reduced = without_reductions(self._terms, root)
        if not all(each.length for each in reduced):
            raise Unsupported("its reduction is empty, or varies in length")
        root = _forwards(formula, root, reduced)
        splits, changes = split_counters(self._terms, [root])
        names = {each: str(each.detail) for each in formula.axes}
        names |= {each: f"k{number}" for number, each in enumerate(reduced)}
        axes: dict[Term, Axis] = {}
        for counter, name in names.items():
            parts = {counter: name}
            if counter in splits:
                parts = {splits[counter].outer: f"{name}_group", splits[counter].inner: name}
            lengths = [each.length or 0 for each in parts]
            if min(lengths) < 1 or math.prod(lengths) != counter.length:
                raise Unsupported("it divides an index that is no multiple of the divisor")
            for (each, own), length in zip(parts.items(), lengths, strict=True):
                axes[each] = Axis(own, length, counter in reduced)
        single = {each: self._terms.constant(0) for each, axis in axes.items() if axis.extent == 1}
        self._axes = {each: axis for each, axis in axes.items() if each not in single}
        self._symbols = {each: str(number) for number, each in enumerate(self._axes)}
        self._root = replaced(self._terms, replaced(self._terms, root, changes), single)
        self._operands: list[Operand] = []
        self._bounds: list[set[Polynomial]] = []
        """For each operand, the polynomials that are negative where it is read outside."""
        self._leaves: dict[Term, Term] = {}
        self._guards: list[_Guard] = []
        self._copies: dict[int, int] = {}
        self._done: dict[tuple[Term, frozenset[Polynomial]], Term] = {}
        self._root = self._with_factors_apart(self._read(self._root, frozenset()))
        self._loops = list(self._axes.values())
        kept = [Dimension.along(n, e.extent) for n, e in enumerate(self._loops) if not e.is_reduced]
        self._result = Operand(formula.result, tuple(kept))
        self._terms_in_sum = math.prod(each.extent for each in self._loops if each.is_reduced)
        is_product = len(_factors_of(self._root)) > 1
        self._multiply_adds = formula.result.size * self._terms_in_sum * is_product

    def in_form(self, form: Form, side: int, block: int) -> LayerReader | None:
        """A reader for a form of the layer, if it has that.

        It is for an array that adds up `side` terms at a time, from entries of `block` elements.
        """
        other = copy(self)
        other._bounds = list(self._bounds)
        return other if form == "plain" or other._reform(form, side, block) else None

    def _reform(self, form: Form, side: int, block: int) -> bool:
        """Give the sum more terms, which a mask takes out again. Returns whether it has that form.

        A sum of floats has none, since 0 times infinity is not 0.
        """
        terms, factors = self._terms, sorted(_factors_of(self._root), key=self._is_known)
        sums = [each for each in self._root.ordered() if each.kind == REDUCE]
        if not factors or sums[0].detail != "sum" or not is_integer(factors[-1].dtype):
            return False
        operands, summed = [*self._operands, self._result], _operands_in(sums[0])
        # A zero point that varies would have to follow the element that is read.
        if len(_operands_in(factors[0])) > 1 or not summed.isdisjoint(self._read_outside(sums[0])):
            return False
        if form == "block-diagonal":
            found = block_diagonal(self._loops, operands, summed, side, block)
        else:
            found = space_to_depth(self._loops, operands, summed, block)
        if found is None:
            return False
        self._loops, operands, mask = found
        *self._operands, self._result = operands
        weight = terms.cast(self._leaf(mask), factors[-1].dtype)
        weight = terms.apply("mul", factors[1], weight) if len(factors) > 1 else weight
        element = sums[0].arguments[0]
        masked = terms.cast(terms.apply("mul", factors[0], weight), element.dtype)
        self._root = replaced(terms, self._root, {sums[0]: terms.remade(sums[0], [masked])})
        return True

    def _is_known(self, term: Term) -> bool:
        return not any(isinstance(self._operands[e].source, rt.Value) for e in _operands_in(term))

    def _read_outside(self, total: Term) -> set[int]:
        parts = self._root.ordered(lambda each: () if each is total else each.arguments)
        return {each.detail for each in parts if each.kind == "input"}

    def layer(self, seams: Mapping[rt.Value, Collection[int]] = {}) -> Layer:
        """The layer, in which no axis goes across one of the `seams` of a tensor's storage."""
        root, result = self._root, self.formula.result
        axes, operands = merged(self._loops, [*self._operands, self._result], seams)
        axes, operands = with_unit_axes(
            axes, operands, [_operands_in(each) for each in _factors_of(root)]
        )
        algebra = Algebra(self._terms_in_sum)
        leaves = {}
        for number, (source, dimensions, _) in enumerate(operands[:-1]):
            raw = self._terms.input(number, source.dtype)
            if isinstance(source, rt.Value):
                leaves[raw] = algebra.leaf(number, source.dtype)
            else:
                leaves[raw] = algebra.known_leaf(number, spread(source, dimensions, len(axes)))
        term = algebra.normal(root, leaves)
        guards = [
            _Guard(each.operands, *(algebra.normal(side, leaves) for side in each[1:]))
            for each in self._guards
        ]
        tensors, leaf_axes = {}, {}
        for number, (leaf, operand) in enumerate(zip(leaves.values(), operands, strict=False)):
            leaf_axes[leaf] = operand.axes
            if isinstance(operand.source, rt.Value):
                own_guards = [each for each in guards if number in each.operands]
                fill = _fill_of(algebra, term, leaf, operand.source.dtype, own_guards)
                tensors[leaf] = Tensor(
                    operand.source, operand.dimensions, fill, bool(own_guards), operand.prelude
                )
        written = Tensor(result, operands[-1].dimensions)
        own_leaves = list(leaves.values())
        copies = {own_leaves[twin]: own_leaves[first] for first, twin in self._copies.items()}
        return Layer(
            tuple(axes), written, algebra, term, tensors, leaf_axes, copies, self._multiply_adds
        )

    def _with_factors_apart(self, root: Term) -> Term:
        """Let the second factor of a product read a copy of each operand that the first has too."""
        factors = _factors_of(root)
        if len(factors) < 2 or self._guards:
            return root
        changes = {}
        for number in sorted(_operands_in(factors[0]) & _operands_in(factors[1])):
            operand, self._copies[number] = self._operands[number], len(self._operands)
            changes[self._terms.input(number, operand.source.dtype)] = self._leaf(operand)
        second = replaced(self._terms, factors[1], changes)
        old, new = (self._terms.apply("mul", factors[0], each) for each in (factors[1], second))
        return replaced(self._terms, root, {old: new})

    def _read(self, term: Term, bounds: frozenset[Polynomial]) -> Term:
        """A term with leaves for its operands, and no guards. It is read where `bounds` hold."""
        if (term, bounds) not in self._done:
            self._done[term, bounds] = self._read_anew(term, bounds)
        return self._done[term, bounds]

    def _read_anew(self, term: Term, bounds: frozenset[Polynomial]) -> Term:
        if term.kind == "constant":
            return term
        if term.kind == "load" or not term.has("load", REDUCE):
            if term not in self._leaves:
                self._leaves[term] = (
                    self._load(term) if term.kind == "load" else self._worked_out(term)
                )
            leaf = self._leaves[term]
            if leaf.kind == "input" and not self._bounds[leaf.detail] <= bounds:
                raise Unsupported("an index may lie outside its tensor")
            return leaf
        guarded = as_guarded(self._terms, term)
        if guarded is None or guarded.outside.kind != "constant":
            return self._terms.remade(term, [self._read(each, bounds) for each in term.arguments])
        stated = [each for e in guarded.conditions for each in inequalities(e, self._symbols)]
        own = frozenset(filter(self._may_be_negative, stated))
        inside = self._read(guarded.inside, bounds | own)
        read = [each.detail for each in inside.walk() if each.kind == "input"]
        if not own <= {bound for number in read for bound in self._bounds[number]}:
            raise Unsupported("it has a condition that is not the bound of a tensor")
        operands = [number for number in read if own & self._bounds[number]]
        self._guards.append(_Guard(operands, inside, guarded.outside))
        return inside

    def _may_be_negative(self, polynomial: Polynomial) -> bool:
        factors, offset = self._affine(polynomial)
        extents = [each.extent for each in self._axes.values()]
        return offset + sum(min(factor, 0) * (extents[axis] - 1) for axis, factor in factors) < 0

    def _affine(self, polynomial: Polynomial) -> tuple[list[tuple[int, int]], int]:
        """The factor of each axis in an index, and its offset."""
        if any(len(symbols) > 1 for symbols, _ in polynomial.products):
            raise Unsupported("an index is not affine")
        factors = [(int(symbols[0]), factor) for symbols, factor in polynomial.products if symbols]
        return factors, polynomial.without(polynomial.symbols).value({})

    def _leaf(self, operand: Operand, bounds: Sequence[Polynomial] = ()) -> Term:
        source = operand.source
        if not isinstance(source, rt.Value) and _is_uniform(source):
            return self._terms.constant(source.flat[0], source.dtype)
        self._operands.append(operand)
        self._bounds.append(set(bounds))
        return self._terms.input(len(self._operands) - 1, source.dtype)

    def _load(self, load: Term) -> Term:
        source = self.formula.sources[load.detail]
        array = constant_of(source) if isinstance(source, rt.Value) else source
        if array is not None and not any(each.has("load") for each in load.arguments):
            indices = [self._values_of(each) for each in load.arguments]
            pairs = zip(indices, array.shape, strict=True)
            is_inside = all(0 <= each.min() <= each.max() < size for each, size in pairs)
            count = math.prod(np.broadcast_shapes(*(each.shape for each in indices)))
            if is_inside and count <= max(array.size, _MOST_WORKED_OUT):
                return self._known(_picked(array, indices))
        if not isinstance(source, rt.Value):
            raise Unsupported("it picks from a list by an element")
        dimensions, bounds = [], []
        for index, size in zip(load.arguments, source.shape, strict=True):
            polynomial = polynomial_of(index, self._symbols)
            dimensions += self._dimensions(*self._affine(polynomial), size)
            bounds += [polynomial, Polynomial.of(size) - ONE - polynomial]
        axes = [axis for each in dimensions for axis, _ in each.factors]
        if len(set(axes)) < len(axes):
            raise Unsupported("one index runs along two dimensions of a tensor")
        operand = Operand(source, tuple(dimensions))
        return self._leaf(operand, list(filter(self._may_be_negative, bounds)))

    def _dimensions(
        self, factors: list[tuple[int, int]], offset: int, size: int
    ) -> list[Dimension]:
        """A dimension, or one for each of its axes if they are the digits of its index."""
        if any(factor < 0 for _, factor in factors):
            raise Unsupported("an index runs backwards through a tensor that is not constant")
        extents, digits, whole = [each.extent for each in self._axes.values()], [], 1
        for axis, factor in sorted(factors, key=lambda each: each[1]):
            digits += [Dimension.along(axis, extents[axis])] if factor == whole else []
            whole *= extents[axis]
        if not offset and whole == size and len(digits) == len(factors):
            return digits[::-1]
        return [Dimension(tuple(sorted(factors)), size, offset, is_plain=False)]

    def _worked_out(self, term: Term) -> Term:
        return self._known(self._values_of(term))

    def _values_of(self, term: Term) -> Array:
        """A term that reads no tensor, as an array with a dimension for each axis."""
        shape = [axis.extent if e in term.counters else 1 for e, axis in self._axes.items()]
        if term.has("check"):
            raise Unsupported("its formula checks an index, which only the host can do")
        if math.prod(shape) > _MOST_WORKED_OUT:
            raise Unsupported("a part of its formula that reads no tensor has too many values")
        rows = math.prod(shape)
        counters = dict(zip(self._axes, np.indices(shape).reshape(-1, rows), strict=True))
        with np.errstate(all="ignore"):
            values = Evaluation.of(rows, counters).value(term)
        return np.broadcast_to(values, rows).reshape(shape)

    def _known(self, array: Array) -> Term:
        sizes = enumerate(array.shape)
        dimensions = tuple(Dimension.along(axis, size) for axis, size in sizes if size > 1)
        return self._leaf(Operand(array.squeeze(), dimensions))


def _in_own_precision(formula: Formula) -> Term:
    """The term, with float32 for the float64 in which a formula adds up narrower floats."""
    terms, dtypes = formula.terms, [each.dtype for each in (formula.result, *formula.sources)]
    if not formula.term.height or any(working_dtype(each) != FLOAT32 for each in dtypes):
        return formula.term

    def make(term: Term, arguments: list[Term]) -> Term:
        if term.dtype != FLOAT64 or term.kind in ("cast", "constant"):
            made = terms.remade(term, arguments)
            narrow = arguments[0] if term.kind == "cast" else made
            return terms.cast(narrow, FLOAT32) if term.dtype == FLOAT64 else made
        return terms.term(term.kind, FLOAT32, *arguments, detail=term.detail)

    return formula.term.rebuilt(make)


def _with_own_counters(terms: Terms, root: Term) -> Term:
    """Rename the counters of the reductions that read no tensor, which are no axes of the layer."""

    def make(term: Term, arguments: list[Term]) -> Term:
        made = terms.remade(term, arguments)
        if made.kind not in REDUCTIONS or made.has("load"):
            return made
        counter, element = made.arguments
        own = terms.counter(("own", counter.detail), counter.arguments[0])
        return terms.term(made.kind, made.dtype, own, terms.replaced(element, counter, own))

    return root.rebuilt(make)


def _forwards(formula: Formula, root: Term, reduced: Sequence[Term]) -> Term:
    """Turn around each reduced axis that runs backwards through a tensor that is no constant."""
    terms, changes = formula.terms, {}
    for load in loads_in([root]):
        source = formula.sources[load.detail]
        factors = [pair for index in load.arguments for pair in linear(index).factors.items()]
        for counter in (each for each, factor in factors if factor < 0 and each in reduced):
            if isinstance(source, rt.Value) and constant_of(source) is None:
                changes[counter] = terms.apply(
                    "sub", terms.constant((counter.length or 0) - 1), counter
                )
    return replaced(terms, root, changes)


def _picked(array: Array, indices: Sequence[Array]) -> Array:
    """The elements at some indices, as a view if each just runs along an axis of its own."""
    axes = [
        each.shape.index(each.size) for each in indices if each.size > 1 and each.size in each.shape
    ]
    is_whole = all(
        np.array_equal(e.flat, range(n)) for e, n in zip(indices, array.shape, strict=True)
    )
    if not is_whole or len(set(axes)) < sum(size > 1 for size in array.shape):
        return np.asarray(array[*indices])
    shape = np.broadcast_shapes(*(each.shape for each in indices))
    return array.squeeze().transpose(np.argsort(axes)).reshape(shape)


def _is_uniform(array: Array) -> bool:
    bits = array.view(f"u{array.itemsize}") if array.itemsize <= 8 else array
    return bool(bits.flat[-1] == bits.flat[0] and (bits == bits.flat[0]).all())


def _operands_in(term: Term) -> set[int]:
    return {each.detail for each in term.walk() if each.kind == "input"}


def _factors_of(root: Term) -> Sequence[Term]:
    """The factors of what a term reduces. That is one, unless it is a product."""
    reductions = [each for each in root.ordered() if each.kind == REDUCE]
    if not reductions:
        return []
    element = reductions[0].arguments[0]
    while element.kind == "cast":
        element = element.arguments[0]
    return element.arguments if element.kind == "mul" else (element,)


def _fill_of(algebra: Algebra, term: Term, leaf: Term, dtype: DType, guards: list[_Guard]) -> float:
    """What to pad a tensor with. It gives what its guards say, or else adds nothing to a sum."""
    wanted = [(each.inside, each.outside) for each in guards]
    for reduction in (each for each in term.walk() if each.kind == REDUCE and not guards):
        wanted.append((reduction.arguments[0], algebra.idle(reduction)))
    for fill in _fills(dtype, [side for each in wanted for side in each]):
        changes = {leaf: algebra.constant(fill, dtype)}
        if all(algebra.normal(inside, changes) is outside for inside, outside in wanted):
            return fill
    if guards:
        raise Unsupported("no element in the pads would give what its formula says for them")
    return 0


def _fills(dtype: DType, terms: Sequence[Term]) -> Iterator[float]:
    numbers = [each.number for term in terms for each in term.ordered() if each.kind == "constant"]
    low, high = range_of(dtype) if is_integer(dtype) else (-math.inf, math.inf)
    for number in (0, *numbers, *(-each for each in numbers), low, high):
        if low <= number <= high and (not is_integer(dtype) or number == int(number)):
            yield int(number) if is_integer(dtype) else number
