"""Decodes all the instructions of some code at once, into arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.bit_fields import FieldValue
from nodegen_toolkit.targets.encodings import Encoding
from nodegen_toolkit.targets.errors import StreamError

MOST_INSTRUCTIONS, MOST_CODE_BYTES = 1 << 24, 1 << 28
_WINDOW = 1 << 16
"""Opcodes are matched at this many places at a time."""
_UNKNOWN = -1


class Decoded(NamedTuple):
    """An instruction that `InstructionSet.decode` has read. `str` gives its kind and its fields."""

    number: int
    """Its place among the instructions, counted from 0."""
    offset: int
    """The byte at which it starts."""
    encoding: Encoding
    fields: Mapping[str, FieldValue]
    """The value of each field that its encoding uses."""

    @property
    def kind(self) -> str:
        """The name of the instruction in the specs."""
        return self.encoding.instruction.kind

    def __str__(self) -> str:
        shown = [name for name in self.fields if name not in self.encoding.opcode]
        return " ".join([self.kind, *(f"{name}={self.fields[name]}" for name in shown)])


class Batch:
    """All the instructions of one `encoding` in a stream, whose places there are `numbers`."""

    def __init__(self, encoding: Encoding, numbers: Array, words: Sequence[Array]) -> None:
        self.encoding, self.numbers, self.words = encoding, numbers, words
        self._columns: dict[str, Array] = {}

    def column(self, field: str) -> Array:
        """The value of a field in each of the instructions."""
        if field not in self._columns:
            self._columns[field] = self.encoding.format.fields[field].column(self.words)
        return self._columns[field]


class Stream:
    """The instructions of some code, up to the first that is not valid.

    `kinds` has the place in `encodings` of each, and `offsets` the byte at which it starts.
    `allowed_bits` has, for each encoding, the bits that an instruction may have set.
    """

    def __init__(self, code: bytes, encodings: list[Encoding], allowed_bits: list[int]) -> None:
        self.code, self.encodings = bytes(code), encodings
        self._lengths = np.array([each.format.nbytes for each in encodings] or [1])
        padded = self.code + bytes(int(self._lengths.max()) + 8)
        self._bits_from = np.ndarray((len(padded) - 7,), "<u8", padded, 0, (1,))
        self._problem: StreamError | None = None
        self.kinds, self.offsets = self._split()
        self._count = len(self.kinds)
        self.batches: dict[int, Batch] = {}
        """The instructions of each kind that there are any of."""
        for kind in np.flatnonzero(np.bincount(self.kinds)).tolist():
            self.batches[kind] = self._batch(kind)
            self._check(self.batches[kind], allowed_bits[kind])
        if self._count and self.offsets[-1] + self._lengths[self.kinds[-1]] > len(code):
            left, needed = len(code) - self.offsets[-1], self._lengths[self.kinds[-1]]
            self._refuse(len(self.kinds) - 1, f"the stream ends after {left} of its {needed} bytes")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Decoded]:
        return map(self.decoded, range(self._count))

    def word(self, number: int) -> bytes:
        offset = int(self.offsets[number])
        return self.code[offset : offset + self.encodings[self.kinds[number]].format.nbytes]

    def decoded(self, number: int) -> Decoded:
        encoding = self.encodings[self.kinds[number]]
        word = int.from_bytes(self.word(number), "little")
        fields = {field.name: field.read(word) for field in encoding.fields}
        return Decoded(number, int(self.offsets[number]), encoding, fields)

    def describe(self, number: int) -> str:
        kind = self.encodings[self.kinds[number]].instruction.kind
        return f"instruction {number} at byte {self.offsets[number]} ({kind})"

    def error(self, number: int, problem: object) -> StreamError:
        """An error that says where an instruction is, and then `problem`."""
        return StreamError(f"{self.describe(number)}: {problem}")

    def require_valid(self) -> None:
        """Raise StreamError unless all of the code is valid instructions."""
        if self._problem is not None:
            raise self._problem

    def _refuse(self, number: int, problem: object) -> None:
        if number <= self._count:
            self._count, self._problem = number, self.error(number, problem)

    def _split(self) -> tuple[Array, Array]:
        """The kind and the offset of each instruction, up to one whose opcode is unknown."""
        step, at, count = math.gcd(*self._lengths.tolist()), 0, 0
        kinds, offsets = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
        while at < len(self.code) and self._problem is None:
            places = np.arange(at, min(at + _WINDOW * step, len(self.code)), step)
            found = self._kinds_at(places, step)
            if self._lengths.max() > step:
                starts = _chained(self._lengths[found] // step)
                places, found = places[starts], found[starts]
            at = int(places[-1] + self._lengths[found[-1]])
            valid = int(found.argmin()) if found.min() == _UNKNOWN else len(found)
            kinds.append(found[:valid])
            offsets.append(places[:valid])
            count += valid
            if count > MOST_INSTRUCTIONS:
                raise StreamError(
                    f"the code is past the limit of {MOST_INSTRUCTIONS:,} instructions"
                )
            if valid < len(found):
                shown = self.code[places[valid] :][: min(self._lengths.max(), 16)].hex(" ")
                where = f"instruction {count} at byte {places[valid]}"
                self._problem = StreamError(f"{where}: no opcode matches the bytes {shown}")
        return np.concatenate(kinds), np.concatenate(offsets)

    def _kinds_at(self, places: Array, step: int) -> Array:
        """Which instruction would start at each of some places, which are `step` bytes apart."""
        kinds = np.full(len(places), _UNKNOWN, np.int32)
        masked: dict[tuple[int, int], Array] = {}
        for kind, encoding in enumerate(self.encodings):
            matches = np.ones(len(places), bool)
            for chunk, (mask, bits) in enumerate(chunks_of(encoding.mask, encoding.pattern)):
                if mask and (chunk, mask) not in masked:
                    words = self._bits_from[places[0] + 8 * chunk :: step][: len(places)]
                    masked[chunk, mask] = words & np.uint64(mask)
                if mask:
                    matches &= masked[chunk, mask] == np.uint64(bits)
            kinds[matches] = kind
        return kinds

    def _batch(self, kind: int) -> Batch:
        encoding, numbers = self.encodings[kind], np.flatnonzero(self.kinds == kind)
        offsets, chunks = self.offsets[numbers], range(0, encoding.format.nbytes, 8)
        return Batch(encoding, numbers, [self._bits_from[offsets + each] for each in chunks])

    def _check(self, batch: Batch, allowed: int) -> None:
        """Refuse the first instruction with a stray bit, and the first with an unknown case."""
        forbidden = (1 << 8 * batch.encoding.format.nbytes) - 1 & ~allowed
        for words, (mask,) in zip(batch.words, chunks_of(forbidden), strict=False):
            if mask and (stray := words & np.uint64(mask)).any():
                number = int(batch.numbers[np.flatnonzero(stray)[0]])
                bit = (int.from_bytes(self.word(number), "little") & forbidden).bit_length() - 1
                self._refuse(number, f"bit {bit} is set, but no field has it")
        for field in batch.encoding.fields:
            if field.cases and (is_unknown := batch.column(field.name) >= len(field.cases)).any():
                row = int(is_unknown.argmax())
                problem = f"has no case number {batch.column(field.name)[row]}"
                self._refuse(int(batch.numbers[row]), f"the field {field.name!r} {problem}")


def chunks_of(mask: int, *others: int) -> Iterator[list[int]]:
    """Each 64 bits of some integers, as far as the first has any ones."""
    for low in range(0, mask.bit_length(), 64):
        yield [(each >> low) % (1 << 64) for each in (mask, *others)]


def _chained(lengths: Array) -> list[int]:
    """The places at which instructions start, given the length of one that starts at any place."""
    steps, starts, at = lengths.tolist(), [], 0
    while at < len(steps):
        starts.append(at)
        at += steps[at]
    return starts
