"""Runs the benchmarks, or those named: python benchmarks/run.py [generator|elements|...]."""

import subprocess
import sys
from pathlib import Path

NAMES = [
    "generator",
    "compiler",
    "elements",
    "models",
    "precisions",
    "training",
    "pytorch",
    "bundles",
    "varying",
    "quantized",
    "simulator",
    "device_layers",
    "sweep",
]

if __name__ == "__main__":
    if unknown := [name for name in sys.argv[1:] if name not in NAMES]:
        sys.exit(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(NAMES)}")
    for name in sys.argv[1:] or NAMES:
        print(f"\n{name}", flush=True)
        # A process each, so that none inherits another's heap or threads.
        command = [sys.executable, "-c", f"import {name}; {name}.main()"]
        subprocess.run(command, cwd=Path(__file__).parent, check=True)
