"""What drawing needs to know of each kind of instruction, and random values for its fields."""

from collections.abc import Mapping
from functools import cache
from random import Random
from typing import Any, NamedTuple

import nodegen_runtime as rt
from nodegen.testing.programs.portability import portable
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.primitives import COMPARISONS
from nodegen_toolkit.targets import BitField, InstructionSet
from nodegen_toolkit.targets.encodings import HOST


class Kind:
    """A kind of instruction. `reads` and `writes` have the names of memories and of registers.

    `fields` has those that are free to draw: all but the fixed ones and the tokens.
    """

    def __init__(self, isa: InstructionSet, cls: type[rt.Instruction]) -> None:
        self.name, self.encoding, self.meaning = (
            cls.kind,
            isa.encodings[cls],
            portable(isa).meanings.get(cls),
        )
        self.unit = [*isa.units, None][isa.unit_number(cls)]
        self.is_end = isa.device is not None and cls is isa.device.ends_with
        tokens = [*self.unit.signals.values(), *self.unit.awaits.values()] if self.unit else []
        taken = {*self.encoding.opcode, *tokens}
        self.fields = {each.name: each for each in self.encoding.fields if each.name not in taken}
        self.terms: list[Term] = []
        if (meaning := isa.meanings.get(cls)) is None:
            uses = [(e, memory or HOST) for e in cls.operand_fields for memory in e.memories]
            self.reads = {memory for operand, memory in uses if operand.reads}
            self.writes = {memory for operand, memory in uses if operand.writes}
        else:
            accesses = [(meaning.memory_of(load), writes) for _, load, writes in meaning.accesses()]
            self.reads = {memory for memory, writes in accesses if not writes}
            self.reads |= {each.name for each in meaning.inputs if each.source == "register"}
            self.writes = {memory for memory, writes in accesses if writes}
            self.writes |= {each.register for each in meaning.settings}
            roots = [term for term, _ in meaning.requires] + [e.value for e in meaning.assignments]
            self.terms = [term for root in roots for term in root.walk()]
        compared = [
            part for each in self.terms if each.kind in COMPARISONS for part in each.arguments
        ]
        self._bounds = sorted({each.number for each in compared if type(each.number) is int})

    def random_fields(self, rng: Random, *, is_plain: bool = False) -> dict[str, Any]:
        """Mostly small values. Plain integers are as near to 0 as they can be."""
        return {
            name: nearest(field, 0) if is_plain and field.type != "float" else self.draw(name, rng)
            for name, field in self.fields.items()
        }

    def draw(self, name: str, rng: Random) -> Any:
        """A value for one field. A case is given by its number."""
        field = self.fields[name]
        if field.type == "float":
            # A short fraction gives exact products and ties, and a long one uses all the bits.
            bits = rng.choice([1, 3, 3, 20])
            fraction = rng.randint(1 << bits, 2 << bits) / (1 << bits)
            return rng.choice([1, 1, 1, -1]) * fraction * 2.0 ** rng.randint(-10, 1)
        if field.cases or field.width <= 3:
            return nearest(field, _ends(field)[0] + rng.randrange(_count(field)) * field.scale)
        if self._bounds and rng.random() < 0.08:
            return nearest(field, rng.choice(self._bounds))
        width = min(field.width, 62) - (field.type == "signed")
        (most,) = rng.choices([0, 4, 20, 1 << rng.randint(1, width), 1 << width], [2, 12, 3, 2, 1])
        sign = rng.choice([1, -1]) if field.type == "signed" else 1
        return nearest(field, sign * rng.randint(min(most, 1), most) * field.scale)


class Instruction(NamedTuple):
    """An instruction of a drawn program."""

    kind: Kind
    fields: Mapping[str, Any]

    def values(self) -> dict[str, Any]:
        """All its fields as its encoding takes them."""
        fields = self.kind.encoding.format.fields
        named = {k: fields[k].cases[v] if fields[k].cases else v for k, v in self.fields.items()}
        return {**named, **self.kind.encoding.fixed}

    def word(self) -> bytes:
        format = self.kind.encoding.format
        return format.pack(self.values()).to_bytes(format.nbytes, "little")


def _count(field: BitField) -> int:
    """How many values of an integer field are drawn. Formulas work in int64."""
    return len(field.cases) or 1 << min(field.width, 64 if field.type == "signed" else 63)


def _ends(field: BitField) -> tuple[int, int]:
    least = (-_count(field) // 2 if field.type == "signed" else 0) * field.scale + field.offset
    return least, min(least + (_count(field) - 1) * field.scale, (1 << 63) - 1)


def nearest(field: BitField, value: int) -> int:
    """The value that an integer field can hold at or below `value`, or else its least."""
    least, greatest = _ends(field)
    return least + (min(max(value, least), greatest) - least) // field.scale * field.scale


@cache
def kinds_of(isa: InstructionSet) -> list[Kind]:
    return [Kind(isa, cls) for cls in isa.encodings]
