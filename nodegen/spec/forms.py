"""The vocabulary of the schema. A form reads a YAML tree and describes itself as JSON Schema."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from nodegen.diagnostics import FollowOnError, Report, SpecError, nearest, unknown
from nodegen.spec import scalars
from nodegen.spec.tree import Items, Table, Text, Tree


class Form(Protocol):
    """What a key's value may look like."""

    def read(self, tree: Tree, report: Report) -> Tree: ...
    def json(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Scalar:
    """A single value. `convert` checks it, and it is kept in one spelling for `Table` to read."""

    convert: Callable[[Tree], Tree | bool | int | float]
    json_types: tuple[str, ...]

    def read(self, tree: Tree, report: Report) -> Tree:
        value = self.convert(tree)
        return Text(str(value).lower(), tree.at) if isinstance(value, int | float) else value

    def json(self) -> dict[str, Any]:
        return {"type": list(self.json_types)} if self.json_types else {}


TEXT = Scalar(scalars.as_text, ("string", "number", "boolean", "null"))
BOOL = Scalar(scalars.as_bool, ("boolean",))
INT = Scalar(scalars.as_int, ("integer",))
NUMBER = Scalar(lambda tree: scalars.as_text(tree, "a number"), ("number", "string"))
"""A number or a formula over `params`, which a builder works out."""
DATA = Scalar(lambda tree: tree, ())
"""Left as a tree, for a builder that knows what type it must have."""


@dataclass(frozen=True)
class Hinted:
    """A form whose errors end by saying what to write."""

    form: Form
    hint: str

    def read(self, tree: Tree, report: Report) -> Tree:
        try:
            return self.form.read(tree, report)
        except SpecError as error:
            raise SpecError(error.at, f"{error.message}; {self.hint}") from None

    def json(self) -> dict[str, Any]:
        return self.form.json()


@dataclass(frozen=True)
class Word:
    """One of a few words. If it `is_open`, a builder checks it, and editors only offer these."""

    what: str
    words: tuple[str, ...]
    is_open: bool = False

    def read(self, tree: Tree, report: Report) -> Text:
        text = scalars.as_text(tree, f"a {self.what}")
        if text.value not in self.words and not self.is_open:
            raise unknown(text.at, self.what, text.value, self.words)
        return text

    def json(self) -> dict[str, Any]:
        words = {"enum": list(self.words)}
        return {"anyOf": [words, {"type": "string"}]} if self.is_open else words


@dataclass(frozen=True)
class BoolOrWord:
    """True, false, or one word."""

    word: str

    def read(self, tree: Tree, report: Report) -> Tree:
        if isinstance(tree, Text) and tree.value == self.word:
            return tree
        try:
            return BOOL.read(tree, report)
        except SpecError as error:
            message = error.message.replace("true or false", f"true, false or {self.word}")
            raise SpecError(error.at, message) from None

    def json(self) -> dict[str, Any]:
        return {"enum": [True, False, self.word]}


@dataclass(frozen=True)
class ListOf:
    """A list. One item may stand without brackets, and nothing at all is an empty list."""

    item: Form

    def read(self, tree: Tree, report: Report) -> Items:
        items = Items(tree.at)
        if not (isinstance(tree, Text) and tree.is_null):
            for each in tree if isinstance(tree, Items) else [tree]:
                with report.catching():
                    items.append(self.item.read(each, report))
        return items

    def json(self) -> dict[str, Any]:
        return {"anyOf": [{"type": "array", "items": self.item.json()}, self.item.json()]}


def _as_table(tree: Tree) -> Table:
    if isinstance(tree, Text) and tree.is_null:
        return Table(tree.at)
    if not isinstance(tree, Table):
        found = f"{tree.value[:40]!r}" if isinstance(tree, Text) else "a list"
        raise SpecError(tree.at, f"expected a mapping of `key: value` lines, found {found}")
    return tree


@dataclass(frozen=True)
class MapOf:
    """A mapping whose keys the user chooses."""

    value: Form

    def read(self, tree: Tree, report: Report) -> Table:
        table = Table(tree.at)
        for key, each in _as_table(tree).entries():
            with report.catching():
                table.put(key.value, self.value.read(each, report), key.at)
        return table

    def json(self) -> dict[str, Any]:
        return {"type": ["object", "null"], "additionalProperties": self.value.json()}


@dataclass(frozen=True)
class Record:
    """A mapping with known keys, each with its form and its help.

    A scalar in its place is short for the key `short`, and with `lists_too` so is a list. That key
    is required, unless it `is_short_optional`.
    """

    keys: Mapping[str, tuple[Form, str]]
    short: str = ""
    lists_too: bool = False
    is_short_optional: bool = False

    def read(self, tree: Tree, report: Report) -> Table:
        table = Table(tree.at)
        if self.short and isinstance(tree, Text | Items if self.lists_too else Text):
            table.put(self.short, self.keys[self.short][0].read(tree, report), tree.at)
            return table
        given, abandoned = _as_table(tree), report.abandoned
        for key, each in given.entries():
            name = key.value
            if name.startswith("x-"):
                continue
            if name not in self.keys:
                report.add(unknown(key.at, "key", name, self.keys))
                # Go on as if a misspelt key were right, to find the errors below it too.
                name = nearest(name, self.keys) or ""
                if not name or name in given:
                    continue
            with report.catching():
                table.put(name, self.keys[name][0].read(each, report), key.at)
        table.is_whole = report.abandoned == abandoned
        if self.short and self.short not in table and not self.is_short_optional:
            if not table.is_whole:
                raise FollowOnError
            raise SpecError(tree.at, f"this entry needs the key {self.short!r}")
        return table

    def json(self) -> dict[str, Any]:
        keys = {k: {**form.json(), "description": text} for k, (form, text) in self.keys.items()}
        record = {
            "type": ["object", "null"],
            "properties": keys,
            "patternProperties": {"^(x-|<<$)": {}},
            "additionalProperties": False,
        }
        if not self.short:
            return record
        required = [] if self.is_short_optional else [self.short]
        return {"anyOf": [self.keys[self.short][0].json(), {**record, "required": required}]}


@dataclass(frozen=True)
class Either:
    """One form for a scalar and another for anything else."""

    scalar: Form
    other: Form

    def read(self, tree: Tree, report: Report) -> Tree:
        return (self.scalar if isinstance(tree, Text) else self.other).read(tree, report)

    def json(self) -> dict[str, Any]:
        return {"anyOf": [self.scalar.json(), self.other.json()]}
