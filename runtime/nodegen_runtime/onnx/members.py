"""Members as ONNX attributes."""

import json
from typing import Any

from nodegen_runtime.members import MemberType, from_data
from nodegen_runtime.onnx.tensors import dtype_of


def member_from_attribute(type: MemberType[Any], value: Any) -> Any:
    """A member from the plain value of an attribute of someone else's model."""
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
