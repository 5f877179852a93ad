"""Turns one kind of instruction into the values of its fields, and back."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import nodegen_runtime as rt
from nodegen_runtime.members import BOOL_MEMBER, DTYPE_MEMBER
from nodegen_runtime.tensor import Shape
from nodegen_toolkit.targets.bit_fields import FieldValue, Format

HOST = "host"
"""The name of the host's memory, among the images and in listings."""
BYTES = "bytes"
Dimension: TypeAlias = str | Callable[[Any], int]


class Placed(NamedTuple):
    """An instruction `inst`, with the `addresses` of its operands in their memories."""

    inst: rt.Instruction
    addresses: Sequence[int]

    def spans(self) -> Iterator[tuple[str, int, int]]:
        """For each operand, its memory's name, its first byte, and the byte after its last."""
        for buffer, address in zip(self.inst.operands, self.addresses, strict=True):
            yield buffer.memory or HOST, address, address + buffer.nbytes


class OperandFields(NamedTuple):
    """Which fields of an encoding describe one operand.

    `address` is the name of a field, or a fixed address. `dtype` is the name of a field or of an
    element type, or `bytes` for any buffer as its raw bytes. Each of `dims` is the name of a field,
    or a function that is given the fields as attributes and returns the size.
    """

    address: str | int
    dtype: str
    dims: Sequence[Dimension]


class HostAddress(NamedTuple):
    """A `field` with an address in the host's memory, in steps of `step` bytes.

    If an instruction is given the optional `operand`, the field counts from that buffer's start.
    """

    field: str
    operand: str
    step: int


class Encoding:
    """How the class `instruction` is put into the fields of `format`.

    `opcode` has the fixed bits of each of some fields. `operands` has the fields of each operand,
    in their order. `members` has the field of each member, or for a list the field of each of its
    numbers.
    """

    def __init__(
        self,
        instruction: type[rt.Instruction],
        format: Format,
        opcode: Mapping[str, int],
        operands: Sequence[OperandFields],
        members: Mapping[str, str | Sequence[str]],
        host_addresses: Sequence[HostAddress] = (),
    ) -> None:
        self.instruction, self.format, self.opcode = instruction, format, opcode
        self.operands, self.members, self.host_addresses = operands, members, host_addresses
        self.mask = sum(format.fields[name].mask for name in opcode)
        self.pattern = sum(format.fields[name].placed(bits) for name, bits in opcode.items())
        """What each such instruction has in the bits of `mask`."""
        self.fixed = {name: format.fields[name].read(self.pattern) for name in opcode}
        """The value of each fixed field."""
        named: set[object] = set(opcode)
        for operand in operands:
            named.update((operand.address, operand.dtype, *operand.dims))
        for names in members.values():
            named.update([names] if isinstance(names, str) else names)
        self.fields = [field for name, field in format.fields.items() if name in named]
        """The fields of the format that the instruction uses."""

    def values_of(self, inst: rt.Instruction, addresses: Sequence[int]) -> dict[str, FieldValue]:
        """The value of each field for `inst`, whose operands lie at `addresses`.

        Raises ValueError if the instruction could not be built again from the fields.
        """
        if inst.predicate is not None:
            raise ValueError("no field holds a predicate")
        values: dict[str, Any] = dict(self.fixed)
        for name, value in (*self._member_values(inst), *self._operand_values(inst, addresses)):
            if name in values and values[name] != value:
                raise ValueError(f"the field {name!r} cannot be both {values[name]} and {value}")
            values[name] = value
        starts = dict(zip(inst.operand_names, addresses, strict=True))
        for name, buffer_name, step in self.host_addresses:
            steps, rest = divmod(starts.get(buffer_name, 0), step)
            if rest:
                raise ValueError(f"the operand {buffer_name!r} must lie at a multiple of {step}")
            values[name] += steps
        pairs = zip(inst.operand_fields, self.operands, inst.operands, strict=False)
        for field, operand, buffer in pairs:
            said = self._type(operand, values)
            if said != _seen_as(operand, buffer):
                problem = f"the operand {field.name!r} is {buffer.type}"
                raise ValueError(f"{problem}, but its encoding says {said}")
        return values

    def _member_values(self, inst: rt.Instruction) -> Iterator[tuple[str, FieldValue]]:
        for member in inst.member_fields:
            names, value = self.members[member.name], inst.members[member.name]
            if isinstance(names, str):
                yield names, value.name if member.type is DTYPE_MEMBER else value
            elif len(names) == len(value):
                yield from zip(names, value, strict=True)
            else:
                problem = f"the member {member.name!r} has {len(value)} numbers"
                raise ValueError(f"{problem}, but the fields {', '.join(names)}")

    def _operand_values(
        self, inst: rt.Instruction, addresses: Sequence[int]
    ) -> Iterator[tuple[str, FieldValue]]:
        for operand, buffer, address in zip(self.operands, inst.operands, addresses, strict=False):
            if isinstance(operand.address, str):
                yield operand.address, address
            elif address != operand.address:
                raise ValueError(f"%{buffer.name} must lie at {operand.address}, not at {address}")
            if operand.dtype in self.format.fields:
                yield operand.dtype, buffer.dtype.name
            for dim, size in zip(operand.dims, _shape_as(operand, buffer), strict=False):
                if isinstance(dim, str):
                    yield dim, size

    def _type(self, operand: OperandFields, values: Mapping[str, Any]) -> rt.TensorType:
        dtype = "uint8" if operand.dtype == BYTES else values.get(operand.dtype, operand.dtype)
        fields = SimpleNamespace(**values)
        shape = [values[dim] if isinstance(dim, str) else dim(fields) for dim in operand.dims]
        return rt.TensorType(dtype, shape)

    def build(self, values: Mapping[str, Any]) -> Placed:
        """The instruction that the fields' `values` describe, and the addresses of its operands.

        The operands are new buffers, in the shapes that the encoding gives them.
        """
        buffers: list[rt.Buffer | None] = [None] * len(self.host_addresses)
        addresses = []
        for field, operand in zip(self.instruction.operand_fields, self.operands, strict=False):
            buffers.append(rt.Activation(field.name, self._type(operand, values), *field.memories))
            address = operand.address
            addresses.append(values[address] if isinstance(address, str) else address)
        members = {}
        for member in self.instruction.member_fields:
            names = self.members[member.name]
            value = values[names] if isinstance(names, str) else [values[each] for each in names]
            is_flag = member.type is BOOL_MEMBER and value in (0, 1)
            members[member.name] = bool(value) if is_flag else value
        return Placed(self.instruction(buffers, members), addresses)


def _shape_as(operand: OperandFields, buffer: rt.Buffer) -> Shape:
    """A buffer's shape in the encoding's rank. The first dimension takes in any further ones."""
    rank = len(operand.dims)
    if operand.dtype == BYTES:
        return (buffer.nbytes,)
    if rank == 0:
        return () if buffer.size == 1 else buffer.shape
    shape = (1,) * (rank - buffer.ndim) + buffer.shape
    merged = len(shape) - rank + 1
    return (math.prod(shape[:merged]), *shape[merged:])


def _seen_as(operand: OperandFields, buffer: rt.Buffer) -> rt.TensorType:
    dtype = "uint8" if operand.dtype == BYTES else buffer.dtype
    return rt.TensorType(dtype, _shape_as(operand, buffer))
