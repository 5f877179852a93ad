"""Members and their values, and the other keys that nodes and instructions share."""

from typing import Any

from nodegen.builders import names
from nodegen.diagnostics import Location, Report, SpecError, unknown
from nodegen.model import MemberDef
from nodegen.spec import scalars
from nodegen.spec.schema import DTYPES
from nodegen.spec.tree import Items, Table, Text, Tree

_LISTS = {"ints": "int", "unsigneds": "unsigned", "dims": "unsigned", "floats": "float"}
MEMBER_TYPES = ("bool", "int", "unsigned", "float", "string", "dtype", "type", "enum", *_LISTS)
ACTIVATIONS = ("none", "relu", "clip", "tanh", "sigmoid", "leaky_relu")


def text_of(entry: Table, key: str) -> str:
    return entry[key].value.strip() if key in entry and not entry[key].is_null else ""


def shared_keys(entry: Table, report: Report, claims: names.Claims) -> dict[str, Any]:
    """The fields of `model.Kind` that come straight from an entry."""
    members = []
    for key, member in entry.get("members", Table(entry.at)).entries():
        with report.catching():
            claims.claim(f"the name {key.value!r}", key.at)
            members.append(_member(key, member))
    if entry.get("fused_activation"):
        for fused in _fused_members(entry.key_at["fused_activation"]):
            claims.claim(f"the name {fused.name!r}", fused.at)
            members.append(fused)
    methods = {}
    for key, function in entry.get("methods", Table(entry.at)).entries():
        claims.claim(f"the name {key.value!r}", key.at)
        methods[names.field_name(key, "a method")] = names.reference(function)
    for member in members:
        if member.setter:
            claims.claim(f"the name 'set_{member.name}'", member.at)
            names.field_name(Text(f"set_{member.name}", member.at), "a setter")
    return {
        "doc": text_of(entry, "doc"),
        "members": tuple(members),
        "fused_activation": entry.get("fused_activation", False),
        "data_parallel": entry.get("data_parallel", False),
        "side_effects": entry.get("side_effects", False),
        "backend": text_of(entry, "backend") or None,
        "methods": methods,
        "handwritten": names.optional_reference(entry.get("handwritten")),
    }


def _fused_members(at: Location) -> list[MemberDef]:
    return [
        MemberDef(name="fused_activation", at=at, type="enum", cases=ACTIVATIONS, default="none"),
        MemberDef(name="fused_activation_args", at=at, type="floats", default=()),
    ]


def _member(key: Text, entry: Table) -> MemberDef:
    kind: Text = entry["type"]
    is_custom = names.is_dotted(kind.value)
    if not is_custom and kind.value not in MEMBER_TYPES:
        raise unknown(kind.at, "member type", kind.value, MEMBER_TYPES)
    cases = tuple(case.value for case in entry.get("cases", ()))
    if (kind.value == "enum") != bool(cases):
        raise SpecError(kind.at, "an enum, and nothing else, has a list of `cases`")
    claims = names.Claims()
    for case in entry.get("cases", ()):
        claims.claim(f"the case {case.value!r}", case.at)
    type_ = "custom" if is_custom else kind.value
    return MemberDef(
        name=names.field_name(key, "a member"),
        at=key.at,
        doc=text_of(entry, "doc"),
        type=type_,
        cases=cases,
        custom=names.reference(kind) if is_custom else None,
        default=member_value(type_, cases, entry["default"]) if "default" in entry else None,
        setter=entry.get("setter", False),
    )


def member_value(type_: str, cases: tuple[str, ...], tree: Tree) -> Any:
    """A member's value as plain data. The member's type decides how scalars are read."""
    if type_ in _LISTS:
        if not isinstance(tree, Items):
            raise SpecError(tree.at, f"a member of type {type_} is a list, such as [1, 2]")
        return tuple(member_value(_LISTS[type_], (), item) for item in tree)
    match type_:
        case "bool":
            return scalars.as_bool(tree)
        case "float":
            return float(scalars.as_number(tree))
        case "int" | "unsigned":
            number = scalars.as_int(tree)
            if number < 0 and type_ == "unsigned":
                raise SpecError(
                    tree.at, f"expected an integer that is not negative, found {number}"
                )
            return number
        case "type":
            return _tensor_type(scalars.as_text(tree))
        case "custom":
            return _plain_data(tree)
    word, known = scalars.as_text(tree).value, DTYPES if type_ == "dtype" else cases
    if known and word not in known:
        raise unknown(tree.at, "dtype" if type_ == "dtype" else "case", word, known)
    return word


def _tensor_type(text: Text) -> tuple[str, tuple[int, ...]]:
    dtype, bracket, dims = text.value.strip().partition("[")
    if dtype not in DTYPES or not bracket or not dims.endswith("]"):
        raise SpecError(text.at, "expected a tensor type such as float32[2, 3]")
    words = [Text(word, text.at) for word in dims[:-1].split(",") if word.strip()]
    return dtype, tuple(member_value("unsigned", (), word) for word in words)


def _plain_data(tree: Tree) -> Any:
    """Data for a user's class. No schema knows it, so unquoted numbers and true/false count."""
    if isinstance(tree, Table):
        return {key: _plain_data(item) for key, item in tree.items()}
    if isinstance(tree, Items):
        return [_plain_data(item) for item in tree]
    if not tree.style and tree.value in ("true", "false"):
        return tree.value == "true"
    try:
        return tree.value if tree.style else scalars.as_number(tree)
    except SpecError:
        return tree.value
