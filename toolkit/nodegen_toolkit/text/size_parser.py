"""Reads a size such as `2 * n + 1`, or a guard such as `n >= 2`. Nothing is executed."""

import operator
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from nodegen_runtime import GraphError, Size
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.sizes.guards import Building, Guard
from nodegen_runtime.sizes.inferred import position
from nodegen_runtime.standard import larger, smaller

MAX_LENGTH = 4_000
MAX_DEPTH = 64

Lookup: TypeAlias = Callable[[str], int]
"""Gives the size that a name, or a mark such as `?1`, stands for. Raises GraphError."""

_TOKEN = re.compile(r"\?\d*|\w+|//|[<>=!]=|\S")
_END = ""
_SUMS = {"+": operator.add, "-": operator.sub}
_PRODUCTS = {"*": operator.mul, "//": operator.floordiv}
_RELATIONS = {
    "==": (1, 0, "=="),
    "!=": (1, 0, "!="),
    ">=": (1, 0, ">="),
    ">": (1, 1, ">="),
    "<=": (-1, 0, ">="),
    "<": (-1, 1, ">="),
}
"""Each as a guard on `sign * (left - right) - gap`."""


def _broadcast(first: int, second: int) -> int:
    both = broadcast_shapes((first,), (second,))
    if both is None:
        raise GraphError(f"the examples of {first} and {second} do not broadcast")
    return both[0]


_FUNCTIONS = {"max": larger, "min": smaller, "broadcast": _broadcast, "position": position}


def parse_size(text: str, lookup: Lookup) -> int:
    """The guard that a text spells. Raises GraphError if it spells none."""
    parser = _Parser(text, lookup)
    size = parser.sum()
    parser.expect(_END)
    return size


def parse_guard(text: str, lookup: Lookup) -> Guard:
    """The guard that a text spells. Raises GraphError if it spells none."""
    parser = _Parser(text, lookup)
    left = parser.sum()
    if parser.token not in _RELATIONS:
        raise parser.unexpected(f"one of {', '.join(_RELATIONS)}")
    sign, gap, relation = _RELATIONS[parser.take()]
    size = sign * (left - parser.sum()) - gap
    parser.expect(_END)
    if not isinstance(size, Size):
        raise parser.error("it depends on no dim")
    return Guard(size, relation)


def check_limits(text: str) -> None:
    """Raise GraphError if the text of a size is too long or too deep to be read."""
    if len(text) > MAX_LENGTH:
        raise GraphError(f"a size is past the limit of {MAX_LENGTH:,} characters")
    depth = 0
    for bracket in re.findall(r"[()]", text):
        depth += 1 if bracket == "(" else -1
        if depth > MAX_DEPTH:
            raise GraphError(f"a size is past the limit of {MAX_DEPTH} levels")


class _Parser:
    """The operators bind as they do in Python."""

    def __init__(self, text: str, lookup: Lookup) -> None:
        check_limits(text)
        self._text, self._lookup = text, lookup
        self._tokens = iter(_TOKEN.findall(text))
        self.token: str = next(self._tokens, _END)

    def take(self) -> str:
        token, self.token = self.token, next(self._tokens, _END)
        return token

    def expect(self, token: str) -> None:
        if self.token != token:
            raise self.unexpected(repr(token) if token else "+, -, * or //")
        self.take()

    def sum(self) -> int:
        size = self._product()
        while self.token in _SUMS:
            size = self._applied(_SUMS[self.take()], size, self._product())
        return size

    def _product(self) -> int:
        size = self._signed()
        while self.token in _PRODUCTS:
            size = self._applied(_PRODUCTS[self.take()], size, self._signed())
        return size

    def _signed(self) -> int:
        if self.token != "-":
            return self._operand()
        self.take()
        return -self._operand()

    def _operand(self) -> int:
        token = self.token
        if token.isdecimal():
            return self._bounded(int(self.take()))
        if token == "(":
            self.take()
            size = self.sum()
            self.expect(")")
            return size
        if not token.isidentifier() and not token.startswith("?"):
            raise self.unexpected("a number or the name of a dim")
        self.take()
        if token not in _FUNCTIONS or self.token != "(":
            return self._lookup(token)
        self.take()
        first = self.sum()
        self.expect(",")
        second = self.sum()
        self.expect(")")
        return self._applied(_FUNCTIONS[token], first, second)

    def _applied(self, function: Callable[[Any, Any], Any], left: int, right: int) -> int:
        try:
            # A division asks for the sign of its divisor, which the examples tell.
            with Building():
                return self._bounded(function(left, right))
        except ZeroDivisionError:
            raise self.error("it divides by 0") from None

    def _bounded(self, size: int) -> int:
        numbers = [size.example, *size.terms.values()] if isinstance(size, Size) else [size]
        if any(abs(number) > 1 << 63 for number in numbers):
            raise self.error("a number is past the limit of 64 bits")
        return size

    def unexpected(self, expected: str) -> GraphError:
        found = repr(self.token[:40]) if self.token else "its end"
        return self.error(f"expected {expected}, found {found}")

    def error(self, problem: str) -> GraphError:
        return GraphError(f"in {self._text.strip()[:80]!r}: {problem}")
