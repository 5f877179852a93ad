"""The errors that a user of the runtime can cause."""

from collections.abc import Iterable


class NodegenError(Exception):
    """The base of every error that nodegen raises on purpose."""


class GraphError(NodegenError):
    """A node, function or module is not valid."""


class SignatureError(GraphError):
    """An input is absent, or its type does not match the op's signature."""


class NeedsIntegerError(GraphError, TypeError):
    """A size cannot stand for an integer here, so the work has to start again on integers.

    `names` are the Dims that have to be fixed. If there are none, all have to.
    """

    def __init__(self, message: str, names: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.names = set(names)


class CompileError(NodegenError):
    """A valid function cannot be turned into a program."""


class RunError(NodegenError):
    """A feed is wrong, or a kernel failed."""


class SizeError(RunError):
    """A run has sizes that the function does not take, such as one past a Dim's `max`."""


class ModelError(NodegenError):
    """A model file cannot be read or written."""


FORMULA_ERRORS = (GraphError, ArithmeticError, LookupError, ValueError, TypeError)
"""The errors that a spec's formula may raise on members or shapes that it does not expect."""


def need_of_integers(error: BaseException | None) -> NeedsIntegerError | None:
    """The NeedsIntegerError that an error is or wraps, or None if it has another cause."""
    while error is not None and not isinstance(error, NeedsIntegerError):
        error = error.__context__
    return error


def choices(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown `name`.

    It suggests the nearest of the `known` names, or lists the first of them if none is near.
    """
    import difflib

    names = list(known)
    if close := difflib.get_close_matches(str(name), names, n=1):
        return f"did you mean {close[0]!r}?"
    more = ", ..." if len(names) > 12 else ""
    return f"known: {', '.join(map(repr, names[:12])) or 'none'}{more}"
