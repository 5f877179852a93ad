"""Trains a small convolutional network on scikit-learn's 8x8 digits, and quantizes it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_toolkit.quantization import quantize

BATCH = 32
# With NHWC a filter is [out, height, width, in].
SHAPES = {
    "conv1": (16, 3, 3, 1),
    "conv1.bias": (16,),
    "conv2": (32, 3, 3, 16),
    "conv2.bias": (32,),
    "dense": (4 * 4 * 32, 10),
    "dense.bias": (10,),
}


def network(g: GraphBuilder, x: rt.Value, weights: dict[str, rt.Value]) -> rt.Value:
    """The logits of a batch of images."""
    for layer in ("conv1", "conv2"):
        filters, bias = weights[layer], weights[f"{layer}.bias"]
        x = g.relu(g.convolution(x, filters, bias, pads=[1, 1, 1, 1], layout="NHWC"))
    x = g.max_pool(x, kernels=[2, 2], strides=[2, 2], layout="NHWC").result
    x = g.reshape(x, [x.shape[0], -1])
    return g.fully_connected(x, weights["dense"], weights["dense.bias"])


def initial(name: str, rng: np.random.Generator) -> NDArray[np.float32]:
    """He's initialization, and biases of zero."""
    shape = SHAPES[name]
    fan_in = shape[0] if name == "dense" else math.prod(shape[1:])
    deviation = 0 if name.endswith(".bias") else math.sqrt(2 / fan_in)
    return rng.normal(0, deviation, shape).astype(np.float32)


class Trained(NamedTuple):
    """The weights, the images that they were fitted to, and a fifth that training never saw."""

    bindings: rt.Bindings
    images: NDArray[np.float32]
    held_out: NDArray[np.float32]
    answers: NDArray[np.int64]


def classifier(batch: int) -> rt.Function:
    """It gives the digit of each of so many images."""
    g = GraphBuilder(rt.Module().create_function("predict"))
    weights = {name: g.placeholder(name, "float32", shape) for name, shape in SHAPES.items()}
    logits = network(g, g.placeholder("images", "float32", (batch, 8, 8, 1)), weights)
    g.save("digits", g.argmax(logits, axis=1))
    return g.function


def in_int8(trained: Trained, batch: int) -> rt.Function:
    """The ranges come from the training images. The trained weights become int8 constants."""
    return quantize(classifier(batch), {"images": trained.images}, bindings=trained.bindings)


def accuracy(guesses: NDArray[np.int64], trained: Trained) -> float:
    return float(np.mean(guesses == trained.answers))


def train(epochs: int = 10, seed: int = 0) -> Trained:
    pixels, digits = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 8, 8, 1)
    images, held_out, digits, answers = train_test_split(
        images, digits.astype(np.int64), test_size=0.2, random_state=seed
    )

    g = GraphBuilder(rt.Module().create_function("loss"))
    weights = {n: g.placeholder(n, "float32", shape, trainable=True) for n, shape in SHAPES.items()}
    logits = network(g, g.placeholder("images", "float32", (BATCH, 8, 8, 1)), weights)
    loss = g.cross_entropy_loss(g.softmax(logits), g.placeholder("labels", "int64", (BATCH,)))
    g.save("loss", g.div(loss, BATCH))
    rate = g.placeholder("rate", "float32", ())
    training = g.differentiate(loss, rate, momentum=0.9, l2_decay=0.01, batch_size=BATCH)
    step, predict = rt.compile(training), rt.compile(classifier(len(held_out)))

    rng = np.random.default_rng(seed)
    bindings = rt.Bindings({name: initial(name, rng) for name in SHAPES})
    bindings.allocate(training)
    trained = Trained(bindings, images, held_out, answers)
    for epoch in range(epochs):
        bindings["rate"] = np.float32(0.05 * (1 - epoch / epochs))
        batches = rng.permutation(len(images))[len(images) % BATCH :].reshape(-1, BATCH)
        losses = [
            step.run({"images": images[batch], "labels": digits[batch]}, bindings)["loss"]
            for batch in batches
        ]
        # The classifier reads the same bindings, at another batch size.
        right = accuracy(predict.run({"images": held_out}, bindings)["digits"], trained)
        print(f"epoch {epoch + 1:2}/{epochs}  loss {np.mean(losses):.4f}  held out {right:.1%}")
    return trained


def main(epochs: int = 10, seed: int = 0) -> float:
    """Train, and give the accuracy on the images that were held out."""
    trained = train(epochs, seed)
    feeds, batch = {"images": trained.held_out}, len(trained.held_out)
    guesses = rt.compile(in_int8(trained, batch)).run(feeds)["digits"]
    print(f"in int8 {accuracy(guesses, trained):.1%}")
    return accuracy(rt.compile(classifier(batch)).run(feeds, trained.bindings)["digits"], trained)


if __name__ == "__main__":
    main()
