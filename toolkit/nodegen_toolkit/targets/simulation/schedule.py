"""When each instruction starts, if units work at the same time wherever they need not wait."""

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.simulation.ordering import Queues

MOST_CYCLES = 1 << 40
"""For one instruction."""


def start_cycles(queues: Queues, order: Array, waits: Array, durations: Array) -> Array:
    """The cycle at which each instruction starts, given how long it keeps its unit busy.

    `order` has each instruction after all that it `waits` for. A unit is only ever held up at an
    instruction that waits for something new, so only those are looked at one by one.
    """
    count = len(order)
    # Each instruction's start if nothing waited, and its stretch: a run that is delayed as one.
    earliest, stretch = np.zeros(count, np.int64), np.zeros(count, np.int64)
    stalls, stretches = [], 1
    for unit in range(len(queues.units)):
        members = queues.members[unit]
        earliest[members] = np.cumsum(durations[members]) - durations[members]
        needed = np.maximum.accumulate(waits[:, members], axis=1)
        is_new = needed > 0
        is_new[:, 1:] = needed[:, 1:] > needed[:, :-1]
        is_new[unit] &= queues.units[unit].latency > 0
        stretch[members] = stretches + np.cumsum(is_new.any(axis=0))
        stretches = int(stretch[members].max(initial=stretches)) + 1
        for other in np.flatnonzero(is_new.any(axis=1)).tolist():
            awaited = queues.members[other][needed[other, is_new[other]] - 1]
            latency = np.full(len(awaited), queues.units[other].latency)
            stalls.append((members[is_new[other]], awaited, latency))
    if not stalls:
        return earliest
    waiting, awaited, latency = map(np.concatenate, zip(*stalls, strict=True))
    rank = np.empty(count, np.int64)
    rank[order] = np.arange(count)
    turn = np.argsort(rank[waiting], kind="stable")
    waiting, awaited = waiting[turn], awaited[turn]
    gaps = earliest[awaited] + durations[awaited] + latency[turn] - earliest[waiting]
    delays = [0] * stretches
    for own, theirs, gap in zip(
        stretch[waiting].data, stretch[awaited].data, gaps.data, strict=True
    ):
        delays[own] = max(delays[own], delays[own - 1], delays[theirs] + gap)
    starts: Array = earliest + np.array(delays)[stretch]
    return starts


def start_cycles_on_buses(queues: Queues, waits: Array, durations: Array, buses: Array) -> Array:
    """Like `start_cycles`, where each instruction holds one of `buses`, unless that is negative.

    A bus that becomes free goes to the instruction that has been ready for longest.
    """
    units = range(len(queues.units))
    members = [each.tolist() for each in queues.members]
    needs, lengths, own_buses = waits.T.tolist(), durations.tolist(), buses.tolist()
    starts = np.zeros(len(lengths), np.int64)
    # For each unit, the cycles at which none, one, two and so on of its instructions have finished.
    finished, free, bus_free = [[0] for _ in units], [0 for _ in units], dict[int, int]()

    def following(unit: int) -> tuple[int, int] | None:
        """When the unit's next instruction is ready, and its number, if that is known yet."""
        if len(finished[unit]) > len(members[unit]):
            return None
        number, ready = members[unit][len(finished[unit]) - 1], free[unit]
        for times, count in zip(finished, needs[number], strict=True):
            if count >= len(times):
                return None
            ready = max(ready, times[count])
        return ready, number

    def run(unit: int, number: int, start: int) -> None:
        starts[number], free[unit] = start, start + lengths[number]
        finished[unit].append(free[unit] + queues.units[unit].latency)

    while True:
        heads = [(*head, unit) for unit in units if (head := following(unit))]
        if not heads:
            return starts
        # Those that need no bus go first, since they may make another ready earlier.
        ready, number, unit = min(heads, key=lambda each: (own_buses[each[1]] >= 0, each))
        if (bus := own_buses[number]) >= 0:
            ready = max(ready, bus_free.get(bus, 0))
            bus_free[bus] = ready + lengths[number]
        run(unit, number, ready)
