"""ONNX's element types and tensors as ours."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nodegen_runtime import ModelError, TensorType
from nodegen_runtime.opdef import Array, DType
from nodegen_runtime.tooling import DTYPES

# Before release 1.19, onnx does not know NumPy's bfloat16.
CODES: dict[DType, int] = {
    dtype: TensorProto.BFLOAT16 if name == "bfloat16" else helper.np_dtype_to_tensor_dtype(dtype)
    for name, dtype in DTYPES.items()
}
_DTYPES = {code: dtype for dtype, code in CODES.items()}


def dtype_of(code: int) -> DType:
    """The element type with one of TensorProto's codes."""
    if code not in _DTYPES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else code
        raise ModelError(f"element type {name} is not supported")
    return _DTYPES[code]


def type_proto(type: TensorType) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(CODES[type.dtype], type.shape)


def declared_dtype(proto: onnx.TypeProto) -> DType:
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        raise ModelError(f"type {(kind or 'undefined').removesuffix('_type')} is not supported")
    return dtype_of(proto.tensor_type.elem_type)


def static_type(proto: onnx.TypeProto) -> TensorType | None:
    """The type, if it is one of ours and each dimension is a number."""
    tensor = proto.tensor_type
    dims = [dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim]
    if tensor.elem_type not in _DTYPES or not tensor.HasField("shape") or min(dims, default=0) < 0:
        return None
    return TensorType(_DTYPES[tensor.elem_type], dims)


class TensorReader:
    """Reads the tensors of the model at `path`, or of one that has no file."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._initializers: dict[str, Array] = {}

    def initializer(self, name: str, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        """Read once, so that all imports of the model share their weights."""
        if name not in self._initializers:
            self._initializers[name] = self.read(tensor)
        return self._initializers[name]

    def read(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            values, indices = self.read(tensor.values), self.read(tensor.indices)
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            if indices.ndim == 2:
                indices = np.asarray(np.ravel_multi_index(tuple(indices.T), dense.shape))
            dense.reshape(-1)[indices] = values
            return dense
        type = TensorType(dtype_of(tensor.data_type), tensor.dims)
        if tensor.data_location == TensorProto.EXTERNAL:
            return self._external(tensor, type)
        try:
            if tensor.data_type != TensorProto.BFLOAT16:
                return numpy_helper.to_array(tensor)
            if tensor.HasField("raw_data"):
                return np.frombuffer(tensor.raw_data, type.dtype).reshape(type.shape)
            bits = np.array(tensor.int32_data, np.int32).astype(np.uint16)
            return bits.view(type.dtype).reshape(type.shape)
        except ValueError as error:
            raise ModelError(f"the data is not that of a {type}: {error}") from None

    def _external(self, tensor: TensorProto, type: TensorType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        file = self._locate(location)
        if int(entries.get("length", type.nbytes)) != type.nbytes or offset < 0:
            raise ModelError(f"the range in external data {location!r} is not that of a {type}")
        if offset + type.nbytes > file.stat().st_size:
            raise ModelError(f"external data {location!r} is truncated")
        flat = np.fromfile(file, np.uint8, math.prod(type.shape) * type.dtype.itemsize, "", offset)
        return flat.view(type.dtype).reshape(type.shape)

    def _locate(self, location: str) -> Path:
        if self._path is None:
            raise ModelError(f"external data {location!r} needs the model's path, not its proto")
        relative = Path(location)
        file = (self._path.parent / relative).resolve()
        # A download cache links both files into one store, which is the model's real folder.
        folders = (self._path.parent.resolve(), self._path.resolve().parent)
        if relative.is_absolute() or ".." in relative.parts or not {*folders} & {*file.parents}:
            raise ModelError(f"external data {location!r} lies outside the model's folder")
        if not file.is_file():
            raise ModelError(f"external data {location!r} is missing")
        return file
