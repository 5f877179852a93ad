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
    return recording is not None and recording.keeps_inferred


class Recording:
    """A `with` block in which sizes that vary can be compared and used as integers.

    Each such use answers for the examples, and adds a guard that says for which other sizes the
    answer holds.

    With `seeks_equals=False`, `==` is true only for sizes that are always equal, and adds no guard.
    Use that in an optimization that can be left out when two sizes might differ.

    With `keeps_inferred=False`, type inference adds no guards. That suits code that builds a user's
    graph, whose types are inferred again for each variant.
    """

    def __init__(self, *, seeks_equals: bool = True, keeps_inferred: bool = True) -> None:
        self.guards: dict[Any, None] = {}
        """The guards so far, as the keys of a dict."""
        self._outer: Recording | None = None
        self.dropped: dict[Any, None] = {}
        """The guards that it does not keep: those of inner blocks that an error ended, and
        without `keeps_inferred` those of inferences."""
        self.seeks_equals, self.keeps_inferred = seeks_equals, keeps_inferred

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
