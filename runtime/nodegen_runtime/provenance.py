"""Origins: which of the user's nodes a node or an instruction came from."""

from collections.abc import Iterable
from typing import Protocol, TypeAlias

Origin: TypeAlias = "str | tuple[Origin, ...]"
"""A name, or a union of origins. Unions nest, so that joining two takes constant time."""
_SHOWN = 4


class HasOrigin(Protocol):
    """A node or an instruction. Without an origin, it is the user's own."""

    name: str
    _origin: "Origin | None"


def origin_of(subject: HasOrigin) -> Origin:
    return subject._origin or subject.name


def origins(subject: HasOrigin) -> tuple[str, ...]:
    """The names of the user's nodes that a node or an instruction came from.

    A node that the user built gives its own name. A fused one gives those of all that it took in.
    """
    names: dict[str, None] = {}
    opened: set[int] = set()
    stack = [origin_of(subject)]
    while stack:
        origin = stack.pop()
        if isinstance(origin, str):
            names[origin] = None
        elif id(origin) not in opened:
            opened.add(id(origin))
            stack += reversed(origin)
    return tuple(names)


def set_origins(subject: HasOrigin, names: Iterable[str]) -> None:
    """Say which of the user's nodes, by their `names`, a node or an instruction stands for."""
    subject._origin = names if isinstance(names, str) else tuple(names)


def describe_origins(subject: HasOrigin) -> str:
    """` from a, b` for the end of a message, or nothing if its own name says it all."""
    names = origins(subject)
    if names == (subject.name,):
        return ""
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return f" from {', '.join(names[:_SHOWN])}{more}"
