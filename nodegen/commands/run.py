"""`nodegen run`."""

import secrets
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np

from nodegen.commands.models import Session
from nodegen.commands.subjects import reporting
from nodegen_runtime.tensor import Array, TensorType


def run(args: Namespace) -> int:
    with reporting():
        session = Session(args)
        outputs = session.program.run(session.feeds())
        if args.out:
            _write(args.out, outputs)
        for name, array in outputs.items():
            print(f"{name}: {TensorType(array.dtype, array.shape)} {_summary(array)}")
        if table := session.profile():
            print(f"\n{table}")
    return 0


def _summary(array: Array) -> str:
    if array.size <= 8:
        return f"[{', '.join(map(str, array.flat))}]"
    wide = array.astype(np.float64)
    with np.errstate(all="ignore"):
        return f"min {wide.min():.6g}, mean {wide.mean():.6g}, max {wide.max():.6g}"


def _write(path: Path, outputs: dict[str, Array]) -> None:
    """`np.savez` would take an output named `file` for its own parameter."""
    staged = path.with_name(f"{path.name}.{secrets.token_hex(8)}.tmp")
    try:
        with zipfile.ZipFile(staged, "x") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    # The format has no bfloat16.
                    np.save(entry, array.astype(np.float32) if array.dtype.kind == "V" else array)
        staged.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        staged.unlink(missing_ok=True)
