"""Members as ONNX attributes."""

import json
from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from nodegen_runtime import ModelError
from nodegen_runtime.opdef import from_data
from nodegen_runtime.tooling import MemberType, to_data
from nodegen_toolkit.onnx.tensors import CODES, TensorReader, dtype_of, static_type, type_proto

# ONNX's own float attributes have 32 bits, so floats go in tensors of 64.
_ATTRIBUTE_TYPES = {
    **dict.fromkeys(("bool", "int", "unsigned", "dtype"), AttributeProto.INT),
    **dict.fromkeys(("ints", "unsigneds", "dims"), AttributeProto.INTS),
    **dict.fromkeys(("float", "floats"), AttributeProto.TENSOR),
    **dict.fromkeys(("string", "enum", "custom"), AttributeProto.STRING),
    "type": AttributeProto.TYPE_PROTO,
}


def encode_member(name: str, type: MemberType[Any], value: Any) -> AttributeProto:
    """An attribute from which `decode_member` gets the same bits."""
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
        value = type_proto(value)
    elif kind == AttributeProto.INT:
        value = CODES[value] if type.name == "dtype" else int(value)
    return helper.make_attribute(name, value, attr_type=kind)


def decode_member(type: MemberType[Any], attribute: AttributeProto) -> Any:
    kind = _ATTRIBUTE_TYPES[type.name]
    if attribute.type != kind:
        raise ModelError(f"member {attribute.name!r} is not of type {type.name}")
    value = helper.get_attribute_value(attribute)
    if kind == AttributeProto.STRING:
        value = value.decode(errors="surrogatepass")
    elif kind == AttributeProto.TENSOR:
        value = TensorReader().read(value).tolist()
    elif kind == AttributeProto.TYPE_PROTO:
        value = static_type(value)
    if type.custom:
        return from_data(type.custom, json.loads(value))
    return member_from_attribute(type, value)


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
    raise ModelError(f"cannot save {value!r}: {problem}; give its class to_data and from_data")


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
