"""What the derived compiler tells of each layer that it has compiled."""

from collections.abc import Sequence
from typing import NamedTuple

_NAMES_SHOWN = 3


class LayerReport(NamedTuple):
    """A layer on the device, which computes the nodes with these `names`.

    `op` is the kind of its main node, and `summary` has its tiles and slots. The `unit` at that
    place among the device's does its main work, of which `multipliers` multiply-adds fit a cycle.
    It moves `activation_bytes` and `constant_bytes` between the host and the device. It would move
    `least_bytes` if each element crossed just once, with no pads.
    """

    names: Sequence[str]
    op: str
    summary: str
    unit: int
    multiply_adds: int
    multipliers: int
    activation_bytes: int
    constant_bytes: int
    least_bytes: int


def short_name(names: Sequence[str]) -> str:
    """The first few names of some nodes, on one line."""
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return " ".join(f"{', '.join(names[:_NAMES_SHOWN])}{more}".split())
