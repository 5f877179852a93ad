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
