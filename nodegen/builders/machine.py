"""The parts of a device: its name, `memories`, `registers` and `units`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nodegen.builders import names
from nodegen.builders.params import integer_at
from nodegen.builders.sections import Sections
from nodegen.diagnostics import FollowOnError, SpecError, unknown
from nodegen.formula import constants
from nodegen.formula.entry_types import entry_type
from nodegen.formula.expr import Sort
from nodegen.formula.parse import Parsed
from nodegen.formula.resolve import Scope
from nodegen.machine_model import HOST, DeviceDef, MemoryDef, RegisterDef, TokenField, UnitDef
from nodegen.model import InstrDef, Namespace, PyRef, Timing
from nodegen.spec.tree import Table, Text

_MOST_BYTES = 1 << 40
_MOST_REGISTERS = 256
"""In one array. An instruction that picks one of them by a counter is given them all."""
_MOST_CYCLES = 1 << 32
_ALIGNMENT = 8
"""The default suits every element type."""


def add_machine(sections: Sections, space: Namespace) -> list[MemoryDef]:
    """Put an op set's device, memories, registers and units in its namespace.

    Returns the memories.
    """
    try:
        _add_device(sections, space)
    except SpecError as error:
        # Without its device, each register and instruction would be an error too.
        sections.report.add(error)
        sections.report.raise_errors()
    memories = []
    for key, entry, _ in sections.entries("memories", "memory"):
        space.broken.add(f"memory {key.value}")
        with sections.report.catching():
            memory, energies = _memory(key, entry, space), _energies(entry, space)
            if energies:
                require_device(key, "a memory with an energy", space)
            memories.append(replace(memory, energies=energies))
            space.memories[key.value] = memories[-1]
            space.broken.remove(f"memory {key.value}")
    for key, entry, _ in sections.entries("registers", "register"):
        space.broken.add(f"register {key.value}")
        with sections.report.catching():
            space.registers[key.value] = _register(key, entry, space)
            space.broken.remove(f"register {key.value}")
    for key, entry, _ in sections.entries("units", "unit"):
        space.broken.add(f"unit {key.value}")
        with sections.report.catching():
            space.units[key.value] = _unit(key, entry, space)
            space.broken.remove(f"unit {key.value}")
    return memories


def _add_device(sections: Sections, space: Namespace) -> None:
    name, launch, host, area = map(sections.single, ("device", "launch", "host", "area"))
    if not isinstance(name, Text):
        if launch is not None:
            raise SpecError(launch.at, "`launch` goes with the `device` that it starts")
        if host is not None:
            raise SpecError(host.at, "`host` goes with the `device` that it serves")
        if area is not None:
            raise SpecError(area.at, "`area` goes with the `device` that has it")
        return
    if space.device:
        note = (space.device.at, "it is here")
        raise SpecError(name.at, f"this pack extends the device {space.device.name!r}", note)
    names.identifier(name, "a device", ["interpreter", *space.backends])
    last = launch.string("ends_with") if isinstance(launch, Table) else ""
    costs = {
        cost: _amount(table.text(key), "cycles", space)
        for cost, table, key in (
            ("step_cycles", host, "step_cycles"),
            ("byte_cycles", host, "byte_cycles"),
            ("launch_cycles", launch, "cycles"),
        )
        if isinstance(table, Table) and key in table
    }
    space.devices[name.value] = DeviceDef(
        name.value,
        name.at,
        last or None,
        costs,
        _energies(host, space) if isinstance(host, Table) else {},
        _amount(area, "square millimetres", space) if isinstance(area, Text) else None,
    )


def _energies(entry: Table, space: Namespace) -> dict[str, float]:
    keys = [key for key in entry if key.endswith("_energy")]
    return {key: _amount(entry.text(key), "picojoules", space) for key in keys}


def _amount(text: Text, what: str, space: Namespace) -> float:
    amount = constants.number(text, space.params)
    if not 0 <= amount <= _MOST_CYCLES:
        raise SpecError(text.at, f"expected from 0 to 2**32 {what}, found {amount}")
    return amount


def own_backend(package: str, space: Namespace, inherited: Namespace) -> dict[str, PyRef]:
    """The class that the package's `isa` module gets for its `device`, by the backend's name."""
    if space.device is None or inherited.device:
        return {}
    return {space.device.name: PyRef(f"{package}.isa.Backend", space.device.at, is_generated=True)}


def require_device(key: Text, what: str, space: Namespace) -> DeviceDef:
    if space.device is None:
        raise SpecError(key.at, f"{what} belongs to a device; name one with `device: NAME`")
    return space.device


def require_unused(name: Text, what: str, space: Namespace) -> None:
    """Refuse a name that formulas would take for a param, a memory or a register."""
    owners = {"param": space.params, "memory": [HOST, *space.memories], "register": space.registers}
    for owner, taken in owners.items():
        if name.value in taken:
            raise SpecError(name.at, f"{name.value!r} cannot be {what}: a {owner} has that name")


def _memory(key: Text, entry: Table, space: Namespace) -> MemoryDef:
    name = names.identifier(key, "a memory", [HOST])
    if name in space.memories:
        raise SpecError(key.at, f"there is a memory named {name!r} already")
    require_unused(key, "a memory", space)
    if not entry.is_whole:
        raise FollowOnError
    if "entry" in entry or "depth" in entry:
        return _memory_of_entries(key, entry, space)
    nbytes, alignment = integer_at(entry, "bytes", space), integer_at(entry, "alignment", space)
    if nbytes is None or not 0 < nbytes <= _MOST_BYTES:
        raise SpecError(key.at, "a memory needs its size in `bytes`, from 1 to 1 TiB")
    if alignment is not None and not 0 < alignment <= nbytes:
        message = f"expected an alignment from 1 to the memory's {nbytes} bytes"
        raise SpecError(entry.text("alignment").at, message)
    alignment = alignment or min(_ALIGNMENT, nbytes)
    return MemoryDef(name, key.at, entry.string("doc"), nbytes, alignment)


def _memory_of_entries(key: Text, entry: Table, space: Namespace) -> MemoryDef:
    if entry.keys() - {"doc", "read_energy", "write_energy"} != {"entry", "depth"}:
        raise SpecError(key.at, "a memory has `entry` and `depth`, or `bytes` and `alignment`")
    parsed = Parsed(entry.text("entry"))
    type, depth = entry_type(parsed, parsed.tree, space), integer_at(entry, "depth", space) or 0
    if not 0 < depth * type.nbytes <= _MOST_BYTES:
        raise SpecError(entry.text("depth").at, "a memory has at least one entry, and up to 1 TiB")
    return MemoryDef(key.value, key.at, entry.string("doc"), depth * type.nbytes, type.nbytes, type)


def _register(key: Text, entry: Table, space: Namespace) -> RegisterDef:
    require_device(key, "a register", space)
    require_unused(key, "a register", space)
    parsed = Parsed(entry.text("type"))
    type = entry_type(parsed, parsed.tree, space)
    if type.format or len(type.shape) > 1 or type.shape > (_MOST_REGISTERS,):
        rule = f"a dtype, or an array of up to {_MOST_REGISTERS} such as uint16[4]"
        raise parsed.error(parsed.tree, f"a register's type is {rule}")
    name, length = names.identifier(key, "a register"), type.shape[0] if type.shape else None
    return RegisterDef(name, key.at, entry.string("doc"), type.dtype, length)


def _unit(key: Text, entry: Table, space: Namespace) -> UnitDef:
    def tokens(part: str) -> dict[str, TokenField]:
        pairs = entry.table(part).text_entries()
        return {unit.value: TokenField(field.value, unit.at) for unit, field in pairs}

    queue, latency = integer_at(entry, "queue", space), integer_at(entry, "latency", space)
    if queue is not None and not 0 < queue <= _MOST_CYCLES:
        raise SpecError(entry.text("queue").at, "a queue holds from 1 to 2**32 instructions")
    if latency is not None and not 0 <= latency <= _MOST_CYCLES:
        raise SpecError(entry.text("latency").at, "a latency is from 0 to 2**32 cycles")
    if "signals" in entry or "awaits" in entry:
        require_device(key, "a unit with tokens", space)
    if "bus" in entry:
        require_device(key, "a unit with a bus", space)
    return UnitDef(
        name=names.identifier(key, "a unit"),
        at=key.at,
        doc=entry.string("doc"),
        signals=tokens("signals"),
        awaits=tokens("awaits"),
        queue=queue or 0,
        latency=latency or 0,
        bus=names.identifier(entry.text("bus"), "a bus") if "bus" in entry else None,
    )


def require_known(name: Text, what: str, known: Mapping[str, object], space: Namespace) -> None:
    """Refuse an unknown name, without a second message if its own entry has an error."""
    if f"{what} {name.value}" in space.broken:
        raise FollowOnError
    if name.value not in known:
        raise unknown(name.at, what, name.value, known)


def memories_of(given: Sequence[Text], space: Namespace) -> tuple[str | None, ...]:
    """Where an operand may lie. None is the host."""
    for name in given:
        require_known(name, "memory", {HOST: None, **space.memories}, space)
    return tuple(None if name.value == HOST else name.value for name in given) or (None,)


def unit_of(entry: Table, space: Namespace) -> UnitDef | None:
    """The unit that runs an instruction, which then has `cycles` too."""
    for key, other in (("unit", "cycles"), ("cycles", "unit")):
        if key in entry and other not in entry:
            raise SpecError(entry.key_at[key], f"an instruction with `{key}` also needs `{other}`")
    if "unit" not in entry:
        return None
    require_known(entry.text("unit"), "unit", space.units, space)
    return space.units[entry.text("unit").value]


def timing_of(entry: Table, scope: Scope) -> Timing | None:
    unit = unit_of(entry, scope.space)
    if unit is None:
        return None
    cycles = scope.formula(entry.text("cycles"), Sort.PLAIN)
    lets = {name: " ".join(text.value.split()) for name, text in scope.lets.items()}
    return Timing(unit.name, cycles, lets)


def check_transfer(instr: InstrDef, entry: Table) -> None:
    """A transfer takes the place of a copy, so it must have a copy's operands."""
    kinds = [each.kind for each in instr.operands if not each.variadic and not each.optional]
    if kinds != ["out", "in"] or len(instr.operands) != 2 or instr.members:
        message = "a transfer has an `out` operand, then an `in` operand, and nothing else"
        raise SpecError(entry.key_at["transfer"], message)
