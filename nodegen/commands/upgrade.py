"""`nodegen upgrade`: rewrites the pickles of earlier releases in place."""

import pickle
import pkgutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodegen.upgrading import inert, releases
from nodegen_toolkit.files import replacing

_OWN_PACKAGES = {f"nodegen_{each}" for each in ("runtime", "standard", "toolkit", "ops", "c_ops")}
_OWN_PACKAGES.add("nodegen_c_reference")
_RECURSION_FACTOR = 10
"""Pickle's writer in Python takes several frames for each one of the writer in C."""


def run(args: Namespace) -> int:
    status = 0
    for path in args.files:
        try:
            print(f"{path}: {'upgraded' if upgrade_file(path) else 'needs no upgrade'}")
        except (OSError, pickle.PickleError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            print(f"{path}: error: {reason}; it is left as it was", file=sys.stderr)
            status = 1
    return status


def upgrade_file(path: Path) -> bool:
    """Rewrite the pickles in a file, whole or not at all. Returns whether it needed that."""
    pickles = _read(path)
    try:
        changes = [releases.upgrade(each) for each in pickles]
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise pickle.UnpicklingError(f"no release of nodegen wrote this ({error!r})") from error
    if any(changes):
        with replacing(path) as file, _deeper_recursion():
            for each in pickles:
                inert.write(file, each, _require_known)
    return any(changes)


def _read(path: Path) -> list[inert.Pickle]:
    if path.exists() and not path.is_file():
        raise pickle.UnpicklingError("it is no regular file")
    with path.open("rb") as file:
        try:
            pickles = [inert.read(file)]
            while file.peek(1):
                pickles.append(inert.read(file))
        except pickle.UnpicklingError as error:
            problem = f"it cannot be read as a pickle, near byte {file.tell()} ({error})"
            raise pickle.UnpicklingError(problem) from error
    return pickles


def _require_known(name: inert.Name) -> None:
    """Refuse a name in nodegen's own packages that is not there, since the file would not open."""
    if name.module.partition(".")[0] in _OWN_PACKAGES:
        try:
            pkgutil.resolve_name(f"{name.module}:{name.name}")
        except (ImportError, AttributeError, ValueError):
            raise pickle.PicklingError(f"it holds {name}, which nodegen no longer has") from None


@contextmanager
def _deeper_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit * _RECURSION_FACTOR)
    try:
        yield
    except RecursionError:
        raise pickle.PicklingError("its objects are nested too deeply") from None
    finally:
        sys.setrecursionlimit(limit)
