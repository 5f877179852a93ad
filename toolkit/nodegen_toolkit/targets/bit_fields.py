"""Bit fields, and the formats that they make up."""

import operator
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.tensor import Array

FieldValue: TypeAlias = int | float | str
_FLOAT_CODES = {32: "<f", 64: "<d"}


class BitField(NamedTuple):
    """A field of an instruction. Each of its `pieces` is a first bit and a width, low bits first.

    `type` is "unsigned", "signed" or "float". An integer's value is its bits times `scale`, plus
    `offset`. If there are `cases`, the bits count them and the value is one of those names.
    """

    name: str
    pieces: tuple[tuple[int, int], ...]
    type: str = "unsigned"
    scale: int = 1
    offset: int = 0
    cases: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return sum(width for _, width in self.pieces)

    @property
    def mask(self) -> int:
        """An integer with ones in the field's bits."""
        return self.placed(-1)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer field."""
        least = -(1 << (self.width - 1)) if self.type == "signed" else 0
        greatest = least + (1 << self.width) - 1
        return least * self.scale + self.offset, greatest * self.scale + self.offset

    def placed(self, bits: int) -> int:
        """An instruction with the low `bits` in this field, and zeros elsewhere."""
        word = 0
        for low, width in self.pieces:
            word, bits = word | bits % (1 << width) << low, bits >> width
        return word

    def read(self, word: int) -> FieldValue:
        """The field's value in the instruction `word`. Raises ValueError for an unknown case."""
        bits = 0
        for low, width in reversed(self.pieces):
            bits = bits << width | (word >> low) % (1 << width)
        if self.cases:
            if bits >= len(self.cases):
                raise ValueError(f"the field {self.name!r} has no case number {bits}")
            return self.cases[bits]
        if self.type == "float":
            raw = bits.to_bytes(self.width // 8, "little")
            return float(struct.unpack(_FLOAT_CODES[self.width], raw)[0])
        if self.type == "signed" and bits >> (self.width - 1):
            bits -= 1 << self.width
        return bits * self.scale + self.offset

    def column(self, words: Sequence[Array]) -> Array:
        """The field in many instructions, given each 64 bits of them as an array of uint64.

        It has floats as float64, and integers and the numbers of cases as int64.
        """
        parts, below = [], 0
        for low, width in self.pieces:
            chunk, shift = divmod(low if width else 0, 64)
            piece = words[chunk] >> shift
            if shift + width > 64:
                piece |= words[chunk + 1] << 64 - shift
            piece &= (1 << width) - 1
            parts.append(piece << below if below else piece)
            below += width
        bits = reduce(operator.or_, parts)
        if self.type == "float":
            with np.errstate(invalid="ignore"):
                return bits.astype(f"u{below // 8}").view(f"f{below // 8}").astype(np.float64)
        values = bits.view(np.int64)
        if self.type == "signed":
            values = values << (64 - below) >> (64 - below)
        return values * self.scale + self.offset if self.scale > 1 or self.offset else values

    def bits_of(self, value: Any) -> int:
        """The bits of `value`, shifted to their place. Raises ValueError if it does not fit."""
        if self.cases:
            if value not in self.cases:
                raise self._misfit(value, f"one of {', '.join(self.cases)}")
            return self.placed(self.cases.index(value))
        if self.type == "float":
            try:
                raw = struct.pack(_FLOAT_CODES[self.width], value)
            except (OverflowError, struct.error):
                raise self._misfit(value, f"a float of {self.width} bits") from None
            return self.placed(int.from_bytes(raw, "little"))
        number, (low, high) = operator.index(value), self.limits
        bits, rest = divmod(number - self.offset, self.scale)
        if rest or not low <= number <= high:
            steps = f" in steps of {self.scale}" if self.scale > 1 else ""
            raise self._misfit(value, f"{low} to {high}{steps}")
        return self.placed(bits)

    def column_bits(self, values: Array) -> Array:
        """The bits of many values as uint64, unshifted. Cases are given by their numbers."""
        if self.type == "float":
            return (
                values.astype(f"f{self.width // 8}").view(f"u{self.width // 8}").astype(np.uint64)
            )
        (low, high), values = self.limits, values.astype(np.int64)
        bits, rests = np.divmod(values - self.offset, self.scale)
        is_wrong = (rests != 0) | (values < low) | (values > min(high, (1 << 63) - 1))
        if is_wrong.any():
            self._replace(cases=()).bits_of(int(values[is_wrong][0]))
        unsigned: Array = bits.view(np.uint64)
        return unsigned

    def _misfit(self, value: object, allowed: str) -> ValueError:
        return ValueError(f"{value} does not fit the field {self.name!r}, which holds {allowed}")


class Format:
    """A layout of instructions that are `bits` long.

    `nbytes` is that length in bytes, and `fields` has each `BitField` by its name. `gaps` has ones
    in the bits that mean nothing.
    """

    def __init__(self, name: str, bits: int, fields: Iterable[BitField], gaps: int = 0) -> None:
        self.name, self.gaps = name, gaps
        self.nbytes = bits // 8
        self.fields: Mapping[str, BitField] = {field.name: field for field in fields}

    def pack(self, values: Mapping[str, Any]) -> int:
        """An instruction as an integer, with `values` in their fields and zeros elsewhere."""
        return sum(self.fields[name].bits_of(value) for name, value in values.items())

    def pack_columns(self, values: Mapping[str, Any], count: int, fixed: int = 0) -> Array:
        """The bytes of `count` instructions, as a row for each, with the bits of `fixed` in all.

        Each of `values` is a number, or an array with one for each instruction.
        """
        chunks = -(-self.nbytes // 8)
        words = np.tile(np.frombuffer(fixed.to_bytes(8 * chunks, "little"), "<u8"), (count, 1))
        for name, given in values.items():
            bits = self.fields[name].column_bits(np.atleast_1d(given))
            for low, width in (each for each in self.fields[name].pieces if each[1]):
                piece, (chunk, shift) = bits & np.uint64((1 << width) - 1), divmod(low, 64)
                words[:, chunk] |= piece << shift
                if shift + width > 64:
                    words[:, chunk + 1] |= piece >> 64 - shift
                bits = bits >> min(width, 63)
        return words.view(np.uint8)[:, : self.nbytes]
