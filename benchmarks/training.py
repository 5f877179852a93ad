"""A step of gradient descent on the C backend, beside PyTorch."""

from collections.abc import Callable
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import limits
import nodegen_runtime as rt
from networks import NETWORKS
from nodegen_ops import GraphBuilder
from peers import CORES
from timing import in_turns, report_median

BATCH, SIDE, RATE = 16, 112, 1e-4
ROUNDS, BURST = 7, 2


class GraphLayers:
    """The layers of `networks`. With `by_batch`, they normalize by the batch's own statistics."""

    def __init__(self, g: GraphBuilder, weights: dict[str, Any], *, by_batch: bool) -> None:
        self.g, self.weights, self.by_batch = g, weights, by_batch
        self.bindings = rt.Bindings()

    def _trained(self, name: str) -> rt.Value:
        array = self.bindings[name] = self.weights[name]
        return self.g.placeholder(name, array.dtype, array.shape, trainable=True)

    def conv(
        self, x: Any, name: str, outputs: int, kernel: int, stride: int = 1, group: int = 1
    ) -> Any:
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4}
        return self.g.convolution(x, self._trained(f"{name}.weight"), group=group, **window)

    def norm(self, x: Any, name: str) -> Any:
        g = self.g
        if self.by_batch:
            mean = g.mean(x, [0, 2, 3])
            centred = g.sub(x, g.reshape(mean, [-1, 1, 1]))
            variance = g.mean(g.mul(centred, centred), [0, 2, 3])
        else:
            kept = (f"{name}.running_mean", f"{name}.running_var")
            mean, variance = (g.constant(key, self.weights[key]) for key in kept)
        scale, bias = self._trained(f"{name}.weight"), self._trained(f"{name}.bias")
        return g.batch_normalization(x, scale, bias, mean, variance)

    def relu(self, x: Any) -> Any:
        return self.g.relu(x)

    def relu6(self, x: Any) -> Any:
        return self.g.clip(x, 0, 6)

    def add(self, x: Any, y: Any) -> Any:
        return self.g.add(x, y)

    def max_pool(self, x: Any) -> Any:
        return self.g.max_pool(x, [3, 3], [2, 2], [1] * 4).result

    def classify(self, x: Any, name: str) -> Any:
        g, dense = self.g, self._trained(f"{name}.weight")
        return g.add(g.matmul(g.mean(x, [2, 3]), dense, False, True), self._trained(f"{name}.bias"))


def batch() -> dict[str, Any]:
    random = np.random.default_rng(0)
    images = random.standard_normal((BATCH, 3, SIDE, SIDE), np.float32)
    return {"images": images, "labels": random.integers(1000, size=BATCH)}


def step_function(name: str, *, by_batch: bool) -> tuple[rt.Function, rt.Bindings]:
    network, repository = NETWORKS[name]
    g = GraphBuilder(rt.Module().create_function(name))
    weights = load_file(hf_hub_download(repository, "model.safetensors"))
    layers = GraphLayers(g, weights, by_batch=by_batch)
    images, labels = (g.placeholder(key, a.dtype, a.shape) for key, a in batch().items())
    chances = g.log_softmax(network(layers, images))
    loss = g.neg(g.mean(g.gather_elements(chances, g.reshape(labels, [-1, 1]), 1), [0, 1]))
    g.save("loss", loss)
    return g.differentiate(loss, learning_rate=RATE), layers.bindings


def torch_step(name: str, *, by_batch: bool, channels_last: bool) -> Callable[[], float]:
    import torch

    from torch_layers import Pretrained

    torch.set_num_threads(CORES)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = Pretrained(name).train(by_batch).to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    images, labels = map(torch.from_numpy, batch().values())
    images = images.contiguous(memory_format=layout)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def measure(name: str, *, by_batch: bool) -> None:
    """PyTorch runs in both of its layouts, and the faster counts."""
    function, bindings = step_function(name, by_batch=by_batch)
    program, feeds = rt.compile(function, "c"), batch()
    steps = [lambda: float(program.run(feeds, bindings)["loss"])]
    steps += [torch_step(name, by_batch=by_batch, channels_last=each) for each in (False, True)]
    losses = [[step() for _ in range(2)] for step in steps]
    np.testing.assert_allclose(losses[0], losses[1], rtol=1e-2)
    pairs = [[ours, min(others)] for ours, *others in in_turns(steps, ROUNDS, BURST)]
    statistics = "the batch's" if by_batch else "fixed"
    report_median(f"{name}, an SGD step with {statistics} statistics / PyTorch", pairs, 0.85)
    limits.report_share(program, min(ours for ours, _ in pairs))


def main() -> None:
    for name in NETWORKS:
        for by_batch in (True, False):
            measure(name, by_batch=by_batch)
