"""Rounds a matrix of weights so that its products with some rows change as little as they can.

The weights are rounded a row at a time, and the rows that are left make up for each error as far as
their inputs go together. That is Babai's nearest plane, which GPTQ also computes.
"""

from typing import NamedTuple

import numpy as np

from nodegen_runtime.tensor import Array, DType, dtype_max, dtype_min
from nodegen_toolkit.quantization.grids import LARGEST_PAIR

_BLOCK = 128
"""The errors of so many rows are passed on to the others in one matrix product."""
_MOST_DEPTH = 2304
"""A longer sum is rounded in parts, since time and memory grow with the square of its length."""
_LEAST_DAMPING, _DAMPING = 0.03, 0.3
"""The part of each input that is taken to be independent of the others: always, and in addition
where there are no more rows than inputs."""
_QUIET = 5
"""Each input counts as having so many times the median energy more. Others may stir a quiet one."""


class Matrices(NamedTuple):
    """Weights, with the scale and the zero point of each, all as [group, depth, outputs]."""

    weights: Array
    scale: Array
    zero_point: Array


def costs_of(rows: Array) -> Array:
    """How much an error in the weights of each input counts, as [group, depth]."""
    own = rows / (max(rows.max(), -rows.min()) or np.float32(1))
    energies = np.einsum("gri,gri->gi", own, own)
    return np.asarray(energies + _QUIET * _typical(energies))


def _typical(energies: Array) -> Array:
    return np.asarray(np.median(energies, 1, keepdims=True) + np.finfo(np.float32).tiny)


def rounded(
    matrices: Matrices, dtype: DType, in_pairs: bool, rows: Array, misses: Array | None
) -> Array:
    """The levels for weights that multiply `rows`, which are [group, count, depth].

    `misses` has what should be added to the products of the first rows. With `in_pairs`, no two
    neighbouring levels add up to more than `LARGEST_PAIR`.
    """
    levels = np.empty(matrices.weights.shape, np.int16)
    starts = range(0, rows.shape[2], _MOST_DEPTH)
    peak = max(rows.max(), -rows.min()) or np.float32(1)
    for start in starts:
        part = slice(start, start + _MOST_DEPTH)
        own = rows[..., part] / peak
        order, factor = _factored(own)
        pulls = None
        if misses is not None:
            count = misses.shape[1]
            share = own.shape[1] / count / len(starts) / peak
            pulls = _solved(factor, (own[:, :count].mT @ misses)[:, order] * share)
        ordered = Matrices(*(each[:, start + order] for each in matrices))
        partners = _partners(order) if in_pairs else np.full(len(order), -1)
        levels[:, start + order] = _nearest_planes(ordered, dtype, partners, factor, pulls)
    return levels


def _factored(rows: Array) -> tuple[Array, Array]:
    """The inputs from the weakest to the strongest, and the Cholesky factor of their products."""
    _, count, depth = rows.shape
    products = rows.mT @ rows
    order = np.argsort(np.einsum("gii->i", products), kind="stable")
    products = products.take(order, 1).take(order, 2)
    energies = np.einsum("gii->gi", products)
    floor = _QUIET * _typical(energies)
    energies += (_LEAST_DAMPING + _DAMPING * min(depth / count, 4)) * (energies + floor)
    return order, np.linalg.cholesky(products)


def _solved(factor: Array, right: Array) -> Array:
    """The solution of `factor @ x == right`, for a lower triangular factor."""
    found = np.empty_like(right)
    for start in range(0, factor.shape[1], _BLOCK):
        block = slice(start, start + _BLOCK)
        rest = right[:, block] - factor[:, block, :start] @ found[:, :start]
        found[:, block] = np.linalg.inv(factor[:, block, block]) @ rest
    return found


def _partners(order: Array) -> Array:
    """For each row in that order, where its neighbour in a pair is. Past the end, it is -1."""
    return np.asarray(np.append(np.argsort(order), -1)[order ^ 1])


def _nearest_planes(
    matrices: Matrices, dtype: DType, partners: Array, factor: Array, pulls: Array | None
) -> Array:
    """Round from the last row to the first, each after the errors of those before have moved it."""
    weights, scale, zero = matrices
    diagonal = np.einsum("gii->gi", factor)[..., None]
    slopes = factor.mT / diagonal
    levels, errors = np.empty_like(weights), np.empty_like(weights)
    wanted = weights if pulls is None else weights + pulls / diagonal
    least, most = dtype_min(dtype), dtype_max(dtype)
    for end in range(weights.shape[1], 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        moved = wanted[:, start:end] + slopes[:, start:end, end:] @ errors[:, end:]
        for row in reversed(range(start, end)):
            near = slopes[:, row, None, row + 1 : end] @ errors[:, row + 1 : end]
            level = np.rint((moved[:, row - start] + near[:, 0]) / scale[:, row]) + zero[:, row]
            if partners[row] > row:
                other = levels[:, partners[row]]
                level = np.minimum(np.maximum(level, -LARGEST_PAIR - other), LARGEST_PAIR - other)
            levels[:, row] = level = np.minimum(np.maximum(level, least), most)
            errors[:, row] = weights[:, row] - (level - zero[:, row]) * scale[:, row]
    return levels
