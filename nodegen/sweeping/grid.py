"""Turns lists of values for some params into design points."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from nodegen.builders.inheritance import inherit
from nodegen.builders.names import Claims
from nodegen.builders.params import add_params, read_settings
from nodegen.builders.sections import Sections
from nodegen.diagnostics import CommandError, Report, SpecError, unknown
from nodegen.formula import constants
from nodegen.model import OpSetDef
from nodegen.spec.tree import Text

MOST_POINTS = 5_000
"""A page with that many has some 50 MB."""


class Point(NamedTuple):
    """A design point: its `settings` as `NAME=VALUE`, and the value of each of the `params`."""

    settings: list[str]
    params: Mapping[str, float]


def points_of(opset: OpSetDef, lines: Iterable[str]) -> list[Point]:
    """Each combination of values from lines of the form `NAME=A,B,C`. Raises CommandError."""
    lists = {name: list(_values(text)) for name, text in read_settings(lines).items()}
    if (count := math.prod(map(len, lists.values()))) > MOST_POINTS:
        sizes = " x ".join(str(len(each)) for each in lists.values())
        limit = f"a sweep has at most {MOST_POINTS:,}"
        raise CommandError(f"error: --set gives {sizes} = {count:,} points, but {limit}")
    try:
        numbers = [_numbers(opset, name, values) for name, values in lists.items()]
    except SpecError as error:
        raise CommandError(str(error)) from None
    choices = product(*(each.items() for each in numbers))
    return [_point(opset, dict(zip(lists, each, strict=True))) for each in choices]


def _values(text: Text) -> Iterator[Text]:
    """The parts between commas. A comma in brackets belongs to a formula, as in `max(A, B)`."""
    start = depth = 0
    for mark in re.finditer(r"[(),]|$", text.value):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if not mark[0] or (mark[0] == "," and not depth):
            yield Text(text.value[start : mark.start()].strip(), text.locate(start))
            start = mark.end()


def _numbers(opset: OpSetDef, name: str, values: list[Text]) -> dict[str, float]:
    """Each value's number by its text, while the other params are as in the specs."""
    params, inherited = opset.namespace.params, inherit(opset.extends).params
    at, numbers = values[0].at._replace(column=1), dict[str, float]()
    if name in inherited:
        raise SpecError(at, f"{name} belongs to a pack that these specs extend; sweep its specs")
    if name not in params:
        raise unknown(at, "param", name, params)
    for text in values:
        if not text.value or text.value in numbers:
            problem = f"{text.value} is given twice" if text.value else "a value is missing"
            raise SpecError(text.at, problem)
        numbers[text.value] = constants.number(text, params)
    return numbers


def _point(opset: OpSetDef, values: Mapping[str, tuple[str, float]]) -> Point:
    settings, space = [f"{n}={text}" for n, (text, _) in values.items()], inherit(opset.extends)
    # A point whose params fail says so when it is built.
    with suppress(CommandError, SpecError):
        add_params(Sections(opset.files, Report(), Claims()), space, read_settings(settings))
    return Point(settings, {name: number for name, (_, number) in values.items()} | space.params)
