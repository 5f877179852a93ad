"""The `memories` and `units` of a device, and what instructions say about them."""

from collections.abc import Mapping, Sequence

from nodegen.builders import names
from nodegen.builders.sections import Sections
from nodegen.diagnostics import FollowOnError, SpecError, unknown
from nodegen.formula.expr import Sort
from nodegen.formula.resolve import Scope
from nodegen.model import InstrDef, MemoryDef, Namespace, Timing
from nodegen.spec.tree import Table, Text

HOST = "host"
_MOST_BYTES = 1 << 40
_ALIGNMENT = 8
"""The default suits every element type."""


def add_machine(sections: Sections, space: Namespace) -> list[MemoryDef]:
    """Put an op set's memories and units in its namespace. Gives the memories."""
    memories = []
    for key, entry, _ in sections.entries("memories", "memory"):
        space.broken.add(f"memory {key.value}")
        with sections.report.catching():
            memories.append(_memory(key, entry, space))
            space.memories[key.value] = memories[-1]
            space.broken.remove(f"memory {key.value}")
    for key, entry, _ in sections.entries("units", "unit"):
        with sections.report.catching():
            space.units[names.identifier(key, "a unit")] = entry.string("doc")
    return memories


def _memory(key: Text, entry: Table, space: Namespace) -> MemoryDef:
    name = names.identifier(key, "a memory", [HOST])
    if name in space.memories:
        raise SpecError(key.at, f"there is a memory named {name!r} already")
    if not entry.is_whole:
        raise FollowOnError
    nbytes, alignment = entry.integer("bytes"), entry.integer("alignment")
    if nbytes is None or not 0 < nbytes <= _MOST_BYTES:
        raise SpecError(key.at, "a memory needs its size in `bytes`, from 1 to 1 TiB")
    if alignment is not None and not 0 < alignment <= nbytes:
        message = f"expected an alignment from 1 to the memory's {nbytes} bytes"
        raise SpecError(entry.text("alignment").at, message)
    return MemoryDef(name, entry.string("doc"), nbytes, alignment or min(_ALIGNMENT, nbytes))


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


def timing_of(entry: Table, scope: Scope) -> Timing | None:
    for key, other in (("unit", "cycles"), ("cycles", "unit")):
        if key in entry and other not in entry:
            raise SpecError(entry.key_at[key], f"an instruction with `{key}` also needs `{other}`")
    if "unit" not in entry:
        return None
    require_known(entry.text("unit"), "unit", scope.space.units, scope.space)
    cycles = scope.formula(entry.text("cycles"), Sort.PLAIN)
    lets = {name: " ".join(text.value.split()) for name, text in scope.lets.items()}
    return Timing(entry.string("unit"), cycles, lets)


def check_transfer(instr: InstrDef, entry: Table) -> None:
    """A transfer takes the place of a copy, so it must have a copy's operands."""
    kinds = [each.kind for each in instr.operands if not each.variadic and not each.optional]
    if kinds != ["out", "in"] or len(instr.operands) != 2 or instr.members:
        message = "a transfer has an `out` operand, then an `in` operand, and nothing else"
        raise SpecError(entry.key_at["transfer"], message)
