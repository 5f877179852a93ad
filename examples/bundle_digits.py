"""Runs the int8 digits network as a bundle, on aarch64 and on a bare Cortex-M3, under QEMU.

It needs `aarch64-linux-gnu-gcc`, `arm-none-eabi-gcc` with newlib, `qemu-aarch64` and
`qemu-system-arm`.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from train_digits import Trained, accuracy, in_int8, train

import nodegen_runtime as rt
from nodegen_toolkit.c_backend import bundle

BOARD = Path(__file__).resolve().parent / "cortex_m"
AARCH64 = "aarch64-linux-gnu-gcc -march=armv8.2-a+dotprod -static"
CORTEX_M3 = "arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -Os"
STRICT = "CFLAGS=-Wall -Werror"


def run(folder: Path, *words: str | Path) -> str:
    done = subprocess.run(words, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
    return done.stdout


def on_aarch64(function: rt.Function, folder: Path) -> None:
    """The bundle's own sample program takes all the images at once."""
    bundle(function, folder, "digits", compiler=AARCH64, threads=2)
    run(folder, "make", STRICT)
    run(folder, "qemu-aarch64", "./digits", "images.bin", "digits.bin")


def on_cortex_m(function: rt.Function, folder: Path) -> None:
    """The firmware takes one image at a time, and reads and writes the host's files."""
    bundle(function, folder, "digits", compiler=CORTEX_M3, plain=True)
    run(folder, "make", STRICT, "libdigits.a")
    sources = [BOARD / "firmware.c", "libdigits.a", "-lm", "-I."]
    layout = ["-nostartfiles", "-T", BOARD / "board.ld"]
    run(folder, *CORTEX_M3.split(), "-Wall", "-Werror", *layout, *sources, "-o", "firmware.elf")
    board = ["-machine", "mps2-an385", "-nographic", "-semihosting"]
    run(folder, "qemu-system-arm", *board, "-kernel", "firmware.elf")
    code, data, zeros = map(int, run(folder, "arm-none-eabi-size", "firmware.elf").split()[6:9])
    (stack,) = np.fromfile(folder / "stack.bin", "<u4")
    print(f"flash {code + data:,} bytes, RAM {data + zeros:,} bytes and {stack:,} of stack")


def interpreted(function: rt.Function, trained: Trained) -> NDArray[np.int64]:
    program, shape = rt.compile(function), function.inputs["images"].shape
    batches = trained.held_out.reshape(-1, *shape)
    return np.concatenate([program.run({"images": batch})["digits"] for batch in batches])


def main() -> int:
    """Gives the number of digits in which a device differs from the interpreter."""
    trained, differences = train(), 0
    devices = [("aarch64", on_aarch64, len(trained.held_out)), ("Cortex-M3", on_cortex_m, 1)]
    for device, classify, batch in devices:
        function = in_int8(trained, batch)
        with tempfile.TemporaryDirectory() as name:
            trained.held_out.tofile(Path(name, "images.bin"))
            classify(function, Path(name))
            digits = np.fromfile(Path(name, "digits.bin"), np.int64)
        same = int(np.sum(digits == interpreted(function, trained)))
        differences += len(trained.answers) - same
        print(
            f"{device}: {accuracy(digits, trained):.1%} right, and {same} of "
            f"{len(trained.answers)} digits are the interpreter's"
        )
    return differences


if __name__ == "__main__":
    raise SystemExit(main() > 0)
