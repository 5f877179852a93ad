"""Builds a small convolutional network, prints its graph and its IR, and runs it."""

import numpy as np

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder


def main() -> None:
    random = np.random.default_rng(0)
    g = GraphBuilder(rt.Module().create_function("main"))

    def weight(name: str, *shape: int) -> rt.Value:
        return g.constant(name, random.normal(0, 0.3, shape).astype(np.float32))

    image = g.placeholder("image", "float32", (2, 1, 8, 8))
    features = g.relu(g.convolution(image, weight("filter", 4, 1, 3, 3), pads=[1, 1, 1, 1]))
    pooled = g.max_pool(features, kernels=[2, 2], strides=[2, 2]).result
    product = g.matmul(g.reshape(pooled, [2, -1]), weight("weights", 64, 3))
    g.save("probabilities", g.softmax(g.add(product, weight("bias", 3))))

    program = rt.compile(g.function)
    print(g.function, program.ir, f"The arena has {program.activation_bytes} bytes.", sep="\n\n")
    print(program.run({"image": random.random(image.shape, np.float32)})["probabilities"])


if __name__ == "__main__":
    main()
