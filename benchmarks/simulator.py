"""The generated simulators of VTA and Gemmini on a product, beside their makers' own.

A maker's simulator is a shared library that you build, and name in `VTA_SIMULATOR` or
`GEMMINI_SIMULATOR`. It exports `int run(code, code_bytes, host, host_bytes)`, which runs one
segment in place. Without one, only our time is printed.
"""

import ctypes
import os
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import numpy as np

from nodegen.cli import main as nodegen
from nodegen_toolkit import targets
from timing import in_turns, report_median

EXAMPLES = Path(__file__).parents[1] / "examples"
SIZE, BLOCK, SHIFT = 512, 16, 11
BLOCKS = SIZE // BLOCK
START = 4096
"""The host's memory has any micro-ops, and from here on the two factors and the result."""
LHS, RHS, RESULT = (START + part * SIZE * SIZE for part in range(3))
ROUNDS, BURST = 11, 3


def vta_listing() -> Iterator[str]:
    """Tiles of 64 rows by 16 blocks of columns, with all the weights kept on the chip."""
    yield f"LoadUop ys=1 xs={BLOCKS}"
    yield f"LoadWgt dram={RHS // BLOCK**2} ys=1 xs={BLOCKS**2}"
    for top in range(0, SIZE, 64):
        rows = f"dram={LHS // BLOCK + top * BLOCKS} ys=1 xs={64 * BLOCKS}"
        yield f"LoadInp {rows} pop_next={int(top > 0)} push_next=1"
        for half in (0, 1):
            tile = f"bgn={16 * half} end={16 * half + 16} inner=64 d_i=16"
            yield f"Gemm reset=1 {tile} outer=1 pop_prev={1 - half} pop_next={int(top + half > 0)}"
            frees_rows = int(half and top + 64 < SIZE)
            yield f"Gemm {tile} outer={BLOCKS} s_o=1 w_o=1 s_i={BLOCKS} push_prev={frees_rows}"
            for op, number in ((3, SHIFT), (1, -128), (0, 127)):
                yield f"Alu {tile} outer=1 op={op} use_imm=1 imm={number} push_next={int(op == 0)}"
            place = f"dram={RESULT // BLOCK + top * BLOCKS + 16 * half} stride={BLOCKS}"
            yield f"Store {place} ys=64 xs=16 pop_prev=1 push_prev=1"
    yield "Finish pop_next=1"


def gemmini_listing() -> Iterator[str]:
    """Tiles of 128 by 128 sums, in which each block of weights meets eight blocks of rows."""
    block, wide, weights = "rows=16 cols=16", "rows=16 cols=64", 8 * BLOCKS * BLOCK
    yield "ConfigEx a_step=1 c_step=1"
    yield f"ConfigLd block=16 scale=1 stride={SIZE}"
    yield f"ConfigSt stride={SIZE} scale={2**-SHIFT}"
    for top in range(0, SIZE, 128):
        for i, k in np.ndindex(8, BLOCKS // 4):
            yield f"Mvin dram={LHS + (top + 16 * i) * SIZE + 64 * k} at={i * SIZE + 64 * k} {wide}"
        for left in range(0, SIZE, 128):
            for k, j in np.ndindex(BLOCKS, 2):
                far = RHS + 16 * k * SIZE + left + 64 * j
                yield f"Mvin dram={far} at={weights + 128 * k + 64 * j} {wide}"
            for k, j, i in np.ndindex(BLOCKS, 8, 8):
                named = f"b={weights + 128 * k + 16 * j} b_rows=16 b_cols=16"
                yield f"Preload {named} at={128 * i + 16 * j} add={int(k > 0)} {block}"
                kind = "ComputeAccumulated" if i else "ComputePreloaded"
                yield f"{kind} a={i * SIZE + 16 * k} depth=16 rows=16"
            for i, j in np.ndindex(8, 8):
                far = RESULT + (top + 16 * i) * SIZE + left + 16 * j
                yield f"Mvout dram={far} at={128 * i + 16 * j} {block}"


def problem(device: str) -> tuple[str, np.ndarray, np.ndarray]:
    """The listing, the host's memory, and the result that NumPy gives."""
    lhs, rhs = np.random.default_rng(0).integers(-128, 128, (2, SIZE, SIZE), np.int8)
    sums, host = lhs.astype(np.float64) @ rhs, np.zeros(RESULT + SIZE * SIZE, np.uint8)
    if device == "vta":
        listing, levels = vta_listing(), np.floor(sums / 2**SHIFT)
        rhs = rhs.reshape(BLOCKS, BLOCK, BLOCKS, BLOCK).transpose(2, 0, 3, 1)
        host.view("<u4")[:BLOCKS] = [block % 16 | block * BLOCKS << 22 for block in range(BLOCKS)]
    else:
        listing, levels = gemmini_listing(), np.rint(sums / 2**SHIFT)
    host.view(np.int8)[LHS:RESULT] = np.concatenate([lhs.ravel(), rhs.ravel()])
    return "\n".join(listing), host, levels.clip(-128, 127).astype(np.int8).ravel()


def measure(device: str, isa: targets.InstructionSet) -> None:
    listing, host, expected = problem(device)
    code, path = isa.assemble(listing), os.environ.get(f"{device.upper()}_SIMULATOR")

    def ours() -> np.ndarray:
        simulator = targets.Simulator(isa, {"host": host})
        simulator.run(code)
        return simulator.memories["host"]

    def theirs() -> np.ndarray:
        memory, size = host.copy(), ctypes.c_size_t
        library.run(code, size(len(code)), ctypes.c_void_p(memory.ctypes.data), size(len(memory)))
        return memory

    library = ctypes.CDLL(path) if path else None
    works = [ours, theirs] if library else [ours]
    for work in works:
        assert np.array_equal(work()[RESULT:].view(np.int8), expected)
    title, rounds = f"{device}, a product of {SIZE} cubed", in_turns(works, ROUNDS, BURST)
    if library:
        report_median(f"{title} / the maker's simulator", rounds, 0.5)
    else:
        print(f"{title}: {min(rounds)[0]:.1f} ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, folder)
        for device in ("vta", "gemmini"):
            out = f"{folder}/{device}_ops"
            assert nodegen(["generate", str(EXAMPLES / device / "specs"), "--out", out]) == 0
            measure(device, import_module(f"{device}_ops.isa").ISA)
