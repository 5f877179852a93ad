"""Member types: each converts what a caller gave to one immutable form, or says what it wanted."""

import enum
import numbers
import struct
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from nodegen_runtime.errors import GraphError
from nodegen_runtime.pickling import restore
from nodegen_runtime.sizes.holders import dims_in, is_negative
from nodegen_runtime.sizes.size import Dim, Size
from nodegen_runtime.tensor import DType, Shape, TensorType, Typed, as_dtype, as_shape

T = TypeVar("T")


class MemberType(Generic[T]):
    """A member type of the spec language."""

    def __init__(
        self,
        name: str,
        convert: Callable[[Any], T],
        cases: tuple[str, ...] = (),
        custom: type | None = None,
    ) -> None:
        self.name = name
        """The type's name in a spec, such as `ints` or `enum`.

        It is `custom` for a user's class.
        """
        self.convert = convert
        """Turns what a caller gave into the immutable form that is stored, or raises GraphError."""
        self.cases = cases
        """The names of an enum's cases. Other types have none."""
        self.custom = custom
        """The user's class, or None for any other type."""


def _expect(ok: bool, expected: str, found: object) -> None:
    if not ok:
        raise GraphError(f"expected {expected}, found {found!r}")


def _bool(given: Any) -> bool:
    _expect(isinstance(given, bool | np.bool_), "True or False", given)
    return bool(given)


def _int(given: Any) -> int:
    if isinstance(given, Size):
        return given
    _expect(isinstance(given, int | np.integer) and type(given) is not bool, "an integer", given)
    _expect(-(1 << 63) <= given < 1 << 63, "an integer of 64 bits", given)
    return int(given)


def _unsigned(given: Any) -> int:
    number = _int(given)
    _expect(not is_negative(number), "an integer that is not negative", given)
    return number


def _float(given: Any) -> float:
    if isinstance(given, Size):
        return given
    _expect(type(given) is not bool and isinstance(given, numbers.Real), "a number", given)
    try:
        return float(given)
    except OverflowError:
        raise GraphError("the number is too large for a float") from None


def _float_or_long(given: Any) -> float:
    """Convert to a float, but keep a 64-bit integer that a float would round."""
    number = _float(given)
    is_long = isinstance(given, numbers.Integral) and -(1 << 63) <= int(given) < 1 << 64
    return int(given) if is_long and int(given) != number else number


def _new_dim(given: Any) -> Dim:
    _expect(isinstance(given, Dim | str), "a Dim, or a name for one", given)
    return given if isinstance(given, Dim) else Dim(given)


def _sequence(item: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    def convert(given: Any) -> tuple[T, ...]:
        is_vector = isinstance(given, np.ndarray) and given.ndim == 1
        _expect(is_vector or isinstance(given, list | tuple | range), "a list", given)
        return tuple(map(item, given))

    return convert


class PlacedDims(tuple[Dim, ...]):
    """A node's data-dependent dimensions, with the result and the axis of each.

    A node that calls functions has one wherever their result sizes differ. It stores these places,
    since at some fixed sizes the functions may happen to agree there.
    """

    places: Mapping[tuple[int, int], Dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("placed dims", tuple(self)), {"places": self.places}


def with_placed_dims(
    op: Any, members: Mapping[str, Any], results: Sequence[TensorType]
) -> dict[str, Any]:
    """The members of an op, with each list of new Dims placed where `results` have them."""
    changed = dict(members)
    for field in op._new_dim_fields:
        if isinstance(members[field.name], tuple):
            placed = changed[field.name] = PlacedDims(map(_new_dim, members[field.name]))
            names = {dim.name for dim in placed}
            placed.places = {
                (number, axis): size
                for number, result in enumerate(results)
                for axis, size in enumerate(result.shape)
                if isinstance(size, Dim) and size.name in names
            }
    return changed


def _new_dims(given: Any) -> tuple[Dim, ...]:
    return given if isinstance(given, PlacedDims) else _sequence(_new_dim)(given)


def _instance(cls: type[T]) -> Callable[[Any], T]:
    def convert(given: Any) -> T:
        _expect(isinstance(given, cls), f"a {cls.__name__}", given)
        _expect(isinstance(given, Hashable), f"a hashable {cls.__name__}", given)
        value: T = given
        return value

    return convert


BOOL_MEMBER = MemberType("bool", _bool)
"""The member type `bool`."""
INT_MEMBER = MemberType("int", _int)
"""The member type `int`: an integer of 64 bits, or a size that varies."""
UNSIGNED_MEMBER = MemberType("unsigned", _unsigned)
"""The member type `unsigned`: an `int` that is not negative."""
FLOAT_MEMBER = MemberType("float", _float_or_long)
"""The member type `float`."""
STRING_MEMBER = MemberType("string", _instance(str))
"""The member type `string`."""
DTYPE_MEMBER: MemberType[DType] = MemberType("dtype", as_dtype)
"""The member type `dtype`: an element type, stored as a NumPy dtype."""
TYPE_MEMBER = MemberType("type", _instance(TensorType))
"""The member type `type`: a `TensorType`."""
INTS_MEMBER = MemberType("ints", _sequence(_int))
"""The member type `ints`: a tuple of integers."""
UNSIGNEDS_MEMBER = MemberType("unsigneds", _sequence(_unsigned))
"""The member type `unsigneds`: a tuple of integers that are not negative."""
FLOATS_MEMBER = MemberType("floats", _sequence(_float))
"""The member type `floats`: a tuple of floats."""
DIMS_MEMBER: MemberType[Shape] = MemberType("dims", lambda v: as_shape(INTS_MEMBER.convert(v)))
"""The member type `dims`: a shape."""
NEW_DIM_MEMBER = MemberType("new_dim", _new_dim)
"""The member type `new_dim`: a `Dim` whose size the op finds when it runs."""
NEW_DIMS_MEMBER = MemberType("new_dims", _new_dims)
"""The member type `new_dims`: a tuple of such Dims."""


def new_dims(op: Any) -> list[Dim]:
    """The data-dependent dimensions whose sizes a node or an instruction finds when it runs."""
    found: list[Dim] = []
    for field in op._new_dim_fields:
        member = op.members[field.name]
        found += member if isinstance(member, tuple) else [member]
    return found


def enum_member(*cases: T) -> MemberType[T]:
    """The member type `enum`, whose value is one of the strings `cases`."""

    def convert(given: Any) -> T:
        _expect(isinstance(given, str) and given in cases, " or ".join(map(repr, cases)), given)
        return cases[cases.index(given)]

    return MemberType("enum", convert, cases=tuple(map(str, cases)))


def custom_member(cls: type[T]) -> MemberType[T]:
    """The member type whose value is a hashable instance of the user's class `cls`."""
    return MemberType("custom", _instance(cls), custom=cls)


def from_data(cls: Any, data: Any) -> Any:
    """Make an instance of a user's member class from plain data, as specs and saved files hold it.

    It calls `cls.from_data` if there is one. Otherwise `data` is the name of an enum's case, or a
    mapping of the fields of a dataclass or a named tuple.
    """
    if hasattr(cls, "from_data"):
        return cls.from_data(data)
    if issubclass(cls, enum.Enum):
        return cls[data]
    return cls(**{name: _frozen(item) for name, item in data.items()})


def _frozen(data: Any) -> Any:
    return tuple(map(_frozen, data)) if isinstance(data, list) else data


def members_key(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """A hashable key for some members' values, or for types.

    In it, floats compare by their bits, and sizes by their expressions, which leaves no guard.
    """
    return tuple([value if type(value) is int else _key(value) for value in values])


def _key(value: Any) -> Hashable:
    if type(value) is float:
        return struct.pack("d", value)
    if type(value) is TensorType:
        return value.dtype, members_key(value.shape)
    if type(value) is tuple or (isinstance(value, tuple) and dims_in(value)):
        return members_key(value)
    key: Hashable = value.key if isinstance(value, Size) else value
    return key


def types_key(values: Sequence[Typed]) -> tuple[Hashable, ...]:
    """A hashable key for the types of some values, which leaves no guard."""
    key: list[Hashable] = []
    for value in values:
        key += value.type
        for size in value.type.shape:
            if type(size) is not int:
                return members_key([each.type for each in values])
    return tuple(key)


def show_members(members: Mapping[str, Any]) -> str:
    """Members as `repr` and error messages show them."""

    def show(value: Any) -> str:
        if isinstance(value, np.dtype):
            return value.name
        return repr(list(value) if type(value) in (tuple, PlacedDims) else value)

    return ", ".join(f"{name}={show(value)}" for name, value in members.items())
