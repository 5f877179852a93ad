"""Compiles the 19 convolutions after ResNet-18's stem for VTA, and simulates each."""

import numpy as np
from vta_ops import GraphBuilder
from vta_ops.isa import ISA

import nodegen_runtime as rt
from nodegen_toolkit import targets

LAYERS = {  # How often ResNet-18 has each size, input channels, output channels, kernel and stride.
    (56, 64, 64, 3, 1): 4,
    (56, 64, 128, 3, 2): 1,
    (56, 64, 128, 1, 2): 1,
    (28, 128, 128, 3, 1): 3,
    (28, 128, 256, 3, 2): 1,
    (28, 128, 256, 1, 2): 1,
    (14, 256, 256, 3, 1): 3,
    (14, 256, 512, 3, 2): 1,
    (14, 256, 512, 1, 2): 1,
    (7, 512, 512, 3, 1): 3,
}
ENTRY_BYTES = {"LoadInp": 16, "LoadWgt": 16 * 16}


def measure(size: int, inputs: int, outputs: int, kernel: int, stride: int) -> tuple[int, int]:
    """Check one layer, and return its cycles and the bytes of inputs and weights that it loads."""
    random = np.random.default_rng(0)
    x = random.integers(-128, 128, (1, size, size, inputs), "int8")
    weights = random.integers(-128, 128, (outputs, kernel, kernel, inputs), "int8")

    g = GraphBuilder(rt.Module().create_function("main"))
    sums = g.convolution_integer(
        g.placeholder("x", x.dtype, x.shape),
        g.constant("weights", weights),
        g.constant("zero", np.int8(0)),
        g.constant("zeros", np.zeros(outputs, "int8")),
        strides=[stride] * 2,
        pads=[kernel // 2] * 4,
        layout="NHWC",
    )
    clipped = g.minimum(g.maximum(g.bitwise_right_shift(sums, 11), -128), 127)
    g.save("y", g.convert_to(clipped, "int8"))

    program = rt.compile(g.function, "vta")
    binary = targets.assemble(program)
    expected = rt.compile(g.function).run({"x": x})["y"]
    np.testing.assert_array_equal(binary.run({"x": x})["y"], expected)

    loads = [each for each in ISA.decode(binary.code) if each.kind in ENTRY_BYTES]
    loaded = sum(each.fields["ys"] * each.fields["xs"] * ENTRY_BYTES[each.kind] for each in loads)
    return targets.timeline(program).cycles, loaded


def main() -> None:
    print(f"{'size, in, out, kernel, stride':30}{'count':>6}{'cycles':>12}{'bytes':>12}")
    total_cycles = total_bytes = 0
    for layer, count in LAYERS.items():
        cycles, loaded = measure(*layer)
        print(f"{', '.join(map(str, layer)):30}{count:6}{cycles:12,}{loaded:12,}")
        total_cycles += count * cycles
        total_bytes += count * loaded
    print(f"{'in all':30}{sum(LAYERS.values()):6}{total_cycles:12,}{total_bytes:12,}")


if __name__ == "__main__":
    main()
