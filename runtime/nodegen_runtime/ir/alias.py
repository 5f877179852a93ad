"""The one alias analysis: every buffer is a byte range of a root, a weight or an activation."""

from collections.abc import Iterable
from typing import NamedTuple

from nodegen_runtime.ir.instruction import Buffer, Instruction, View
from nodegen_runtime.sizes.holders import same

NEVER = 1 << 60
"""A position after that of any instruction."""


def root_of(buffer: Buffer) -> Buffer:
    """The weight or activation that a buffer is, or is a view of."""
    while type(buffer) is View:
        buffer = buffer.base
    return buffer


def resolve(buffer: Buffer) -> tuple[Buffer, int]:
    """The root of a buffer, and the byte of the root at which it starts."""
    offset = 0
    while type(buffer) is View:
        offset += buffer.offset
        buffer = buffer.base
    return buffer, offset


class ByteRange(NamedTuple):
    """A range of the bytes of a weight or an activation."""

    root: Buffer
    """The weight or activation. It is never a view."""
    start: int
    """The first byte of the range."""
    end: int
    """The byte just past the range."""

    def overlaps(self, other: "ByteRange") -> bool:
        """Whether the two ranges have a byte in common."""
        return self.root is other.root and max(self.start, other.start) < min(self.end, other.end)


def byte_range(buffer: Buffer) -> ByteRange:
    """Where a buffer lies, through any views: its `root`, and its `start` and `end` in bytes."""
    root, start = resolve(buffer)
    return ByteRange(root, start, start + buffer.nbytes)


def identical(a: Buffer, b: Buffer) -> bool:
    """Whether two buffers are the same elements in the same shape."""
    return a is b or (same(a.type, b.type) and same(resolve(a), resolve(b)))


def is_whole(buffer: Buffer) -> bool:
    """Whether a buffer covers all the bytes of its root."""
    return type(buffer) is not View or same(buffer.nbytes, root_of(buffer).nbytes)


class Life:
    """A live range: the positions of a root's first and last access, and of such writes."""

    __slots__ = ("first", "first_write", "last", "last_write")

    def __init__(self, first: int) -> None:
        self.first = self.last = first
        self.first_write, self.last_write = NEVER, -1

    def absorb(self, other: "Life") -> None:
        """Grow to cover another live range too."""
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.first_write = min(self.first_write, other.first_write)
        self.last_write = max(self.last_write, other.last_write)


def lives(instructions: Iterable[Instruction]) -> dict[Buffer, Life]:
    """Liveness analysis: the live range of each root in a list of working instructions."""
    found: dict[Buffer, Life] = {}
    for position, inst in enumerate(instructions):
        specs = inst.operand_specs
        for index, buffer in enumerate(inst.buffers):
            while type(buffer) is View:
                buffer = buffer.base
            life = found.get(buffer)
            if life is None:
                life = found[buffer] = Life(position)
            life.last = position
            if index < len(specs) and specs[index].writes:
                if life.last_write < 0:
                    life.first_write = position
                life.last_write = position
    return found
