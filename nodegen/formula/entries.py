"""The shapes of values in a `does` formula, where a memory's entry is a small tensor."""

from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeAlias
from weakref import WeakKeyDictionary

from nodegen.encoding_model import BitField
from nodegen.formula.expr import Expr, Form, Sort, const
from nodegen.machine_model import EntryType

Shape: TypeAlias = tuple[int, ...]
_shapes: WeakKeyDictionary[Expr, Shape] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, kw_only=True)
class Shaped(Expr):
    """A value whose `shape` is not that of its arguments together."""

    shape: Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Place(Expr):
    """Bytes of a `memory` that hold a value of some `type`, or if `is_array` a row of them.

    Its last argument is the address of the array, or else the index into the first argument.
    """

    memory: str
    type: EntryType
    is_array: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldRead(Expr):
    """The value of a bit field: one of the instruction's, or one of a table's entry."""

    bits: BitField


def array_at(memory: str, type: EntryType, address: Expr, alignment: int) -> Place:
    shape = Expr(Form.LIST, "", tuple(map(const, type.shape)))
    args = (const(memory), const(type.dtype), shape, const(alignment), address)
    return Place(
        Form.PRIMITIVE, "array", args, Sort.TENSOR, memory=memory, type=type, is_array=True
    )


def item_of_place(whole: Expr, place: Place, index: Expr) -> Place:
    """An entry of an array, or a part of an entry. `whole` is `place`, or a name for it."""
    type = place.type if place.is_array else EntryType(place.type.dtype, place.type.shape[1:])
    args, dtypes = (whole, index), (type.dtype,)
    return Place(
        Form.PRIMITIVE, "item", args, Sort.TENSOR, dtypes=dtypes, memory=place.memory, type=type
    )


def shape_of(expr: Expr) -> Shape:
    """The shape of a value. Raises ValueError if its parts do not go together."""
    if isinstance(expr, Place):
        if expr.is_array:
            raise ValueError(f"this is all of {expr.memory}; pick an entry with [...]")
        return expr.type.shape
    if isinstance(expr, Shaped | FieldRead):
        return expr.shape if isinstance(expr, Shaped) else ()
    if expr.form is Form.ATTRIBUTE:
        return ()
    if expr not in _shapes:
        _shapes[expr] = broadcast(*map(shape_of, expr.args))
    return _shapes[expr]


def broadcast(*shapes: Shape) -> Shape:
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        found = " and ".join(dict.fromkeys(str(list(each)) for each in shapes if each))
        raise ValueError(f"entries of the shapes {found} do not broadcast together")
    return tuple(min(sizes, default=1) for sizes in reversed(axes))


def can_assign(value: Shape, target: Shape) -> bool:
    """Whether a value of one shape broadcasts to the other."""
    pairs = zip(reversed(value), reversed(target), strict=False)
    return len(value) <= len(target) and all(given in (1, size) for given, size in pairs)


def product_shape(left: Shape, right: Shape) -> Shape:
    """The shape of `left @ right`."""
    if not (0 < len(left) <= 2 and 0 < len(right) <= 2) or left[-1] != right[0]:
        raise ValueError(f"`@` cannot multiply the shapes {list(left)} and {list(right)}")
    return (*left[:-1], *right[1:])
