"""Links the routines of a segment: gives them addresses, tokens and setters, and encodes them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.code.registers import Commands, setters_for
from nodegen_toolkit.targets.compiler.code.routines import (
    CONSTANTS,
    Address,
    Batch,
    Operand,
    Routine,
)
from nodegen_toolkit.targets.compiler.code.tokens import Span, Tokens
from nodegen_toolkit.targets.errors import EncodingError
from nodegen_toolkit.targets.layer_reports import LayerReport
from nodegen_toolkit.targets.relocations import FARTHEST, Relocation


class Region(NamedTuple):
    """A buffer in the host's memory."""

    address: int
    nbytes: int


class Purpose(NamedTuple):
    """The layer that some instructions belong to, and `what` they move, if anything."""

    report: LayerReport
    what: str


class Linked(NamedTuple):
    """The `code` of a segment, and for each instruction the place of one of the `purposes`."""

    code: bytes
    owners: Array
    purposes: list[Purpose]
    relocations: list[Relocation]


class _Call(NamedTuple):
    owner: int
    template: Sequence[Batch]
    addresses: list[int]
    spans: list[Span]


def linked(machine: Machine, routines: Sequence[tuple[Routine, Sequence[Region]]]) -> Linked:
    """Raises EncodingError if an address on the host does not fit its field."""
    calls, purposes = list[_Call](), list[Purpose]()
    for routine, regions in routines:
        owners: dict[tuple[int, str], int] = {}
        for number, operands, layer, what in routine.calls:
            if (layer, what) not in owners:
                owners[layer, what] = len(purposes)
                purposes.append(Purpose(routine.layers[layer], what))
            own = owners[layer, what], routine.templates[number]
            calls.append(_Call(*own, *_resolved(operands, regions)))
            if len(calls) > 1 and _may_go_first(calls[-2], calls[-1], operands, purposes):
                calls[-2:] = calls[-1], calls[-2]
    starts = np.cumsum([0, *(sum(len(each.places) for each in call.template) for call in calls)])
    commands, rooms = zip(*_commands(machine, calls, starts), strict=True)
    setters, room = list(setters_for(machine, commands)), min(rooms)
    extras = []
    if machine.has_tokens:
        extras = _with_tokens(machine, calls, starts, commands, setters)
    elif machine.device.ends_with:
        extras = [Commands(machine.isa.encodings[machine.device.ends_with], starts[-1:], {})]
    # Of those with one place, the extras go first, and then the setters.
    everything = [*extras, *setters, *commands]
    places = np.concatenate([each.places for each in everything])
    order = np.argsort(places, kind="stable")
    sizes = np.concatenate([np.full(len(e.places), e.encoding.format.nbytes) for e in everything])
    offsets = np.empty(len(order), np.int64)
    offsets[order] = np.cumsum(sizes[order]) - sizes[order]
    code, relocations, first = np.zeros(sizes.sum(), np.uint8), list[Relocation](), 0
    for each in everything:
        words = _encoded(each)
        at, first = offsets[first : first + len(words)], first + len(words)
        sliding_window_view(code, words.shape[1], writeable=True)[at] = words
        relocations += _relocations(each, at, room)
    sources = np.repeat([each.owner for each in calls], np.diff(starts))
    sources = sources[np.minimum(places[order], len(sources) - 1)]
    return Linked(code.tobytes(), sources, purposes, relocations)


def _relocations(commands: Commands, offsets: Array, room: int) -> Iterator[Relocation]:
    fields = commands.encoding.format.fields
    for name in (each for each in commands.steps if each in fields):
        steps = np.broadcast_to(commands.steps[name], len(offsets))
        for step in filter(None, np.unique(commands.steps[name]).tolist()):
            yield Relocation(fields[name], step, offsets[steps == step], room)


def _may_go_first(
    store: _Call, load: _Call, operands: Sequence[Operand], purposes: Sequence[Purpose]
) -> bool:
    """Whether a call loads a layer's constants right after the last store of the layer before.

    A unit that does both would be idle while the store waits for its result.
    """
    is_next = purposes[store.owner].report is not purposes[load.owner].report
    is_constant = [each.region for each in operands[1:]] == [CONSTANTS]
    if not (is_next and is_constant and store.spans[0][0] is None):
        return False
    memory, start, end = load.spans[0]
    return not any(own == memory and low < end and start < high for own, low, high in store.spans)


def _resolved(
    operands: Sequence[Operand], regions: Sequence[Region]
) -> tuple[list[int], list[Span]]:
    addresses, spans = [], list[Span]()
    for region, address, start, end in operands:
        if isinstance(region, str):
            addresses.append(address)
            spans.append((region, start, end))
        else:
            start, nbytes = regions[region]
            addresses.append(start + address)
            spans.append((None, start, start + nbytes))
    return addresses, spans


def _commands(
    machine: Machine, calls: Sequence[_Call], starts: Array
) -> Iterator[tuple[Commands, int]]:
    """The commands of all calls, with one entry for each batch of a template.

    Each comes with the bytes by which its addresses on the host could grow.
    """
    groups = defaultdict[int, list[int]](list)
    for number, call in enumerate(calls):
        groups[id(call.template)].append(number)
    for numbers in groups.values():
        addresses = np.array([calls[each].addresses for each in numbers], np.int64)
        for kind, places, given, moved in calls[numbers[0]].template:
            values, steps, room = dict(given), {}, FARTHEST
            for name, value in given.items():
                if name in moved:
                    values[name] = _placed(f"{kind}: {name!r}", moved[name], addresses, value)
                    operand, unit, (_, high), modulus = moved[name]
                    if calls[numbers[0]].spans[operand][0] is None and not modulus:
                        steps[name] = unit
                        room = int(min(room, (high - int(values[name].max())) * unit))
                elif isinstance(value, list):
                    values[name] = np.tile(value, len(numbers))
            where = starts[numbers][:, None] + np.array(places)
            yield Commands(machine.encodings[kind], where.reshape(-1), values, steps), room


def _placed(what: str, address: Address, operands: Array, offsets: list[int]) -> Array:
    """The values of a symbol for an address, given those of the `operands` of each call."""
    operand, unit, (low, high), modulus = address
    starts = (operands[:, operand, None] + offsets).reshape(-1)
    values: Array = (starts % modulus if modulus else starts) // unit
    if values.min() < low or values.max() > high:
        reach = f"reaches the bytes from {low * unit:,} to {high * unit:,}"
        needed = f"tensors lie from {starts.min():,} to {starts.max():,}"
        raise EncodingError(f"{what} {reach}, but the program's {needed}")
    return values


def _with_tokens(
    machine: Machine,
    calls: Sequence[_Call],
    starts: Array,
    commands: Sequence[Commands],
    setters: Sequence[Commands],
) -> list[Commands]:
    """Set the fields for tokens. Returns the idle instructions that they need, and the last one."""
    isa, last = machine.isa, machine.device.ends_with
    tokens = Tokens(machine, (span for each in calls for span in each.spans))
    # The end must wait for the last setter of each unit too. They are listed by their calls.
    latest = {
        isa.unit_number(e.encoding.instruction): e
        for e in sorted(setters, key=lambda e: e.places[-1])
    }
    late = defaultdict[int, list[int]](list)
    for unit, each in latest.items() if last else ():
        late[int(starts.searchsorted(each.places[-1], "right")) - 1].append(unit)
    for number, call in enumerate(calls):
        own = isa.unit_number(machine.encodings[call.template[0].kind].instruction)
        tokens.add_call(own, number, call.spans)
        for unit in (each for each in late.get(number, ()) if each != own):
            tokens.add_alone(
                unit, "idle" if machine.missing_tokens(latest[unit].encoding) else "setter"
            )
    if last:
        tokens.end_on(isa.unit_number(last))
    extras, marked, place = [], defaultdict[str, list[int]](list), 0
    for run in tokens.runs:
        fields = dict.fromkeys([*run.awaits, *run.signals], 1)
        if isinstance(run.source, int):
            place = int(starts[run.source + 1])
            for field in fields:
                marked[field].append(starts[run.source] if field in run.awaits else place - 1)
        elif run.source == "setter":
            is_last = latest[run.unit].places == latest[run.unit].places[-1]
            latest[run.unit].values.update(dict.fromkeys(fields, is_last))
        elif run.source == "idle" and (idle := machine.idle[run.unit]):
            extras.append(Commands(idle[0], np.array([place]), idle[1] | fields))
        elif last:
            extras.append(Commands(isa.encodings[last], np.array([place]), fields))
    for field, places in marked.items():
        marks = np.bincount(places, minlength=starts[-1])
        for each in (each for each in commands if marks[each.places].any()):
            each.values[field] = marks[each.places]
    return extras


def _encoded(commands: Commands) -> Array:
    encoding = commands.encoding
    fields = {
        name: each for name, each in commands.values.items() if name in encoding.format.fields
    }
    try:
        return encoding.format.pack_columns(fields, len(commands.places), encoding.pattern)
    except ValueError as error:
        raise EncodingError(f"{encoding.instruction.kind}: {error}") from None
