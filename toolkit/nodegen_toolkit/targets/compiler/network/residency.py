"""Keeps tensors in the device's memory, from the layer that writes one to the last that reads it.

They lie at the top of a memory, and the slots of the layers in between share what is left below.
At first all stay that fit, since a layer often gains only if both its input and its result do.
Where a layer then does worse than before, one of its tensors goes into another storage, or back to
the host.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_toolkit.targets.compiler.compiling import Compiled, Surroundings
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.layers.layer import Tensor
from nodegen_toolkit.targets.compiler.network.plans import Network, Plan
from nodegen_toolkit.targets.compiler.selection.multipliers import array_side
from nodegen_toolkit.targets.compiler.storage import Digit, Storage
from nodegen_toolkit.targets.encodings import HOST

_LEAST_ROOM = 0.2
"""This share of a memory is always left to the slots."""
_SMALL_LOSS = 0.01
"""A layer may lose this share of the cycles of all that keep tensors with it, as they gain more."""
_BUS_WEIGHT = 0.5
"""A byte that crosses the bus counts as this share of its time on top, even if that is hidden."""


class _Stay(NamedTuple):
    """A tensor lies in a `storage`, from the byte `start` to `end`, while some `plans` run."""

    storage: Storage
    start: int
    end: int
    plans: Sequence[Plan]


def keep_on_device(network: Network) -> None:
    segments = network.segments() if network.machine.joins_routines else []
    residencies = [_Residency(network, each) for each in segments]
    turns = [(each, plan) for each in residencies for plan in each.affected()]
    for residency, plan in network.tracked("keeping tensors on the device", turns):
        residency.settle(plan)
    for each in residencies:
        each.finish()


class _Residency:
    def __init__(self, network: Network, segment: Sequence[Plan]) -> None:
        self._network, self._machine, self._segment = network, network.machine, segment
        self._before = {plan: plan.compiled for plan in segment}
        moved = sum(_traffic(each.compiled) for each in segment)
        busy = sum(each.compiled.statements.bus_cycles for each in segment)
        self._byte_cycles = float(f"{_BUS_WEIGHT * busy / moved:.1g}")
        """It is rounded, so that equal layers share their searches with those of other segments."""
        self._tried: dict[tuple[Plan, str], Compiled | None] = {}
        self._stays: dict[rt.Value, _Stay] = {}
        self._live: dict[Plan, list[rt.Value]] = {plan: [] for plan in segment}
        places = {plan: number for number, plan in enumerate(segment)}
        lives = {}
        for plan in segment:
            readers = network.readers.get(plan.target, [])
            # A copy could not tell its input from its result.
            is_inside = readers and all(each in places and each.nodes for each in readers)
            if is_inside and not (plan.piece or network.is_read_by_host(plan.target)):
                lives[plan.target] = segment[
                    places[plan] : max(map(places.__getitem__, readers)) + 1
                ]
        # A tensor that is soon read saves as much as any other, and is in the way for least long.
        for tensor in sorted(lives, key=lambda each: len(lives[each])):
            self._place(tensor, lives[tensor])

    def affected(self) -> list[Plan]:
        return [plan for plan in self._segment if self._live[plan]]

    def _place(self, tensor: rt.Value, plans: Sequence[Plan]) -> None:
        """Give a tensor the highest addresses that are free for all of its life, if any are."""
        memory, storage = self._memory_for(tensor), next(self._storages(tensor), None)
        if memory is None or storage is None:
            return
        nbytes, whole = (
            storage.size * tensor.dtype.itemsize,
            self._machine.isa.memories[memory].nbytes,
        )
        others = [self._stays[each] for plan in plans for each in self._live[plan]]
        others = [each for each in others if each.storage.memory == memory]
        step = math.lcm(self._machine.alignment_in(memory), tensor.dtype.itemsize)
        for end in sorted({whole, *(each.start for each in others)}, reverse=True):
            start = (end - nbytes) // step * step
            is_free = not any(each.start < start + nbytes and start < each.end for each in others)
            if is_free and start >= _LEAST_ROOM * whole:
                storage = storage._replace(start=start // tensor.dtype.itemsize, memory=memory)
                self._stays[tensor] = _Stay(storage, start, start + nbytes, plans)
                for plan in plans:
                    self._live[plan].append(tensor)
                return

    def _views(self, tensor: rt.Value) -> Iterator[tuple[Compiled, Tensor]]:
        """The tensor as each of its readers sees it."""
        for compiled in (self._before[each] for each in self._network.readers[tensor]):
            own = compiled.tiling.blocking.layer.tensors.values()
            yield from ((compiled, e) for e in own if self._network.tensor_of(e.value) is tensor)

    def _memory_for(self, tensor: rt.Value) -> str | None:
        """A memory that a tensor passes through as it is, on its way out and each way back in."""
        result = self._before[self._network.writers[tensor][0]].tiling.blocking.flow.result
        found = {e.place for task in result.tasks for e in task.sources if e.term is result.term}
        for compiled, view in self._views(tensor):
            buffers = compiled.tiling.blocking.flow.buffers
            found &= {e.place for e in buffers if e.original and e.original.tensor == view}
        memories = (e.memory for e in found if e.dtype == tensor.dtype and e.memory != HOST)
        return min(memories, default=None)

    def _storages(self, tensor: rt.Value) -> Iterator[Storage]:
        """The storages to try. Most instructions want the elements of a tile to lie together.

        So a plain tensor first goes into blocks along its last axis.
        """
        writer = self._before[self._network.writers[tensor][0]]
        blocking, storage = writer.tiling.blocking, writer.result.storage
        result = blocking.layer.result
        # The writer must write the pads too, since they may be read.
        if not storage or storage.size != math.prod(
            blocking.counts[e] * blocking.blocks[e] for e in result.axes
        ):
            return
        views = [_last_axis(*each) for each in ((writer, result), *self._views(tensor))]
        lengths, side = [length for length, _ in views], array_side(self._machine)[0]
        length = min((each for each in lengths if each > min(lengths)), default=lengths[0])
        block = side if side > 1 and length % side == 0 else math.gcd(length, views[0][1])
        block = min(lengths) if min(lengths) < length else block
        if storage == Storage.plain(tensor.size) and 1 < block < length and length % block == 0:
            rows = tensor.size // length
            among = Digit(block, length, length // block, rows * block)
            yield Storage.of(
                [Digit(1, block, block, 1), among, Digit(length, tensor.size, rows, block)]
            )
        yield storage

    def settle(self, plan: Plan) -> None:
        """While a plan does worse than at first, change a stay during it if that helps."""
        while (loss := self._cost(plan) - self._cost_of(self._before[plan])) > 0:
            live = sorted(self._live[plan], key=lambda each: -len(self._stays[each].plans))
            around = {each for tensor in live for each in self._stays[tensor].plans}
            if loss < _SMALL_LOSS * sum(self._before[each].cycles for each in around):
                return
            own = [each for each in live if each in (plan.target, *self._network.inputs_of(plan))]
            changes = [*((e, self._unblocked(e)) for e in own), *((e, None) for e in live)]
            change = next((each for each in changes if self._helps(*each)), None)
            if change is None and loss < math.inf:
                return
            self._change(*change or (live[0], None))

    def _unblocked(self, tensor: rt.Value) -> _Stay:
        stay = self._stays[tensor]
        *_, last = self._storages(tensor)
        return stay._replace(storage=stay.storage._replace(digits=last.digits))

    def _change(self, tensor: rt.Value, stay: _Stay | None) -> None:
        if stay is None:
            for plan in self._stays.pop(tensor).plans:
                self._live[plan].remove(tensor)
        else:
            for plan in () if tensor in self._stays else stay.plans:
                self._live[plan].append(tensor)
            self._stays[tensor] = stay

    def _helps(self, tensor: rt.Value, stay: _Stay | None) -> bool:
        """Whether a change saves. A plan that is impossible counts as ten times its first cost."""
        old, costs = self._stays[tensor], []
        for each in (stay, old):
            self._change(tensor, each)
            costs.append(
                sum(min(self._cost(e), 10 * self._cost_of(self._before[e])) for e in old.plans)
            )
        return costs[0] < costs[1]

    def _cost(self, plan: Plan) -> float:
        compiled = self._compiled(plan)
        return math.inf if compiled is None else self._cost_of(compiled)

    def _cost_of(self, compiled: Compiled) -> float:
        return compiled.cycles + self._byte_cycles * _traffic(compiled)

    def _compiled(self, plan: Plan) -> Compiled | None:
        """A plan with the present stays, unless it is impossible or needs more of the host."""
        before, stays = self._before[plan], {e: self._stays[e] for e in self._live[plan]}
        if not stays:
            return before
        rooms = {e.storage.memory: e.start for e in sorted(stays.values(), key=lambda e: -e.start)}
        storages = dict(before.surroundings.storages)
        storages |= {
            e: stays[own].storage for e in storages if (own := self._network.tensor_of(e)) in stays
        }
        result = stays[plan.target].storage if plan.target in stays else before.surroundings.result
        wanted = Surroundings(storages, result, rooms, self._byte_cycles)
        if (key := (plan, repr(wanted))) not in self._tried:
            try:
                found = plan.compiler.compiled(wanted, like=before, is_quick=True)
                self._tried[key] = found if _on_host(found) <= _on_host(before) else None
            except Unsupported:
                self._tried[key] = None
        return self._tried[key]

    def finish(self) -> None:
        # A later change may have made an earlier plan impossible.
        while failed := [each for each in self._segment if self._compiled(each) is None]:
            self.settle(failed[0])
        for plan in self._segment:
            plan.compiled = self._compiled(plan) or plan.compiled
        self._network.storages |= {tensor: stay.storage for tensor, stay in self._stays.items()}


def _traffic(compiled: Compiled) -> int:
    return compiled.emitted.activation_bytes + compiled.emitted.constant_bytes


def _on_host(compiled: Compiled) -> set[tuple[rt.Value | None, Storage | None]]:
    pairs = [*compiled.inputs, (None, compiled.result)]
    return {(key, e.storage) for key, e in pairs if not e.storage or e.storage.memory == HOST}


def _last_axis(compiled: Compiled, tensor: Tensor) -> tuple[int, int]:
    """The length of the last dimension of a tensor, and how much of it a tile has."""
    last = next((each for each in reversed(tensor.dimensions) if each.size > 1), None)
    if last is None or not last.is_plain:
        return (last.size, last.size) if last else (1, 1)
    axis = last.factors[0][0]
    tile = compiled.statements.schedule.sizes[axis] * compiled.tiling.blocking.blocks[axis]
    return last.size, min(tile, last.size)
