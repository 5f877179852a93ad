"""Builds an instruction that is described by its `format` and by what it `does`."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from nodegen.builders import addresses, machine, names
from nodegen.builders.encodings import check_distinct
from nodegen.builders.known_words import field_bits, field_named, known_words
from nodegen.builders.node_builder import lets_of
from nodegen.builders.params import integer_at
from nodegen.builders.pseudocode import pseudocode
from nodegen.diagnostics import FollowOnError, SpecError, unknown
from nodegen.encoding_model import BitField, EncodingDef, FormatDef
from nodegen.formula import entries
from nodegen.formula.entries import FieldRead, Place
from nodegen.formula.expr import Expr, Form, Sort, const, is_primitive, named_value, primitive
from nodegen.formula.inline import inline
from nodegen.formula.limits import MAX_SIZE, checked_size
from nodegen.formula.machine import MachineResolver, field_read, machine_scope
from nodegen.formula.parse import Parsed
from nodegen.formula.resolve import Scope
from nodegen.formula.vocabulary import OPERATORS
from nodegen.machine_model import MeaningDef
from nodegen.model import InstrDef, MemberDef, Namespace, OperandDef
from nodegen.spec.device_schema import MEANING_KEYS
from nodegen.spec.tree import Table, Text

_KEYS = {*MEANING_KEYS, "base", "doc", "method", "methods", "let", "unit", "cycles"}
_EQUALS = re.compile(r"(?<![=!<>])(//|<<|>>|[-+*/%&|^]?)=(?!=)")
_UPDATES = {
    **{symbol: op for op, (symbol, _) in OPERATORS.items() if issubclass(op, ast.operator)},
    **{"<<": ast.LShift, ">>": ast.RShift},
}
"""The operator for each sign that may stand before the `=` of an assignment."""
_MOST_LOOPS = 12
_GREATEST_DISTANCE = 64
_COSTS = {"cycles": "a count of cycles", "energy": "an energy"}
_CYCLE_NAMES = ("steps", "written_bytes")


class _Loops(NamedTuple):
    """The counters of a `for` by name, and the scope inside them."""

    counters: dict[str, Expr]
    scope: Scope

    @property
    def listed(self) -> Expr:
        return Expr(Form.LIST, "", tuple(self.counters.values()), Sort.TENSORS)


def has_meaning(entry: Table) -> bool:
    """Whether an instruction is described by its fields, and not by operands and a kernel."""
    return not entry.keys().isdisjoint(MEANING_KEYS)


def with_meaning(
    instr: InstrDef, entry: Table, space: Namespace, *, checks_words: bool
) -> InstrDef:
    """Complete an instruction, of which only the name, the method and the doc are known."""
    key = Text(instr.name, instr.at)
    if odd := next((each for each in entry if each not in _KEYS), None):
        first = next(each for each in entry if each in MEANING_KEYS)
        raise SpecError(entry.key_at[odd], f"an instruction with `{first}` has no `{odd}`")
    device = machine.require_device(key, "an instruction with a `format`", space)
    if "format" not in entry:
        raise SpecError(key.at, f"{instr.name} needs the `format` that has its fields")
    machine.require_known(entry.text("format"), "format", space.formats, space)
    format, unit = space.formats[entry.text("format").value], machine.unit_of(entry, space)
    if unit is None and ("energy" in entry or (space.units and "does" in entry)):
        raise SpecError(key.at, f"{instr.name} needs the `unit` that runs it, and its `cycles`")
    fixed = {
        name.value: field_bits(field_named(name, format), value, space)
        for name, value in entry.table("fixed").text_entries()
    }
    statements = tuple(_Formulas(key, entry, format, space).statements())
    parts = [part for each in statements for part in each.walk() if part.form is Form.FIELD]
    read = {part.bits.name for part in parts if isinstance(part, FieldRead)}
    used = (read | set(unit.token_fields if unit else ())) - fixed.keys()
    fields = [each for each in format.fields.values() if each.name in used]
    members = {_member_name(each, format): each.name for each in fields}
    encoding = EncodingDef(
        at=entry.key_at.get("fixed", key.at),
        format=format,
        opcode=fixed,
        operands=(),
        members=members,
        examples=known_words(entry, format, fixed, space) if checks_words else (),
    )
    check_distinct(instr, encoding, space.instrs.values())
    pointers = addresses.host_addresses(statements, format, fixed)
    meaning = MeaningDef(
        unit=unit.name if unit else None,
        statements=statements,
        host_addresses=pointers,
        text=pseudocode(entry, statements),
    )
    kinds = {each.operand: "inout" if each.is_written else "in" for each in pointers}
    return replace(
        instr,
        backend=device.name,
        side_effects=True,
        operands=tuple(
            OperandDef(name=n, at=key.at, kind=k, optional=True) for n, k in kinds.items()
        ),
        members=tuple(_member(each, format) for each in fields),
        encoding=encoding,
        meaning=meaning,
    )


def _member_name(field: BitField, format: FormatDef) -> str:
    """A field's name in Python, with an underscore after it if the class or its code needs it."""
    name = field.name
    while not names.can_name_field(name) or (name != field.name and name in format.fields):
        name += "_"
    return name


def _member(field: BitField, format: FormatDef) -> MemberDef:
    """The member for a field. By default it has the value of bits that are all 0."""
    member = MemberDef(name=_member_name(field, format), at=field.at, doc=field.doc, type="int")
    if field.cases:
        return replace(member, type="enum", cases=field.cases, default=field.cases[0])
    if field.type == "float":
        return replace(member, type="float", default=0.0)
    return replace(member, default=field.offset)


class _Formulas:
    """Resolves all the formulas of one instruction."""

    def __init__(self, key: Text, entry: Table, format: FormatDef, space: Namespace) -> None:
        self._entry, self._space = entry, space
        for field in format.fields.values():
            machine.require_unused(Text(field.name, field.at), "an instruction's field", space)
        for name, _ in entry.table("let").entries():
            machine.require_unused(name, "a `let` name", space)
            if name.value in format.fields:
                raise SpecError(name.at, f"{format.name} has a field named {name.value!r}")
        fields = {name: field_read(each, Form.FIELD, name) for name, each in format.fields.items()}
        self._scope, self._numbering = machine_scope(Scope(fields, space, lets=lets_of(entry)), key)
        self._own_loops = self._loops(entry)

    def statements(self) -> Iterator[Expr]:
        """The calls of primitives that say what the instruction does, in their order."""
        entry = self._entry
        for text in entry.texts("require"):
            condition = self._of_fields(text, self._scope, "a condition")
            yield self._reduced(text, "require", condition, const(" ".join(text.value.split())))
        for rule in entry.tables("distance"):
            yield self._distance(rule)
        for item in entry.tables("does"):
            loops = self._loops(item) if "for" in item else self._own_loops
            yield from (self._assignment(text, loops) for text in item.texts("does"))
        yield from (self._cost(key, entry.text(key)) for key in _COSTS if key in entry)
        for target, text in entry.table("sets").text_entries():
            parsed = Parsed(target)
            register = self._resolver(parsed, self._scope).register(parsed.tree)
            self._require_no_memory(register, target, "a register's index")
            value = self._of_fields(text, self._scope, "a register's value")
            yield self._reduced(text, "set", register.args[0], value, *register.args[1:])

    def _resolver(self, parsed: Parsed, scope: Scope) -> MachineResolver:
        return MachineResolver(self._numbering, parsed, scope)

    def _reduced(self, text: Text, name: str, *args: Expr) -> Expr:
        """A statement, with the ops that it calls written out as primitives."""
        statement = checked_size(inline(primitive(name, *args), self._space.computes), text)
        if statement.size > MAX_SIZE:
            raise SpecError(text.at, f"written out in full, the formula is past {MAX_SIZE:,} terms")
        return statement

    def _of_fields(self, text: Text, scope: Scope, what: str, *, is_integer: bool = False) -> Expr:
        """Resolve a number that must be known before anything runs."""
        parsed = Parsed(text)
        resolver = self._resolver(parsed, scope)
        expr = (resolver.integer if is_integer else resolver.scalar)(parsed.tree, what)
        self._require_no_memory(expr, text, what)
        return expr

    def _require_no_memory(self, expr: Expr, text: Text, what: str) -> None:
        if place := next((part for part in expr.walk() if isinstance(part, Place)), None):
            message = f"{what} comes from fields and registers, and cannot read {place.memory}"
            raise SpecError(text.at, message)

    def _loops(self, entry: Table) -> _Loops:
        counters: dict[str, Expr] = {}
        scope = self._scope
        for key, _ in entry.table("for").entries():
            name, texts = names.identifier(key, "a counter"), entry.table("for").texts(key.value)
            machine.require_unused(key, "a counter", self._space)
            if name in scope.names or name in scope.lets:
                raise SpecError(key.at, f"{name!r} cannot be a counter: a field or a `let` has it")
            if not 1 <= len(texts) <= 2 or texts[0].value.lstrip().startswith("range("):
                forms = f"`{name}: n` or `{name}: [start, stop]`, with no step"
                raise SpecError(key.at, f"write a loop as {forms}; quote a formula with a comma")
            if len(counters) == _MOST_LOOPS:
                raise SpecError(key.at, f"loops nest past the limit of {_MOST_LOOPS}")
            ends = [self._of_fields(text, scope, "a loop's end", is_integer=True) for text in texts]
            counters[name] = self._numbering.loop(name, *ends)
            scope = scope.within({name: counters[name]})
        return _Loops(counters, scope)

    def _assignment(self, text: Text, loops: _Loops) -> Expr:
        sign = next((each for each in _EQUALS.finditer(text.value) if _is_outermost(each)), None)
        if sign is None:
            raise SpecError(text.at, "expected an assignment, such as `acc[i] = 0`")
        if second := re.compile(r"\n\w[^=\n]*\]\s*\+?=(?!=)").search(text.value, sign.end()):
            message = "`does` takes one assignment in each item of its list"
            raise SpecError(text.locate(second.start() + 1), message)
        left, right = Parsed(text, end=sign.start()), Parsed(text, sign.end())
        resolver = self._resolver(left, loops.scope)
        if isinstance(left.tree, ast.Tuple):
            raise left.error(left.tree, "an assignment has one target; give each an item of `does`")
        target = resolver.element(left.tree)
        if not isinstance(named_value(target), Place):
            raise left.error(left.tree, _why_no_target(named_value(target)))
        value = self._resolver(right, loops.scope).element(right.tree)
        shape = resolver.shape(left.tree, target)
        found = self._resolver(right, loops.scope).shape(right.tree, value)
        if not entries.can_assign(found, shape):
            given = f"an entry of the shape {list(found)}"
            held = f"one of {list(shape)}" if shape else "one number"
            raise right.error(right.tree, f"cannot assign {given} to {held}")
        if sign[1]:
            value = resolver.operator(left.tree, _UPDATES[sign[1]](), [target, value])
        return self._reduced(text, "assign", loops.listed, target, value)

    def _cost(self, key: str, text: Text) -> Expr:
        counts = primitive("steps", self._own_loops.listed), primitive("written_bytes")
        taken = {*self._scope.names, *self._scope.lets, *self._space.params, *self._space.registers}
        pairs = zip(_CYCLE_NAMES, counts, strict=True)
        scope = self._scope.within({name: count for name, count in pairs if name not in taken})
        return self._reduced(text, key, self._of_fields(text, scope, _COSTS[key]))

    def _distance(self, rule: Table) -> Expr:
        if not rule.is_whole:
            raise FollowOnError
        least, loops = integer_at(rule, "at_least", self._space), self._own_loops
        if least is None or "of" not in rule or not loops.counters:
            raise SpecError(rule.at, "a distance needs `of` and `at_least`, and loops under `for`")
        if not 1 <= least <= _GREATEST_DISTANCE:
            message = f"a distance is from 1 to {_GREATEST_DISTANCE} steps"
            raise SpecError(rule.text("at_least").at, message)
        for given in rule.texts("along"):
            if given.value not in loops.counters:
                raise unknown(given.at, "counter", given.value, loops.counters)
        chosen = {given.value for given in rule.texts("along")} or loops.counters.keys()
        along = {name: each for name, each in loops.counters.items() if name in chosen}
        for name, counter in loops.counters.items():
            if any(part in along.values() for part in counter.args[0].walk()):
                message = f"the ends of the loop over {name} change with a counter of this distance"
                raise SpecError(rule.at, message)
        text = rule.text("of")
        parsed = Parsed(text)
        value = self._resolver(parsed, loops.scope).integer(parsed.tree, "the value of a distance")
        shown = const(ast.unparse(parsed.tree))
        counted = _Loops(along, loops.scope).listed
        return self._reduced(text, "distance", loops.listed, counted, value, const(least), shown)


def _is_outermost(found: re.Match[str]) -> bool:
    """Whether some text stands outside all brackets, unlike the `=` of a keyword argument."""
    before = found.string[: found.start()]
    return sum(map(before.count, "([")) <= sum(map(before.count, ")]"))


def _why_no_target(expr: Expr) -> str:
    if is_primitive(expr, "register"):
        return "`does` assigns to memories; give a register its value under `sets`"
    if is_primitive(expr, "field"):
        return "an entry of a table is assigned whole"
    return "expected an entry or an element of a memory on the left side"
