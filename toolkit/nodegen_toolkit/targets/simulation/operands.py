"""Checks, times and runs instructions by their operands."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.opsets.kernels import bind_kernel
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.encodings import HOST, Placed
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.simulation.schedule import MOST_CYCLES
from nodegen_toolkit.targets.simulation.shadows import Shadows
from nodegen_toolkit.targets.stream import Decoded, Stream


def checked(decoded: Decoded, memories: Mapping[str, Array]) -> Placed:
    """The instruction that some fields describe. Raises one of FORMULA_ERRORS if it cannot run."""
    placed = decoded.encoding.build(decoded.fields)
    placed.inst.check()
    placed.inst.check_for_backend()
    for name, (memory, start, end) in zip(placed.inst.operand_names, placed.spans(), strict=True):
        size = len(memories[memory])
        if start < 0 or end > size:
            where = f"takes the bytes {start} to {end} of {memory}, which has {size}"
            raise ValueError(f"the operand {name!r} {where}")
    if clash := _overlap(placed):
        raise ValueError(f"the operand {clash[0]!r} overwrites {clash[1]!r}")
    return placed


def _overlap(placed: Placed) -> tuple[str, str] | None:
    """A written operand and another that shares its bytes, unless `in_place` allows that."""
    inst, spans = placed.inst, list(placed.spans())
    for written, (memory, start, end) in enumerate(spans):
        if not inst.operand_specs[written].writes:
            continue
        for other, span in enumerate(spans):
            is_reused = span == spans[written] and inst.is_in_place(written, other)
            do_overlap = span[0] == memory and max(start, span[1]) < min(end, span[2])
            if other != written and do_overlap and not is_reused:
                return inst.operand_names[written], inst.operand_names[other]
    return None


def cycles_of(isa: InstructionSet, inst: rt.Instruction) -> int:
    """How long an instruction keeps its unit busy. Raises RunError if its formula fails."""
    timing = isa.timings.get(type(inst))
    try:
        cycles = math.ceil(timing.cycles(inst)) if timing else 0
    except FORMULA_ERRORS as error:
        raise rt.RunError(f"the `cycles` of {inst.kind} fail: {error}\n  in {inst}") from error
    if not 0 <= cycles <= MOST_CYCLES:
        raise rt.RunError(f"the `cycles` of {inst.kind} are not from 0 to 2**40\n  in {inst}")
    return cycles


def note_operands(shadows: Shadows, number: int, placed: Placed) -> None:
    """Note all that an instruction touches. Raises RunError if it reads what was never written."""
    touches = []
    for operand, (memory, start, end) in zip(
        placed.inst.operand_specs, placed.spans(), strict=True
    ):
        shadow = shadows.memories[memory]
        cells = shadow.cells(start, end)
        # An `inout` operand may skip bytes, as a strided store does.
        if operand.kind == "in" and shadow.filled is not None and not shadow.filled[cells].all():
            address = shadow.address(cells.start + int(shadow.filled[cells].argmin()))
            raise rt.RunError(f"it reads byte {address} of {memory}, which was never written")
        if operand.writes:
            shadow.is_scratch[cells] = operand.kind == "scratch"
        kinds = [False] * operand.reads + [True] * operand.writes
        touches += [(memory, cells, writes) for writes in kinds]
    for memory, cells, writes in touches:
        shadows.wait(number, memory, cells, writes=writes)
    for memory, cells, writes in touches:
        shadows.mark(number, memory, cells, writes=writes)


def require_within_buffers(stream: Stream, shadows: Shadows, placed: Sequence[Placed]) -> None:
    """Raise StreamError if an instruction has written to the host outside its own buffers."""
    limits = np.tile([0, np.iinfo(np.int64).max], (len(placed), 1))
    for number, each in enumerate(placed):
        pairs = zip(each.inst.operand_specs, each.spans(), strict=True)
        if spans := [span[1:] for operand, span in pairs if operand.writes and span[0] == HOST]:
            limits[number] = min(spans)[0], max(end for _, end in spans)
    host = shadows.memories[HOST]
    for (unit, writes), latest in host.latest.items():
        cells = np.flatnonzero(latest) if writes and host.footprint.grain else latest[:0]
        numbers = shadows.queues.members[unit][latest[cells] - 1]
        addresses, (starts, ends) = cells * host.footprint.grain, limits[numbers].T
        is_outside = (addresses < starts) | (addresses + host.footprint.grain > ends)
        if is_outside.any():
            number = int(numbers[is_outside].min())
            raise stream.error(number, f"it writes outside its buffer\n  in {placed[number].inst}")


def run_kernel(
    placed: Placed, kernel: Callable[..., object] | None, memories: Mapping[str, Array]
) -> None:
    """Run a backend's kernel, or else the instruction's own. Raises RunError if it fails."""
    inst = placed.inst
    if inst.is_no_op:
        return
    arrays = [
        np.ndarray(buffer.shape, buffer.dtype, memories[memory], start)
        for buffer, (memory, start, _) in zip(inst.operands, placed.spans(), strict=True)
    ]
    try:
        (inst.bind(arrays) if kernel is None else bind_kernel(inst, kernel, arrays))()
    except Exception as error:
        # The shapes may not be those that the kernel gets from the IR.
        operands = ", ".join(f"{buffer.name}: {buffer.type}" for buffer in inst.operands)
        given = f"the encoding gives its kernel {operands}"
        raise rt.RunError(f"{type(error).__name__}: {error}\n  {given}") from error
