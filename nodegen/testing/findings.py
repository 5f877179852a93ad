"""What a check can find: a fault, or something that it cannot judge."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from traceback import extract_tb, walk_tb
from typing import NamedTuple

import numpy

from nodegen.diagnostics import Location
from nodegen.testing.cases import Case
from nodegen_runtime import Backend, CompileError, NodegenError


class CheckError(NodegenError):
    """An op or a rule does not do what its spec says."""


class Outcome(NamedTuple):
    """What checks that found no fault left out. Without `has_run`, they tried no case at all.

    `backends` has the names of those that ran a case.
    """

    unchecked: list[str]
    has_run: bool = True
    backends: Collection[str | None] = ()


class Fault(Exception):
    """One failed check. `at` is the line to blame, if that is not the entry's first."""

    def __init__(self, message: str, at: Location | None = None) -> None:
        super().__init__(message)
        self.at = at
        self.case: Case | None = None


class Refusal(Fault):
    """A backend's `verify` turned a program down. That is its right, unless it is an example."""


@contextmanager
def checking(what: str, case: Case, at: Location | None = None) -> Iterator[None]:
    """Blame `case` for whatever goes wrong in the block, where any of a user's code may run."""
    try:
        try:
            yield
        except Fault:
            raise
        except Exception as error:
            kind = Refusal if _is_refusal(error) else Fault
            raise kind(f"{what} fails: {describe(error)}") from error
    except Fault as fault:
        fault.case, fault.at = fault.case or case, fault.at or at
        raise


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, CompileError) and any(
        frame.f_code.co_name == "verify" and isinstance(frame.f_locals.get("self"), Backend)
        for frame, _ in walk_tb(error.__traceback__)
    )


def first_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def describe(error: BaseException) -> str:
    """An error's message and, unless it was raised on purpose, its line of Python."""
    cause = first_cause(error)
    text = str(error) if isinstance(error, NodegenError) else f"{type(error).__name__}: {error}"
    hidden = ("<", *numpy.__path__)
    frames = [f for f in extract_tb(cause.__traceback__) if not f.filename.startswith(hidden)]
    if isinstance(cause, NodegenError | SyntaxError) or not frames:
        return text
    return f"{text}\n  raised at {frames[-1].filename}:{frames[-1].lineno}"
