"""Finds the fields that an instruction's addresses start from."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nodegen.encoding_model import FormatDef
from nodegen.formula.entries import FieldRead, Place
from nodegen.formula.expr import Expr, Form, is_primitive, named_value, number_of
from nodegen.machine_model import HOST, HostAddress


class Summand(NamedTuple):
    """A part of an address, which is `value` times `factor` bytes."""

    value: Expr
    factor: int


def places_in(statements: Iterable[Expr]) -> Iterator[Place]:
    """Each entry of a memory, or of an array in one, that some statements read or write."""
    for part in (part for statement in statements for part in statement.walk()):
        array = named_value(part.args[0]) if isinstance(part, Place) else None
        if isinstance(part, Place) and isinstance(array, Place) and array.is_array:
            yield part


def start_of(place: Place) -> list[Summand]:
    """What the address of one of those adds up, with the counters that have constant factors.

    Other parts that a loop changes are left out. A counter's start is a part of its own.
    """
    array = named_value(place.args[0])
    return [*_summands(array.args[-1], 1), *_summands(place.args[1], place.type.nbytes)]


def _summands(expr: Expr, factor: int) -> Iterator[Summand]:
    expr = named_value(expr)
    factors = [_constant(each) for each in expr.args]
    if is_primitive(expr, "add", "sub"):
        yield from _summands(expr.args[0], factor)
        yield from _summands(expr.args[1], factor if expr.name == "add" else -factor)
    elif is_primitive(expr, "mul") and factors[0] is not None:
        yield from _summands(expr.args[1], factor * factors[0])
    elif is_primitive(expr, "mul") and factors[1] is not None:
        yield from _summands(expr.args[0], factor * factors[1])
    elif is_primitive(expr, "left_shift") and factors[1] in range(64):
        yield from _summands(expr.args[0], factor << (factors[1] or 0))
    elif is_primitive(expr, "range"):
        yield Summand(expr, factor)
        yield from _summands(expr.args[1], factor)
    elif _constant(expr) != 0 and (isinstance(expr, FieldRead) or not _has_counter(expr)):
        yield Summand(expr, factor)


def _constant(expr: Expr) -> int | None:
    number = number_of(named_value(expr))
    return number if isinstance(number, int) else None


def _has_counter(expr: Expr) -> bool:
    return any(is_primitive(part, "range") for part in expr.walk())


def host_addresses(
    statements: Iterable[Expr], format: FormatDef, fixed: Mapping[str, int]
) -> tuple[HostAddress, ...]:
    """For each access to the host, the widest of the instruction's fields that its address adds."""
    statements = list(statements)
    targets = [named_value(each.args[1]) for each in statements if each.name == "assign"]
    found: dict[str, HostAddress] = {}
    for place in places_in(statements):
        steps = {
            value.bits: factor
            for value, factor in start_of(place)
            if isinstance(value, FieldRead) and value.form is Form.FIELD and factor > 0
        }
        free = [each for each in steps if each.name not in fixed and each.holds == "integers"]
        if place.memory == HOST and free:
            field = max(free, key=lambda each: each.width)
            operand = f"{field.name}_buffer"
            while operand in format.fields:
                operand += "_"
            is_written = any(place is _entry_of(target) for target in targets)
            if is_written or field.name not in found:
                found[field.name] = HostAddress(field.name, operand, steps[field], is_written)
    return tuple(found.values())


def _entry_of(place: Expr) -> Expr:
    """The entry that a place is a part of."""
    whole = named_value(place.args[0])
    return place if isinstance(whole, Place) and whole.is_array else _entry_of(whole)
