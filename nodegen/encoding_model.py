"""The part of the model that says which bits an instruction has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nodegen.diagnostics import Location
from nodegen.formula.expr import Expr

BYTES = "bytes"
"""In place of an element type, it stands for any buffer as its raw bytes."""


class Piece(NamedTuple):
    """The `width` bits from bit `low` on."""

    low: int
    width: int

    @property
    def high(self) -> int:
        return self.low + self.width - 1


@dataclass(frozen=True, kw_only=True, eq=False)
class BitField:
    """A field of a format. An integer field's value is its bits times `scale`, plus `offset`.

    Its low bits are in the first of its `pieces`.
    """

    name: str
    at: Location
    bits_at: Location
    pieces: tuple[Piece, ...]
    doc: str = ""
    type: str = "unsigned"
    scale: int = 1
    offset: int = 0
    cases: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return sum(piece.width for piece in self.pieces)

    @property
    def low(self) -> int:
        return min(piece.low for piece in self.pieces)

    @property
    def high(self) -> int:
        return max(piece.high for piece in self.pieces)

    @property
    def mask(self) -> int:
        """A word with ones in the field's bits."""
        return self.placed(-1)

    def placed(self, bits: int) -> int:
        """A word with these bits in the field, and zeros elsewhere."""
        word = 0
        for low, width in self.pieces:
            word, bits = word | bits % (1 << width) << low, bits >> width
        return word

    @property
    def holds(self) -> str:
        """What kind of values it has, as a word for messages."""
        if self.cases:
            return "cases"
        return "floats" if self.type == "float" else "integers"

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer field."""
        least = -(1 << (self.width - 1)) if self.type == "signed" else 0
        greatest = least + (1 << self.width) - 1
        return least * self.scale + self.offset, greatest * self.scale + self.offset


class KnownWord(NamedTuple):
    """The bytes of an entry of `examples`, which its fields have been checked to give."""

    at: Location
    code: bytes


@dataclass(frozen=True, kw_only=True, eq=False)
class FormatDef:
    """A layout of instructions or of a table's entries. The fields are in the order of their bits.

    `gaps` has ones in the bits that `pack` skips.
    """

    name: str
    doc: str
    bits: int
    fields: Mapping[str, BitField]
    gaps: int = 0
    examples: tuple[KnownWord, ...] = ()


@dataclass(frozen=True, kw_only=True)
class OperandCoding:
    """Which fields describe an operand.

    A string is the name of a field, but `dtype` may also be an element type or `bytes`.
    """

    name: str
    signature: str
    address: str | int
    dtype: str
    dims: tuple[str | Expr, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class EncodingDef:
    """An instruction's encoding.

    `opcode` has the bits of each fixed field. `members` has each member's field, or for a list the
    field of each of its numbers.
    """

    at: Location
    format: FormatDef
    opcode: Mapping[str, int]
    operands: tuple[OperandCoding, ...]
    members: Mapping[str, str | tuple[str, ...]]
    examples: tuple[KnownWord, ...] = ()

    @property
    def mask(self) -> int:
        """An integer with ones in the bits of the opcode."""
        return sum(self.format.fields[name].mask for name in self.opcode)

    @property
    def pattern(self) -> int:
        """An instruction with its opcode, and zeros in all other bits."""
        return sum(self.format.fields[name].placed(bits) for name, bits in self.opcode.items())

    @property
    def meanings(self) -> dict[str, list[str]]:
        """For each field that the instruction uses, all that it holds, in words."""
        uses: list[tuple[object, str]] = [(name, "the opcode") for name in self.opcode]
        for each in self.operands:
            name = each.name
            uses += [(each.address, f"the address of `{name}`")]
            uses += [(each.dtype, f"`{name}.dtype`")]
            if each.dtype == BYTES:
                uses += [(each.dims[0], f"`{name}.nbytes`")]
            else:
                uses += [(dim, f"`{name}.shape[{axis}]`") for axis, dim in enumerate(each.dims)]
        for name, fields in self.members.items():
            if isinstance(fields, str):
                uses.append((fields, f"the member `{name}`"))
            else:
                uses += [(each, f"`{name}[{index}]`") for index, each in enumerate(fields)]
        found: dict[str, list[str]] = {}
        for holder, meaning in uses:
            if isinstance(holder, str) and holder in self.format.fields:
                found.setdefault(holder, []).append(meaning)
        return found
