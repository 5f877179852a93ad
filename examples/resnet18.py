"""Classifies an image with ResNet-18, built op by op from the weights of timm/resnet18.a1_in1k.

The first run downloads 47 MB from Hugging Face.
"""

import argparse
import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder

Floats = NDArray[np.float32]
SIZE = 224
SAMPLE = Path(str(files("sklearn") / "datasets/images/china.jpg"))


def load_weights(depth: int = 18) -> dict[str, Floats]:
    """The weights of ResNet-18, or with a `depth` of 50 those of ResNet-50."""
    return load_file(hf_hub_download(f"timm/resnet{depth}.a1_in1k", "model.safetensors"))


def load_labels() -> dict[str, str]:
    """ImageNet's class names by index, which timm's repository does not hold."""
    config = Path(hf_hub_download("microsoft/resnet-50", "config.json"))
    return dict(json.loads(config.read_bytes())["id2label"])


def build(weights: Mapping[str, Floats], batch: int = 1) -> rt.Function:
    """The function from `images`, [batch, 3, 224, 224], to `logits`, [batch, 1000]."""
    g = GraphBuilder(rt.Module().create_function("resnet18"))

    def weight(name: str) -> rt.Value:
        return g.constant(name, weights[name])

    def conv_norm(x: rt.Value, conv: str, norm: str, stride: int) -> rt.Value:
        filters = weight(f"{conv}.weight")
        pads = [filters.shape[-1] // 2] * 4
        x = g.convolution(x, filters, strides=[stride, stride], pads=pads, name=conv)
        parts = ("weight", "bias", "running_mean", "running_var")
        scale, bias, mean, variance = (weight(f"{norm}.{part}") for part in parts)
        return g.batch_normalization(x, scale, bias, mean, variance, name=norm)

    def block(x: rt.Value, name: str, stride: int) -> rt.Value:
        # A block of ResNet-50 has a third convolution, and the stride is in its second.
        first, *others = [1, stride, 1] if f"{name}.conv3.weight" in weights else [stride, 1]
        y = conv_norm(x, f"{name}.conv1", f"{name}.bn1", first)
        for number, step in enumerate(others, start=2):
            y = conv_norm(g.relu(y), f"{name}.conv{number}", f"{name}.bn{number}", step)
        if f"{name}.downsample.0.weight" in weights:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return g.relu(g.add(x, y))

    x = g.placeholder("images", "float32", (batch, 3, SIZE, SIZE))
    x = g.relu(conv_norm(x, "conv1", "bn1", 2))
    x = g.max_pool(x, kernels=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]).result
    for layer, stride in enumerate([1, 2, 2, 2], start=1):
        blocks = {name.split(".")[1] for name in weights if name.startswith(f"layer{layer}.")}
        for number in range(len(blocks)):
            x = block(x, f"layer{layer}.{number}", 1 if number else stride)
    dense = g.transpose(weight("fc.weight"), [1, 0])
    g.save("logits", g.fully_connected(g.mean(x, axes=[2, 3]), dense, weight("fc.bias")))
    return g.function


def preprocess(image: Image.Image) -> Floats:
    """The image's central square, as a normalized batch of one."""
    upright = ImageOps.exif_transpose(image).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (SIZE, SIZE))) / 255
    normalized = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.array([normalized.transpose(2, 0, 1)], np.float32)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", default=SAMPLE, help="default: a photo of a temple")
    try:
        with Image.open(parser.parse_args(arguments).image) as image:
            images = preprocess(image)
    except OSError as error:
        parser.error(str(error))
    (logits,) = rt.compile(build(load_weights())).run({"images": images})["logits"]
    odds, labels = np.exp(logits - logits.max()), load_labels()
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
