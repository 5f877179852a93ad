"""A routine is the code of some layers before it is linked: commands without setters or tokens.

It is plain data, and lies in a constant of the graph as JSON. So a compiled program can be printed,
read and pickled as any other.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.layer_reports import LayerReport

CONSTANTS = 0
"""The first region of the host's memory. The routine's results follow, and then its tensors."""


class Address(NamedTuple):
    """A symbol has the address of an `operand` added to its value, and then counts in a `unit`.

    It must stay within `limits`. If there is a `modulus`, it holds just what is left of the bytes
    after dividing by that.
    """

    operand: int
    unit: int
    limits: tuple[float, float]
    modulus: int = 0


class Batch(NamedTuple):
    """The commands of one `kind` in a template, which stand at these `places` in it.

    `values` has each field and register: a number, a list with one for each command, or None for a
    register that may hold anything. `addresses` says which of them are addresses.
    """

    kind: str
    places: list[int]
    values: dict[str, Any]
    addresses: dict[str, Address]


class Operand(NamedTuple):
    """An `address` in a memory with that name, or in the region of the host with that number.

    On the device, the commands touch at most the bytes from `start` up to `end`.
    """

    region: str | int
    address: int
    start: int = 0
    end: int = 0


class Call(NamedTuple):
    """Runs the commands of a `template` on some operands, of which it writes the first.

    It belongs to the `layer` at that place, and `what` says what it moves, if it moves anything.
    """

    template: int
    operands: list[Operand]
    layer: int
    what: str


class Routine(NamedTuple):
    templates: list[list[Batch]]
    calls: list[Call]
    layers: list[LayerReport]

    def as_array(self) -> Array:
        return np.frombuffer(json.dumps(self, separators=(",", ":")).encode(), np.uint8)

    @staticmethod
    def from_array(array: Array) -> Routine:
        templates, calls, layers = json.loads(array.tobytes())
        return Routine(
            [[Batch(*each) for each in template] for template in templates],
            [Call(n, [Operand(*e) for e in operands], *more) for n, operands, *more in calls],
            [LayerReport(*each) for each in layers],
        )
