"""Adds the tokens that keep the instructions of a program in order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from nodegen.testing.programs.kinds import Instruction, Kind
from nodegen.testing.programs.repairs import Stuck
from nodegen_toolkit.targets import InstructionSet
from nodegen_toolkit.targets.encodings import HOST


def with_tokens(
    isa: InstructionSet, program: Sequence[Instruction], idle: Mapping[str, Instruction]
) -> list[Instruction]:
    """The program, in which each instruction waits for all that use a memory in conflict with it.

    `idle` has an instruction that does nothing for some units, which can then relay tokens. Raises
    Stuck if no token can get from one unit to another that must wait for it.
    """
    if not any(unit.signals for unit in isa.units):
        return list(program)
    ordered, memories = _Ordered(isa, idle), {HOST, *isa.memories}
    for kind, fields in program:
        needed = {
            _unit(earlier): number
            for number, (earlier, _) in enumerate(ordered.code)
            if kind.is_end
            or memories
            & (earlier.writes & (kind.reads | kind.writes) | earlier.reads & kind.writes)
        }
        own = dict(fields)
        for unit, number in needed.items():
            ordered.wait(kind, own, unit, number)
        ordered.append(kind, own)
    return [Instruction(*each) for each in ordered.code]


def _unit(kind: Kind) -> str:
    return kind.unit.name if kind.unit else ""


class _Ordered:
    """Code with tokens. Each push is the last instruction of its unit when its pop is added."""

    def __init__(self, isa: InstructionSet, idle: Mapping[str, Instruction]) -> None:
        self._units, self._idle = {unit.name: unit for unit in isa.units}, idle
        self.code: list[tuple[Kind, dict[str, Any]]] = []
        self._clocks: defaultdict[str, dict[str, int]] = defaultdict(dict)
        """For each unit, the last instruction of each unit that it knows to have finished."""

    def append(self, kind: Kind, fields: dict[str, Any]) -> None:
        self._clocks[_unit(kind)][_unit(kind)] = len(self.code)
        self.code.append((kind, fields))

    def wait(self, kind: Kind, fields: dict[str, Any], unit: str, number: int) -> None:
        """Make the next instruction wait for the one with some `number`, which `unit` runs."""
        for sender, receiver in pairwise(self._route(unit, _unit(kind))):
            if max(self._clocks[each].get(unit, -1) for each in (receiver, _unit(kind))) >= number:
                continue
            push, pop = self._units[sender].signals[receiver], self._units[receiver].awaits[sender]
            last = self._clocks[sender].get(sender)
            if last is None or not _can_set(*self.code[last], push):
                self._append_idle(sender)
            self.code[self._clocks[sender][sender]][1][push] = 1
            if receiver == _unit(kind) and _can_set(kind, fields, pop):
                fields[pop] = 1
            else:
                self._append_idle(receiver)[pop] = 1
            for other, known in self._clocks[sender].items():
                self._clocks[receiver][other] = max(self._clocks[receiver].get(other, -1), known)

    def _append_idle(self, unit: str) -> dict[str, Any]:
        if unit not in self._idle:
            raise Stuck
        self.append(self._idle[unit].kind, dict(self._idle[unit].fields))
        return self.code[-1][1]

    def _route(self, start: str, end: str) -> list[str]:
        """The fewest units that a token must pass, with both ends."""
        routes = [[start]]
        for route in routes:
            if route[-1] == end:
                return route
            receivers = self._units[route[-1]].signals if route[-1] else ()
            routes += [[*route, each] for each in receivers if all(each != r[-1] for r in routes)]
        raise Stuck


def _can_set(kind: Kind, fields: Mapping[str, Any], token: str) -> bool:
    return token not in fields and any(each.name == token for each in kind.encoding.fields)
