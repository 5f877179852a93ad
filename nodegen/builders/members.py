"""Members and their values, and the other keys that nodes and instructions share."""

from typing import Any, TypedDict

from nodegen.builders import names
from nodegen.diagnostics import Location, Report, SpecError, unknown
from nodegen.model import MemberDef, PyRef
from nodegen.spec import scalars
from nodegen.spec.schema import DTYPES
from nodegen.spec.tree import Items, Table, Text, Tree

_LISTS = {
    "ints": "int",
    "unsigneds": "unsigned",
    "dims": "unsigned",
    "floats": "float",
    "new_dims": "new_dim",
}
_SINGLES = (
    "bool",
    "int",
    "unsigned",
    "float",
    "string",
    "dtype",
    "type",
    "enum",
    "function",
    "new_dim",
)
MEMBER_TYPES = (*_SINGLES, *_LISTS)
_FOREIGN_TYPES = {
    **dict.fromkeys(["VectorUnsigned", "list[unsigned]"], "unsigneds"),
    **dict.fromkeys(["VectorSigned", "VectorInt64", "list[int]"], "ints"),
    **dict.fromkeys(["VectorFloat", "list[float]"], "floats"),
    **dict.fromkeys(["VectorSizeT", "VectorDimT"], "dims"),
    **dict.fromkeys(["Int64", "int64", "int32"], "int"),
    "Boolean": "bool",
    "TypeRef": "type",
    "ElemKind": "dtype",
    "str": "string",
}
"""What Glow and Python call the member types."""
ACTIVATIONS = ("relu", "clip", "tanh", "sigmoid", "leaky_relu")
"""What `fused_activation` can be besides `none`: the builder methods of standard ops."""


class SharedKeys(TypedDict):
    """The fields of `model.Kind` that come straight from an entry."""

    doc: str
    members: tuple[MemberDef, ...]
    fused_activation: bool
    generates_activation: bool
    data_parallel: bool
    side_effects: bool
    backend: str | None
    methods: dict[str, PyRef]
    handwritten: PyRef | None


def shared_keys(entry: Table, report: Report, claims: names.Claims) -> SharedKeys:
    activation = entry.string("fused_activation") or "false"
    members = []
    for key, declared in entry.table("members").table_entries():
        with report.catching():
            claims.claim(f"the name {key.value!r}", key.at)
            members.append(_member(key, declared))
    if activation != "false":
        for fused in _fused_members(entry.key_at["fused_activation"]):
            claims.claim(f"the name {fused.name!r}", fused.at)
            members.append(fused)
    methods = {}
    for key, function in entry.table("methods").text_entries():
        claims.claim(f"the name {key.value!r}", key.at)
        methods[names.field_name(key, "a method")] = names.reference(function)
    for member in members:
        if member.setter:
            claims.claim(f"the name 'set_{member.name}'", member.at)
            names.field_name(Text(f"set_{member.name}", member.at), "a setter")
    return {
        "doc": entry.string("doc"),
        "members": tuple(members),
        "fused_activation": activation != "false",
        "generates_activation": activation == "generated",
        "data_parallel": entry.flag("data_parallel"),
        "side_effects": entry.flag("side_effects"),
        "backend": entry.string("backend") or None,
        "methods": methods,
        "handwritten": names.optional_reference(entry.optional_text("handwritten")),
    }


def _fused_members(at: Location) -> list[MemberDef]:
    return [
        MemberDef(
            name="fused_activation",
            at=at,
            type="enum",
            cases=("none", *ACTIVATIONS),
            default="none",
        ),
        MemberDef(name="fused_activation_args", at=at, type="floats", default=()),
    ]


def _member(key: Text, entry: Table) -> MemberDef:
    kind = entry.text("type")
    is_custom = names.is_dotted(kind.value)
    if kind.value in _FOREIGN_TYPES:
        message = f"unknown member type {kind.value!r}; write {_FOREIGN_TYPES[kind.value]!r}"
        raise SpecError(kind.at, message)
    if not is_custom and kind.value not in MEMBER_TYPES:
        raise unknown(kind.at, "member type", kind.value, MEMBER_TYPES)
    cases = tuple(case.value for case in entry.texts("cases"))
    if (kind.value == "enum") != bool(cases):
        raise SpecError(kind.at, "an enum, and nothing else, has a list of `cases`")
    claims = names.Claims()
    for case in entry.texts("cases"):
        claims.claim(f"the case {case.value!r}", case.at)
    if kind.value == "function" and "default" in entry:
        raise SpecError(entry.key_at["default"], "a function has no default")
    type_ = "custom" if is_custom else kind.value
    return MemberDef(
        name=names.field_name(key, "a member"),
        at=key.at,
        doc=entry.string("doc"),
        type=type_,
        cases=cases,
        custom=names.reference(kind) if is_custom else None,
        default=member_value(type_, cases, entry["default"]) if "default" in entry else None,
        setter=entry.flag("setter"),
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
            # An integer that no float holds stays exact.
            given = scalars.as_number(tree)
            return float(given) if float(given) == given else given
        case "int" | "unsigned":
            number = scalars.as_int(tree)
            if number < 0 and type_ == "unsigned":
                raise SpecError(
                    tree.at, f"expected an integer that is not negative, found {number}"
                )
            return number
        case "type":
            return _tensor_type(scalars.as_text(tree))
        case "new_dim":
            name = scalars.as_text(tree).value
            if not (name.isidentifier() and name.isascii()):
                raise SpecError(tree.at, f"expected a name for a Dim, found {name!r}")
            return name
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
