"""Writes a model to a file, so that a kill or a full disk leaves the earlier file whole."""

import glob
import os
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeAlias

import onnx
from google.protobuf.message import EncodeError
from onnx.serialization import registry

from nodegen_runtime import ModelError
from nodegen_runtime.tensor import Array
from nodegen_toolkit.files import replacing
from nodegen_toolkit.onnx.files import data_files, format_of
from nodegen_toolkit.onnx.tensors import to_bytes

INLINE_LIMIT = 2_000_000_000
"""More bytes of constants go to a second file. Protobuf ends at 2 GiB, and nodes need room too."""
_ALIGNMENT = 64
Store: TypeAlias = Callable[[onnx.TensorProto, Array], None]


def write_model(build: Callable[[Store], onnx.ModelProto], constant_bytes: int, path: Path) -> None:
    """Write the model that `build(store)` makes, in the format that the path's suffix stands for.

    `build` calls `store(tensor, array)` for each constant, which puts the data where it belongs.
    """
    format = format_of(path)
    if format == "onnxtxt":
        raise ModelError("this text format cannot hold the model; use .onnx, .json or .textproto")
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise ModelError("not a regular file")
    with ExitStack() as undo:
        if constant_bytes > INLINE_LIMIT:
            # The old model needs its own data until it is replaced, so new data gets a new name.
            data = path.with_name(f"{path.name}.{secrets.token_hex(8)}.data")
            undo.callback(data.unlink, missing_ok=True)
            with replacing(data, like=path) as file:
                model = build(partial(_store_outside, file, data.name))
                _sync(file)
        else:
            model = build(store_inside)
        try:
            content = registry.get(format).serialize_proto(model)
        except EncodeError:
            raise ModelError("the nodes are past protobuf's limit of 2 GiB") from None
        superseded = _own_data(path)
        with replacing(path) as stream:
            stream.write(content)
            _sync(stream)
        undo.pop_all()
    for each in superseded:
        each.unlink(missing_ok=True)


def store_inside(tensor: onnx.TensorProto, array: Array) -> None:
    tensor.raw_data = to_bytes(array).tobytes()


def _store_outside(file: BinaryIO, name: str, tensor: onnx.TensorProto, array: Array) -> None:
    data = to_bytes(array)
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", name), ("offset", file.tell()), ("length", data.size)):
        tensor.external_data.add(key=key, value=str(value))
    file.write(data.data)


def _sync(file: BinaryIO) -> None:
    """Flush a file to the disk before it is renamed, since it may hold the only trained copy."""
    file.flush()
    os.fsync(file.fileno())


def _own_data(path: Path) -> list[Path]:
    """The data that an earlier save wrote for the model now at `path`, and for that alone.

    A copy of the model, which the user may keep beside it, names the same data.
    """
    found = set(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 16}.data"))
    own = found & _data_of(path) if found else set()
    for other in path.parent.iterdir() if own else ():
        if other not in found and path.suffix in other.suffixes and other.resolve() != path:
            own -= _data_of(other)
    return sorted(own)


def _data_of(path: Path) -> set[Path]:
    with suppress(OSError, ModelError):
        return set(data_files(path)) if path.is_file() else set()
    return set()
