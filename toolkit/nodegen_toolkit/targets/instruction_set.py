"""A device's instruction set: its encoder, decoder and disassembler."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import nodegen_runtime as rt
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.ir.memory import uses_device_memory
from nodegen_toolkit.targets.bit_fields import FieldValue
from nodegen_toolkit.targets.encodings import HOST, Encoding
from nodegen_toolkit.targets.errors import EncodingError, StreamError


class Timing(NamedTuple):
    """The `unit` that runs a kind of instruction, and a function from one to its `cycles`."""

    unit: str
    cycles: Callable[[Any], float]


class Decoded(NamedTuple):
    """An instruction that `InstructionSet.decode` has read. `str` gives its line of a listing."""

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

    def error(self, problem: object) -> StreamError:
        """An error that says where this instruction is, and then `problem`."""
        where = f"instruction {self.number} at byte {self.offset}"
        return StreamError(f"{where} ({self.kind}): {problem}")

    def __str__(self) -> str:
        shown = [name for name in self.fields if name not in self.encoding.opcode]
        return " ".join([self.kind, *(f"{name}={self.fields[name]}" for name in shown)])


class InstructionSet:
    """The encoder and the decoder of a device. A generated pack has its own as `isa.ISA`.

    `opset` is the pack's op set, and `units` has the names of the device's units. `timings` and
    `encodings` are kept by instruction class, and `memories` by name. `transfers` are the classes
    that take the place of copies between memories.
    """

    def __init__(
        self,
        opset: rt.OpSet,
        units: Sequence[str],
        timings: Mapping[type[rt.Instruction], Timing],
        transfers: Sequence[type[rt.Instruction]],
        encodings: Iterable[Encoding],
    ) -> None:
        self.opset, self.units, self.timings, self.transfers = opset, units, timings, transfers
        self.encodings = {encoding.instruction: encoding for encoding in encodings}
        self.memories = {memory.name: memory for each in opset.lineage for memory in each.memories}
        self._opcodes = [
            (each, _mask(each, each.opcode), each.format.pack(each.opcode))
            for each in self.encodings.values()
        ]

    def runs(self, inst: rt.Instruction) -> bool:
        """Whether `inst` is the device's work: it has a unit or an encoding, or uses a memory."""
        is_described = type(inst) in self.timings or type(inst) in self.encodings
        return is_described or uses_device_memory(inst)

    def encode(self, inst: rt.Instruction, addresses: Sequence[int]) -> bytes:
        """The bytes of `inst`, given the address of each operand in its memory.

        Raises `EncodingError` if it has no encoding, or if a value does not fit its field.
        """
        encoding = self.encodings.get(type(inst))
        if encoding is None:
            raise EncodingError(f"{self._why_no_encoding(inst)}\n  in {inst}")
        if len(addresses) != len(inst.operands):
            counts = f"{len(inst.operands)} operands, but {len(addresses)} addresses are given"
            raise EncodingError(f"{inst.kind} has {counts}")
        try:
            word = encoding.format.pack(encoding.values_of(inst, addresses))
        except FORMULA_ERRORS as error:
            raise EncodingError(f"{inst.kind}: {error}\n  in {inst}") from None
        return word.to_bytes(encoding.format.nbytes, "little")

    def _why_no_encoding(self, inst: rt.Instruction) -> str:
        if not isinstance(inst, rt.CopyInst):
            return f"{inst.kind} has no `encoding` in the instruction set of {self.opset.name}"
        route = f"from {inst.src.memory or HOST} to {inst.dest.memory or HOST}"
        if transfer := transfers_by_route([self]).get((inst.src.memory, inst.dest.memory)):
            return (
                f"{transfer.kind} copies {route}, but only for a backend that extends Accelerator"
            )
        return f"no instruction with `transfer: true` copies {route}"

    def decode(self, code: bytes) -> Iterator[Decoded]:
        """Yield each instruction of `code`. Raises `StreamError` at the first that is not valid."""
        longest = max((each.format.nbytes for each in self.encodings.values()), default=1)
        number = offset = 0
        while offset < len(code):
            head = code[offset : offset + longest]
            word = int.from_bytes(head, "little")
            encoding = next((e for e, mask, bits in self._opcodes if word & mask == bits), None)
            if encoding is None:
                where = f"instruction {number} at byte {offset}"
                raise StreamError(f"{where}: no opcode matches the bytes {head[:16].hex(' ')}")
            yield _read(Decoded(number, offset, encoding, {}), head[: encoding.format.nbytes])
            number, offset = number + 1, offset + encoding.format.nbytes

    def disassemble(self, code: bytes) -> str:
        """A listing of `code`, with each instruction's hexadecimal byte offset and its fields."""
        return "".join(f"{each.offset:08x}  {each}\n" for each in self.decode(code))


def _mask(encoding: Encoding, names: Iterable[str]) -> int:
    return sum(encoding.format.fields[name].mask for name in names)


def _read(blank: Decoded, raw: bytes) -> Decoded:
    encoding, word = blank.encoding, int.from_bytes(raw, "little")
    if len(raw) < encoding.format.nbytes:
        raise blank.error(f"the stream ends after {len(raw)} of its {encoding.format.nbytes} bytes")
    if stray := word & ~sum(field.mask for field in encoding.fields):
        raise blank.error(f"bit {stray.bit_length() - 1} is set, but no field has it")
    try:
        return blank._replace(fields={field.name: field.read(word) for field in encoding.fields})
    except ValueError as error:
        raise blank.error(error) from None


def transfers_by_route(
    sets: Sequence[InstructionSet],
) -> dict[tuple[str | None, str | None], type[rt.Instruction]]:
    """The transfer from one memory to another, where None is the host's. Earlier sets win."""
    return {
        (src, dest): cls
        for isa in reversed(sets)
        for cls in isa.transfers
        for dest in cls.operand_fields[0].memories
        for src in cls.operand_fields[1].memories
    }


def instruction_sets(subject: rt.Function | rt.IRFunction) -> list[InstructionSet]:
    """The instruction sets of the attached packs, each before those that it extends."""
    modules = [f"{name}.isa" for name in reversed(subject.opsets)]
    return [import_module(module).ISA for module in modules if find_spec(module)]


def instruction_set_of(ir: rt.IRFunction) -> InstructionSet:
    """The instruction set that describes the most of the IR's kinds of instruction."""
    kinds = {type(inst) for inst in ir.body}
    found = instruction_sets(ir)
    if not found:
        raise rt.CompileError("no instruction of the program's packs has a `unit` or an `encoding`")
    return max(found, key=lambda isa: len(kinds & {*isa.timings, *isa.encodings}))
