"""Checks what spans a device's instructions: its tokens, registers, launch and addresses."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodegen.builders.addresses import Summand, places_in, start_of
from nodegen.builders.sections import Sections
from nodegen.diagnostics import Location, SpecError, unknown
from nodegen.encoding_model import BitField
from nodegen.formula.entries import FieldRead
from nodegen.formula.expr import Const, Expr, is_primitive, named_value, number_of
from nodegen.formula.machine import RegisterRead
from nodegen.machine_model import MemoryDef, RegisterDef, UnitDef
from nodegen.model import InstrDef, Namespace


class _Start(NamedTuple):
    """A field that an address starts from, of which each step is `factor` bytes."""

    field: BitField
    factor: int


def check_device(sections: Sections, space: Namespace, own: Iterable[InstrDef]) -> None:
    """Report each fault, given the op set's own instructions."""
    report, own = sections.report, list(own)
    if report.errors:
        # An instruction that is missing would look like a fault of the others.
        return
    for instr in own:
        for at, message in _operands_out_of_reach(instr, space):
            report.warnings.append((at, message))
    if space.device is None:
        return
    for error in (
        *_token_errors(space),
        *_register_errors(space),
        *_launch_errors(sections, space),
    ):
        report.add(error)
    for instr in own:
        for error in _memories_out_of_reach(instr, space):
            report.add(error)


def _statements(instr: InstrDef, kind: str) -> list[Expr]:
    return [each for each in instr.meaning.statements if each.name == kind] if instr.meaning else []


def _token_errors(space: Namespace) -> Iterator[SpecError]:
    with_tokens = [unit for unit in space.units.values() if unit.signals or unit.awaits]
    if not with_tokens:
        return
    for unit in space.units.values():
        if unit not in with_tokens:
            rule = "either all units have `signals` or `awaits`, or the hardware interlocks"
            yield SpecError(unit.at, f"the unit {unit.name} has no tokens, but {rule}")
        yield from _unpaired_tokens(unit, space)
    for instr in space.instrs.values():
        if instr.encoding and instr.unit is None:
            message = f"{instr.name} needs a `unit`, since the units are ordered by tokens alone"
            yield SpecError(instr.at, message)


def _unpaired_tokens(unit: UnitDef, space: Namespace) -> Iterator[SpecError]:
    instrs = [each for each in space.instrs.values() if each.unit == unit.name]
    fields = {name for each in instrs if each.encoding for name in each.encoding.meanings}
    for key, partner, tokens in (
        ("signals", "awaits", unit.signals),
        ("awaits", "signals", unit.awaits),
    ):
        for name, field in tokens.items():
            others = [each for each in space.units if each != unit.name]
            if name not in others:
                yield unknown(field.at, "other unit", name, others)
            elif unit.name not in getattr(space.units[name], partner):
                side = "receiver" if key == "signals" else "sender"
                message = f"this token has no {side}: {name} has no `{partner}` for {unit.name}"
                yield SpecError(field.at, message, (space.units[name].at, f"{name} is here"))
            elif field.name not in fields:
                message = f"no instruction of the unit {unit.name} has a field {field.name!r}"
                if any(each.encoding and not each.meaning for each in instrs):
                    message += "; one with an `encoding` needs a member for it"
                yield SpecError(field.at, message)


def _setters(name: str, space: Namespace) -> list[Expr]:
    """The values that instructions give a register."""
    sets = [each for instr in space.instrs.values() for each in _statements(instr, "set")]
    return [e.args[1] for e in sets if isinstance(e.args[0], Const) and e.args[0].value == name]


def _register_errors(space: Namespace) -> Iterator[SpecError]:
    for name, register in space.registers.items():
        if not _setters(name, space):
            yield SpecError(register.at, f"no instruction has the register {name} under its `sets`")


def _launch_errors(sections: Sections, space: Namespace) -> Iterator[SpecError]:
    documents = [each for file in sections.files for each in file.documents]
    encoded = [name for name, instr in space.instrs.items() if instr.encoding]
    for launch in (document.table("launch") for document in documents):
        if "ends_with" in launch and launch.string("ends_with") not in encoded:
            last = launch.text("ends_with")
            yield unknown(last.at, "instruction", last.value, encoded)


def _memories_out_of_reach(instr: InstrDef, space: Namespace) -> Iterator[SpecError]:
    """An instruction's address fields must reach all of a memory, unless it requires less."""
    conditions = [part for each in _statements(instr, "require") for part in each.walk()]
    limited = set(map(_source, conditions)) - {None}
    for place in places_in(_statements(instr, "assign")):
        memory = space.memories.get(place.memory)
        counters = [each for each in start_of(place) if is_primitive(each.value, "range")]
        summands = [each for each in start_of(place) if each.factor > 0 and each not in counters]
        starts = [start for each in summands if (start := _start(each, space))]
        if memory is None or not starts or len(starts) < len(summands):
            continue
        widest = max(starts, key=lambda each: each.field.limits[1] * each.factor)
        reach = sum(field.limits[1] * factor for field, factor in starts)
        reach += max(field.scale * factor for field, factor in starts)
        if any(_is_the_start(each, reach, memory) for each in counters):
            continue
        if reach < memory.nbytes and limited.isdisjoint(_source(each.value) for each in summands):
            advice = f"widen it, or state that limit under the `require` of {instr.name}"
            message = f"{_outgrown(memory, widest.field, reach)}; {advice}"
            yield SpecError(widest.field.at, message, (memory.at, "the memory is here"))


def _is_the_start(counter: Summand, reach: int, memory: MemoryDef) -> bool:
    """Whether a loop does more than go on from where the fields point.

    It then goes backwards, takes steps beyond their `reach`, or runs to the end of the memory.
    """
    stop = number_of(named_value(counter.value.args[2])) or 0
    return not 0 < counter.factor < reach or stop * counter.factor >= memory.nbytes


def _source(expr: Expr) -> BitField | RegisterDef | None:
    if isinstance(expr, RegisterRead):
        return expr.register
    return expr.bits if isinstance(expr, FieldRead) else None


def _start(summand: Summand, space: Namespace) -> _Start | None:
    """The field behind a part of an address, if it is one, or a register that only fields set."""
    values = [summand.value]
    if isinstance(summand.value, RegisterRead):
        values = [named_value(each) for each in _setters(summand.value.register.name, space)]
    fields = [each.bits for each in values if isinstance(each, FieldRead)]
    if not fields or len(fields) < len(values):
        return None
    return _Start(max(fields, key=lambda each: each.limits[1]), summand.factor)


def _operands_out_of_reach(instr: InstrDef, space: Namespace) -> Iterator[tuple[Location, str]]:
    """The same for an `encoding` of operands, which is refused only once a buffer lies there."""
    if instr.encoding is None or instr.meaning:
        return
    for operand, coding in zip(instr.operands, instr.encoding.operands, strict=True):
        memory = space.memories.get(operand.memories[0] or "")
        if memory and isinstance(coding.address, str):
            field = instr.encoding.format.fields[coding.address]
            if (reach := field.limits[1] + field.scale) < memory.nbytes:
                yield field.at, _outgrown(memory, field, reach)


def _outgrown(memory: MemoryDef, field: BitField, reach: int) -> str:
    size, unit = (memory.entry.nbytes, "entries") if memory.entry else (1, "bytes")
    reached = f"reaches only the first {reach // size:,}"
    return f"{memory.name} has {memory.depth:,} {unit}, but the field {field.name!r} {reached}"
