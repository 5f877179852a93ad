"""The fields of some code that hold addresses on the host, and so move with its memory."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.bit_fields import BitField
from nodegen_toolkit.targets.encodings import Encoding, Placed
from nodegen_toolkit.targets.errors import EncodingError

FARTHEST = 1 << 62
"""No memory starts at a higher address."""


class Relocation(NamedTuple):
    """The instructions at some byte `offsets` have a `field` whose value counts `step` bytes.

    Their addresses still fit if the host's memory moves up by as many bytes as there is `room`.
    """

    field: BitField
    step: int
    offsets: Array
    room: int


def relocations_of(
    placed: Sequence[Placed], encodings: Mapping[type[rt.Instruction], Encoding]
) -> list[Relocation]:
    """The relocations in the code of some instructions."""
    found = defaultdict[tuple[BitField, int], list[tuple[int, int]]](list)
    offset = 0
    for inst, addresses in placed:
        encoding = encodings[type(inst)]
        values = encoding.values_of(inst, addresses)
        for name, step in dict(_host_fields(inst, encoding)).items():
            found[encoding.format.fields[name], step].append((offset, int(values[name])))
        offset += encoding.format.nbytes
    relocations = []
    for (field, step), pairs in found.items():
        offsets, held = zip(*pairs, strict=True)
        room = (field.limits[1] - max(held)) * step
        relocations.append(Relocation(field, step, np.array(offsets), room))
    return relocations


def _host_fields(inst: rt.Instruction, encoding: Encoding) -> Iterator[tuple[str, int]]:
    """The name and the step of each field that has the address of a buffer on the host."""
    for name, operand, step in encoding.host_addresses:
        if operand in inst.operand_names:
            yield name, step
    for coding, buffer in zip(encoding.operands, inst.operands, strict=False):
        if buffer.memory is None:
            if not isinstance(coding.address, str):
                problem = "has a fixed address on the host, so its code cannot be moved"
                raise EncodingError(f"{inst.kind} {problem}\n  in {inst}")
            yield coding.address, 1
