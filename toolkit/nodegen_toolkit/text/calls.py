"""Reads what the lines of a graph and of the IR share: headings, labels, dims and calls."""

from collections.abc import Callable, Collection, Container, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from nodegen_runtime import Body, GraphError, Node, OpSet
from nodegen_runtime.errors import FORMULA_ERRORS, choices
from nodegen_runtime.fields import Member
from nodegen_runtime.members import from_data
from nodegen_runtime.sizes.guards import Guard
from nodegen_toolkit.text.literals import read_data, read_name, unquoted
from nodegen_toolkit.text.ops import Named, named_ops
from nodegen_toolkit.text.size_reader import SizeReader
from nodegen_toolkit.text.tokens import Cursor, ParseError, Place

REFUSALS = (*FORMULA_ERRORS, AttributeError)
"""What an op's own checks and classes raise on members or operands that they did not foresee."""


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, GraphError) else f"{type(error).__name__}: {error}"


def split_label(cursor: Cursor) -> tuple[str, str]:
    """The name in the next token, and the result that `%name:result` picks, if it picks one."""
    token = cursor.token
    if len(token) < 2 or token[0] != "%":
        raise cursor.unexpected("a label such as %x")
    if token[1] != '"':
        name, _, result = token[1:].partition(":")
        return name, result
    end = token.rindex('"') + 1
    return unquoted(cursor, token[1:end]), token[end + 1 :]


def read_new_label(cursor: Cursor, *scopes: Container[str]) -> str:
    """Read `%label =`."""
    label, result = split_label(cursor)
    if result or not label:
        raise cursor.unexpected("a label for all the results, such as %x")
    for scope in scopes:
        if label in scope:
            raise cursor.error(f"%{label} is defined twice")
    cursor.take()
    cursor.expect("=")
    return label


def read_true_name(cursor: Cursor, label: str) -> str:
    """Read `name="..."`, which a declaration has if its name is not its label."""
    if not cursor.accept("name"):
        return label
    cursor.expect("=")
    return read_name(cursor, "a name")


def read_origins(cursor: Cursor) -> list[str]:
    names = []
    if cursor.accept("from"):
        names.append(read_name(cursor, "a node's name"))
        while cursor.accept(","):
            names.append(read_name(cursor, "a node's name"))
    return names


def read_heading(cursor: Cursor, offered: Mapping[str, OpSet]) -> tuple[str, list[OpSet]]:
    """Read `NAME uses(...) {`. Without `uses`, all that are offered are attached."""
    name = read_name(cursor, "a name")
    opsets = list(offered.values())
    if cursor.accept("uses"):
        opsets = []
        for _ in cursor.items("(", ")"):
            place, package = cursor.place, read_name(cursor, "the name of a package")
            if package not in offered:
                raise cursor.error(_missing_pack(package), place)
            opsets += offered[package].lineage
    cursor.expect("{")
    cursor.next_line()
    return name, opsets


def _missing_pack(package: str) -> str:
    return f"the text needs the pack {package!r}; give `--pack {package}`, or `packs` in Python"


def body_lines(cursor: Cursor, start: Place) -> Iterator[None]:
    """Yield at the start of each line up to the closing brace. The caller reads the line."""
    while not cursor.accept("}"):
        if cursor.is_done:
            raise cursor.error("this lacks its closing '}'", start)
        yield
        cursor.next_line()
    cursor.next_line()


def read_dim(cursor: Cursor, sizes: SizeReader) -> None:
    """Read `dim NAME(min=1, max=8, example=4)`."""
    cursor.expect("dim")
    place, name = cursor.place, read_name(cursor, "the name of a dim")
    options = _read_keywords(cursor)
    with cursor.blaming(place):
        sizes.declare(name, options)


def read_guard(cursor: Cursor, sizes: SizeReader) -> Guard:
    """Read `assume "n >= 2"`."""
    cursor.expect("assume")
    if not cursor.token.startswith('"'):
        raise cursor.unexpected('a guard in quotes, such as "n >= 2"')
    place, text = cursor.place, read_name(cursor, "a guard")
    with cursor.blaming(place):
        return sizes.guard(text)


def _read_keywords(cursor: Cursor) -> dict[str, Any]:
    """Read `(key=value, ...)`, if it is there."""
    given: dict[str, Any] = {}
    for _ in cursor.items("(", ")") if cursor.token == "(" else ():
        place, key = cursor.place, read_name(cursor, "a keyword")
        if key in given:
            raise cursor.error(f"{key!r} is given twice", place)
        cursor.expect("=")
        given[key] = read_data(cursor)
    return given


class Call(NamedTuple):
    """An op, an entry for each of its input or operand fields, its members and perhaps a name."""

    op: Named
    entries: list[Any]
    members: dict[str, Any]
    name: str | None


class CallReader:
    """Reads `Op(arguments)`: inputs or operands and then members, by position or by keyword.

    `bodies` has the functions that a member can name.
    """

    def __init__(
        self,
        cursor: Cursor,
        offered: Mapping[str, OpSet],
        bodies: Mapping[str, Body],
        *,
        of_ir: bool,
    ) -> None:
        self._cursor, self._offered, self._bodies = cursor, offered, bodies
        self._ops = {each.name: each for each in named_ops(offered.values(), of_ir=of_ir)}
        self._fields: dict[str, dict[str, Any]] = {}

    def read(self, read_entry: Callable[[Any], object], sizes: SizeReader) -> Call:
        """Read a call. `read_entry(field)` reads what is given for an input or an operand."""
        cursor, start = self._cursor, self._cursor.place
        op = self._ops.get(cursor.token)
        if op is None:
            raise self._unknown_op()
        cursor.take()
        fields = self._fields.get(op.name) or self._fields_of(op)
        by_position = iter(fields.values())
        given: dict[str, Any] = {}
        has_keywords = False
        for _ in cursor.items("(", ")"):
            if cursor.following() == "=":
                has_keywords = True
                key = self._read_keyword(op, fields, given)
                field = fields.get(key)
            else:
                field = None if has_keywords else next(by_position, None)
                if field is None:
                    raise cursor.unexpected(f"a keyword; {op.name} takes {', '.join(fields)}")
                key = field.name
            if field is None:
                given[key] = read_name(cursor, "a name")
            elif isinstance(field, Member):
                given[key] = self._read_member(field, sizes)
            else:
                given[key] = read_entry(field)
        return self._completed(op, fields, given, start, sizes)

    def _fields_of(self, op: Named) -> dict[str, Any]:
        tensors = op.cls.input_fields if issubclass(op.cls, Node) else op.cls.operand_fields
        self._fields[op.name] = {field.name: field for field in (*tensors, *op.cls.member_fields)}
        return self._fields[op.name]

    def _unknown_op(self) -> ParseError:
        cursor, token = self._cursor, self._cursor.token[:200]
        package = token.rpartition(".")[0]
        if not token[:1].isalpha() and not token.startswith("_"):
            return cursor.unexpected("an op")
        if package and package not in self._offered:
            return cursor.error(_missing_pack(package))
        in_packs = [name for name in self._ops if name.endswith(f".{token}")]
        hint = f"did you mean {in_packs[0]!r}?" if in_packs else choices(token, self._ops)
        return cursor.error(f"no op is named {token!r}; {hint}")

    def _read_keyword(self, op: Named, fields: Collection[str], given: Container[str]) -> str:
        cursor, key = self._cursor, self._cursor.token
        if key != "name" and key not in fields:
            raise cursor.error(
                f"{op.name} has no argument {key[:80]!r}; {choices(key[:80], fields)}"
            )
        if key in given:
            raise cursor.error(f"{key!r} is given twice")
        cursor.take()
        cursor.take()
        return key

    def _read_member(self, field: Member[Any], sizes: SizeReader) -> object:
        cursor, place, type = self._cursor, self._cursor.place, field.type
        try:
            if type.name == "function":
                return sizes.body(self._read_body(), _read_keywords(cursor))
            data = sizes.member(type, read_data(cursor, sizes))
            return type.convert(from_data(type.custom, data) if type.custom else data)
        except REFUSALS as error:
            raise cursor.error(f"member {field.name!r}: {cause_of(error)}", place) from None

    def _read_body(self) -> Body:
        cursor, place = self._cursor, self._cursor.place
        if not cursor.accept("@"):
            raise cursor.unexpected("a function, such as @step")
        name = read_name(cursor, "the name of a module")
        if name not in self._bodies:
            hint = choices(name[:80], islice(self._bodies, 1000))
            raise cursor.error(f"no module before this is named {name!r}; {hint}", place)
        return self._bodies[name]

    def _completed(
        self,
        op: Named,
        fields: Mapping[str, Any],
        given: dict[str, Any],
        start: Place,
        sizes: SizeReader,
    ) -> Call:
        entries, members = [], {}
        for name, field in fields.items():
            is_member = isinstance(field, Member)
            if name in given:
                value = given[name]
            elif is_member and name in (defaults := op.opset.member_defaults(op.cls)):
                value = sizes.member(field.type, defaults[name])
            elif not is_member and (field.optional or field.variadic):
                value = [] if field.variadic else None
            else:
                raise self._cursor.error(f"{op.name} needs the argument {name!r}", start)
            if is_member:
                members[name] = value
            else:
                entries.append(value)
        return Call(op, entries, members, given.get("name"))
