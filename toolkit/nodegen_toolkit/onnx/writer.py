"""Writes a module to a file, so that a kill or a full disk leaves the earlier file whole."""

import glob
import os
import secrets
import shutil
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx.serialization import registry

from nodegen_runtime import ModelError, Module
from nodegen_runtime.opdef import Array
from nodegen_toolkit.onnx.files import read_model
from nodegen_toolkit.onnx.saved import to_model

INLINE_LIMIT = 2_000_000_000
"""Bytes of constants. Protobuf ends at 2 GiB, and the nodes need room too."""
_ALIGNMENT = 64


def write_module(module: Module, path: Path) -> None:
    format = registry.get_format_from_file_extension(path.suffix) or "protobuf"
    if format == "onnxtxt":
        raise ModelError("this text format cannot hold a module; use .onnx, .json or .textproto")
    path = path.resolve()
    if path.exists() and not path.is_file():
        raise ModelError("not a regular file")
    # New data never takes the name of the old, which the old model needs until it is replaced.
    token = secrets.token_hex(8)
    staged, data = (path.with_name(f"{path.name}.{token}.{end}") for end in ("tmp", "data"))
    with ExitStack() as undo:
        if sum(each.type.nbytes for each in module.constants.values()) > INLINE_LIMIT:
            with data.open("xb") as file:
                undo.callback(data.unlink)
                model = to_model(module, partial(_store_outside, file, data.name))
                _sync(file)
        else:
            model = to_model(module, _store_inside)
        with staged.open("xb") as file:
            undo.callback(staged.unlink)
            try:
                file.write(registry.get(format).serialize_proto(model))
            except EncodeError:
                raise ModelError("the nodes are past protobuf's limit of 2 GiB") from None
            _sync(file)
        superseded = _own_data(path)
        if path.exists():
            shutil.copymode(path, staged)
        staged.replace(path)
        undo.pop_all()
    for each in superseded:
        each.unlink(missing_ok=True)


def _store_inside(tensor: onnx.TensorProto, array: Array) -> None:
    tensor.raw_data = array.tobytes()


def _store_outside(file: BinaryIO, name: str, tensor: onnx.TensorProto, array: Array) -> None:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", name), ("offset", file.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    file.write(array.reshape(-1).view(np.uint8).data)


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _own_data(path: Path) -> list[Path]:
    """The data that an earlier save wrote for the model now at `path`."""
    if found := list(path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 16}.data")):
        with suppress(OSError, ModelError):
            tensors = read_model(path).graph.initializer
            named = {entry.value for tensor in tensors for entry in tensor.external_data}
            return [each for each in found if each.name in named]
    return []
