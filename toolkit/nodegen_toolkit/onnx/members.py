"""Members as ONNX attributes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, TypeProto, helper, numpy_helper

from nodegen_runtime import Body, Function, ModelError, Size
from nodegen_runtime.members import MemberType, from_data
from nodegen_toolkit.onnx.files import MALFORMED, describe
from nodegen_toolkit.onnx.tensors import CODES, TensorReader, declared_dtype, dtype_of
from nodegen_toolkit.text.literals import to_data
from nodegen_toolkit.text.size_reader import NUMBER_MEMBERS, SizeReader, WrittenType
from nodegen_toolkit.text.size_writer import SizeWriter

# ONNX's own float attributes have 32 bits, so floats go in tensors of 64.
_ATTRIBUTE_TYPES = {
    **dict.fromkeys(("bool", "int", "unsigned", "dtype"), AttributeProto.INT),
    **dict.fromkeys(("ints", "unsigneds", "dims"), AttributeProto.INTS),
    **dict.fromkeys(("float", "floats"), AttributeProto.TENSOR),
    **dict.fromkeys(("string", "enum", "custom"), AttributeProto.STRING),
    "type": AttributeProto.TYPE_PROTO,
}
"""A member of another type, or one with a size that varies among its numbers, is JSON."""


def encode_member(
    name: str, type: MemberType[Any], value: Any, sizes: SizeWriter, numbers: Mapping[Function, int]
) -> AttributeProto:
    """An attribute from which `decode_member` gets the same bits.

    `numbers` has the number under which each function that is a member is saved.
    """
    items = value if isinstance(value, tuple) else [value]
    varies = type.name in NUMBER_MEMBERS and any(isinstance(item, Size) for item in items)
    if varies or type.name not in _ATTRIBUTE_TYPES:
        return helper.make_attribute(name, json.dumps(_as_data(value, sizes, numbers)))
    kind = _ATTRIBUTE_TYPES[type.name]
    if type.custom:
        value = _to_json(type.custom, value)
    if kind == AttributeProto.STRING:
        value = value.encode(errors="surrogatepass")
    elif kind == AttributeProto.TENSOR:
        value = numpy_helper.from_array(
            np.array(value, None if isinstance(value, int) else np.float64)
        )
    elif kind == AttributeProto.TYPE_PROTO:
        value = helper.make_tensor_type_proto(CODES[value.dtype], sizes.shape(value))
    elif kind == AttributeProto.INT:
        value = CODES[value] if type.name == "dtype" else int(value)
    return helper.make_attribute(name, value, attr_type=kind)


def _as_data(value: Any, sizes: SizeWriter, numbers: Mapping[Function, int]) -> Any:
    if isinstance(value, Body):
        outer = {name: sizes.size(size) for name, size in value.outer_sizes.items()}
        return {"function": numbers[value.function], "sizes": outer}
    if isinstance(value, tuple):
        return [_as_data(item, sizes, numbers) for item in value]
    return sizes.size(value) if isinstance(value, Size) else value


def decode_member(
    type: MemberType[Any], attribute: AttributeProto, sizes: SizeReader, bodies: Sequence[Body]
) -> Any:
    kind = _ATTRIBUTE_TYPES.get(type.name)
    if attribute.type == AttributeProto.STRING and (kind is None or type.name in NUMBER_MEMBERS):
        try:
            return _from_data(type, json.loads(attribute.s), sizes, bodies)
        except MALFORMED as error:
            raise ModelError(f"member {attribute.name!r}: {describe(error)}") from None
    if attribute.type != kind:
        raise ModelError(f"member {attribute.name!r} is not of type {type.name}")
    value = helper.get_attribute_value(attribute)
    if kind == AttributeProto.STRING:
        value = value.decode(errors="surrogatepass")
    elif kind == AttributeProto.TENSOR:
        value = TensorReader().read(value).tolist()
    elif kind == AttributeProto.TYPE_PROTO:
        value = sizes.type(written_type(value))
    if type.custom:
        return from_data(type.custom, json.loads(value))
    return member_from_attribute(type, value)


def _from_data(type: MemberType[Any], data: Any, sizes: SizeReader, bodies: Sequence[Body]) -> Any:
    if type.name != "function":
        return sizes.member(type, data)
    if data["function"] not in range(len(bodies)):
        raise ModelError(f"no member function before this has the number {data['function']!r}")
    return sizes.body(bodies[data["function"]], data["sizes"])


def written_type(proto: TypeProto) -> WrittenType:
    """A type as it was saved, with a number or a text for each size."""
    dims = proto.tensor_type.shape.dim
    if not proto.tensor_type.HasField("shape") or not all(dim.WhichOneof("value") for dim in dims):
        raise ModelError("a type lacks its shape, or one of its sizes")
    return WrittenType(declared_dtype(proto), [dim.dim_param or dim.dim_value for dim in dims])


def _to_json(cls: type, value: Any) -> str:
    try:
        text = json.dumps(to_data(value))
        back = from_data(cls, json.loads(text))
    except (TypeError, ValueError) as error:
        problem = str(error)
    else:
        if hasattr(value, "to_data") or back == value or repr(back) == repr(value):
            return text
        problem = f"it would come back as {back!r}"
    raise ModelError(f"the member {value!r}: {problem}; give its class to_data and from_data")


def member_from_attribute(type: MemberType[Any], value: Any) -> Any:
    """A member from the plain value of an attribute or a constant input."""
    if isinstance(value, list) and len(value) == 1 and type.name in ("int", "unsigned", "float"):
        return value[0]
    if type.name == "bool" and value in (0, 1):
        return bool(value)
    if type.name == "dtype" and isinstance(value, int):
        return dtype_of(value)
    if type.custom:
        is_json = isinstance(value, str) and value.startswith("{")
        return from_data(type.custom, json.loads(value) if is_json else value)
    return value
