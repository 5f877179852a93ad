"""The fields that a node or instruction class declares. Everything generic derives from them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar, overload

from nodegen_runtime.errors import GraphError, SignatureError
from nodegen_runtime.members import MemberType

T = TypeVar("T")
F = TypeVar("F", bound="Field[Any]")
Groups: TypeAlias = tuple[int, ...] | None
"""How many entries of a flat list each field has. None means one each."""


class Field(Generic[T]):
    """An input, a result, an operand or a member that an op's class declares.

    Read on a node or an instruction, it gives the value. Read on the class, it gives the field.
    """

    name = ""
    """The field's name in the spec."""
    index = 0
    """Its position among the class's fields of the same kind."""
    variadic = False
    """Whether it holds a list."""
    optional = False
    """Whether it may be absent."""

    if not TYPE_CHECKING:

        def __class_getitem__(cls, item):
            # Generated code writes `Input[Value](...)` a thousand times, for type checkers alone.
            return cls

    def read(self, owner: Any) -> Any:
        """The value that this field has on a node or an instruction."""
        raise NotImplementedError

    @overload
    def __get__(self, owner: None, cls: type) -> Self: ...
    @overload
    def __get__(self, owner: object, cls: type) -> T: ...
    def __get__(self, owner: object, cls: type) -> Any:
        return self if owner is None else self.read(owner)

    def pick(self, flat: Sequence[Any], groups: Groups) -> Any:
        """This field's share of a flat list: an entry, None, or a tuple if it is variadic.

        `groups` says how many entries of the list each field has.
        """
        if groups is None:
            return flat[self.index]
        start, count = sum(groups[: self.index]), groups[self.index]
        if self.variadic:
            return tuple(flat[start : start + count])
        return flat[start] if count else None


class Member(Field[T]):
    """Declares a constant parameter of a node or an instruction class."""

    def __init__(self, type: MemberType[T]) -> None:
        self.type = type
        """The member's type. For an enum, `type.cases` has the names."""

    def read(self, owner: Any) -> Any:
        """The value that this member has on a node or an instruction."""
        return owner.members[self.name]


def collect(cls: type, kind: type[F], inherited: tuple[F, ...]) -> tuple[F, ...]:
    """Name and number the fields of one kind in a class body."""
    fields = list(inherited)
    for name, field in vars(cls).items():
        if isinstance(field, kind):
            field.name, field.index = name, len(fields)
            fields.append(field)
    return tuple(fields)


def is_plain(fields: Sequence[Field[Any]]) -> bool:
    """Whether each field has exactly one entry, so that a flat list needs no groups."""
    return not any(field.variadic or field.optional for field in fields)


def flatten(kind: str, fields: Sequence[Field[Any]], given: Sequence[Any]) -> tuple[Any, Groups]:
    """One entry per field, as a flat list and its groups."""
    flat: list[Any] = []
    groups = []
    for field, entry in zip(fields, given, strict=True):
        if entry is None:
            if not field.optional:
                raise SignatureError(f"{kind}: {field.name!r} is required, but is absent")
            entry = ()
        elif not field.variadic:
            entry = (entry,)
        elif type(entry) not in (list, tuple) and not hasattr(entry, "_asdict"):
            raise GraphError(f"{kind}: {field.name!r} expects a list, found {entry!r}")
        flat.extend(entry)
        groups.append(len(entry))
    return flat, None if is_plain(fields) else tuple(groups)


def grouped(fields: Sequence[Field[Any]], flat: Sequence[Any], groups: Groups) -> list[Any]:
    """One entry per field, from a flat list and its groups. It undoes `flatten`."""
    return [field.pick(flat, groups) for field in fields]


def spread(fields: Sequence[F], groups: Groups) -> Sequence[F]:
    """The field of each entry of a flat list."""
    if groups is None:
        return fields
    return [field for field, count in zip(fields, groups, strict=True) for _ in range(count)]


def labels(fields: Sequence[Field[Any]], groups: Groups) -> list[str]:
    """The name of each entry of a flat list, such as `bias` or `tensors[2]`."""
    return [
        f"{field.name}[{i}]" if field.variadic else field.name
        for field in fields
        for i in range(1 if groups is None else groups[field.index])
    ]


class Input(Field[T]):
    """Declares an input of a node class, with its signature.

    `dtype` is an element type or a type variable, and `dims` are the dimensions as a spec writes
    them. An `overwritten` input is a placeholder that the op writes to.
    """

    def __init__(
        self,
        dtype: str = "",
        *dims: str | int,
        variadic: bool = False,
        optional: bool = False,
        overwritten: bool = False,
    ) -> None:
        self.dtype, self.dims = dtype, dims
        self.variadic, self.optional, self.overwritten = variadic, optional, overwritten

    def read(self, owner: Any) -> Any:
        """The value that a node has for this input, a tuple if it is variadic, or None."""
        if owner.input_groups is None:
            return owner.inputs[self.index]
        return self.pick(owner.inputs, owner.input_groups)


class Result(Field[T]):
    """Declares a result of a node class, or a list of results if it is `variadic`.

    On a gradient node, `gradient_of` names the input that the result is the gradient of.
    """

    def __init__(
        self, *, variadic: bool = False, optional: bool = False, gradient_of: str = ""
    ) -> None:
        self.variadic, self.optional, self.gradient_of = variadic, optional, gradient_of

    def read(self, owner: Any) -> Any:
        """The value that a node has for this result, a tuple if it is variadic, or None."""
        if owner.result_groups is None:
            return owner.results[self.index]
        return self.pick(owner.results, owner.result_groups)
