"""Finds the products that have constant weights, and the channels of their inputs."""

from typing import NamedTuple

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array


class Layer(NamedTuple):
    """A product of an activation, its first input, with constant weights and perhaps a bias.

    `axis` is where the activation and the result have their channels, counted from the back.
    """

    node: rt.Node
    axis: int

    @property
    def bias(self) -> rt.Value | None:
        """The bias, if integers can hold it. One that masks channels with -inf stays in floats."""
        _, _, *biases = self.node.inputs
        return next((v for v in biases if np.isfinite(np.asarray(payload(v))).all()), None)

    def response(self, weights: Array, channels: Array) -> Array:
        """What each output channel would be with these weights, for an input of even `channels`."""
        if not isinstance(self.node, ops.ConvolutionNode):
            return np.asarray(channels @ weights)
        group, depth = self.node.group, weights.shape[self.axis]
        taps = np.moveaxis(weights, self.axis, 1).reshape(group, len(weights) // group, depth, -1)
        return np.asarray((taps.sum(axis=3) * channels.reshape(group, 1, depth)).sum(2).reshape(-1))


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
