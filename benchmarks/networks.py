"""Two image networks, each written once for any engine that has the methods of `Layers`."""

from typing import Any, Protocol

MOBILENET_STAGES = [(6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
MOBILENET_STAGES += [(6, 160, 3, 2), (6, 320, 1, 1)]
"""After the first block: how much a block widens, its outputs, the blocks, and the first stride."""


class Layers(Protocol):
    """A layer makes its weights on first use, under the names that timm gives them."""

    def conv(
        self, x: Any, name: str, outputs: int, kernel: int, stride: int = 1, group: int = 1
    ) -> Any: ...
    def norm(self, x: Any, name: str) -> Any: ...
    def relu(self, x: Any) -> Any: ...
    def relu6(self, x: Any) -> Any: ...
    def add(self, x: Any, y: Any) -> Any: ...
    def max_pool(self, x: Any) -> Any: ...
    def classify(self, x: Any, name: str) -> Any:
        """The mean of each channel, and a dense layer with 1,000 outputs."""


def resnet18(net: Layers, x: Any) -> Any:
    x = net.max_pool(net.relu(net.norm(net.conv(x, "conv1", 64, 7, 2), "bn1")))
    for layer, outputs in enumerate([64, 128, 256, 512], start=1):
        for block in range(2):
            name, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
            y = net.relu(net.norm(net.conv(x, f"{name}.conv1", outputs, 3, stride), f"{name}.bn1"))
            y = net.norm(net.conv(y, f"{name}.conv2", outputs, 3), f"{name}.bn2")
            if stride > 1:
                x = net.conv(x, f"{name}.downsample.0", outputs, 1, stride)
                x = net.norm(x, f"{name}.downsample.1")
            x = net.relu(net.add(x, y))
    return net.classify(x, "fc")


def mobilenet_v2(net: Layers, x: Any) -> Any:
    x = net.relu6(net.norm(net.conv(x, "conv_stem", 32, 3, 2), "bn1"))
    x = net.relu6(net.norm(net.conv(x, "blocks.0.0.conv_dw", 32, 3, 1, 32), "blocks.0.0.bn1"))
    x = net.norm(net.conv(x, "blocks.0.0.conv_pw", 16, 1), "blocks.0.0.bn2")
    for stage, (growth, outputs, blocks, first_stride) in enumerate(MOBILENET_STAGES, start=1):
        for block in range(blocks):
            name, wide = f"blocks.{stage}.{block}", growth * x.shape[1]
            y = net.relu6(net.norm(net.conv(x, f"{name}.conv_pw", wide, 1), f"{name}.bn1"))
            y = net.conv(y, f"{name}.conv_dw", wide, 3, 1 if block else first_stride, wide)
            y = net.relu6(net.norm(y, f"{name}.bn2"))
            y = net.norm(net.conv(y, f"{name}.conv_pwl", outputs, 1), f"{name}.bn3")
            x = net.add(x, y) if block else y
    return net.classify(net.relu6(net.norm(net.conv(x, "conv_head", 1280, 1), "bn2")), "classifier")


NETWORKS = {
    "resnet18": (resnet18, "timm/resnet18.a1_in1k"),
    "mobilenetv2": (mobilenet_v2, "timm/mobilenetv2_100.ra_in1k"),
}
"""Each with the repository of its weights."""
