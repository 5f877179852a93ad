"""Multiplies out the zero points of an integer product, for hardware that cannot subtract them."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import product

import numpy as np

from nodegen_runtime.formulas.terms import INDEX, Term
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE, Algebra
from nodegen_toolkit.targets.compiler.layers.layer import Layer

_LEAST, _GREATEST = -128, 127
"""A zero point that multiplies a tensor is cut into parts that fit a signed byte."""


def formulations(layer: Layer) -> Iterator[Layer]:
    """The layer, and then others with the same result, in which fewer factors are sums.

    `sum((a + y) * b)` becomes `sum(a * b) + sum(y * b)`. A part that is known is worked out now.
    """
    algebra = layer.algebra
    if layer.originals:
        yield replace(layer, term=algebra.normal(layer.term, layer.originals))
    yield layer
    total = next((each for each in layer.term.walk() if each.kind == REDUCE), None)
    if total is None or (total.detail, total.dtype, total.arguments[0].kind) != (
        "sum",
        INDEX,
        "mul",
    ):
        return
    sides = [[[each], *_summands(algebra, each)] for each in total.arguments[0].arguments]
    for left, right in list(product(*sides))[1:]:
        leaf_axes, parts = dict(layer.leaf_axes), []
        for factors in product(left, right):
            if all(map(algebra.is_known, factors)):
                parts.append(_summed(layer, algebra.apply("mul", *factors)))
                leaf_axes[parts[-1]] = layer.axes_of(parts[-1]) | (
                    (layer.axes_of(factors[0]) | layer.axes_of(factors[1])) - layer.reduced
                )
                continue
            varying, other = sorted(factors, key=algebra.is_known)
            is_zero_point = algebra.is_known(other) and layer.reduced.isdisjoint(
                layer.axes_of(other)
            )
            for piece in _bytes_of(algebra, other) if is_zero_point else [other]:
                parts.append(algebra.reduced("sum", algebra.apply("mul", varying, piece)))
        whole = reduce(partial(algebra.apply, "add"), parts)
        algebra.equate(whole, total)
        yield replace(layer, term=algebra.normal(layer.term, {total: whole}), leaf_axes=leaf_axes)


def _summands(algebra: Algebra, factor: Term) -> list[list[Term]]:
    if factor.kind == "add" and algebra.is_known(factor.arguments[1]):
        return [list(factor.arguments)]
    return []


def _bytes_of(algebra: Algebra, number: Term) -> list[Term]:
    """Two or three known terms that add up to one, unless it fits a byte or is far too large."""
    low, high = algebra.range(number)
    if (low >= _LEAST and high <= _GREATEST) or max(-low, high) > 1 - 2 * _LEAST:
        return [number]
    half = algebra.apply("right_shift", number, algebra.constant(1, INDEX))
    return [half, *_bytes_of(algebra, algebra.apply("sub", number, half))]


def _summed(layer: Layer, element: Term) -> Term:
    """The sum of a known term over the reduced axes."""
    algebra = layer.algebra
    array = algebra.array(element)
    array = array.reshape(array.shape or [1] * len(layer.axes))
    repeats = math.prod(layer.axes[e].extent // array.shape[e] for e in layer.reduced)
    totals = array.sum(tuple(layer.reduced), np.int64, keepdims=True) * repeats
    if totals.size == 1:
        return algebra.constant(totals.item(), INDEX)
    return algebra.known_leaf(("sum", element), totals)
