"""The part of the model that describes a device: its state, its units, what instructions do."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from nodegen.diagnostics import Location
from nodegen.encoding_model import FormatDef
from nodegen.formula.expr import Expr

HOST = "host"
ELEMENT_BYTES = {
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8},
    **dict.fromkeys(["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"], 1),
}
"""The element types that a device's memories and registers can hold, and their sizes."""


@dataclass(frozen=True)
class EntryType:
    """A small tensor, or a row of a table. That is one unsigned integer, or else its bytes."""

    dtype: str
    shape: tuple[int, ...] = ()
    format: FormatDef | None = None

    @property
    def nbytes(self) -> int:
        return ELEMENT_BYTES[self.dtype] * math.prod(self.shape)

    def __str__(self) -> str:
        if self.format:
            return self.format.name
        return f"{self.dtype}{list(self.shape) or ''}"


@dataclass(frozen=True)
class MemoryDef:
    """A memory of a device. Its addresses count bytes, or entries if it has an `entry`.

    `energies` has the picojoules for a byte that the spec states, by their keys.
    """

    name: str
    at: Location
    doc: str
    nbytes: int
    alignment: int
    entry: EntryType | None = None
    energies: Mapping[str, float] = field(default_factory=dict, hash=False)

    @property
    def depth(self) -> int:
        """How many addresses it has."""
        return self.nbytes // self.entry.nbytes if self.entry else self.nbytes


@dataclass(frozen=True)
class RegisterDef:
    """A register, or an array of `length` of them."""

    name: str
    at: Location
    doc: str
    dtype: str
    length: int | None


@dataclass(frozen=True)
class TokenField:
    """The field by which a unit's instructions send a token to another unit, or wait for one."""

    name: str
    at: Location


@dataclass(frozen=True, kw_only=True)
class UnitDef:
    """A unit. `signals` and `awaits` are by the other unit's name. A `queue` of 0 is endless."""

    name: str
    at: Location
    doc: str
    signals: Mapping[str, TokenField]
    awaits: Mapping[str, TokenField]
    queue: int
    latency: int
    bus: str | None

    @property
    def token_fields(self) -> dict[str, str]:
        """What each of its token fields does, in words."""
        sent = {each.name: f"sends a token to `{unit}`" for unit, each in self.signals.items()}
        taken = {each.name: f"waits for a token of `{unit}`" for unit, each in self.awaits.items()}
        return sent | taken


@dataclass(frozen=True)
class DeviceDef:
    """A backend that needs no Python class. Each segment `ends_with` that instruction, if any.

    `costs` has those that the spec states, by their names in `targets.Costs`. `host_energies` has
    those under `host`, by their keys.
    """

    name: str
    at: Location
    ends_with: str | None
    costs: Mapping[str, float]
    host_energies: Mapping[str, float]
    area: float | None

    def energies(self, memories: Iterable[MemoryDef]) -> dict[str, object]:
        """Those that are stated for the host and some memories, by their names in `Energies`."""
        stated = {HOST: self.host_energies} | {each.name: each.energies for each in memories}
        found: dict[str, object] = {
            name: {memory: own[key] for memory, own in stated.items() if key in own}
            for name, key in (("reads", "read_energy"), ("writes", "write_energy"))
        }
        found["host_cycle"] = self.host_energies.get("cycle_energy")
        return {name: each for name, each in found.items() if each}


@dataclass(frozen=True)
class PinDef:
    """The `choices` that a spec makes for the compiler, for the nodes that match a `pattern`."""

    pattern: str
    choices: Mapping[str, object]


@dataclass(frozen=True)
class HostAddress:
    """A field that holds an address in the host's memory, in steps of `step` bytes.

    In the IR it counts from the start of the buffer that is given as the `operand`.
    """

    field: str
    operand: str
    step: int
    is_written: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class MeaningDef:
    """What an instruction does, in terms of its fields.

    `statements` are calls of primitives, in the order in which they take effect. `text` is the same
    for a reader, as lines of Python.
    """

    unit: str | None
    statements: tuple[Expr, ...]
    host_addresses: tuple[HostAddress, ...]
    text: tuple[str, ...]
