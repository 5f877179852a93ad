"""Reads the type of a memory's entries, such as `int8[BLOCK]` or the name of a format."""

import ast
import math

from nodegen.diagnostics import FollowOnError, unknown
from nodegen.formula import constants
from nodegen.formula.parse import Parsed
from nodegen.machine_model import ELEMENT_BYTES, EntryType
from nodegen.model import Namespace
from nodegen.spec.tree import Text

MOST_ELEMENTS = 1 << 16
"""In one entry, which the simulator keeps on the stack while it works on it."""
_MOST_AXES = 4


def entry_type(parsed: Parsed, node: ast.expr, space: Namespace) -> EntryType:
    """The type that a dtype, a tensor type, a format or a memory of entries names."""
    match node:
        case ast.Subscript(value=ast.Name(id=dtype), slice=dims):
            if dtype not in ELEMENT_BYTES:
                raise unknown(parsed.at(node), "element type", dtype, ELEMENT_BYTES)
            parts = dims.elts if isinstance(dims, ast.Tuple) else [dims]
            shape = tuple(_extent(parsed, part, space) for part in parts)
            if math.prod(shape) > MOST_ELEMENTS or len(shape) > _MOST_AXES:
                limits = f"{MOST_ELEMENTS:,} elements and {_MOST_AXES} axes"
                raise parsed.error(node, f"an entry has at most {limits}")
            return EntryType(dtype, shape)
        case ast.Name(id=name):
            return _named(parsed, node, name, space)
    raise parsed.error(node, "expected a type such as int32 or int8[16]")


def _extent(parsed: Parsed, node: ast.expr, space: Namespace) -> int:
    value = constants.value_of(parsed, node, space.params)
    extent = constants.whole(value, Text(ast.unparse(node), parsed.at(node)))
    if extent < 1:
        raise parsed.error(node, f"an axis of an entry has at least one element, found {extent}")
    return extent


def _named(parsed: Parsed, node: ast.expr, name: str, space: Namespace) -> EntryType:
    entries = {each.name: each.entry for each in space.memories.values() if each.entry}
    if name in ELEMENT_BYTES:
        return EntryType(name)
    if name in entries:
        return entries[name]
    if format := space.formats.get(name):
        is_integer = f"uint{format.bits}" in ELEMENT_BYTES
        if is_integer:
            return EntryType(f"uint{format.bits}", (), format)
        return EntryType("uint8", (format.bits // 8,), format)
    if {f"format {name}", f"memory {name}"} & space.broken:
        raise FollowOnError
    raise unknown(parsed.at(node), "type", name, [*ELEMENT_BYTES, *entries, *space.formats])
