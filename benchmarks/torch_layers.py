"""The layers of `networks` in PyTorch, EfficientNet and a small U-Net."""

from typing import Any

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from networks import NETWORKS


class Pretrained(nn.Module):
    """One of NETWORKS. In training it normalizes by the batch, and keeps no running statistics."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._network, repository = (NETWORKS | _TORCH_ONLY)[name]
        self.weights = load_file(hf_hub_download(repository, "model.safetensors"))
        for key, tensor in self.weights.items():
            if key.endswith(("weight", "bias")):
                self.weights[key] = nn.Parameter(tensor)
                self.register_parameter(key.replace(".", "_"), self.weights[key])

    def forward(self, pixel_values: Any) -> Any:
        return self._network(self, pixel_values)

    def conv(
        self, x: Any, name: str, outputs: int, kernel: int, stride: int = 1, group: int = 1
    ) -> Any:
        filter, bias = self.weights[f"{name}.weight"], self.weights.get(f"{name}.bias")
        return functional.conv2d(x, filter, bias, stride, kernel // 2, 1, group)

    def norm(self, x: Any, name: str) -> Any:
        parts = ("running_mean", "running_var", "weight", "bias")
        mean, variance, scale, bias = (self.weights[f"{name}.{part}"] for part in parts)
        if self.training:
            return functional.batch_norm(x, None, None, scale, bias, training=True)
        return functional.batch_norm(x, mean, variance, scale, bias)

    def relu(self, x: Any) -> Any:
        return functional.relu(x, inplace=True)

    def relu6(self, x: Any) -> Any:
        return functional.relu6(x, inplace=True)

    def add(self, x: Any, y: Any) -> Any:
        return x + y

    def max_pool(self, x: Any) -> Any:
        return functional.max_pool2d(x, 3, 2, 1)

    def classify(self, x: Any, name: str) -> Any:
        features = functional.adaptive_avg_pool2d(x, 1).flatten(1)
        return functional.linear(
            features, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        )


def efficientnet_b0(net: Pretrained, x: Any) -> Any:
    def layer(x: Any, name: str, stride: int = 1) -> Any:
        outputs, depth, kernel, _ = net.weights[f"{name}.weight"].shape
        return net.conv(x, name, outputs, kernel, stride, x.shape[1] // depth)

    x = functional.silu(net.norm(layer(x, "conv_stem", 2), "bn1"))
    for stage, (blocks, stride) in enumerate(_EFFICIENTNET_STAGES):
        for block in range(blocks):
            name, y = f"blocks.{stage}.{block}", x
            norms = (f"{name}.bn{number}" for number in (1, 2, 3))
            if stage:
                y = functional.silu(net.norm(layer(y, f"{name}.conv_pw"), next(norms)))
            y = layer(y, f"{name}.conv_dw", 1 if block else stride)
            y = functional.silu(net.norm(y, next(norms)))
            squeezed = layer(functional.adaptive_avg_pool2d(y, 1), f"{name}.se.conv_reduce")
            y = y * layer(functional.silu(squeezed), f"{name}.se.conv_expand").sigmoid()
            y = net.norm(layer(y, f"{name}.conv_pwl" if stage else f"{name}.conv_pw"), next(norms))
            x = x + y if block else y
    return net.classify(functional.silu(net.norm(layer(x, "conv_head"), "bn2")), "classifier")


_EFFICIENTNET_STAGES = [(1, 1), (2, 2), (2, 2), (3, 2), (3, 1), (4, 2), (1, 1)]
"""The blocks of each stage, and the stride of the first."""
_TORCH_ONLY = {"efficientnet": (efficientnet_b0, "timm/efficientnet_b0.ra_in1k")}


class UNet(nn.Module):
    """Random weights. It has both usual ways up: a transposed convolution, and resizing."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.down = nn.ModuleList(
            _block(*pair) for pair in [(3, 32), (32, 64), (64, 128), (128, 256)]
        )
        self.grow = nn.ModuleList(
            [
                nn.Upsample(scale_factor=2, mode="bilinear"),
                nn.ConvTranspose2d(128, 64, 2, 2),
                nn.Upsample(scale_factor=2, mode="nearest"),
            ]
        )
        self.up = nn.ModuleList(_block(*pair) for pair in [(384, 128), (128, 64), (96, 32)])
        self.head = nn.ConvTranspose2d(32, 4, 3, 1, 1)

    def forward(self, pixel_values: Any) -> Any:
        skips = [self.down[0](pixel_values)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skips.pop()], 1))
        scores = self.head(x).softmax(1)
        return scores, scores.argmax(1)


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1),
        nn.GroupNorm(8, outputs),
        nn.SiLU(),
    )
