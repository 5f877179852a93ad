"""Adds a setter wherever a register does not yet hold what a command needs.

Say that the commands at the places 0, 1 and 4 need 8, 8 and 9 in a register. It then needs a setter
before 0, and one before any of 2, 3 and 4. If one stands before 2 for another of its registers,
that one will do, since a setter gives each register the value that is needed next.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.analysis.setters import field_value
from nodegen_toolkit.targets.encodings import Encoding


class Commands(NamedTuple):
    """Instructions of one kind, at these `places` among all that are no setters.

    `values` has a number or an array for each field and register, or None if any will do. For one
    that holds an address on the host, `steps` has the bytes that it counts, and else 0 or nothing.
    """

    encoding: Encoding
    places: Array
    values: dict[str, Any]
    steps: Mapping[str, Any] = {}


class _Register:
    """The `values` that commands need in a register at these `places`, and who spoils it.

    An address on the host differs from a number that equals it, since it may be moved later.
    """

    def __init__(self, machine: Machine, name: str, commands: Sequence[Commands]) -> None:
        readers = [each for each in commands if name in each.values]
        needs = [each for each in readers if each.values[name] is not None]
        self.first = min(int(each.places.min()) for each in readers)
        places = _joined([each.places for each in needs])
        order = np.argsort(places)
        self.places = places[order]
        self.values = _spread([each.values[name] for each in needs], needs)[order]
        self.steps = _spread([each.steps.get(name, 0) for each in needs], needs)[order]
        self._spoiled = np.sort(
            _joined([e.places for e in commands if name in machine.used_up(e.encoding)])
        )

    def unmet(self, standing: Array) -> Array:
        """Where it needs a setter, beside those that stand at the sorted places `standing`."""
        is_new = self.differs(slice(None)) | self.is_spoiled_between(self.places)
        later, earlier = self.places[1:][is_new], self.places[:-1][is_new]
        spoiled = np.append(-1, self._spoiled)[self._spoiled.searchsorted(later)]
        latest = np.append(-1, standing)[standing.searchsorted(later, "right")]
        is_first_met = len(standing) and standing[0] <= self.first
        firsts = [] if is_first_met else [self.first]
        spoiled_first = self.places[:1][self._spoiled.searchsorted(self.places[:1]) > 0]
        return _joined(
            [np.array(firsts, int), spoiled_first, later[latest <= np.maximum(earlier, spoiled)]]
        )

    def is_spoiled_between(self, places: Array) -> Array:
        return np.diff(self._spoiled.searchsorted(places)) > 0

    def differs(self, needs: Array | slice) -> Array:
        """Whether each but the first of some needs is for another value than the one before."""
        values, steps = self.values[needs], self.steps[needs]
        found: Array = (values[1:] != values[:-1]) | (steps[1:] != steps[:-1])
        return found

    def next_needs(self, places: Array) -> Array:
        """For a setter at each of some places, the number of the need that it meets."""
        found: Array = np.minimum(self.places.searchsorted(places), len(self.places) - 1)
        return found


def setters_for(machine: Machine, commands: Sequence[Commands]) -> Iterator[Commands]:
    """The setters, each with the place of the command that it goes before."""
    setters, read = machine.setters, {name for each in commands for name in each.values}
    owners = {
        name: [number for number, each in enumerate(setters) if name in each.sources]
        for setter in setters
        for name in setter.sources
        if name in read
    }
    registers = {name: _Register(machine, name, commands) for name in owners}
    standing = [_joined([]) for _ in setters]
    # A register that just one setter has goes first, since its setters may serve the others too.
    for name in sorted(owners, key=lambda each: len(owners[each])):
        unmet = registers[name].unmet(np.sort(_joined([standing[each] for each in owners[name]])))
        standing[owners[name][0]] = np.union1d(standing[owners[name][0]], unmet)
    changes = [np.zeros(len(each), bool) for each in standing]
    for name, register in registers.items():
        places = _joined([standing[each] for each in owners[name]])
        order = np.argsort(places, kind="stable")
        is_changed = np.ones(len(places), bool)
        is_changed[order[1:]] = register.is_spoiled_between(places[order])
        if len(register.places):
            is_changed[order[1:]] |= register.differs(register.next_needs(places[order]))
        ends = np.cumsum([len(standing[each]) for each in owners[name]])
        for number, own in zip(owners[name], np.split(is_changed, ends[:-1]), strict=True):
            changes[number] |= own
    for setter, places, is_changed in zip(setters, standing, changes, strict=True):
        fields, steps = dict(setter.fields), {}
        for name, source in setter.sources.items():
            if source.field and name in registers and len(registers[name].places):
                needs = registers[name].next_needs(places[is_changed])
                fields[source.field] = field_value(source, registers[name].values[needs])
                steps[source.field] = registers[name].steps[needs] * source.scale
        if is_changed.any():
            yield Commands(setter.encoding, places[is_changed], fields, steps)


def _spread(given: Sequence[Any], commands: Sequence[Commands]) -> Array:
    """An element for each command, from a number or an array for each of their kinds."""
    pairs = zip(given, commands, strict=True)
    return _joined([np.broadcast_to(value, len(each.places)) for value, each in pairs])


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate(arrays) if arrays else np.zeros(0, np.int64)
