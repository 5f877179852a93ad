"""Bit fields, and the formats that they make up."""

import operator
import struct
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

FieldValue: TypeAlias = int | float | str
_FLOAT_CODES = {32: "<f", 64: "<d"}


class BitField(NamedTuple):
    """A field of an instruction, which has the `width` bits from bit `low` on.

    `type` is "unsigned", "signed" or "float". An integer's value is its bits times `scale`, plus
    `offset`. If there are `cases`, the bits count them and the value is one of those names.
    """

    name: str
    low: int
    width: int
    type: str = "unsigned"
    scale: int = 1
    offset: int = 0
    cases: tuple[str, ...] = ()

    @property
    def mask(self) -> int:
        """An integer with ones in the field's bits."""
        return ((1 << self.width) - 1) << self.low

    def read(self, word: int) -> FieldValue:
        """The field's value in the instruction `word`. Raises ValueError for an unknown case."""
        bits = (word & self.mask) >> self.low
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

    def bits_of(self, value: Any) -> int:
        """The bits of `value`, shifted to their place. Raises ValueError if it does not fit."""
        if self.cases:
            if value not in self.cases:
                raise self._misfit(value, f"one of {', '.join(self.cases)}")
            return self.cases.index(value) << self.low
        if self.type == "float":
            try:
                raw = struct.pack(_FLOAT_CODES[self.width], value)
            except OverflowError:
                raise self._misfit(value, f"a float of {self.width} bits") from None
            return int.from_bytes(raw, "little") << self.low
        bits, rest = divmod(operator.index(value) - self.offset, self.scale)
        least = -(1 << (self.width - 1)) if self.type == "signed" else 0
        greatest = least + (1 << self.width) - 1
        if rest or not least <= bits <= greatest:
            low, high = (each * self.scale + self.offset for each in (least, greatest))
            steps = f" in steps of {self.scale}" if self.scale > 1 else ""
            raise self._misfit(value, f"{low} to {high}{steps}")
        return (bits << self.low) & self.mask

    def _misfit(self, value: object, allowed: str) -> ValueError:
        return ValueError(f"{value} does not fit the field {self.name!r}, which holds {allowed}")


class Format:
    """A layout of instructions that are `bits` long.

    `nbytes` is that length in bytes, and `fields` has each `BitField` by its name.
    """

    def __init__(self, name: str, bits: int, fields: Iterable[BitField]) -> None:
        self.name = name
        self.nbytes = bits // 8
        self.fields: Mapping[str, BitField] = {field.name: field for field in fields}

    def pack(self, values: Mapping[str, Any]) -> int:
        """An instruction as an integer, with `values` in their fields and zeros elsewhere."""
        return sum(self.fields[name].bits_of(value) for name, value in values.items())
