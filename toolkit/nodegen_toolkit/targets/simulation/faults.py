"""The words for an access to a memory that goes wrong, which both engines use."""

from nodegen_toolkit.targets.simulation.segment import Segment


def outside(segment: Segment, memory: str, address: int, *, writes: bool) -> str:
    place, size = _place(segment, memory, address), len(segment.memories[memory])
    has = f"{size // _entry_bytes(segment, memory)}"
    return f"it {'writes' if writes else 'reads'} {place} of {memory}, which has {has}"


def unwritten(segment: Segment, memory: str, address: int) -> str:
    return f"it reads {_place(segment, memory, address)} of {memory}, which was never written"


def _entry_bytes(segment: Segment, memory: str) -> int:
    return segment.isa.device.entry_bytes.get(memory, 1) if segment.isa.device else 1


def _place(segment: Segment, memory: str, address: int) -> str:
    is_entry = segment.isa.device and memory in segment.isa.device.entry_bytes
    return f"entry {address // _entry_bytes(segment, memory)}" if is_entry else f"byte {address}"
