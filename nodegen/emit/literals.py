"""Prints values, types and docstrings as Python. Text from a spec stays text."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from nodegen.emit.imports import Imports
from nodegen.model import Field, InputDef, MemberDef, NodeDef, OperandDef, PyRef, ResultDef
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
    "function": ("rt.Body", "rt.Body | rt.Function"),
    "new_dim": ("rt.Dim", "rt.Dim | str"),
    "new_dims": ("tuple[rt.Dim, ...]", "Sequence[rt.Dim | str]"),
    "floats": ("tuple[float, ...]", "Sequence[float]"),
}
_CONVERTED = {name for name, (stored, accepted) in _ANNOTATIONS.items() if stored != accepted}
_CONVERSIONS = {
    "dtype": "rt.as_dtype",
    **{name: f"rt.{name.upper()}_MEMBER.convert" for name in ("function", "new_dim", "new_dims")},
}


def tuple_of(items: Iterable[str]) -> str:
    parts = list(items)
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"


def call(function: str, *arguments: str, **keywords: object) -> str:
    """A call. Keywords are printed by `repr`, and only where they are not false or empty."""
    given = [f"{name}={value!r}" for name, value in keywords.items() if value]
    return f"{function}({', '.join([*arguments, *given])})"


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
            return f"{'-' if value < 0 else ''}{self.imports.use('math')}.{name}"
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
            each.name: f"{_CONVERSIONS.get(each.type, 'tuple')}({each.name})"
            for each in members
            if each.type in _CONVERTED
        }

    def member_type(self, member: MemberDef, *, given: bool = False) -> str:
        if member.custom:
            return self.imports.ref(member.custom)
        if member.cases:
            return f"{self.imports.use('Literal')}[{', '.join(map(repr, member.cases))}]"
        stored, accepted = _ANNOTATIONS[member.type]
        annotation = accepted if given else stored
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

    def input_field(self, field: InputDef) -> str:
        signature = [field.dtype, *field.dims] if field.dtype else []
        return self._field("Input", "rt.Value", field, *signature, overwritten=field.overwritten)

    def result_field(self, field: ResultDef) -> str:
        return self._field("Result", "rt.Value", field, gradient_of=field.gradient_of)

    def operand_field(self, field: OperandDef) -> str:
        memories = None if field.memories == (None,) else list(field.memories)
        return self._field("Operand", "rt.Buffer", field, field.kind, memories=memories)

    def _field(self, cls: str, item: str, field: Field, *given: object, **keywords: object) -> str:
        cls = f"rt.{cls}[{self.group_type(field, item)}]"
        return call(
            cls, *map(repr, given), variadic=field.variadic, optional=field.optional, **keywords
        )

    def type_rule_call(self, node: NodeDef, function: PyRef) -> str:
        """A call of `infer` or `verify`."""
        types = [
            f"rt.types_of(self.{f.name})" if f.variadic or f.optional else f"self.{f.name}.type"
            for f in node.inputs
        ]
        members = [f"{member.name}=self.{member.name}" for member in node.function_members]
        return call(self.imports.ref(function), *types, *members)

    def group_type(self, field: Field, item: str, *, given: bool = False) -> str:
        """The annotation of an input, result or operand whose entries are `item`."""
        if field.variadic:
            return f"{self.imports.use('Sequence')}[{item}]" if given else f"tuple[{item}, ...]"
        return f"{item} | None" if field.optional else item

    def parameters(
        self,
        tensors: Sequence[Field],
        item: str,
        members: Sequence[MemberDef],
        *,
        takes_name: bool = True,
    ) -> str:
        """A builder method's parameters. Where Python's order rules bite, the rest are keywords."""
        parts = []
        for index, field in enumerate(tensors):
            parts.append(f"{field.name}: {self.group_type(field, item, given=True)}")
            if all(each.optional for each in tensors[index:]):
                parts[-1] += " = ()" if field.variadic else " = None"
        has_default = bool(tensors) and tensors[-1].optional
        for member in members:
            if has_default and member.default is None and "*" not in parts:
                parts.append("*")
            parts.append(f"{member.name}: {self.member_type(member, given=True)}")
            if member.default is not None:
                parts[-1] += f" = {self.member_value(member, member.default)}"
                has_default = True
        if not takes_name:
            return ", ".join(parts)
        if "*" not in parts:
            parts.append("*")
        return ", ".join([*parts, "name: str | None = None"])
