"""The choices that a spec makes for the compiler."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import nodegen_runtime as rt


class Pin(NamedTuple):
    """Choices for the nodes whose op or name matches a `pattern`, as a spec's `pins` gives them.

    `tile` has the size of the tiles along some axes, and `slots` the most that a buffer may have.
    `relay` says whether the host may lay tensors out anew. The compiler does `without` the
    instructions of these names. `host` says which side runs the nodes, whatever that costs. None
    leaves a choice open.
    """

    pattern: str
    tile: Mapping[str, int] | None = None
    slots: int | None = None
    relay: bool | None = None
    without: Sequence[str] | None = None
    host: bool | None = None


def pin_for(pins: Sequence[Pin], nodes: Iterable[rt.Node]) -> Pin:
    """The choices of all pins that match any of some nodes. Later ones win."""
    names = [name for node in nodes for name in (node.kind, *rt.origins(node))] if pins else []
    found = Pin("")
    for pin in pins:
        if any(name == pin.pattern or fnmatchcase(name, pin.pattern) for name in names):
            found = found._replace(**{key: e for key, e in pin._asdict().items() if e is not None})
    return found
