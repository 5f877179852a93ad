"""`nodegen run`: runs a model once, and describes its outputs."""

from argparse import Namespace
from pathlib import Path

import numpy as np

from nodegen.commands.arrays import write_arrays
from nodegen.commands.feeds import require_inputs
from nodegen.commands.session import Session
from nodegen.commands.subjects import reporting
from nodegen_runtime.tensor import Array, TensorType


def run(args: Namespace) -> int:
    with reporting():
        session = Session(args, args.out)
        if args.seed is None:
            require_inputs(session.program.inputs, session.given)
        describe(session.program.run(session.feeds), args.out)
        if table := session.profile():
            print(f"\n{table}")
    return 0


def describe(outputs: dict[str, Array], path: Path | None) -> None:
    """Print a line for each output, and write them all if there is a path."""
    if path:
        write_arrays(path, outputs)
    for name, array in outputs.items():
        print(f"{name}: {TensorType(array.dtype, array.shape)} {_summary(array)}")


def _summary(array: Array) -> str:
    if array.size <= 8:
        return f"[{', '.join(map(str, array.flat))}]"
    wide = array.astype(np.float64)
    with np.errstate(all="ignore"):
        return f"min {wide.min():.6g}, mean {wide.mean():.6g}, max {wide.max():.6g}"
