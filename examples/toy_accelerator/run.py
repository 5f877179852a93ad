"""Runs a two-layer network on the toy backend. Run `nodegen generate` in this folder first."""

import numpy as np
from toy_ops import GraphBuilder

import nodegen_runtime as rt


def main() -> None:
    rng = np.random.default_rng(0)
    x, first, second, bias = (
        rng.standard_normal(shape, np.float32) for shape in [(8, 16), (16, 30), (30, 10), (10,)]
    )
    g = GraphBuilder(rt.Module().create_function("main"))
    hidden = g.relu(g.matmul(g.placeholder("x", x.dtype, x.shape), g.constant("first", first)))
    g.save("y", g.fully_connected(hidden, g.constant("second", second), g.constant("bias", bias)))

    program = rt.compile(g.function, "toy")
    print(program.ir, program.profile({"x": x}), sep="\n\n")
    error = np.abs(program.run({"x": x})["y"] - (np.maximum(x @ first, 0) @ second + bias)).max()
    print(f"\nlargest difference from NumPy: {error:.1e}")


if __name__ == "__main__":
    main()
