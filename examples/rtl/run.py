"""Runs four networks on the hardware under Verilator, and counts their cycles.

Run `make` first. The digits network goes through a bundle, and the others through `build/wren`.
"""

import re
import runpy
import subprocess
import tempfile
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import nodegen_runtime as rt
from networks import NETWORKS, Network
from nodegen_ops import GraphBuilder
from nodegen_toolkit import targets
from nodegen_toolkit.c_backend import bundle
from nodegen_toolkit.quantization import quantize

HERE = Path(__file__).resolve().parent
BATCH = 8


class Run(NamedTuple):
    """The outputs from the hardware and from the interpreter, and the cycles of one batch."""

    function: rt.Function
    found: NDArray[np.float32]
    expected: NDArray[np.float32]
    counted: int
    modelled: int

    @property
    def is_exact(self) -> bool:
        return self.found.tobytes() == self.expected.tobytes()


def cycles_of(folder: Path, *command: str | Path) -> int:
    """Run a program that prints the cycles of each segment, and add those up."""
    printed = subprocess.check_output(command, cwd=folder, text=True)
    return sum(map(int, re.findall(r"^(\d+) cycles$", printed, re.MULTILINE)))


def for_device(
    function: rt.Function, samples: NDArray[np.float32], bindings: rt.Bindings | None = None
) -> rt.Function:
    function.attach(import_module("wren_ops").OPSET)
    return quantize(function, {"x": samples}, bindings=bindings, backend="wren")


def through_command(network: Network, example: Path, folder: Path) -> Run:
    """Python does the host's work, and starts `build/wren` of the `example` for each segment."""
    counts = []
    code_file, before, after = (folder / name for name in ("code.bin", "in.bin", "out.bin"))

    def device(code: bytes, host: NDArray[np.uint8]) -> None:
        code_file.write_bytes(code)
        host.tofile(before)
        counts.append(cycles_of(folder, example / "build/wren", code_file, before, after))
        host[:] = np.fromfile(after, np.uint8)

    function = for_device(*network)
    feeds = {"x": network.samples[: function.inputs["x"].shape[0]]}
    program = rt.compile(function, "wren")
    found = targets.assemble(program).run(feeds, device=device)["y"]
    expected = rt.compile(function).run(feeds)["y"]
    return Run(function, found, expected, sum(counts), targets.timeline(program).device_cycles)


def digits(example: Path, folder: Path) -> tuple[Run, float]:
    """Train the network, and run its bundle on all held-out images. Also gives the accuracy."""
    training = runpy.run_path(str(HERE.parent / "train_digits.py"))
    trained = training["train"]()
    g = GraphBuilder(rt.Module().create_function("main"))
    weights = {name: g.placeholder(name, "float32", s) for name, s in training["SHAPES"].items()}
    g.save("y", training["network"](g, g.placeholder("x", "float32", (BATCH, 8, 8, 1)), weights))
    function = for_device(g.function, trained.images[:256], trained.bindings)

    bundle(function, folder, backend="wren")
    subprocess.run(["make", "-s", "-C", example, "link", f"BUNDLE={folder}"], check=True)
    interpreter, found, expected = rt.compile(function), [], []
    for images in trained.held_out.reshape(-1, BATCH, 8, 8, 1):
        images.tofile(folder / "x.bin")
        counted = cycles_of(folder, "./net", "x.bin", "y.bin")
        found.append(np.fromfile(folder / "y.bin", np.float32).reshape(BATCH, -1))
        expected.append(interpreter.run({"x": images})["y"])
    modelled = targets.timeline(rt.compile(function, "wren")).device_cycles
    run = Run(function, np.concatenate(found), np.concatenate(expected), counted, modelled)
    return run, training["accuracy"](run.found.argmax(axis=1), trained)


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        runs = {}
        runs["digits"], accuracy = digits(HERE, Path(name, "bundle"))
        runs |= {k: through_command(make(), HERE, Path(name)) for k, make in NETWORKS.items()}
    print(f"The hardware gets {accuracy:.1%} of the held-out digits right.\n")
    print(f"{'network':12}{'counted':>9}{'modelled':>10}  outputs")
    for name, run in runs.items():
        outputs = "the interpreter's" if run.is_exact else "DIFFERENT"
        print(f"{name:12}{run.counted:9,}{run.modelled:10,}  {outputs}")
    return 0 if all(run.is_exact for run in runs.values()) else 1


if __name__ == "__main__":
    raise SystemExit(main())
