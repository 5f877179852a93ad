"""Follows IRGen's operands through the IR passes, and copies each value out of a running program.

Passes merge buffers, so a buffer of the final IR holds many values in turn. But an instruction that
survives still reads and writes the values that it did at first.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.ir.alias import ByteRange
from nodegen_runtime.members import members_key
from nodegen_runtime.tensor import BOOL, Array


class Part(NamedTuple):
    """An operand of an instruction, by its name.

    `home` is where IRGen put its bytes, and `place` is where they lie after the passes so far.
    """

    inst: rt.Instruction
    operand: str
    place: ByteRange
    home: ByteRange


@dataclass(eq=False)
class _Access:
    """A read or a write as IRGen made it.

    `parts` are the operands that do it after the passes so far. It has none if a pass removed it.
    """

    position: int
    home: ByteRange
    origins: tuple[str, ...]
    parts: list[Part]


class Source(NamedTuple):
    """Operands that together hold a value.

    If `is_written`, they hold it after their instructions have run, and otherwise before.
    """

    home: ByteRange
    parts: list[Part]
    is_written: bool


_Due: TypeAlias = dict[rt.Instruction, list[tuple[rt.Value, Part]]]
"""For each instruction, the values of which it holds a part."""
_Places: TypeAlias = Mapping[rt.Instruction, Mapping[str, ByteRange]]
"""Where each instruction's operands lie, by their names."""
_Shift: TypeAlias = tuple[rt.Buffer, int]
"""A buffer of IRGen's, and what to add to a byte's place now to get its place in that buffer."""


def _ranges(inst: rt.Instruction, *kinds: str) -> dict[str, ByteRange]:
    rows = zip(inst.operand_names, inst.operand_specs, inst.operands, strict=True)
    return {name: rt.byte_range(buffer) for name, spec, buffer in rows if spec.kind in kinds}


def _running(ir: rt.IRFunction) -> dict[rt.Instruction, Mapping[str, Any]]:
    """The instructions that will run, with their members."""
    return {inst: inst.members for inst in ir.body if not inst._is_idle}


class Operands:
    """Tracks where each value's bytes lie. Make it after `irgen`, and `follow` each later pass."""

    def __init__(self, ir: rt.IRFunction) -> None:
        self._homes = {value: rt.byte_range(buffer) for value, buffer in ir.value_buffers.items()}
        self._reads: dict[rt.Buffer, list[_Access]] = defaultdict(list)
        self._writes: dict[rt.Buffer, list[_Access]] = defaultdict(list)
        self._members = _running(ir)
        for position, inst in enumerate(ir.body):
            origins = rt.origins(inst)
            for accesses, kind in ((self._reads, "in"), (self._writes, "out")):
                for name, home in _ranges(inst, kind, "inout").items():
                    if isinstance(home.root, rt.Activation):
                        parts = [] if inst._is_idle else [Part(inst, name, home, home)]
                        accesses[home.root].append(_Access(position, home, origins, parts))

    def follow(self, ir: rt.IRFunction) -> None:
        """Take in what a pass did. An instruction with other members counts as a new one."""
        members = _running(ir)
        kept = {inst for inst, now in members.items() if self._members.get(inst) is now}
        self._members = members
        places = {inst: _ranges(inst, "in", "out", "inout") for inst in kept}
        for read in _all(self._reads):
            read.parts = [moved for part in read.parts if (moved := _moved(part, places))]
        self._follow_writes(places, added=[inst for inst in members if inst not in kept])

    def _follow_writes(self, places: _Places, added: list[rt.Instruction]) -> None:
        vacated: dict[rt.Buffer, list[tuple[_Access, Part]]] = defaultdict(list)
        redirected: list[tuple[_Access, Part]] = []
        for write in _all(self._writes):
            before, write.parts = write.parts, []
            for part in before:
                moved = _moved(part, places)
                if moved is None:
                    vacated[part.place.root].append((write, part))
                elif moved.place == part.place:
                    write.parts.append(moved)
                else:
                    redirected.append((write, moved))
        _hand_on(vacated, added)
        for write, part in redirected:
            # If it now writes where a removed instruction did, it may have taken over that work.
            removed = (old for _, old in vacated.get(part.place.root, ()))
            if not any(part.place.overlaps(old.place) and _computes(old) for old in removed):
                write.parts.append(part)

    def source_of(self, value: rt.Value) -> Source | None:
        """Where a value of the final graph can be seen whole, if anywhere."""
        home = self._homes.get(value)
        if home is None:
            return None
        writes = [each for each in self._writes[home.root] if each.home.overlaps(home)]
        if not writes:
            return None
        # A later node may update the buffer in place, so stop at the last write of this node.
        origins = rt.origins(value.node)
        last = ([each for each in writes if each.origins == origins] or writes)[-1].position
        lost = max((w.position for w in writes if w.position <= last and not w.parts), default=-1)
        parts = [part for w in writes if lost < w.position <= last for part in w.parts]
        if _cover(parts, home):
            return Source(home, _distinct(parts), is_written=True)

        # A pass removed a write, so look at the reads that come before the buffer changes again.
        changed = next((each.position for each in writes if each.position > last), None)
        parts = [
            part
            for read in self._reads[home.root]
            if read.position > last and (changed is None or read.position <= changed)
            for part in read.parts
            if part.home.overlaps(home)
        ]
        return Source(home, parts, is_written=False) if _cover(parts, home) else None


def _all(accesses: Mapping[rt.Buffer, list[_Access]]) -> Iterable[_Access]:
    return (access for each in accesses.values() for access in each)


def _computes(part: Part) -> bool:
    return not isinstance(part.inst, rt.CopyInst)


def _moved(part: Part, places: _Places) -> Part | None:
    """The part where its operand lies now, or None if that is gone or has another size."""
    place = places.get(part.inst, {}).get(part.operand)
    if place is None or place.end - place.start != part.home.end - part.home.start:
        return None
    return part._replace(place=place)


def _shift(part: Part) -> _Shift:
    return part.home.root, part.home.start - part.place.start


def _hand_on(
    vacated: Mapping[rt.Buffer, list[tuple[_Access, Part]]], added: list[rt.Instruction]
) -> None:
    """Let new instructions stand for the removed ones that wrote the same bytes."""
    outputs = [(inst, *each) for inst in added for each in _ranges(inst, "out", "inout").items()]
    written = {(place.root, rt.origins(inst)) for inst, _, place in outputs}
    for inst, name, place in outputs:
        earlier = [each for each in vacated.get(place.root, ()) if each[1].place.overlaps(place)]
        # Values that took turns in these bytes are told apart by origins, unless they were fused.
        is_shared = len({_shift(part) for _, part in earlier}) > 1
        if is_shared and all((place.root, write.origins) in written for write, _ in earlier):
            origins = rt.origins(inst)
            earlier = [(write, part) for write, part in earlier if write.origins == origins]
        shifts = {_shift(part) for _, part in earlier}
        if len(shifts) == 1:
            ((root, shift),) = shifts
            heir = Part(inst, name, place, ByteRange(root, place.start + shift, place.end + shift))
            for write, _ in earlier:
                write.parts.append(heir)


def _cover(parts: list[Part], home: ByteRange) -> bool:
    """Whether the parts together have every byte of `home`."""
    reached = home.start
    for start, end in sorted((part.home.start, part.home.end) for part in parts):
        if start > reached:
            break
        reached = max(reached, end)
    return reached >= home.end


def _distinct(parts: list[Part]) -> list[Part]:
    """The parts without repeats. The ends of a range may be sizes, which cannot be hashed."""
    keys = [(p.inst, p.operand, members_key([*p.place, *p.home])) for p in parts]
    return list(dict(zip(keys, parts, strict=True)).values())


class Capture(rt.Hook):
    """A hook that copies each value's bytes from the operands that `sources` names for it.

    `running` is the instruction that has started and not ended, as after a failure.
    """

    def __init__(self, sources: Mapping[rt.Value, Source]) -> None:
        self.running: rt.Instruction | None = None
        self._sources = sources
        self._bytes = {value: np.zeros(value.nbytes, np.uint8) for value in sources}
        self._missing = {value: len(source.parts) for value, source in sources.items()}
        self._before: _Due = defaultdict(list)
        self._after: _Due = defaultdict(list)
        for value, source in sources.items():
            due = self._after if source.is_written else self._before
            for part in source.parts:
                due[part.inst].append((value, part))

    def before(self, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> bool:
        self._copy(self._before, inst, memory)
        self.running = inst
        return False

    def after(self, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> None:
        self.running = None
        self._copy(self._after, inst, memory)

    def arrays(self) -> dict[rt.Value, Array]:
        """The values that were seen whole."""
        return {
            value: (raw != 0 if value.dtype in BOOL else raw.view(value.dtype)).reshape(value.shape)
            for value, raw in self._bytes.items()
            if not self._missing[value]
        }

    def _copy(self, due: _Due, inst: rt.Instruction, memory: Mapping[rt.Buffer, Array]) -> None:
        for value, part in due.get(inst, ()):
            buffer = inst.operands[inst.operand_names.index(part.operand)]
            raw = memory[buffer].reshape(-1).view(np.uint8)
            whole, piece = self._sources[value].home, part.home
            start, end = max(whole.start, piece.start), min(whole.end, piece.end)
            if start < end:
                shared = raw[start - piece.start : end - piece.start]
                self._bytes[value][start - whole.start : end - whole.start] = shared
            self._missing[value] -= 1
