"""Finds the products that have constant weights, and shows each as a product of matrices."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.sizes.holders import resolved
from nodegen_runtime.tensor import Array
from nodegen_standard.kernels.windows import window_of

_MANY = 400
"""What a channel shows in this many independent places, over all samples, is believed by half."""
_PIXELS_ALIKE = 16
"""So many places of an image tell no more than one, since neighbours are much the same."""


def doubt(places: float) -> float:
    """How little a finding counts, from 0 to 1, if it rests on so many independent places."""
    return _MANY / (places + _MANY)


class Layer(NamedTuple):
    """A product of an activation, its first input, with constant weights and perhaps a bias.

    `axis` is where the activation and the result have their channels, counted from the back. A
    *place* is an index of the result's other axes. In each group of channels, the result at a place
    is a *row* of the input times a matrix of the weights.
    """

    node: rt.Node
    axis: int

    @property
    def bias(self) -> rt.Value | None:
        """The bias, if integers can hold it. One that masks channels with -inf stays in floats."""
        _, _, *biases = self.node.inputs
        return next((v for v in biases if np.isfinite(np.asarray(payload(v))).all()), None)

    @property
    def groups(self) -> int:
        return self.node.group if isinstance(self.node, ops.ConvolutionNode) else 1

    @property
    def alike(self) -> int:
        """How many places count as one independent place."""
        return _PIXELS_ALIKE if isinstance(self.node, ops.ConvolutionNode) else 1

    def as_matrices(self, weights: Array) -> Array:
        """Weights as [group, depth, outputs]. The depth is in the order of a kernel's sums."""
        if not isinstance(self.node, ops.ConvolutionNode):
            return weights[None]
        filters = np.moveaxis(weights, self.axis, -1)
        return filters.reshape(self.groups, len(weights) // self.groups, -1).swapaxes(1, 2)

    def as_weights(self, matrices: Array) -> Array:
        """The inverse of `as_matrices`."""
        if not isinstance(self.node, ops.ConvolutionNode):
            return matrices.reshape(matrices.shape[1:])
        *others, depth = np.moveaxis(np.asarray(payload(self.node.filter)), self.axis, -1).shape
        return np.moveaxis(matrices.swapaxes(1, 2).reshape(*others, depth), -1, self.axis)

    def windows(self, input: Array, sizes: Mapping[str, int]) -> Array:
        """What each place reads of an input, as a view [*places, *kernel, channels].

        `sizes` has the Dims on which the pads depend.
        """
        pixels = np.moveaxis(np.atleast_2d(input), self.axis, -1)
        if not isinstance(self.node, ops.ConvolutionNode):
            return pixels
        members = {name: resolved(member, sizes) for name, member in self.node.members.items()}
        window = window_of(members, input.shape, self.node.filter.shape)
        return window.unfold(np.pad(pixels, window.margins) if any(members["pads"]) else pixels)

    def as_rows(self, windows: Array) -> Array:
        """Some windows, [count, *kernel, channels], as [group, count, depth]."""
        split = windows.reshape(len(windows), -1, self.groups, windows.shape[-1] // self.groups)
        return np.moveaxis(split, 2, 0).reshape(self.groups, len(windows), -1)

    def response(self, weights: Array, channels: Array) -> Array:
        """What each output channel would be with these weights, for an input of even `channels`."""
        matrices, by_group = self.as_matrices(weights), channels.reshape(self.groups, 1, -1)
        rows = np.tile(by_group, matrices.shape[1] // by_group.shape[2])
        return np.asarray(rows @ matrices).reshape(-1)


def as_layer(node: rt.Node) -> Layer | None:
    if isinstance(node, ops.ConvolutionNode):
        axis = -1 if node.layout == "NHWC" else 1 - node.input.ndim
    elif isinstance(node, ops.FullyConnectedNode | ops.MatMulNode):
        axis = -1
        if node.inputs[1].ndim != 2 or any(node.members.values()):
            return None
    else:
        return None
    first, *others = node.inputs
    is_plain = payload(first) is None and all(payload(value) is not None for value in others)
    is_float = first.dtype == np.float32 and first.size != 0 and others[0].size != 0
    return Layer(node, axis) if is_plain and is_float else None


def layers_of(function: rt.Function) -> dict[rt.Value, list[Layer]]:
    """The layers that read each activation, if they all find its channels in the same axis."""
    found: dict[rt.Value, list[Layer]] = {}
    for layer in filter(None, map(as_layer, function.ordered())):
        found.setdefault(layer.node.inputs[0], []).append(layer)
    return {value: each for value, each in found.items() if len({e.axis for e in each}) == 1}
