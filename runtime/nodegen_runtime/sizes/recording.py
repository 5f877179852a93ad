"""Collects the guards that a piece of code relies on."""

from __future__ import annotations

import threading
from typing import Any, Self


class _Current(threading.local):
    recording: Recording | None = None


_current = _Current()


def current_recording() -> Recording | None:
    """The innermost `Recording` block that this thread is in, if there is one."""
    return _current.recording


def keeps_guards() -> bool:
    """Whether a type that is inferred now may rest on guards. If not, it holds for all sizes."""
    recording = _current.recording
    return recording is not None and not isinstance(recording, Building)


class Recording:
    """A `with` block in which sizes that vary can be compared and used as integers.

    Each such use answers for the examples, and adds a guard that says for which other sizes the
    answer holds.
    """

    def __init__(self) -> None:
        self.guards: dict[Any, None] = {}
        """The guards so far, as the keys of a dict."""
        self.dropped: dict[Any, None] = {}
        """The guards that nothing rests on, but that may explain an error."""
        self._outer: Recording | None = None

    def __enter__(self) -> Self:
        self._outer, _current.recording = _current.recording, self
        return self

    def __exit__(self, error: object, *_: object) -> None:
        _current.recording = self._outer
        if error and self._outer:
            self._outer.dropped |= self.guards | self.dropped

    def pass_on(self) -> None:
        """After the block, add its guards to those of the block around it, if there is one."""
        outer = _current.recording
        if outer is not None:
            outer.guards.update(self.guards)


class Building(Recording):
    """A `Recording` for a tool that builds a user's graph, such as an importer.

    Comparisons leave guards as in any other. But a new node gets types that hold for all sizes, as
    it does outside any block, so the guards of type inference count as `dropped`.
    """
