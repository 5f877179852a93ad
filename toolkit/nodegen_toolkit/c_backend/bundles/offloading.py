"""What a bundle asks of an accelerator. `targets` has the one implementation."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeAlias, runtime_checkable

import nodegen_runtime as rt
from nodegen_toolkit.c_backend.bundles.statements import Statements
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile

Launches: TypeAlias = Mapping[rt.Instruction, Callable[[Statements], None] | None]
"""Each instruction of a device. The first of a segment has what writes the C for all of that."""


class Device(Protocol):
    """An accelerator's share of one bundle. `backend` compiles for it and for the host."""

    backend: rt.Backend

    def launches(self, ir: rt.IRFunction) -> Launches:
        """Encode the segments of a function, and place its buffers in the device's memory."""

    def finish(self, name: str, *, is_plain: bool) -> "DeviceFiles":
        """Call once all functions are there."""


class DeviceFiles(NamedTuple):
    """The `texts` of a device's files by their names, and what the bundle's header says of it.

    The device shares `nbytes` with the host. They start at a multiple of `alignment`, which is at
    most `farthest`. `refusals` say what its C model cannot run.
    """

    texts: Mapping[str, str]
    nbytes: int
    alignment: int
    farthest: int
    refusals: list[str]


@runtime_checkable
class Offloading(Protocol):
    """A backend that gives a part of the work to a device."""

    def _in_bundle(self, host: rt.Backend, weights: WeightsFile) -> Device: ...
