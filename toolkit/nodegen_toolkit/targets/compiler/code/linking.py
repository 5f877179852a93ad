"""Links the routines of a segment: gives them addresses, tokens and setters, and encodes them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.code.registers import Commands, setters_for
from nodegen_toolkit.targets.compiler.code.routines import Batch, Operand, Routine
from nodegen_toolkit.targets.compiler.code.tokens import Run, Span, Tokens
from nodegen_toolkit.targets.errors import EncodingError


class Region(NamedTuple):
    """A buffer in the host's memory."""

    address: int
    nbytes: int


class Linked(NamedTuple):
    """The `code` of a segment, and for each instruction the number of its routine."""

    code: bytes
    owners: Array


class _Call(NamedTuple):
    owner: int
    template: Sequence[Batch]
    addresses: list[int]
    spans: list[Span]


def linked(machine: Machine, routines: Sequence[tuple[Routine, Sequence[Region]]]) -> Linked:
    """Raises EncodingError if an address on the host does not fit its field."""
    calls = [
        _Call(owner, routine.templates[number], *_resolved(operands, regions))
        for owner, (routine, regions) in enumerate(routines)
        for number, operands in routine.calls
    ]
    runs = _runs(machine, calls)
    templates = [_template_of(machine, run, calls) for run in runs]
    lengths = {id(each): sum(len(batch.places) for batch in each) for each in templates}
    starts = np.cumsum([0, *(lengths[id(each)] for each in templates)])
    commands = list(_commands(machine, runs, calls, templates, starts))
    setters = list(setters_for(machine, commands))
    # The setters for a command stand just before it.
    ranks = [
        e.places * (len(setters) + 1) + min(n, len(setters))
        for n, e in enumerate(setters + commands)
    ]
    order = np.argsort(np.concatenate(ranks))
    sizes = np.concatenate(
        [np.full(len(e.places), e.encoding.format.nbytes) for e in setters + commands]
    )
    offsets = np.empty(len(order), np.int64)
    offsets[order] = np.cumsum(sizes[order]) - sizes[order]
    code, first = np.zeros(sizes.sum(), np.uint8), 0
    for each in setters + commands:
        words = _encoded(each)
        rows = sliding_window_view(code, words.shape[1], writeable=True)
        rows[offsets[first : first + len(words)]], first = words, first + len(words)
    owners = np.maximum.accumulate(
        [calls[e.call].owner if e.call not in (None, -1) else 0 for e in runs]
    )
    places = np.concatenate([each.places for each in setters + commands])[order]
    return Linked(code.tobytes(), np.repeat(owners, np.diff(starts))[places])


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


def _runs(machine: Machine, calls: Sequence[_Call]) -> list[Run]:
    isa, last = machine.isa, machine.device.ends_with
    units = {cls.kind: isa.unit_number(cls) for cls in isa.encodings}
    if not machine.has_tokens:
        numbers = [*range(len(calls)), *([-1] if last else [])]
        return [Run(0, each, []) for each in numbers]
    tokens = Tokens(machine, (span for each in calls for span in each.spans))
    for number, call in enumerate(calls):
        tokens.add_call(units[call.template[0].kind], number, call.spans)
    if last:
        tokens.end_on(units[last.kind])
    return tokens.runs


def _template_of(machine: Machine, run: Run, calls: Sequence[_Call]) -> Sequence[Batch]:
    if run.call is None:
        idle = machine.idle[run.unit]
        assert idle is not None
        return [Batch(idle[0].instruction.kind, [0], idle[1], {})]
    if run.call < 0 and machine.device.ends_with:
        return [Batch(machine.device.ends_with.kind, [0], {}, {})]
    return calls[run.call].template


def _commands(
    machine: Machine,
    runs: Sequence[Run],
    calls: Sequence[_Call],
    templates: Sequence[Sequence[Batch]],
    starts: Array,
) -> Iterator[Commands]:
    """The commands of all runs, with one entry for each batch of a template."""
    encodings = {cls.kind: each for cls, each in machine.isa.encodings.items()}
    marked = defaultdict[str, list[int]](list)
    groups = defaultdict[object, list[int]](list)
    for number, run in enumerate(runs):
        groups[("idle", run.unit) if run.call is None else id(templates[number])].append(number)
        for fields, place in ((run.awaits, starts[number]), (run.signals, starts[number + 1] - 1)):
            for field in fields:
                marked[field].append(place)
    marks = {field: np.bincount(each, minlength=starts[-1]) for field, each in marked.items()}
    for numbers in groups.values():
        own = [
            calls[call].addresses for each in numbers if (call := runs[each].call) not in (None, -1)
        ]
        addresses = np.array(own, np.int64)
        for kind, places, given, moved in templates[numbers[0]]:
            values, where = dict(given), (starts[numbers][:, None] + np.array(places)).reshape(-1)
            for name, value in given.items():
                if name in moved:
                    operand, unit = moved[name]
                    values[name] = (addresses[:, operand, None] + value).reshape(-1) // unit
                elif isinstance(value, list):
                    values[name] = np.tile(value, len(numbers))
            values |= {field: each[where] for field, each in marks.items() if each[where].any()}
            yield Commands(encodings[kind], where, values)


def _encoded(commands: Commands) -> Array:
    encoding = commands.encoding
    fields = {
        name: each for name, each in commands.values.items() if name in encoding.format.fields
    }
    try:
        return encoding.format.pack_columns(fields, len(commands.places), encoding.pattern)
    except ValueError as error:
        raise EncodingError(f"{encoding.instruction.kind}: {error}") from None
