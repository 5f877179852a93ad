"""What the rules make of a training step: channels-last all through, with few passes."""

from collections import Counter

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder, run

BATCH = 5


class Layers:
    def __init__(self):
        self.g, self.arrays, self.rng = new_builder(), {}, np.random.default_rng(0)
        self.weights = []

    def fed(self, *shape):
        name = f"in{len(self.arrays)}"
        self.arrays[name] = np.float32(self.rng.normal(size=shape) / np.prod(shape[1:]) ** 0.5)
        return self.g.placeholder(name, "float32", shape)

    def weight(self, *shape):
        self.weights.append(self.fed(*shape))
        return self.weights[-1]

    def conv(self, x, outputs, kernel, stride=1, group=1, **members):
        filter = self.weight(outputs, x.shape[1] // group, kernel, kernel)
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": group}
        return self.g.convolution(x, filter, **window, **members)

    def norm(self, x, by_batch=True):
        g, channels = self.g, x.shape[1]
        mean = variance = g.constant("kept", np.linspace(1, 2, channels, dtype=np.float32))
        if by_batch:
            mean = g.mean(x, [0, 2, 3])
            centred = g.sub(x, g.reshape(mean, [-1, 1, 1]))
            variance = g.mean(g.mul(centred, centred), [0, 2, 3])
        scale, bias = self.weight(channels), self.weight(channels)
        return g.batch_normalization(x, scale, bias, mean, variance)

    def step(self, network):
        """The optimized program, checked against the plain interpreter."""
        g = self.g
        features = g.reshape(network(self, self.fed(BATCH, 3, 12, 12)), [BATCH, -1])
        scores = g.sin(g.matmul(features, self.fed(features.shape[1], 2)))
        for index, grad in enumerate(g.gradients(g.sum(scores, [0, 1]), self.weights)):
            g.save(f"grad{index}", grad)
        program = rt.compile(g.function, "c")
        expected = rt.compile(g.function, optimize=False).run(self.arrays)
        for name, found in program.run(self.arrays).items():
            np.testing.assert_allclose(found, expected[name], atol=2e-4, rtol=1e-3)
        return program


def residual(by_batch):
    def network(net, x):
        g = net.g
        x = g.relu(net.norm(net.conv(x, 4, 3), by_batch))
        x = g.max_pool(x, [3, 3], [2, 2], [1] * 4).result
        y = g.clip(net.norm(net.conv(x, 4, 3, 2, group=4), by_batch), 0, 6)
        y = net.norm(net.conv(y, 6, 1), by_batch)
        return g.mean(g.relu(g.add(y, net.norm(net.conv(x, 6, 1, 2), by_batch))), [2, 3])

    return network


def exported(net, x):
    g = net.g
    x = g.avg_pool(g.relu(net.conv(x, 4, 3, bias=net.weight(4))), [3, 3], [1, 1], [1] * 4)
    x = g.avg_pool(
        net.conv(x, 6, 3, 2, bias=net.weight(6), fused_activation="relu"), [2, 2], [2, 2]
    )
    return g.adaptive_avg_pool(net.conv(x, 4, 1), [1, 1])


def joined(net, x):
    x = net.g.relu(net.conv(x, 4, 3))
    return net.g.mean(net.conv(net.g.concat([x, net.g.silu(net.conv(x, 2, 1))], 1), 4, 3), [2, 3])


def reduction_of(inst):
    standard = {"BatchedReduceAdd": "sum", "BatchedReduceMean": "mean"}
    return inst.mode if inst.kind == "CReduce" else standard.get(inst.kind)


def flattened(net, x):
    return net.g.relu(net.norm(net.conv(x, 4, 3)))


@pytest.mark.parametrize(
    "network, transposes",
    [(residual(True), 1), (residual(False), 1), (exported, 1), (joined, 1), (flattened, 3)],
)
def test_activations_stay_channels_last(network, transposes):
    body = Layers().step(network).ir.body
    on_batch = [inst for inst in body if inst.operands[-1].shape[:1] == (BATCH,)]
    assert sum(inst.kind == "Transpose" for inst in on_batch) == transposes
    assert all(inst.members.get("layout", "NHWC") == "NHWC" for inst in body)
    assert {inst.kind for inst in body if inst.kind.endswith("Grad")} <= {"MaxPoolGrad"}
    sums = [inst for inst in body if reduction_of(inst) == "sum" and inst.operands[-1].ndim == 4]
    assert all(inst.axes in ((0,), (0, 1, 2)) for inst in sums)


def test_a_normalization_sums_twice_in_each_direction():
    body = Layers().step(flattened).ir.body
    counts = Counter(reduction_of(inst) for inst in body if inst.members.get("axes") == (0, 1, 2))
    assert counts == {"mean": 2, "sum": 2}


def test_gradients_that_nothing_reads_are_dropped():
    g = new_builder()
    x, w = g.placeholder("x", "float32", (2, 6, 3)), g.placeholder("w", "float32", (4, 1, 3))
    y = g.convolution(x, w, g.placeholder("b", "float32", (4,)), layout="NHWC")
    weighted = g.mul(y, g.placeholder("grad", "float32", y.shape))
    g.save("slope", g.gradients(g.sum(weighted, [0, 1, 2]), [w])[0])
    assert kinds(rt.compile(g.function, "c")) == ["CFilterGradient", "Transpose"]


def test_an_argmax_that_is_saved_keeps_its_layout():
    def build(g, x):
        pool = g.max_pool(x, [2, 2])
        return [pool.argmax, *g.gradients(g.sum(g.sin(pool.result), range(4)), [x])]

    x = np.random.default_rng(0).integers(3, size=(2, 3, 4, 5)).astype(np.float32)
    for found, expected in zip(run(build, x, backend="c"), run(build, x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)
