"""Adds a setter wherever a register does not yet hold what a command needs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.analysis.setters import Setter, field_value
from nodegen_toolkit.targets.encodings import Encoding


class Commands(NamedTuple):
    """Instructions of one kind, at these `places` among all that are no setters.

    `values` has a number or an array for each field and register, or None if any will do.
    """

    encoding: Encoding
    places: Array
    values: dict[str, Any]


def setters_for(machine: Machine, commands: Sequence[Commands]) -> Iterator[Commands]:
    """The setters, each with the place of the command that it goes before."""
    for setter in machine.setters:
        users = [each for each in commands if not each.values.keys().isdisjoint(setter.sources)]
        if users:
            yield _calls_of(machine, setter, users, commands)


def _calls_of(
    machine: Machine, setter: Setter, users: Sequence[Commands], commands: Sequence[Commands]
) -> Commands:
    places = np.sort(np.concatenate([each.places for each in users]))
    is_set = np.zeros(len(places), bool)
    is_set[0] = True
    columns = {}
    for name, source in setter.sources.items():
        needs = [each for each in users if each.values.get(name) is not None]
        if not needs:
            continue
        wanted = np.concatenate([each.places for each in needs])
        order = np.argsort(wanted)
        wanted = wanted[order]
        values = np.concatenate([np.broadcast_to(e.values[name], len(e.places)) for e in needs])[
            order
        ]
        is_new = values[1:] != values[:-1]
        spoilers = [each.places for each in commands if name in machine.used_up(each.encoding)]
        if spoilers:
            is_new |= np.diff(np.searchsorted(np.sort(np.concatenate(spoilers)), wanted)) > 0
        is_set[np.searchsorted(places, wanted[1:][is_new])] = True
        if source.field is not None:
            columns[source.field] = wanted, field_value(source, values)
    # Each call gives all its registers the values that are next needed. A later one may be idle.
    calls = places[is_set]
    fields = {
        field: values[np.minimum(np.searchsorted(wanted, calls), len(wanted) - 1)]
        for field, (wanted, values) in columns.items()
    }
    is_needed = np.zeros(len(calls), bool)
    is_needed[0] = True
    for values in fields.values():
        is_needed[1:] |= values[1:] != values[:-1]
    spoilers = [
        e.places for e in commands if set(machine.used_up(e.encoding)) & set(setter.sources)
    ]
    if spoilers:
        is_needed[1:] |= np.diff(np.searchsorted(np.sort(np.concatenate(spoilers)), calls)) > 0
    kept = {field: values[is_needed] for field, values in fields.items()}
    return Commands(setter.encoding, calls[is_needed], setter.fields | kept)
