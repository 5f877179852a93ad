"""Parses YAML into a tree that keeps positions and leaves every scalar as text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import yaml

from nodegen.diagnostics import Location, Report, Source, SpecError

MAX_DEPTH = 64
MAX_ITEMS = 500_000
_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(frozen=True, slots=True)
class Text:
    """A scalar. `style` is empty for a plain one, else its quote or block character."""

    value: str
    at: Location
    style: str = ""

    @property
    def is_null(self) -> bool:
        return not self.style and self.value in ("", "~", "null", "Null", "NULL")

    def locate(self, offset: int) -> Location:
        """Where a character of the value stands in the file, however YAML folded the lines."""
        source, line, column = self.at
        if self.style in ("|", ">"):
            line, column = line + 1, 1
        elif self.style:
            column += 1
        remaining = sum(not c.isspace() for c in self.value[:offset])
        for number in range(line, len(source.lines) + 1):
            text = source.lines[number - 1]
            for index in range(column - 1 if number == line else 0, len(text)):
                if not text[index].isspace():
                    if not remaining:
                        return Location(source, number, index + 1)
                    remaining -= 1
            if not remaining and offset >= len(self.value.rstrip()):
                return Location(source, number, len(text) + 1)
        return self.at


class Items(list["Tree"]):
    """A sequence and its place."""

    def __init__(self, at: Location) -> None:
        self.at = at


class Table(dict[str, "Tree"]):
    """A mapping, its place and the place of each key.

    Once the schema has read a table, each key holds the form that the schema gives it, and the
    methods below hand it out as that. An absent key reads as empty.
    """

    def __init__(self, at: Location) -> None:
        self.at = at
        self.key_at: dict[str, Location] = {}
        self.is_whole = True
        """False if a part could not be read. Building on it would only add follow-on errors."""

    def put(self, key: str, value: Tree, at: Location) -> None:
        self[key], self.key_at[key] = value, at

    def entries(self) -> Iterator[tuple[Text, Tree]]:
        return ((Text(key, self.key_at[key]), value) for key, value in self.items())

    def text_entries(self) -> Iterator[tuple[Text, Text]]:
        return ((key, _narrowed(value, Text)) for key, value in self.entries())

    def table_entries(self) -> Iterator[tuple[Text, Table]]:
        return ((key, _narrowed(value, Table)) for key, value in self.entries())

    def text(self, key: str) -> Text:
        return _narrowed(self[key], Text)

    def optional_text(self, key: str) -> Text | None:
        return self.text(key) if key in self else None

    def string(self, key: str) -> str:
        text = self.optional_text(key)
        return "" if text is None or text.is_null else text.value.strip()

    def flag(self, key: str, default: bool = False) -> bool:
        return self.text(key).value == "true" if key in self else default

    def integer(self, key: str) -> int | None:
        return int(self.text(key).value) if key in self else None

    def table(self, key: str) -> Table:
        return _narrowed(self[key], Table) if key in self else Table(self.at)

    def text_or_table(self, key: str) -> Text | Table:
        found = self[key]
        return found if isinstance(found, Text) else _narrowed(found, Table)

    def trees(self, key: str) -> list[Tree]:
        return _narrowed(self[key], Items) if key in self else []

    def texts(self, key: str) -> list[Text]:
        return [_narrowed(item, Text) for item in self.trees(key)]

    def tables(self, key: str) -> list[Table]:
        return [_narrowed(item, Table) for item in self.trees(key)]


Tree: TypeAlias = Text | Items | Table
T = TypeVar("T", Text, Items, Table)


def _narrowed(tree: Tree, kind: type[T]) -> T:
    if not isinstance(tree, kind):
        raise TypeError(f"{tree.at}: the schema does not give this key a {kind.__name__}")
    return tree


def parse(text: str, path: str, report: Report) -> list[Tree]:
    """The documents of a file."""
    source = Source(path, tuple(re.split("[\n\x85\u2028\u2029]", text)))
    try:
        return _Composer(source, yaml.parse(text, _Parser), report).documents()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error) from None
    except yaml.reader.ReaderError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        before = text[: found.start() if found else 0]
        at = Location(source, before.count("\n") + 1, len(before) - before.rfind("\n"))
        raise SpecError(at, "YAML does not allow this control character") from None


def _syntax_error(source: Source, error: yaml.MarkedYAMLError) -> SpecError:
    mark = error.problem_mark
    at = Location(source, mark.line + 1, mark.column + 1) if mark else Location(source, 1, 1)
    line = source.lines[min(at.line, len(source.lines)) - 1]
    message = f"not valid YAML: {error.problem} {error.context or ''}".rstrip()
    if "flow" in (error.context or "") and line[at.column - 1 : at.column] == "[":
        message += "; inside {...} or [...], quote a signature or formula, or use block style"
    elif line.startswith("```"):
        message += "; remove the Markdown fence"
    elif any("\xa0" in near for near in source.lines[max(at.line - 2, 0) : at.line]):
        message += "; this line or the one before has a no-break space (U+00A0), not a plain one"
    elif "\t" in line[: at.column]:
        message += "; indent with spaces, not tabs"
    elif "mapping values" in message or "alias" in message or "block mapping" in message:
        message += "; check the indentation, and quote text that has ': ' or starts with a symbol"
    return SpecError(at, message)


class _Composer:
    """Builds trees from a YAML parser's events, within the limits on size and depth."""

    def __init__(self, source: Source, events: Iterator[Any], report: Report) -> None:
        self.source, self.events, self.report = source, events, report
        self.anchors: dict[str, tuple[Tree, int, int]] = {}
        self.items = self.deepest = 0

    def documents(self) -> list[Tree]:
        return [self.node(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent)]

    def node(self, event: Any, depth: int) -> Tree:
        at = Location(self.source, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise SpecError(at, f"no complete anchor &{event.anchor} comes before this alias")
            tree, items, height = self.anchors[event.anchor]
            self.count(at, items, depth + height)
            return tree
        items, outer_deepest, self.deepest = self.items, self.deepest, depth
        self.count(at, 1, depth)
        if event.tag == "!" and isinstance(event, yaml.ScalarEvent) and not event.style:
            raise SpecError(at, "YAML drops this `!`; negate with `~`, or quote the text")
        if event.tag not in (None, "!") and not event.tag.startswith("tag:yaml.org,2002:"):
            raise SpecError(at, f"specs have no tags; quote text that starts with {event.tag!r}")
        if isinstance(event, yaml.ScalarEvent):
            tree = Text(event.value, at, event.style or "")
            self.items += len(event.value) // 64
        elif isinstance(event, yaml.SequenceStartEvent):
            tree = Items(at)
            tree.extend(self.children(depth))
        else:
            tree = self.table(at, depth)
        if event.anchor:
            self.anchors[event.anchor] = tree, self.items - items, self.deepest - depth
        self.deepest = max(self.deepest, outer_deepest)
        return tree

    def count(self, at: Location, items: int, depth: int) -> None:
        self.items += items
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise SpecError(at, f"nesting is past the limit of {MAX_DEPTH} levels")
        if self.items > MAX_ITEMS:
            raise SpecError(at, f"with aliases expanded, the file is past {MAX_ITEMS:,} items")

    def children(self, depth: int) -> Iterator[Tree]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def table(self, at: Location, depth: int) -> Table:
        table, own = Table(at), set()
        children = self.children(depth)
        for key in children:
            value = next(children)
            if not isinstance(key, Text):
                raise SpecError(key.at, "a key must be a name; quote text that starts with { or [")
            if key.value == "<<" and not key.style:
                for merged in value if isinstance(value, Items) else [value]:
                    if not isinstance(merged, Table):
                        raise SpecError(key.at, "<< merges a mapping or a list of mappings")
                    for name, item in merged.entries():
                        if name.value not in table:
                            table.put(name.value, item, name.at)
            elif key.value in own:
                first = (table.key_at[key.value], "first given here")
                self.report.error(key.at, f"duplicate key {key.value!r}", first)
            else:
                own.add(key.value)
                table.put(key.value, value, key.at)
        return table
