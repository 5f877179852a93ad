"""Collects the guards that a piece of code relies on."""

from __future__ import annotations

import threading
from typing import Any, Self


class _Current(threading.local):
    recording: Recording | None = None


_current = _Current()


def current_recording() -> Recording | None:
    """The innermost one that this thread is in."""
    return _current.recording


class Recording:
    """A `with` block in which a size that is compared or used as an integer gives its example.

    `guards` collects what other sizes must satisfy to give the same answers. Where the code only
    gains from knowing that sizes are equal, `seeks_equals=False` has `==` say so only if they
    always are, and record nothing. Code that builds a graph for good needs no guards from type
    inference, which runs again for each variant, and says `keeps_inferred=False`.
    """

    def __init__(self, *, seeks_equals: bool = True, keeps_inferred: bool = True) -> None:
        self.guards: dict[Any, None] = {}
        self.seeks_equals, self.keeps_inferred = seeks_equals, keeps_inferred

    def __enter__(self) -> Self:
        self._outer, _current.recording = _current.recording, self
        return self

    def __exit__(self, *_: object) -> None:
        _current.recording = self._outer

    def pass_on(self) -> None:
        """After the block, add its guards to those of the block around it, if there is one."""
        outer = _current.recording
        if outer is not None:
            outer.guards.update(self.guards)
