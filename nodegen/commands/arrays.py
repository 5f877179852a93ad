"""Reads and writes the .npy and .npz files of the commands."""

import io
import math
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from nodegen.diagnostics import CommandError
from nodegen_runtime.tensor import NARROW, Array, DType, working_dtype
from nodegen_toolkit.files import replacing

MAX_UNPACKED_BYTES = 8 << 30
"""How large the arrays of a .npz file may be, if they are larger than the file itself."""
_MAX_HEADER_BYTES = 1 << 14
_LONGEST_NAME = 16_000
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")
"""Zipfile would cut a name at a null character, and cannot encode half of a surrogate pair."""
_ZIP_PREFIX = b"PK"


def stored_dtype(dtype: DType) -> DType:
    """The type in a .npz file, whose format has neither bfloat16 nor the narrow types."""
    return working_dtype(dtype) if dtype in NARROW or dtype.name == "bfloat16" else dtype


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as file:
        write_npz(file, arrays, path)


def write_npz(file: IO[bytes], arrays: Mapping[str, Array], path: Path) -> None:
    """Write a .npz file. `np.savez` would take an array named `file` for its own parameter."""
    for name in arrays:
        if _UNSTORABLE.search(name) or len(name) > _LONGEST_NAME:
            raise CommandError(f"{path}: error: a .npz file cannot hold the name {name[:80]!r}")
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array.astype(stored_dtype(array.dtype), copy=False))


def _name_and_path(option: str) -> tuple[str, Path]:
    """The parts of `[NAME=]FILE`. The name is empty if there is none."""
    name, _, file = option.partition("=")
    return (name, Path(file)) if file and not os.path.isfile(option) else ("", Path(option))


def paths_of(options: Iterable[str]) -> list[Path]:
    """The files that some `[NAME=]FILE` name."""
    return [path for _, path in map(_name_and_path, options)]


def read_arrays(options: Iterable[str]) -> dict[str, Array]:
    """The arrays that some `[NAME=]FILE` give, by name. A later one replaces an earlier one."""
    arrays = {}
    for name, path in map(_name_and_path, options):
        with path.open("rb") as file, _blaming(f"{path}: error"):
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            start = file.read(len(npy.MAGIC_PREFIX))
            file.seek(0)
            if start == npy.MAGIC_PREFIX:
                arrays[name or path.stem] = _read_npy(file, size)
            elif not start.startswith(_ZIP_PREFIX):
                raise CommandError("not a .npy or .npz file, as `np.save` and `np.savez` write")
            elif name:
                raise CommandError("a .npz file names its arrays itself")
            else:
                arrays.update(_read_npz(file, size))
    return arrays


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Turn each failure into a CommandError that starts with the place."""
    try:
        yield
    except (CommandError, MemoryError, OSError) as error:
        raise CommandError(f"{place}: {error}") from None
    except Exception as error:
        # Zipfile, zlib and NumPy's header parser each have errors of their own.
        raise CommandError(f"{place}: damaged or cut short: {str(error)[:200]}") from None


def _read_npz(file: IO[bytes], size: int) -> Iterator[tuple[str, Array]]:
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        unpacked = sum(entry.file_size for entry in entries)
        if unpacked > max(size, MAX_UNPACKED_BYTES):
            raise CommandError(
                f"it unpacks to {unpacked:,} bytes, which is past the limit of "
                f"{MAX_UNPACKED_BYTES >> 30} GiB; a file from `np.savez` has no limit"
            )
        for entry in entries:
            name = entry.filename.removesuffix(".npy")
            with _blaming(f"array {name!r}"), archive.open(entry) as stream:
                # Zipfile does not bound what one read unpacks with the other methods.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise CommandError("it is not compressed as `np.savez_compressed` does it")
                array = _read_npy(stream, entry.file_size)
            yield name, array


def _read_npy(stream: IO[bytes], size: int) -> Array:
    """Read an array, once its header is seen to fit the `size` of the stream."""
    header = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    if not header.getvalue().startswith(npy.MAGIC_PREFIX):
        raise CommandError("not in the .npy format")
    is_first_version = npy.read_magic(header) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(header)
    if dtype.kind not in "biuf":
        problem = f"expected an array of numbers, found the type {dtype}"
        if dtype.kind == "V":
            problem += "; convert bfloat16 and narrow floats to float32 first"
        raise CommandError(problem)
    needed, found = math.prod(shape) * dtype.itemsize, size - header.tell()
    if needed > found:
        raise CommandError(
            f"cut short: {dtype.name}{list(shape)} takes {needed:,} bytes, found {found:,}"
        )
    stream.seek(0)
    array: Array = npy.read_array(stream)
    return array.astype(dtype.newbyteorder("="), copy=False)
