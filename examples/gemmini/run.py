"""Quantizes a pretrained network for Gemmini, compiles it, writes the binary and simulates it."""

import runpy
from pathlib import Path

if __name__ == "__main__":
    runpy.run_path(str(Path(__file__).resolve().parents[1] / "on_device.py"))["main"]("gemmini_ops")
