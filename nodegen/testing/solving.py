"""Finds a call that meets an op's `require` conditions, where free draws hardly ever do.

It changes a few sizes or members at a time, to numbers that the first broken condition suggests,
and keeps a change if more of the conditions then hold.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import Any, NamedTuple

import nodegen_runtime as rt
from nodegen.formula.expr import Const, Expr, Form, Sort, number_of
from nodegen.model import Formula, InputDef, MemberDef, NodeDef
from nodegen.testing.cases import Draft, each_of, items_of
from nodegen.testing.evaluation import names_of, value_of
from nodegen_runtime.errors import FORMULA_ERRORS
from nodegen_runtime.tensor import MAX_RANK

_TRIES = 500
_MOST_ELEMENTS = 1 << 20
_LISTS = {"ints": int, "unsigneds": int, "dims": int, "floats": float}


class _Progress(NamedTuple):
    """How many conditions hold before the first broken one, and how many of its `and` parts."""

    conditions: int
    parts: int


def solved(
    op: NodeDef, draft: Draft, refusal_of: Callable[[Draft], str], rng: Random
) -> Draft | None:
    """A valid draft near the given one. `refusal_of` gives the builder's message, if it has one."""
    if not (refusal := refusal_of(draft)):
        return draft
    progress = _progress(op, draft, refusal)
    if progress is None:
        return None
    for _ in range(_TRIES):
        changer = _Changer(op, draft, op.requires[progress.conditions], rng)
        try:
            for _ in range(rng.choice([1, 1, 2, 2, 3])):
                changer.change()
            if rng.random() < 0.7:
                changer.meet_equations()
        except rt.GraphError:
            continue
        sizes = [type_.size for each in op.inputs for type_ in items_of(changer.draft[each.name])]
        if not all(0 < size <= _MOST_ELEMENTS for size in sizes):
            continue
        if not (refusal := refusal_of(changer.draft)):
            return changer.draft
        if (now := _progress(op, changer.draft, refusal)) is not None and now > progress:
            draft, progress = changer.draft, now
    return None


def _progress(op: NodeDef, draft: Draft, refusal: str) -> _Progress | None:
    """None if the builder refused the draft for another reason than a condition."""
    texts = [f"{op.name}: requires {condition.text}" for condition in op.requires]
    if refusal not in texts:
        return None
    names, held = names_of(op, draft), 0
    for part in _parts(op.requires[texts.index(refusal)].expr):
        with suppress(*FORMULA_ERRORS):
            held += bool(value_of(part, names))
    return _Progress(texts.index(refusal), held)


def _parts(condition: Expr) -> list[Expr]:
    if condition.form is Form.OPERATOR and condition.name == "and":
        return [part for arg in condition.args for part in _parts(arg)]
    return [condition]


def _dimension_names(each: InputDef, rank: int) -> list[tuple[str, int]]:
    """What each axis of an input is called: a name of the signature, and a place in it."""
    names = []
    for position, dim in enumerate(each.dims):
        name = f"{each.name} {position}" if str(dim).lstrip("*") == "_" else str(dim)
        count = rank - len(each.dims) + 1 if str(dim).startswith("*") else 1
        names += [(name, place) for place in range(-count, 0)]
    return names


class _Changer:
    """Changes a copy of a draft."""

    def __init__(self, op: NodeDef, draft: Draft, condition: Formula, rng: Random) -> None:
        self._op, self._rng, self.draft = op, rng, dict(draft)
        parts = list(condition.expr.walk())
        numbers = [number for part in parts if (number := number_of(part)) is not None]
        self._numbers = [number for number in numbers if math.isfinite(number)] or [1]
        constants = [part.value for part in parts if isinstance(part, Const)]
        self._words = [word for word in constants if isinstance(word, str)]
        self._mentioned = {part.name for part in parts}

    def change(self) -> None:
        rng, mentioned = self._rng, self._mentioned
        members = [member for member in self._op.members if member.name in mentioned]
        dimensions = [
            name
            for each in self._op.inputs
            for type_ in items_of(self.draft[each.name])
            for name in _dimension_names(each, type_.ndim)
            if each.name in mentioned or name[0].lstrip("*") in mentioned
        ]
        stars = [str(d) for each in self._op.inputs for d in each.dims if str(d).startswith("*")]
        if stars and rng.random() < (0.3 if mentioned & {"len", "ndim"} else 0.05):
            self._set_rank(rng.choice(stars), min(abs(int(self._number())), MAX_RANK))
        elif rng.randrange(len(members) + len(dimensions) or 1) < len(members):
            member = rng.choice(members)
            self.draft[member.name] = self._member(member, self.draft[member.name])
        elif dimensions:
            self._set_size(rng.choice(dimensions), int(self._number()))

    def meet_equations(self) -> None:
        """Where a size or a member must equal a formula, give it the formula's value."""
        for part in (part for each in self._op.requires for part in _parts(each.expr)):
            if part.form is Form.OPERATOR and part.name == "==":
                with suppress(*FORMULA_ERRORS):
                    self._assign(
                        part.args[0], value_of(part.args[1], names_of(self._op, self.draft))
                    )

    def _assign(self, place: Expr, value: Any) -> None:
        if place.form is Form.FIELD and place.sort is Sort.PLAIN:
            self.draft[place.name] = value
        elif place.form is Form.BOUND:
            self._set_size((place.name, -1), int(value))
        elif place.form is Form.INDEX and place.args[0].form is Form.ATTRIBUTE:
            each = {each.name: each for each in self._op.inputs}[place.args[0].args[0].name]
            dimensions = _dimension_names(each, self.draft[each.name].ndim)
            self._set_size(dimensions[value_of(place.args[1], {})], int(value))

    def _number(self) -> float:
        """One that the condition names, or that follows from those and the draft's own."""
        rng = self._rng
        named, other = rng.choice(self._numbers), rng.choice(self._numbers)
        if rng.random() < 0.4:
            return named
        types = [type_ for each in self._op.inputs for type_ in items_of(self.draft[each.name])]
        known = [size for type_ in types for size in type_.shape]
        known += [value for value in self.draft.values() if type(value) is int]
        first, second = rng.choice(known or [1]), rng.choice([*known, named, named])
        near = [named + 1, named - 1, named + other, named * other, (named + other) / 2]
        combined = [first, first + second, first - second, first * second, first / (second or 1)]
        return float(rng.choice([*near, *combined]))

    def _member(self, member: MemberDef, value: Any) -> Any:
        rng = self._rng
        if member.type in _LISTS:
            item = _LISTS[member.type](self._number())
            if value and rng.random() < 0.6:
                at = rng.randrange(len(value))
                return (*value[:at], item, *value[at + 1 :])
            return (rng.choice([1, item]),) * min(int(self._number()), MAX_RANK)
        if member.type in ("int", "unsigned"):
            return int(self._number())
        if member.type == "float":
            return float(self._number())
        if member.type == "bool":
            return not value
        words = member.cases or self._words
        return rng.choice(words) if words and member.type != "custom" else value

    def _set_size(self, dimension: tuple[str, int], size: int) -> None:
        def shape_of(each: InputDef, shape: tuple[int, ...]) -> list[int]:
            pairs = zip(_dimension_names(each, len(shape)), shape, strict=True)
            return [size if name == dimension else old for name, old in pairs]

        self._reshape(shape_of)

    def _set_rank(self, star: str, rank: int) -> None:
        sizes = [self._rng.randint(1, 3) for _ in range(rank)]

        def shape_of(each: InputDef, shape: tuple[int, ...]) -> list[int]:
            if star not in each.dims:
                return list(shape)
            before = each.dims.index(star)
            after = len(each.dims) - before - 1
            return [*shape[:before], *sizes, *shape[len(shape) - after :]]

        self._reshape(shape_of)

    def _reshape(self, shape_of: Callable[[InputDef, tuple[int, ...]], list[int]]) -> None:
        def reshaped(each: InputDef) -> Any:
            return each_of(
                self.draft[each.name],
                lambda type_: rt.TensorType(type_.dtype, shape_of(each, type_.shape)),
            )

        self.draft |= {each.name: reshaped(each) for each in self._op.inputs}
