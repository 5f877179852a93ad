"""What a bundle's caller sees: the fields for its tensors and its sizes."""

import math
from typing import NamedTuple

from nodegen_runtime import Dim, Function, TensorType
from nodegen_runtime.names import Names
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.tensor import DType, working_dtype
from nodegen_toolkit.c_backend.bundles.bounds import most
from nodegen_toolkit.c_backend.bundles.schedule import Routine
from nodegen_toolkit.c_backend.bundles.text import identifier, quoted, size_text

_FIELD = "arguments.size_{}"


class Field(NamedTuple):
    """A tensor. `role` is "in", "out" or "state", and `nbytes` is C that reads `arguments`."""

    name: str
    role: str
    title: str
    type: TensorType
    element: str
    nbytes: str
    most_bytes: int


class Inference(NamedTuple):
    """How the length of an input's file tells a size, once the `others` are known."""

    size: str
    field: Field
    others: list[str]
    bytes_for_one: str


def fields_of(function: Function, routine: Routine) -> list[Field]:
    inputs, outputs, names, fields = function.inputs, function.outputs, Names(), []
    for name, type in routine.tensors.items():
        role = "in" if name not in outputs else "state" if name in inputs else "out"
        # Its macro is in capitals, so case alone cannot tell two names apart.
        field = names.unique(f"{role}_{identifier(name).lower()}")
        nbytes = size_text(type.nbytes, _FIELD)
        fields.append(
            Field(field, role, quoted(name), type, _element(type.dtype), nbytes, most(type.nbytes))
        )
    return fields


def _element(dtype: DType) -> str:
    """A type that C lacks is held as its bits."""
    if dtype.kind == "f" and working_dtype(dtype) == dtype:
        return "float" if dtype.itemsize == 4 else "double"
    return f"{'' if dtype.kind == 'i' else 'u'}int{8 * dtype.itemsize}_t"


def inferences(fields: list[Field]) -> list[Inference]:
    found = []
    for field in (each for each in fields if each.role != "out"):
        shape = field.type.shape
        for axis, size in enumerate(shape):
            rest = field.type.dtype.itemsize * math.prod((*shape[:axis], *shape[axis + 1 :]))
            if isinstance(size, Dim) and size.name not in (others := list(dims_in([rest]))):
                found.append(Inference(size.name, field, others, size_text(rest, _FIELD)))
    # One size may be what the next inference waits for.
    return sorted(found, key=lambda each: len(each.others))
