"""What nodes and instructions have in common: a name, members, traits and an origin."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any, ClassVar, TypeAlias

from nodegen_runtime import fields
from nodegen_runtime.errors import GraphError
from nodegen_runtime.fields import Member

Origin: TypeAlias = "str | tuple[Origin, ...]"
"""The name of a user's node, or a union of origins. Unions nest, to join in constant time."""
NO_MEMBERS: dict[str, Any] = {}
"""The members of every op that has none. Nothing changes a table of members in place."""
_SHOWN_ORIGINS = 4


class Operation:
    """The base of `Node` and `Instruction`."""

    __slots__ = ("_origin", "members", "name", "parent", "predicate")

    name: str
    """Its name, which is unique in its function."""
    members: dict[str, Any]
    """The value of each member by name. Change one with `set_member`."""
    parent: Any
    predicate: Any
    _origin: Origin | None
    """The user's nodes that it stands for, or None if it is one of them."""

    kind: ClassVar[str]
    """The name of its entry in the spec, such as `Relu`."""
    member_fields: ClassVar[tuple[Member[Any], ...]] = ()
    """The members that the class declares, in order."""
    default_name: ClassVar[str]
    """The name of its builder method, without any `create_`, and its own name by default."""
    only_backend: ClassVar[str | None] = None
    """The one backend that has it, or None."""
    is_canonical: ClassVar[bool] = True
    """False if it belongs to one backend."""
    has_side_effects: ClassVar[bool] = False
    """Whether it must never be removed, merged or reordered."""
    is_data_parallel: ClassVar[bool] = False
    """Whether each element that it gives depends only on the matching input elements."""
    _epilogue: ClassVar[Any] = None
    """An op's `Epilogue`, or None. A class whose ops may have one makes this a property."""
    _epilogue_members: ClassVar[Container[str]] = ()
    """The members that choose the epilogue, which kernels do not get."""
    _new_dim_fields: ClassVar[tuple[Member[Any], ...]] = ()
    """The members that name data-dependent dimensions."""
    _function_fields: ClassVar[tuple[Member[Any], ...]] = ()
    """The members that hold functions."""

    def __init_subclass__(cls) -> None:
        members = cls.member_fields = fields.collect(cls, Member, cls.member_fields)
        cls.is_canonical = cls.only_backend is None
        cls._new_dim_fields = tuple(m for m in members if m.type.name in ("new_dim", "new_dims"))
        cls._function_fields = tuple(m for m in members if m.type.name == "function")

    def _converted(self, given: dict[str, Any]) -> dict[str, Any]:
        """Members in their stored form. Raises GraphError if one is missing, unknown or wrong."""
        names = [field.name for field in self.member_fields]
        if given.keys() != set(names):
            raise GraphError(f"{self.kind}: expected the members {names}, found {list(given)}")
        members = {}
        for field in self.member_fields:
            try:
                members[field.name] = field.type.convert(given[field.name])
            except GraphError as error:
                raise GraphError(f"{self.kind}: member {field.name!r}: {error}") from None
        return members

    def _repr_suffix(self) -> str:
        """The predicate and the origins, as in ` if %go from a, b`, where there are any."""
        text = "" if self.predicate is None else f" if %{self.predicate.name}"
        return text + describe_origins(self)


def origin_of(subject: Operation) -> Origin:
    """The origin to hand on to whatever is built in the place of a node or an instruction."""
    return subject._origin or subject.name


def origins(subject: Operation) -> tuple[str, ...]:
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


def set_origins(subject: Operation, names: Iterable[str]) -> None:
    """Say which of the user's nodes, by their `names`, a node or an instruction stands for."""
    subject._origin = names if isinstance(names, str) else tuple(names)


def describe_origins(subject: Operation) -> str:
    """` from a, b` for the end of a message, or nothing if its own name says it all."""
    names = origins(subject)
    if names == (subject.name,):
        return ""
    more = f" and {len(names) - _SHOWN_ORIGINS} more" if len(names) > _SHOWN_ORIGINS else ""
    return f" from {', '.join(names[:_SHOWN_ORIGINS])}{more}"
