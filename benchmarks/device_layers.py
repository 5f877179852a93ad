"""The modelled cycles and the loaded bytes of single layers on VTA and on Gemmini.

They are the layers that TVM's tilings and Gemmini's library are known for. Those find their tensors
in the layout that they want, so the host's work is free here.
"""

import io
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import nodegen_runtime as rt
from nodegen.cli import main as nodegen
from nodegen_toolkit import targets

EXAMPLES = Path(__file__).parents[1] / "examples"
FREE_HOST = 'host: {step_cycles: 0, byte_cycles: 0}\npins: {"*": {host: false}}'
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
PRODUCTS = [  # The rows and the columns of the result, and the length of each sum.
    (512, 512, 512),
    (12544, 256, 64),
    (12544, 64, 256),
    (3136, 512, 128),
    (3136, 128, 512),
    (784, 1024, 256),
]
LOADS: dict[str, Callable[[Mapping[str, Any]], int]] = {
    "LoadInp": lambda fields: fields["ys"] * fields["xs"] * 16,
    "LoadWgt": lambda fields: fields["ys"] * fields["xs"] * 16 * 16,
    **dict.fromkeys(["Mvin", "Mvin2", "Mvin3"], lambda fields: fields["rows"] * fields["cols"]),
}
"""The bytes of inputs and weights that each kind of instruction loads."""


def levels(*shape: int) -> Any:
    return np.random.default_rng(shape).integers(-128, 128, shape, "int8")


def convolution(g: Any, size: int, inputs: int, outputs: int, kernel: int, stride: int) -> Any:
    sums = g.convolution_integer(
        g.placeholder("x", "int8", (1, size, size, inputs)),
        g.constant("weights", levels(outputs, kernel, kernel, inputs)),
        g.constant("zero", np.int8(0)),
        g.constant("zeros", np.zeros(outputs, "int8")),
        strides=[stride] * 2,
        pads=[kernel // 2] * 4,
        layout="NHWC",
    )
    return g.convert_to(g.minimum(g.maximum(g.bitwise_right_shift(sums, 11), -128), 127), "int8")


def product(g: Any, rows: int, columns: int, depth: int) -> Any:
    sums = g.matmul_integer(
        g.placeholder("x", "int8", (rows, depth)),
        g.constant("weights", levels(depth, columns)),
        g.constant("row_zeros", np.zeros(rows, "int8")),
        g.constant("column_zeros", np.zeros(columns, "int8")),
    )
    return g.requantize(
        sums, g.constant("scale", np.float32(0.0004)), g.constant("zero", np.int8(0))
    )


def measured(device: str, folder: Path) -> Iterator[tuple[tuple[int, ...], int, int, int]]:
    """Check each layer of a device, and yield its sizes, its count, its cycles and its bytes."""
    (folder / "host.yaml").write_text(FREE_HOST)
    specs, package = [EXAMPLES / device / "specs", folder / "host.yaml"], f"free_{device}_ops"
    with redirect_stdout(io.StringIO()):
        nodegen(["generate", *map(str, specs), "--out", str(folder / package)])
    layers = LAYERS if device == "vta" else dict.fromkeys(PRODUCTS, 1)
    for sizes, count in layers.items():
        g = import_module(package).GraphBuilder(rt.Module().create_function("main"))
        g.save("y", convolution(g, *sizes) if device == "vta" else product(g, *sizes))
        program, feeds = rt.compile(g.function, device), {
            "x": levels(*g.function.inputs["x"].shape)
        }
        binary = targets.assemble(program)
        np.testing.assert_array_equal(
            binary.run(feeds)["y"], rt.compile(g.function).run(feeds)["y"]
        )
        loads = [LOADS[e.kind](e.fields) for e in binary.isa.decode(binary.code) if e.kind in LOADS]
        yield sizes, count, targets.timeline(program).device_cycles, sum(loads)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, folder)
        for device in ("vta", "gemmini"):
            print(f"{device:30}{'count':>6}{'cycles':>12}{'bytes':>12}")
            totals = np.zeros(3, int)
            for sizes, count, cycles, nbytes in measured(device, Path(folder)):
                print(
                    f"{', '.join(map(str, sizes)):30}{count:6}{cycles:12,}{nbytes:12,}", flush=True
                )
                totals += count, count * cycles, count * nbytes
            print(f"{'in all':30}{totals[0]:6}{totals[1]:12,}{totals[2]:12,}")
