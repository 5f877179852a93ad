"""ONNX's element types and tensors as ours."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nodegen_runtime import ModelError, Size, TensorType
from nodegen_runtime.tensor import DTYPES, Array, DType

# Older releases of onnx know neither these types of NumPy's nor the later of their codes.
_EXTENSION_CODES = {
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
    "uint4": 21,
    "int4": 22,
    "float4_e2m1fn": 23,
    "float8_e8m0fnu": 24,
    "uint2": 25,
    "int2": 26,
}
_PACKED_BITS = {"uint4": 4, "int4": 4, "float4_e2m1fn": 4, "uint2": 2, "int2": 2}
"""In a file, several of these share a byte, the first in its lowest bits."""
_IR_VERSIONS = {"float4_e2m1fn": 11, "float8_e8m0fnu": 12, "uint2": 13, "int2": 13}
CODES: dict[DType, int] = {
    dtype: _EXTENSION_CODES.get(name) or helper.np_dtype_to_tensor_dtype(dtype)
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


@cache
def type_string(dtype: DType) -> str:
    """How ONNX's schemas name a tensor of `dtype`. A type that they lack gets its code."""
    code = CODES[dtype]
    known = code in TensorProto.DataType.values()
    return f"tensor({TensorProto.DataType.Name(code).lower() if known else code})"


def ir_version_for(dtypes: Iterable[DType]) -> int:
    """The oldest version of the file format that we write, and that has these types."""
    return max((_IR_VERSIONS.get(dtype.name, 10) for dtype in dtypes), default=10)


def type_proto(type: TensorType) -> onnx.TypeProto:
    """ONNX's form of a type. A computed size has no name, since equal names mean equal sizes."""
    names = [str(size) if isinstance(size, Size) else size for size in type.shape]
    shape = [None if "?" in str(name) else name for name in names]
    return helper.make_tensor_type_proto(CODES[type.dtype], shape)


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


def stored_size(type: TensorType) -> int:
    """How many bytes a tensor takes in a file."""
    bits = _PACKED_BITS.get(type.dtype.name, 8 * type.dtype.itemsize)
    return -(-type.size * bits // 8)


def to_bytes(array: Array) -> Array:
    """The bytes that stand for a tensor in a file."""
    flat: Array = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    bits = _PACKED_BITS.get(array.dtype.name)
    if bits is None:
        return flat
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    fields = np.pad(flat & ((1 << bits) - 1), (0, -flat.size % len(shifts)))
    packed: Array = np.bitwise_or.reduce(fields.reshape(-1, len(shifts)) << shifts, axis=1)
    return packed


def from_bytes(data: Array, type: TensorType) -> Array:
    """The inverse of `to_bytes`. Raises ValueError if there are too many or too few."""
    if data.size != stored_size(type):
        raise ValueError(f"expected {stored_size(type)} bytes, found {data.size}")
    if bits := _PACKED_BITS.get(type.dtype.name):
        fields = data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
        data = (fields & ((1 << bits) - 1)).reshape(-1)[: type.size]
    return data.view(type.dtype).reshape(type.shape)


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

    def without_read_data(self, model: onnx.ModelProto) -> onnx.ModelProto:
        """A copy without the initializers' data that this reader has. It empties the model too.

        Protobuf gives memory back only when a whole message goes.
        """
        for tensor in model.graph.initializer:
            if tensor.name in self._initializers:
                tensor.ClearField("raw_data")
                tensor.ClearField("float_data")
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        return copy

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
            if type.dtype.name not in _EXTENSION_CODES:
                return numpy_helper.to_array(tensor)
            if tensor.HasField("raw_data"):
                return from_bytes(np.frombuffer(tensor.raw_data, np.uint8), type)
            words = np.array(tensor.int32_data, np.int32).astype(f"u{type.dtype.itemsize}")
            return from_bytes(words.view(np.uint8), type)
        except ValueError as error:
            raise ModelError(f"the data is not that of a {type}: {error}") from None

    def _external(self, tensor: TensorProto, type: TensorType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        file, length = self._locate(location), stored_size(type)
        if int(entries.get("length", length)) != length or offset < 0:
            raise ModelError(f"the range in external data {location!r} is not that of a {type}")
        if offset + length > file.stat().st_size:
            raise ModelError(f"external data {location!r} is truncated")
        return from_bytes(np.fromfile(file, np.uint8, length, "", offset), type)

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
