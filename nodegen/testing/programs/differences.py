"""Compares what another way of running a program leaves in the memories with the simulator's."""

from collections.abc import Mapping

import numpy as np

from nodegen.testing.compare import differing, tolerance
from nodegen.testing.programs.drawing import Program
from nodegen.testing.programs.trace import UNWRITTEN, Trace, computed
from nodegen_runtime.tensor import FLOAT, Array
from nodegen_toolkit.targets import InstructionSet
from nodegen_toolkit.targets.encodings import HOST

_BYTES_SHOWN = 16


def difference(
    isa: InstructionSet, program: Program, found: Mapping[str, Array], who: str
) -> str | None:
    """Words for the first bytes that differ in some memories by more than rounding, if any do."""
    for memory, data in found.items():
        expected = program.memories[memory]
        if np.array_equal(data, expected):
            continue
        if len(wrong := np.flatnonzero(_unexplained(isa, program, memory, data))):
            shown = slice(wrong[0], min(wrong[0] + _BYTES_SHOWN, wrong[-1] + 1))
            return (
                f"{who} differs in {len(wrong)} of the bytes of {memory}, from byte {wrong[0]} on\n"
                f"  expected: {expected[shown].tobytes().hex(' ')}\n"
                f"  found:    {data[shown].tobytes().hex(' ')}"
            )
    return None


def _unexplained(isa: InstructionSet, program: Program, memory: str, data: Array) -> Array:
    """Marks the bytes that differ, but for scratch and for computed floats that are near enough."""
    trace, expected = Trace(isa, program.instructions, program.image), program.memories[memory]
    with np.errstate(all="ignore"):
        for _ in trace.steps:
            trace.advance()
    origins = trace.origins[memory]
    is_wrong: Array = (data != expected) & ((origins != UNWRITTEN) | (memory != HOST))
    targets = {each.term.dtype for step in trace.steps for each in step.accesses if each.writes}
    for dtype in (each for each in targets if each in FLOAT):
        pattern = computed(dtype)
        starts = np.flatnonzero(origins[: len(origins) - len(pattern) + 1] == pattern[0])
        places = starts[:, None] + np.arange(len(pattern))
        places = places[(origins[places] == pattern).all(axis=1)]
        ours, theirs = expected[places].view(dtype), data[places].view(dtype)
        is_far = differing(theirs, ours, tolerance(ours), unit=trace.largest)[:, 0]
        # A part of a float tells nothing, since rounding may change any of its bytes.
        is_float = np.isin(origins, pattern)
        is_float[places[is_far]] = False
        is_wrong &= ~is_float
    return is_wrong
