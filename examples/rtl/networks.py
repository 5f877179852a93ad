"""Small networks of different kinds, each with samples of its input."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder


class Network(NamedTuple):
    """A float `function` from `x` to `y`. The first `samples` make a batch."""

    function: rt.Function
    samples: NDArray[np.float32]


class _Layers:
    """Builds layers with random weights, on an input of some shape."""

    def __init__(self, *shape: int) -> None:
        self.g = GraphBuilder(rt.Module().create_function("main"))
        self.x = self.g.placeholder("x", "float32", shape)
        self._rng = np.random.default_rng(0)

    def _weights(self, fan_in: int, *shape: int) -> rt.Value:
        values = self._rng.normal(0, math.sqrt(2 / fan_in), shape)
        return self.g.constant("weights", values.astype(np.float32))

    def dense(self, x: rt.Value, outputs: int) -> rt.Value:
        inputs = x.shape[-1]
        weights, bias = self._weights(inputs, inputs, outputs), self._weights(inputs, outputs)
        return self.g.fully_connected(x, weights, bias)

    def convolution(
        self, x: rt.Value, outputs: int, size: int, stride: int = 1, groups: int = 1
    ) -> rt.Value:
        window = (size, size, x.shape[-1] // groups)
        filters = self._weights(math.prod(window), outputs, *window)
        bias = self._weights(math.prod(window), outputs)
        shape = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.g.convolution(x, filters, bias, group=groups, layout="NHWC", **shape)

    def network(self, y: rt.Value) -> Network:
        self.g.save("y", y)
        batch, *rest = self.x.shape
        return Network(self.g.function, self._rng.normal(0, 1, (4 * batch, *rest)).astype("f4"))


def perceptron() -> Network:
    """Each weight is used once, so the bus sets the pace."""
    layers = _Layers(1, 250)
    x = layers.x
    for outputs in (120, 84):
        x = layers.g.relu(layers.dense(x, outputs))
    return layers.network(layers.dense(x, 10))


def separable() -> Network:
    """A strided stem, and two depthwise and pointwise pairs, in many short instructions."""
    layers = _Layers(1, 32, 32, 3)
    x = layers.g.relu(layers.convolution(layers.x, 16, 3, stride=2))
    for outputs, stride in ((24, 1), (40, 2)):
        x = layers.g.relu(layers.convolution(x, x.shape[-1], 3, stride, groups=x.shape[-1]))
        x = layers.g.relu(layers.convolution(x, outputs, 1))
    return layers.network(x)


def attention() -> Network:
    """Two of its products have no constant operand, and the host works between them."""
    layers = _Layers(24, 32)
    g = layers.g
    queries, keys, values = (layers.dense(layers.x, 32) for _ in range(3))
    shares = g.softmax(g.mul(g.matmul(queries, g.transpose(keys, [1, 0])), 32**-0.5))
    return layers.network(layers.dense(g.matmul(shares, values), 32))


NETWORKS: dict[str, Callable[[], Network]] = {
    "perceptron": perceptron,
    "separable": separable,
    "attention": attention,
}
