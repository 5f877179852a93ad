"""A sweep of ResNet-18 over 100 design points of the example NPU, beside one point in ZigZag.

`python benchmarks/sweep.py --short` sweeps only the corners of the grid.
"""

import csv
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import zoo
from peers import CORES
from timing import report, seconds

SPECS = Path(__file__).parents[1] / "examples/npu/specs"
GRID = {
    "LANES": [8, 16, 32, 64, 128],
    "BUS": [4, 8, 16, 32, 64],
    "SRAM": [65536, 131072, 196608, 262144],
}
LANES, BUS, SRAM = 32, 16, 262144
"""The point that ZigZag gets."""


def nodegen(folder: Path, *words: object) -> None:
    command = [sys.executable, "-m", "nodegen", *map(str, words)]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def quantize(folder: Path) -> None:
    """No cycles depend on the samples, so those are random."""
    images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    np.savez(folder / "samples.npz", pixel_values=images)
    nodegen(folder, "generate", SPECS, "--out", "npu_ops")
    device = "--pack", "npu_ops", "--backend", "npu", "--rounding", "nearest"
    model = zoo.model_path("resnet18")
    nodegen(folder, "quantize", model, "--samples", "samples.npz", *device, "--out", "int8.onnx")


def swept(folder: Path, grid: dict[str, list[int]]) -> tuple[int, float]:
    """The number of points and the seconds that they take. Each has to be built."""
    flags = [f"--set={name}={','.join(map(str, values))}" for name, values in grid.items()]
    elapsed = seconds(lambda: nodegen(folder, "sweep", "int8.onnx", SPECS, *flags, "--out", "out"))
    with (folder / "out/points.csv").open() as file:
        rows = list(csv.DictReader(file))
    if problems := [row["problem"] for row in rows if not row["cycles"]]:
        sys.exit(f"a point cannot be built: {problems[0]}")
    return len(rows), elapsed


def _memory(nbytes: int, bytes_a_cycle: int, picojoules: float) -> dict[str, Any]:
    """A memory with one port, which holds all three operands for the whole array."""
    ways = [f"{name}, {way}" for name in ("I1", "I2", "O") for way in ("fh", "tl")]
    port = {"name": "rw_port_1", "type": "read_write", "allocation": [*ways, "O, fl", "O, th"]}
    return {
        "size": 8 * nbytes,
        **dict.fromkeys(["r_cost", "w_cost"], picojoules * bytes_a_cycle),
        "area": 0,
        "latency": 1,
        "operands": ["I1", "I2", "O"],
        "served_dimensions": ["D1", "D2"],
        "ports": [{**port, "bandwidth_min": 8, "bandwidth_max": 8 * bytes_a_cycle}],
    }


def zigzag_seconds(folder: Path) -> float:
    """One point with ZigZag's default search, on the ResNet-18 that it comes with."""
    import zigzag
    from zigzag.api import get_hardware_performance_zigzag

    array = {"unit_energy": 0.2, "unit_area": 1, "dimensions": ["D1", "D2"], "sizes": [LANES] * 2}
    memories = {"sram": _memory(SRAM, LANES * LANES, 0.7), "dram": _memory(1 << 30, BUS, 20)}
    machine = {"name": "npu", "memories": memories, "operational_array": array}
    (folder / "npu.yaml").write_text(yaml.safe_dump(machine, sort_keys=False))
    inputs = Path(zigzag.__file__).with_name("inputs")
    logging.disable(logging.WARNING)
    start = time.perf_counter()
    *_, [(_, layers)] = get_hardware_performance_zigzag(
        str(inputs / "workload/resnet18.onnx"),
        str(folder / "npu.yaml"),
        str(inputs / "mapping/tpu_like.yaml"),
        dump_folder=str(folder / "zigzag"),
        loma_show_progress_bar=False,
    )
    elapsed = time.perf_counter() - start
    count = sum(each.layer.total_mac_count for each, _ in layers)
    print(f"ZigZag has mapped {len(layers)} layers with {count:,.0f} multiply-adds.")
    return elapsed


def main(grid: dict[str, list[int]] = GRID) -> None:
    with tempfile.TemporaryDirectory() as name:
        quantize(Path(name))
        count, elapsed = swept(Path(name), grid)
        peer = zigzag_seconds(Path(name))
    report(f"{count} points on {CORES} cores / six seconds for each", elapsed, 6 * count, "s", 1)
    report("a point of ResNet-18 on one core / ZigZag", elapsed * CORES / count, peer, "s", 0.5)


if __name__ == "__main__":
    corners = {name: [values[0], values[-1]] for name, values in GRID.items()}
    main(corners if "--short" in sys.argv else GRID)
