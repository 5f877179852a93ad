"""Plans where each activation lives, in the host's arena or a device's memory."""

from bisect import bisect_left, insort
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.errors import CompileError
from nodegen_runtime.ir.alias import resolve
from nodegen_runtime.ir.function import IRFunction, find_memory
from nodegen_runtime.ir.instruction import Buffer
from nodegen_runtime.ir.memory import AllocActivationInst, DeallocActivationInst, Memory
from nodegen_runtime.operation import describe_origins
from nodegen_runtime.sizes.holders import at_most
from nodegen_runtime.sizes.size import Size

ALIGNMENT = 64
MAX_BYTES = 1 << 40
_SEARCH_BUDGET = 6000
"""How many blocks the search may place in all. Larger programs keep the one-sweep plan."""
_LISTED = 20
Capacities: TypeAlias = Mapping[str, int]
"""How many bytes to set aside for each number of bytes that varies, by its `key`."""


class Block(NamedTuple):
    """An activation, its aligned size, and the numbers of its alloc and dealloc."""

    buffer: Buffer
    size: int
    start: int
    end: int


class ArenaPlan(NamedTuple):
    """Where the activations lie in the host's arena, or in one memory of a device."""

    size: int
    """How many bytes the plan needs."""
    peak: int
    """The most bytes that are live at once. No plan can be smaller."""
    blocks: list[Block]
    """For each activation, its aligned size and the positions of its alloc and dealloc."""
    offsets: dict[Buffer, int]
    """The byte at which each activation starts."""

    def offset_of(self, buffer: Buffer) -> int | None:
        """The byte at which an activation or a view starts, or None if it lies elsewhere."""
        root, start = resolve(buffer)
        return self.offsets[root] + start if root in self.offsets else None


def plan_memories(
    ir: IRFunction, capacities: Capacities | None = None
) -> dict[str | None, ArenaPlan]:
    """The plans of the host's arena and of each memory that the IR uses."""
    used = {inst.operands[0].memory: None for inst in ir if type(inst) is AllocActivationInst}
    return {memory: plan_arena(ir, memory, capacities) for memory in {None: None, **used}}


def plan_arena(
    ir: IRFunction, memory: str | None = None, capacities: Capacities | None = None
) -> ArenaPlan:
    """Place each activation of the host's arena, or of the device's `memory` with that name.

    The same IR always gets the same plan. Raises CompileError if the memory overflows.

    There is room for each Dim to reach its `max`, or else its example. Only a running program
    passes `capacities`, to say how much space to reserve for each buffer whose size varies.
    """
    if memory is not None:
        return _plan_within(ir, find_memory(ir, memory), capacities)
    blocks, peak = _blocks(ir, None, ALIGNMENT, capacities)
    size, offsets = _plan(blocks, enough=peak * (1.5 if capacities else 1.01))
    return ArenaPlan(size, peak, blocks, offsets)


def _plan_within(ir: IRFunction, memory: Memory, capacities: Capacities | None) -> ArenaPlan:
    """Plan a device's memory, or raise CompileError if it overflows.

    Wherever the memory is empty a new plan begins, so that each search has few blocks to place.
    """
    blocks, peak = _blocks(ir, memory.name, memory.alignment, capacities)
    size, offsets = 0, {}
    for group in _overlapping(blocks):
        needed, placed = _plan(group, enough=max(memory.nbytes, peak))
        if needed > memory.nbytes:
            raise _overflow(ir, memory, group, needed)
        size = max(size, needed)
        offsets.update(placed)
    return ArenaPlan(size, peak, blocks, offsets)


def _overlapping(blocks: list[Block]) -> list[list[Block]]:
    groups: list[list[Block]] = []
    end = -1
    for block in sorted(blocks, key=lambda block: block.start):
        if block.start > end:
            groups.append([])
        groups[-1].append(block)
        end = max(end, block.end)
    return groups


def _overflow(ir: IRFunction, memory: Memory, blocks: list[Block], needed: int) -> CompileError:
    """The error for a memory that is too small. It lists what is live at the fullest moment."""
    changes = {b.start: b.size for b in blocks} | {b.end: -b.size for b in blocks}
    numbers = sorted(changes)
    peak, fullest = max(zip(accumulate(changes[n] for n in numbers), numbers, strict=True))
    live = sorted((b for b in blocks if b.start <= fullest < b.end), key=lambda b: -b.size)
    problem = f"{peak} are live at once"
    if peak <= memory.nbytes:
        problem += f", which with the gaps between them take {needed}"
    lines = [f"the memory {memory.name!r} overflows: it has {memory.nbytes} bytes, but {problem}:"]
    instructions = ir.instructions
    for buffer, size, start, _ in live[:_LISTED]:
        lines.append(f"  {size:>10}  {buffer!r}{describe_origins(instructions[start])}")
    if len(live) > _LISTED:
        lines.append(f"  and {len(live) - _LISTED} more")
    return CompileError("\n".join(lines))


def _plan(blocks: list[Block], enough: float) -> tuple[int, dict[Buffer, int]]:
    """The size and the offsets of the best plan found. The search ends at a size that is enough."""
    size, offsets = _sweep(blocks)
    order = sorted(blocks, key=lambda block: -block.size)
    for _ in range(min(_SEARCH_BUDGET // max(len(blocks), 1), 40)):
        if size <= enough:
            break
        top, placed = _lowest_fit(order)
        if top < size:
            size, offsets = top, placed
        # The blocks that reach the top of this plan are placed first in the next.
        order.sort(key=lambda block: placed[block.buffer] + block.size < top)
    return size, offsets


def _blocks(
    ir: IRFunction, memory: str | None, alignment: int, capacities: Capacities | None
) -> tuple[list[Block], int]:
    blocks, starts = [], {}
    live = peak = 0
    for number, inst in enumerate(ir):
        if not inst.is_declaration or inst.operands[0].memory != memory:
            continue
        if type(inst) is AllocActivationInst:
            nbytes = inst.operands[0].nbytes
            if isinstance(nbytes, Size):
                nbytes = capacities[nbytes.key] if capacities else at_most(nbytes)
            size = -(-nbytes // alignment) * alignment
            starts[inst.operands[0]] = size, number
            live += size
            peak = max(peak, live)
            if live > MAX_BYTES:
                raise CompileError(f"{inst} takes the arena past its limit of 1 TiB")
        elif type(inst) is DeallocActivationInst:
            blocks.append(Block(inst.operands[0], *starts[inst.operands[0]], number))
            live -= blocks[-1].size
    return blocks, peak


def _sweep(blocks: list[Block]) -> tuple[int, dict[Buffer, int]]:
    """Allocate in program order, each block in the smallest gap that holds it."""
    offsets: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = []
    gap_at: dict[int, int] = {}
    gap_before: dict[int, int] = {}
    top = 0

    def take(start: int) -> int:
        size = gap_at.pop(start)
        del gap_before[start + size], gaps[bisect_left(gaps, (size, start))]
        return size

    def release(start: int, end: int) -> None:
        if start < end:
            gap_at[start], gap_before[end] = end - start, start
            insort(gaps, (end - start, start))

    events = {block.start: block for block in blocks} | {block.end: block for block in blocks}
    for number in sorted(events):
        buffer, size, born, _ = events[number]
        if not size:
            offsets[buffer] = 0
        elif number == born:
            fit = bisect_left(gaps, (size, 0))
            start = offsets[buffer] = gaps[fit][1] if fit < len(gaps) else gap_before.get(top, top)
            if start in gap_at:
                release(start + size, start + take(start))
            top = max(top, start + size)
        else:
            start, end = offsets[buffer], offsets[buffer] + size
            if end in gap_at:
                end += take(end)
            if start in gap_before:
                start = gap_before[start]
                take(start)
            release(start, end)
    return top, offsets


def _lowest_fit(blocks: list[Block]) -> tuple[int, dict[Buffer, int]]:
    """Place blocks in the given order, each as low as those that live beside it allow."""
    sizes, starts, ends = np.array([block[1:] for block in blocks], np.int64).T
    placed = np.zeros(len(blocks), np.int64)
    for i, block in enumerate(blocks):
        beside = np.flatnonzero((starts[:i] < block.end) & (ends[:i] > block.start))
        beside = beside[np.argsort(placed[beside])]
        floors = np.maximum.accumulate(np.append(0, placed[beside] + sizes[beside]))
        fits = np.append(placed[beside] - floors[:-1] >= block.size, True)
        placed[i] = floors[fits.argmax()]
    offsets = {block.buffer: int(offset) for block, offset in zip(blocks, placed, strict=True)}
    return int((placed + sizes).max()), offsets
