"""A device's instruction set: its encoder, decoder, assembler and disassembler."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import nodegen_runtime as rt
from nodegen_device_ops import RoutineInst
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.forking import cached_property
from nodegen_runtime.ir.memory import uses_device_memory
from nodegen_toolkit.targets.bit_fields import Format
from nodegen_toolkit.targets.costs import Costs
from nodegen_toolkit.targets.encodings import HOST, Encoding
from nodegen_toolkit.targets.energies import Energies
from nodegen_toolkit.targets.errors import EncodingError
from nodegen_toolkit.targets.listings import code_of, listing_of
from nodegen_toolkit.targets.meanings import Meaning
from nodegen_toolkit.targets.pins import Pin
from nodegen_toolkit.targets.stream import Decoded, Stream
from nodegen_toolkit.targets.tracing import Formulas, Register, traced


class Timing(NamedTuple):
    """The `unit` that runs a kind of instruction, and a function from one to its `cycles`."""

    unit: str
    cycles: Callable[[Any], float]


class Unit(NamedTuple):
    """A part of the device that runs its instructions in order.

    `signals` and `awaits` have the field for each other unit's tokens. The unit holds `queue`
    unfinished instructions, or any number if that is 0. One finishes `latency` cycles after it has
    freed the unit. Of the units with one `bus`, one at a time reads or writes the host's memory.
    """

    name: str
    signals: Mapping[str, str] = {}
    awaits: Mapping[str, str] = {}
    queue: int = 0
    latency: int = 0
    bus: str | None = None


class Device(NamedTuple):
    """What the specs of a `device` add to an instruction set.

    `entry_bytes` has the size of an entry for each memory of entries. `formulas` has the unit and
    the generated function of each class that is described by its fields. Each segment `ends_with`
    an instruction of that class, if there is one. `name` is that of the backend. `costs` is None
    if the spec states none, and so is its `area` in square millimetres.
    """

    name: str
    registers: Mapping[str, Register]
    entry_bytes: Mapping[str, int]
    formats: Mapping[str, Format]
    formulas: Mapping[type[rt.Instruction], tuple[str | None, Formulas]]
    ends_with: type[rt.Instruction] | None = None
    pins: Sequence[Pin] = ()
    costs: Costs | None = None
    energies: Energies = Energies()
    area: float | None = None


class InstructionSet:
    """The encoder and the decoder of a device. A generated pack has its own as `isa.ISA`.

    `opset` is the pack's op set, and `units` has the device's units. `timings` and
    `encodings` are kept by instruction class, and `memories` by name. `transfers` are the classes
    that take the place of copies between memories. `device` is None for a pack without that key.
    """

    def __init__(
        self,
        opset: rt.OpSet,
        units: Sequence[Unit],
        timings: Mapping[type[rt.Instruction], Timing],
        transfers: Sequence[type[rt.Instruction]],
        encodings: Iterable[Encoding],
        device: Device | None = None,
    ) -> None:
        self.opset, self.units, self.timings, self.transfers = opset, units, timings, transfers
        self.encodings = {encoding.instruction: encoding for encoding in encodings}
        self.memories = {memory.name: memory for each in opset.lineage for memory in each.memories}
        self.device = device

    @cached_property
    def meanings(self) -> Mapping[type[rt.Instruction], Meaning]:
        """What each instruction that is described by its fields does, as terms."""
        device = self.device
        if device is None:
            return {}
        return {
            cls: traced(formulas, self.encodings[cls], device.registers, device.formats)
            for cls, (_, formulas) in device.formulas.items()
        }

    def has_meaning(self, cls: type[rt.Instruction]) -> bool:
        """Whether a class of instructions is described by its fields, and has no kernel."""
        return self.device is not None and cls in self.device.formulas

    def unit_number(self, cls: type[rt.Instruction]) -> int:
        """The place in `units` of the one that runs a class, or else the number of units."""
        name = self.timings[cls].unit if cls in self.timings else None
        if self.device and cls in self.device.formulas:
            name = self.device.formulas[cls][0]
        return [*(unit.name for unit in self.units), None].index(name)

    def bus_number(self, cls: type[rt.Instruction]) -> int | None:
        """The place in `units` of the first unit on the bus that a class takes, if it takes one."""
        buses = [*(unit.bus for unit in self.units), None]
        bus, meaning = buses[self.unit_number(cls)], self.meanings.get(cls)
        if bus is None:
            return None
        if meaning is None:
            reaches_host = any(None in each.memories for each in cls.operand_fields)
        else:
            reaches_host = any(meaning.memory_of(load) == HOST for _, load, _ in meaning.accesses())
        return buses.index(bus) if reaches_host else None

    def runs(self, inst: rt.Instruction) -> bool:
        """Whether `inst` is the device's work: it has a unit or an encoding, or uses a memory."""
        if isinstance(inst, RoutineInst):
            return self.device is not None and inst.device == self.device.name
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
        stream = self.stream(code)
        yield from stream
        stream.require_valid()

    def stream(self, code: bytes) -> Stream:
        """All the instructions of `code` as arrays, with no object for each."""
        return Stream(code, list(self.encodings.values()), self._allowed_bits)

    @cached_property
    def _allowed_bits(self) -> list[int]:
        """For each encoding, the bits that may be set. Some are ignored, if it has a meaning."""
        return [
            (
                sum(field.mask for field in each.format.fields.values()) | each.format.gaps
                if self.has_meaning(cls)
                else sum(field.mask for field in each.fields)
            )
            for cls, each in self.encodings.items()
        ]

    def disassemble(self, code: bytes) -> str:
        """A listing of `code`, with each instruction's hexadecimal byte offset and its fields."""
        return "".join(listing_of(self.stream(code)))

    def assemble(self, listing: str | Iterable[str], *, path: str = "<listing>") -> bytes:
        """The code of a listing, which is a text or its lines. It undoes `disassemble`.

        A field that is left out has bits of 0. Raises `text.ParseError`, which names `path`.
        """
        lines = io.StringIO(listing, newline=None) if isinstance(listing, str) else listing
        allowed_bits = dict(zip(self.encodings.values(), self._allowed_bits, strict=True))
        return code_of(lines, path, allowed_bits)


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


def instruction_sets_in(packages: Iterable[str]) -> list[InstructionSet]:
    """The instruction sets of those generated packages that have one."""
    modules = [f"{name}.isa" for name in packages]
    return [import_module(module).ISA for module in modules if find_spec(module)]


def instruction_sets(subject: rt.Function | rt.IRFunction) -> list[InstructionSet]:
    """The instruction sets of the attached packs, each before those that it extends."""
    return instruction_sets_in(reversed(subject.opsets))


def instruction_set_of(ir: rt.IRFunction, *callees: rt.IRFunction) -> InstructionSet:
    """The instruction set that describes the most kinds of instruction in some functions."""
    samples = {type(inst): inst for each in (ir, *callees) for inst in each.body}.values()
    found = instruction_sets(ir)
    if not found:
        raise rt.CompileError("no instruction of the program's packs has a `unit` or an `encoding`")
    return max(found, key=lambda isa: sum(map(isa.runs, samples)))
