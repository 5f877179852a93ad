"""Places in spec files, and the errors that point at them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

_MAX_ERRORS = 100


@dataclass(frozen=True, eq=False)
class Source:
    """A spec file's path and lines, for showing them in messages."""

    path: str
    lines: tuple[str, ...] = field(repr=False)


class Location(NamedTuple):
    """A line and a column, both counted from 1."""

    source: Source
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.source.path}:{self.line}:{self.column}"

    def describe(self, severity: str, message: str) -> str:
        """A message, the source line and a caret."""
        head = f"{self}: {severity}: {message}"
        if self.line > len(self.source.lines):
            return head
        start = max(self.column - 100, 0)
        line = self.source.lines[self.line - 1][start : start + 200]
        shown = "".join(c if c.isprintable() else " " for c in line)
        return f"{head}\n{self.line:5} | {shown}\n      | {' ' * (self.column - 1 - start)}^"


class CommandError(Exception):
    """A failure that a command reports as it stands, with exit status 1."""


class SpecError(Exception):
    """One fault in a spec. Each note is another place that bears on it."""

    def __init__(self, at: Location, message: str, *notes: tuple[Location, str]) -> None:
        super().__init__(message)
        self.at, self.message, self.notes = at, message, notes

    def __str__(self) -> str:
        notes = [at.describe("note", text) for at, text in self.notes]
        return "\n".join([self.at.describe("error", self.message), *notes])


class FollowOnError(Exception):
    """Something cannot be built because of an error that is already reported."""


class Report:
    """Collects the errors of a run, so that all are shown at once, with its `settings`."""

    def __init__(self, settings: Iterable[str] = ()) -> None:
        self._settings = "".join(f" --set {each}" for each in settings)
        self.errors: dict[tuple[Location, str], SpecError] = {}
        self.warnings: list[tuple[Location, str]] = []
        self.abandoned = 0
        """How many blocks `catching` has cut short. What they were building is incomplete."""

    def add(self, error: SpecError) -> None:
        self.errors.setdefault((error.at, error.message), error)
        if len(self.errors) >= _MAX_ERRORS:
            self.raise_errors()

    def error(self, at: Location, message: str, *notes: tuple[Location, str]) -> None:
        self.add(SpecError(at, message, *notes))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Record a SpecError from the block and go on after it."""
        try:
            yield
        except SpecError as error:
            self.abandoned += 1
            self.add(error)
        except FollowOnError:
            self.abandoned += 1

    def raise_errors(self) -> None:
        if self.errors:
            errors = sorted(self.errors.values(), key=lambda e: (e.at.source.path, *e.at[1:]))
            count = f"{len(errors)} error{'s' if len(errors) > 1 else ''}"
            count += self._settings and f" with{self._settings}"
            raise CommandError("\n".join([*map(str, errors), count]))


def nearest(name: str, known: Iterable[str]) -> str | None:
    folded = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name[:80].lower(), folded, n=1)
    return folded[close[0]] if close else None


def unknown(at: Location, what: str, name: str, known: Iterable[str]) -> SpecError:
    """The error for an unknown name, with the nearest known one or a short list of them."""
    names = list(known)
    message = f"unknown {what} {name[:80]!r}"
    if close := nearest(name, names):
        message += f"; did you mean {close!r}?"
    elif 0 < len(names) <= 16:
        message += f"; expected one of: {', '.join(names)}"
    return SpecError(at, message)
