"""Compiles six requantized matrix products for Gemmini, and simulates each."""

import numpy as np
from gemmini_ops import GraphBuilder
from gemmini_ops.isa import ISA

import nodegen_runtime as rt
from nodegen_toolkit import targets

PRODUCTS = [  # The rows and the columns of the result, and the length of each sum.
    (512, 512, 512),
    (12544, 256, 64),
    (12544, 64, 256),
    (3136, 512, 128),
    (3136, 128, 512),
    (784, 1024, 256),
]
LOADS = {"Mvin", "Mvin2", "Mvin3"}


def measure(rows: int, columns: int, depth: int) -> tuple[int, int]:
    """Check one product, and return its cycles and the bytes that it loads."""
    random = np.random.default_rng(0)
    x = random.integers(-128, 128, (rows, depth), "int8")
    weights = random.integers(-128, 128, (depth, columns), "int8")

    g = GraphBuilder(rt.Module().create_function("main"))
    sums = g.matmul_integer(
        g.placeholder("x", x.dtype, x.shape),
        g.constant("weights", weights),
        g.constant("row_zeros", np.zeros(rows, "int8")),
        g.constant("column_zeros", np.zeros(columns, "int8")),
    )
    scale, zero = g.constant("scale", np.float32(0.0004)), g.constant("zero", np.int8(0))
    g.save("y", g.requantize(sums, scale, zero))

    program = rt.compile(g.function, "gemmini")
    binary = targets.assemble(program)
    expected = rt.compile(g.function).run({"x": x})["y"]
    np.testing.assert_array_equal(binary.run({"x": x})["y"], expected)

    loads = [each.fields for each in ISA.decode(binary.code) if each.kind in LOADS]
    return targets.timeline(program).cycles, sum(each["rows"] * each["cols"] for each in loads)


def main() -> None:
    print(f"{'rows, columns, depth':22}{'cycles':>12}{'bytes':>12}")
    total_cycles = total_bytes = 0
    for product in PRODUCTS:
        cycles, loaded = measure(*product)
        print(f"{', '.join(map(str, product)):22}{cycles:12,}{loaded:12,}")
        total_cycles += cycles
        total_bytes += loaded
    print(f"{'in all':22}{total_cycles:12,}{total_bytes:12,}")


if __name__ == "__main__":
    main()
