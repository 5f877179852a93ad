"""Evens out the channels that a matrix product reads, so that one scale suits them all.

A channel is divided by a factor, and the weights that read it are multiplied by that. The function
computes the same, but a few large channels no longer take up all the levels. Transformers have
such channels. Convolutions are left to `attenuating`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.editing import erase_dead
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization.layers import layers_of
from nodegen_toolkit.quantization.options import QuantizationError
from nodegen_toolkit.quantization.plan import Product, is_curve, is_limit, plan_for

_POWERS = [(own, theirs) for own in (0.25, 0.5, 0.75) for theirs in (0, 0.25, 0.5)]
"""A factor is a power of the channel's peak, over a power of its weights' size. These are tried."""
_LEAST_SHARE = 1 / 32
"""A channel that the samples hardly stirred counts as having this part of the largest peak."""
_LEAST_GAIN = 2
"""How many times the expected squared error must shrink for a multiplication to be added."""


class Spread(NamedTuple):
    """For each channel of an activation, its largest size and its mean square.

    They were measured in so many `places` of each channel.
    """

    peaks: Array
    squares: Array
    places: int


class Group(NamedTuple):
    """Activations that are multiplied by the same weights, and so get the same factors."""

    values: list[rt.Value]
    weights: list[rt.Value]


def candidates(function: rt.Function) -> dict[rt.Value, list[rt.Node]]:
    """The activations that could be equalized, each with the products that read it.

    The added multiplication works on floats, so the activation has to come from a float op or from
    a curve, which is a table of one number.
    """
    integer_nodes = plan_for(function).nodes
    found = {}
    for value, layers in layers_of(function).items():
        source, products = value.node, [layer.node for layer in layers]
        if any(isinstance(node, ops.ConvolutionNode) for node in products):
            continue
        can_be_float = source not in integer_nodes or (is_curve(source) and not is_limit(source))
        if can_be_float and integer_nodes.intersection(value.users) == set(products):
            found[value] = products
    return found


def groups_of(function: rt.Function) -> list[Group]:
    """The candidates, grouped by their weights so that shared weights can stay shared.

    Those whose weights another product reads too are left out, since that would need a copy.
    """
    found: dict[frozenset[rt.Value], Group] = {}
    for value, products in candidates(function).items():
        weights = list(dict.fromkeys(node.inputs[1] for node in products))
        found.setdefault(frozenset(weights), Group([], weights)).values.append(value)
    groups = []
    for group in found.values():
        readers = (user for each in group.weights for user in each.users)
        if {user.inputs[0] for user in readers if isinstance(user, Product)} <= {*group.values}:
            groups.append(group)
    return groups


def best_factors(spread: Spread, weights: list[rt.Value]) -> Array | None:
    """The factors with the least expected error, or None if they gain too little."""
    sizes = np.abs(np.concatenate([np.asarray(payload(each)) for each in weights], 1))
    row_squares = np.square(sizes, dtype=np.float64).sum(axis=1)

    def expected_error(factors: Array) -> float:
        """The noise that rounding adds with these factors. Weights span twice their peak."""
        step = (spread.peaks / factors).max()
        weight_steps = 2 * (sizes * factors[:, None]).max(axis=0)
        from_inputs = step**2 * (row_squares * factors**2).sum()
        return float(from_inputs + (weight_steps**2).sum() * (spread.squares / factors**2).sum())

    with np.errstate(all="ignore"):
        own, theirs = _floored(spread.peaks), _floored(np.sqrt(row_squares))
        best = min((own**first / theirs**second for first, second in _POWERS), key=expected_error)
        gains = _LEAST_GAIN * expected_error(best) < expected_error(np.ones(best.shape)) < np.inf
    return best / np.median(best) if gains else None


def _floored(sizes: Array) -> Array:
    return np.asarray(np.maximum(sizes, sizes.max() * _LEAST_SHARE))


def equalize(function: rt.Function, factors: Mapping[str, Array]) -> None:
    """Divide activations by their `factors`, and multiply the weights that read them by those."""
    g, scaled = ops.GraphBuilder(function), dict[tuple[rt.Value, bytes], rt.Value]()
    for value, products in candidates(function).items():
        if value.name not in factors:
            continue
        own = factors[value.name]
        if own.shape != value.shape[-1:]:
            raise QuantizationError(f"the profile has {own.size} channels for {value!r}")
        inverses = g.constant(f"{value.name}.factors", (1 / own).astype(value.dtype))
        divided = g.mul(value, inverses, name=f"{value.name}.equalized")
        for node in products:
            old = node.inputs[1]
            if (key := (old, own.tobytes())) not in scaled:
                weights = np.asarray(payload(old)) * own[:, None]
                scaled[key] = g.constant(old.name, weights.astype(old.dtype))
            node.set_input(0, divided)
            node.set_input(1, scaled[key])
            erase_dead(function, [old.node])
