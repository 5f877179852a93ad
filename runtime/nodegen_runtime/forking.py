"""Keeps a forked process from waiting on threads that only its parent has."""

import functools
import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
_lock_names: WeakKeyDictionary[object, tuple[str, ...]] = WeakKeyDictionary()
_is_collector_paused = False


def add_locks(owner: object, *names: str) -> None:
    """Give `owner` a lock under each of these names, and new ones in any process that is forked."""
    _lock_names[owner] = names
    for name in names:
        setattr(owner, name, threading.Lock())


class cached_property(functools.cached_property[T]):
    """The standard library's decorator, without the lock that it has in Python 3.11."""

    def __set_name__(self, owner: type[Any], name: str) -> None:
        super().__set_name__(owner, name)
        self.lock = nullcontext()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, for a block that makes many objects that all stay."""
    was_enabled = gc.isenabled()
    if was_enabled:
        _set_collector(is_paused=True)
    try:
        yield
    finally:
        if was_enabled:
            _set_collector(is_paused=False)


def _set_collector(*, is_paused: bool) -> None:
    global _is_collector_paused
    _is_collector_paused = is_paused
    (gc.disable if is_paused else gc.enable)()


def _reset_in_child() -> None:
    for owner, names in list(_lock_names.items()):
        add_locks(owner, *names)
    if _is_collector_paused:
        _set_collector(is_paused=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
