"""Turns down the channels of an activation that are loud on all inputs, in the weights around it.

The layer that makes a channel divides it by a factor, and those that read it multiply it again.
That costs nothing, and leaves finer steps for the other channels. Quiet channels are not turned up:
other inputs may stir them, and they would then be clipped.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.editing import erase_dead
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array
from nodegen_toolkit.quantization.equalizing import Spread
from nodegen_toolkit.quantization.layers import Layer, as_layer, doubt
from nodegen_toolkit.quantization.options import QuantizationError
from nodegen_toolkit.quantization.plan import only_user

_POOLS = ops.MaxPoolNode | ops.AvgPoolNode
_USUAL = 0.8
"""The peak that this part of the channels stays below is the usual one."""
_LOUD = 3
"""A channel is loud if so many times its root mean square passes the usual peak."""
_LARGEST_FACTOR = 16


class Link(NamedTuple):
    """A layer, and all those that read its result through ops that a factor passes."""

    source: Layer
    readers: list[Layer]


def links_of(function: rt.Function) -> dict[rt.Value, Link]:
    """The link of each activation that could be attenuated."""
    links = {}
    for source in filter(None, map(as_layer, function.ordered())):
        value = source.node.results[0]
        if isinstance(user := only_user(value), ops.ReluNode | ops.LeakyReluNode):
            value = user.result
        readers = _readers(value, source.axis)
        constants = [each.node.inputs[1] for each in (source, *readers)]
        is_plain = source.node.members.get("fused_activation", "none") == "none"
        if readers and is_plain and all(len(each.uses) == 1 for each in constants):
            links[value] = Link(source, readers)
    return links


def _readers(value: rt.Value, axis: int) -> list[Layer]:
    """The layers that read a value, perhaps through pools, or none if anything else does."""
    readers, users = [], list(value.users)
    for user in users:
        layer = as_layer(user)
        if layer and layer.axis == axis:
            readers.append(layer)
        elif isinstance(user, _POOLS) and (user.layout == "NHWC") == (axis == -1):
            users += user.results[0].users
        else:
            return []
    return readers


def best_attenuation(link: Link, spread: Spread) -> Array | None:
    """What to divide each channel by, or None if no channel is loud."""
    usual = np.quantile(spread.peaks, _USUAL)
    factors = np.clip(_LOUD * np.sqrt(spread.squares) / (usual or np.inf), 1, _LARGEST_FACTOR)
    # In a small image, a channel is loud for what the samples show. That takes much evidence.
    factors **= (1 - doubt(spread.places / link.source.alike)) ** 3
    return np.asarray(factors) if (spread.peaks / factors).max() < spread.peaks.max() else None


def attenuate(function: rt.Function, factors: Mapping[str, Array]) -> None:
    """Divide activations by their `factors`, and multiply the weights that read them by those."""
    for value, (source, readers) in links_of(function).items():
        if value.name not in factors:
            continue
        own = factors[value.name].astype(value.dtype)
        if own.size != value.shape[source.axis]:
            raise QuantizationError(f"the profile has {own.size} channels for {value!r}")
        _scale_weights(function, source, 1 / own.reshape(source.groups, 1, -1))
        for bias in source.node.inputs[2:]:
            _set_constant(function, source.node, 2, np.asarray(payload(bias)) / own)
        for reader in readers:
            _scale_weights(function, reader, own.reshape(reader.groups, -1, 1))


def _scale_weights(function: rt.Function, layer: Layer, factors: Array) -> None:
    """Multiply a layer's matrices by a factor for each channel of its input or of its result."""
    matrices = layer.as_matrices(np.asarray(payload(layer.node.inputs[1])))
    taps = np.tile(factors, (1, matrices.shape[1] // factors.shape[1], 1))
    _set_constant(function, layer.node, 1, layer.as_weights(matrices * taps))


def _set_constant(function: rt.Function, node: rt.Node, place: int, array: Array) -> None:
    old = node.inputs[place]
    node.set_input(place, ops.GraphBuilder(function).constant(old.name, array))
    erase_dead(function, [old.node])
