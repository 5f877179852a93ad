"""An instruction's `encoding`: which field holds each address, dimension and member."""

from collections.abc import Iterable, Iterator, Mapping

from nodegen.builders.known_words import field_named
from nodegen.builders.machine import require_known
from nodegen.diagnostics import FollowOnError, Location, SpecError, unknown
from nodegen.encoding_model import BYTES, BitField, EncodingDef, FormatDef, OperandCoding
from nodegen.formula import constants
from nodegen.formula.expr import Expr, Form
from nodegen.formula.limits import checked_size
from nodegen.formula.parse import split_signature
from nodegen.formula.resolve import Resolver, Scope
from nodegen.model import InstrDef, MemberDef, Namespace, OperandDef
from nodegen.spec import scalars
from nodegen.spec.schema import DTYPES
from nodegen.spec.tree import Table, Text

_HELD_BY = {
    **dict.fromkeys(["bool", "int", "unsigned", "ints", "unsigneds", "dims"], "integers"),
    **dict.fromkeys(["float", "floats"], "floats"),
    **dict.fromkeys(["enum", "dtype"], "cases"),
}
"""What a field must hold to carry a member of each type."""


def build_encoding(instr: InstrDef, entry: Table, space: Namespace) -> EncodingDef:
    if not entry.is_whole:
        raise FollowOnError
    for key in ("format", "opcode"):
        if key not in entry:
            raise SpecError(entry.at, f"an encoding needs the key {key!r}")
    require_known(entry.text("format"), "format", space.formats, space)
    format = space.formats[entry.string("format")]
    operands, members = entry.table("operands"), entry.table("members")
    _require_among(operands, "operand", [each.name for each in instr.operands])
    _require_among(members, "member", [each.name for each in instr.members])
    encoding = EncodingDef(
        at=entry.key_at["opcode"],
        format=format,
        opcode=_opcode(entry.text_or_table("opcode"), format, space),
        operands=tuple(_operand(each, entry, format, space) for each in instr.operands),
        members={each.name: _member_fields(each, members, format) for each in instr.members},
    )
    _check_sources(encoding, operands)
    check_distinct(instr, encoding, space.instrs.values())
    return encoding


def _require_among(given: Table, what: str, known: list[str]) -> None:
    for key, _ in given.entries():
        if key.value not in known:
            raise unknown(key.at, what, key.value, known)


def _field(name: Text, format: FormatDef, holds: str) -> BitField:
    field = field_named(name, format)
    if field.holds != holds:
        message = f"this needs a field of {holds}, but {field.name!r} holds {field.holds}"
        raise SpecError(name.at, message, (field.at, "the field is here"))
    return field


def _opcode(given: Text | Table, format: FormatDef, space: Namespace) -> dict[str, int]:
    """The bits that each of some fields has in every such instruction."""
    is_alone = isinstance(given, Text)
    pairs = [(Text("opcode", given.at), given)] if isinstance(given, Text) else given.text_entries()
    fixed = {}
    for name, text in pairs:
        field, number = _field(name, format, "integers"), constants.integer(text, space.params)
        if field.limits != (0, (1 << field.width) - 1):
            raise SpecError(name.at, "an opcode's field is unsigned, with no scale or offset")
        if not 0 <= number <= field.limits[1]:
            what = "the opcode" if is_alone else field.name
            raise SpecError(text.at, f"{number} does not fit in the {field.width} bits of {what}")
        fixed[field.name] = number
    if not fixed:
        raise SpecError(given.at, "an opcode is a number, or a number for each of some fields")
    return fixed


def _operand(
    operand: OperandDef, encoding: Table, format: FormatDef, space: Namespace
) -> OperandCoding:
    _require_encodable(operand)
    if operand.name not in encoding.table("operands"):
        example = f"operands: {{{operand.name}: 'int8[rows, columns]'}}"
        message = f"the encoding lacks the type of {operand.name!r}, as in `{example}`"
        raise SpecError(encoding.at, message)
    entry = encoding.table("operands").table(operand.name)
    signature = entry.text("type")
    dtype, parsed, dimensions = split_signature(signature)
    if dtype in format.fields:
        _require_cases(_field(Text(dtype, signature.at), format, "cases"), DTYPES, signature.at)
    elif dtype not in (BYTES, *DTYPES):
        raise unknown(signature.at, "element type", dtype, [BYTES, *DTYPES, *format.fields])
    if dtype == BYTES and len(dimensions) != 1:
        raise SpecError(signature.at, f"`{BYTES}` has one dimension, as in {BYTES}[size]")
    numbers = [name for name, field in format.fields.items() if field.holds == "integers"]
    scope = Scope({name: Expr(Form.FIELD, name) for name in numbers}, space, allow_ops=False)
    dims = [checked_size(Resolver(parsed, scope).plain(each), signature) for each in dimensions]
    address = entry.optional_text("address") or Text(operand.name, entry.at)
    place, memory = _address(address, format), space.memories.get(operand.memories[0] or "")
    if isinstance(place, int) and memory is not None and place >= memory.nbytes:
        raise SpecError(address.at, f"{place} is past the {memory.nbytes} bytes of {memory.name}")
    return OperandCoding(
        name=operand.name,
        signature=" ".join(signature.value.split()),
        address=place,
        dtype=dtype,
        dims=tuple(each.name if each.form is Form.FIELD else each for each in dims),
    )


def _require_encodable(operand: OperandDef) -> None:
    if operand.variadic or operand.optional:
        kind = "variadic" if operand.variadic else "optional"
        raise SpecError(operand.at, f"{operand.name!r} is {kind}, so it cannot be encoded")
    if len(operand.memories) > 1:
        problem = f"no field can say which of its memories {operand.name!r} lies in"
        advice = "write an instruction for each memory, with an opcode of its own"
        raise SpecError(operand.at, f"{problem}; {advice}")


def _address(text: Text, format: FormatDef) -> str | int:
    if text.value.strip()[:1].isdigit():
        return scalars.as_int(text)
    return _field(text, format, "integers").name


def _require_cases(field: BitField, known: Iterable[str], at: Location) -> None:
    for case in field.cases:
        if case not in known:
            message = f"the field {field.name!r} has the case {case!r}, which this cannot be"
            raise SpecError(at, message, (field.at, "the field is here"))


def _member_fields(member: MemberDef, given: Table, format: FormatDef) -> str | tuple[str, ...]:
    """The name of a member's field, or for a list the field of each of its numbers."""
    if member.type not in _HELD_BY:
        raise SpecError(member.at, f"no field can hold a member of type {member.type}")
    texts = given.texts(member.name) if member.name in given else [Text(member.name, member.at)]
    fields = [_field(text, format, _HELD_BY[member.type]) for text in texts]
    if member.type.endswith("s"):
        return tuple(field.name for field in fields)
    if len(fields) != 1:
        raise SpecError(given.key_at[member.name], f"{member.name!r} takes one field")
    _require_cases(fields[0], member.cases or DTYPES, texts[0].at)
    return fields[0].name


def _check_sources(encoding: EncodingDef, operands: Table) -> None:
    """Check that an opcode's fields hold nothing else, and that formulas read only filled ones."""
    meanings = encoding.meanings
    for name in encoding.opcode:
        if len(meanings[name]) > 1:
            message = f"the field {name!r} is part of the opcode, and also {meanings[name][1]}"
            raise SpecError(encoding.at, message)
    for coding in encoding.operands:
        for name in _read_by(coding.dims):
            if name not in meanings:
                message = f"no member, address or dimension of its own fills the field {name!r}"
                raise SpecError(operands.table(coding.name).text("type").at, message)


def _read_by(dims: Iterable[str | Expr]) -> Iterator[str]:
    formulas = [each for each in dims if isinstance(each, Expr)]
    return (part.name for each in formulas for part in each.walk() if part.form is Form.FIELD)


def check_distinct(instr: InstrDef, encoding: EncodingDef, others: Iterable[InstrDef]) -> None:
    """Two opcodes must differ in a bit that both fix."""
    for other in others:
        theirs = other.encoding
        if theirs is None or other.name == instr.name:
            continue
        if not (encoding.pattern ^ theirs.pattern) & encoding.mask & theirs.mask:
            problem = "has the same opcode as"
            if encoding.mask != theirs.mask:
                problem = "cannot be told by its opcode from"
            note = (theirs.at, f"{other.name} has {_shown(theirs.opcode)}")
            raise SpecError(encoding.at, f"{instr.name} {problem} {other.name}", note)


def _shown(opcode: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {number}" for name, number in opcode.items()) or "no fixed field"
