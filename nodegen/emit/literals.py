"""Prints values, types and docstrings as Python. Text from a spec stays text."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from nodegen.emit.imports import Imports
from nodegen.model import Field, MemberDef
from nodegen.spec.schema import TYPE_CLASSES

# What a member reads as, and what a builder accepts for it.
_ANNOTATIONS = {
    "bool": ("bool", "bool"),
    "int": ("int", "int"),
    "unsigned": ("int", "int"),
    "float": ("float", "float"),
    "string": ("str", "str"),
    "dtype": ("rt.DType", "rt.DTypeLike"),
    "type": ("rt.TensorType", "rt.TensorType"),
    "ints": ("tuple[int, ...]", "Sequence[int]"),
    "unsigneds": ("tuple[int, ...]", "Sequence[int]"),
    "dims": ("tuple[int, ...]", "Sequence[int]"),
    "floats": ("tuple[float, ...]", "Sequence[float]"),
}


def tuple_of(items: Iterable[str]) -> str:
    parts = list(items)
    return f"({', '.join(parts)}{',' * (len(parts) == 1)})"


def docstring(text: str, indent: int = 4) -> str:
    # Of all but newlines and plain ASCII, `repr` escapes what needs it.
    escaped = re.sub(r"[^\n -\[\]-~]", lambda found: repr(found[0])[1:-1], text.strip())
    if '"""' in escaped or escaped.endswith('"') or escaped.startswith('"'):
        escaped = escaped.replace('"', '\\"')
    lines = [" " * indent + line if line else "" for line in escaped.split("\n")]
    end = "\n" + " " * indent if len(lines) > 1 else ""
    return '"""' + "\n".join(lines).lstrip() + end + '"""'


def dtype_set(dtypes: tuple[str, ...]) -> str:
    named = {members: f"rt.{name.upper()}" for name, members in TYPE_CLASSES.items()}
    return named.get(dtypes) or f"rt.DTypeSet({', '.join(map(repr, dtypes))})"


class Literals:
    """The printers that may need an import."""

    def __init__(self, imports: Imports) -> None:
        self.imports = imports

    def value(self, value: Any) -> str:
        if isinstance(value, float) and not math.isfinite(value):
            name = "nan" if math.isnan(value) else "inf"
            return f"{'-' * (value < 0)}{self.imports.use('math')}.{name}"
        if value == math.pi:
            return f"{self.imports.use('math')}.pi"
        if isinstance(value, tuple):
            return tuple_of(map(self.value, value))
        if isinstance(value, list):
            return f"[{', '.join(map(self.value, value))}]"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{k!r}: {self.value(v)}' for k, v in value.items())}}}"
        return repr(value)

    def member_value(self, member: MemberDef, data: Any) -> str:
        if member.custom:
            return f"rt.from_data({self.imports.ref(member.custom)}, {self.value(data)})"
        return f"rt.TensorType{self.value(data)}" if member.type == "type" else self.value(data)

    def converted(self, members: Iterable[MemberDef]) -> dict[str, str]:
        """How a builder method reads those parameters that take several spellings."""
        return {
            each.name: f"{'rt.as_dtype' if each.type == 'dtype' else 'tuple'}({each.name})"
            for each in members
            if len(set(_ANNOTATIONS.get(each.type, ()))) == 2
        }

    def member_type(self, member: MemberDef, *, given: bool = False) -> str:
        if member.custom:
            return self.imports.ref(member.custom)
        if member.cases:
            return f"{self.imports.use('Literal')}[{', '.join(map(repr, member.cases))}]"
        annotation = _ANNOTATIONS[member.type][given]
        if annotation.startswith("Sequence"):
            self.imports.use("Sequence")
        return annotation

    def member_field(self, member: MemberDef) -> str:
        if member.custom:
            return f"rt.Member(rt.custom_member({self.imports.ref(member.custom)}))"
        if member.cases:
            cases = ", ".join(map(repr, member.cases))
            return f"rt.Member[{self.member_type(member)}](rt.enum_member({cases}))"
        return f"rt.Member(rt.{member.type.upper()}_MEMBER)"

    def group_type(self, field: Field, item: str, *, given: bool = False) -> str:
        """The annotation of an input, result or operand whose entries are `item`."""
        if field.variadic:
            return f"{self.imports.use('Sequence')}[{item}]" if given else f"tuple[{item}, ...]"
        return f"{item} | None" if field.optional else item

    def parameters(self, tensors: Sequence[Field], item: str, members: Sequence[MemberDef]) -> str:
        """A builder method's parameters. Where Python's order rules bite, the rest are keywords."""
        triples = [
            (
                f.name,
                self.group_type(f, item, given=True),
                ("()" if f.variadic else "None") * f.optional,
            )
            for f in tensors
        ]
        for index in reversed(range(len(triples) - 1)):
            if not triples[index + 1][2]:
                triples[index] = (*triples[index][:2], "")
        for member in members:
            default = "" if member.default is None else self.member_value(member, member.default)
            triples.append((member.name, self.member_type(member, given=True), default))
        parts, has_default = ["self"], False
        for name, annotation, default in triples:
            if has_default and not default and "*" not in parts:
                parts.append("*")
            has_default |= bool(default)
            parts.append(f"{name}: {annotation}" + f" = {default}" * bool(default))
        return ", ".join([*parts, *["*"] * ("*" not in parts), "name: str | None = None"])
