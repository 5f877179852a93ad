"""Cuts text into tokens, a line at a time, and says where an error is."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import TypeAlias

from nodegen_runtime import GraphError, ModelError
from nodegen_runtime.tensor import DTYPES

VERSION = 1
MAX_CHARACTERS = 1 << 31
MAX_LINES = 10_000_000
MAX_TOKENS_IN_LINE = 1_000_000
MAX_DEPTH = 64

END = ""
"""The token at the end of a line."""
Place: TypeAlias = tuple[int, int]
"""A line and a token of it, both counted from 0. Only an error works out the column."""

# A string's closing quote is optional here, so that one which lacks it is scanned only once.
_TOKEN = re.compile(
    rf"""%[\w.]++(?::\w++)?
    | [(),=:\[\]{{}}]
    | (?:{"|".join(DTYPES)})\[[\w, ()*/?+-]*+\]
    | [-+]?[\w.]++(?:(?<=[eE])[-+]\d++)?
    | %"(?:[^"\\]++|\\.)*+"?(?::\w++)?
    | "(?:[^"\\]++|\\.)*+"?
    | (?://|\#).*
    | \S""",
    re.VERBOSE,
)
_EXCERPT = 200


class ParseError(ModelError):
    """Raised for a text that is not valid. Its message shows the line, with a caret."""

    line: int
    """The line of the fault, counted from 1."""
    column: int
    """The column of the fault, counted from 1."""


class Cursor:
    """A position in a text. `token` is the next token, and `is_done` says that no line is left."""

    def __init__(self, text: str, path: str) -> None:
        self._path, self._lines = path, [""]
        self._line, self._index = 0, 0
        self._depth = 0
        if len(text) > MAX_CHARACTERS or text.count("\n") > MAX_LINES:
            limits = f"{MAX_CHARACTERS:,} characters or {MAX_LINES:,} lines"
            raise self.error(f"the text is past the limit of {limits}")
        self._lines = text.removeprefix("\N{BYTE ORDER MARK}").split("\n")
        self._line = -1
        self._tokens, self.token, self.is_done = [END], END, False
        self.next_line()

    @property
    def place(self) -> Place:
        return self._line, self._index

    def next_line(self) -> None:
        """Move from the end of a line to the next line that has a token."""
        if self.token != END:
            raise self.unexpected("the end of the line")
        for number in range(self._line + 1, len(self._lines)):
            tokens = self._split(number)
            if tokens and tokens[-1].startswith(("//", "#")):
                tokens.pop()
            if tokens:
                tokens.append(END)
                self._line, self._tokens, self._index, self.token = number, tokens, 0, tokens[0]
                return
        self._line, self.is_done = max(self._line, 0), True

    def _split(self, number: int) -> list[str]:
        line = self._lines[number]
        if len(line) <= MAX_TOKENS_IN_LINE:
            return _TOKEN.findall(line)
        tokens = [found[0] for found in islice(_TOKEN.finditer(line), MAX_TOKENS_IN_LINE + 1)]
        if len(tokens) > MAX_TOKENS_IN_LINE:
            raise self.error(
                f"the line is past the limit of {MAX_TOKENS_IN_LINE:,} tokens", (number, 0)
            )
        return tokens

    def take(self) -> str:
        token = self.token
        if token != END:
            self._index += 1
            self.token = self._tokens[self._index]
        return token

    def following(self) -> str:
        """The token after the next."""
        return END if self.token == END else self._tokens[self._index + 1]

    def accept(self, token: str) -> bool:
        if self.token != token:
            return False
        self._index += 1
        self.token = self._tokens[self._index]
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.unexpected(repr(token))

    def items(self, opener: str, closer: str) -> Iterator[None]:
        """Read a list with commas, which may go on over several lines.

        It yields with the cursor before each item, which the caller then reads.
        """
        start = self._line, self._index
        self.expect(opener)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise self.error(f"nesting is past the limit of {MAX_DEPTH} levels", start)
        has_comma = True
        while True:
            if self.token == END:
                self.next_line()
                if self.is_done or not (has_comma or self.token == closer):
                    raise self.error(f"this {opener!r} lacks its {closer!r}", start)
            if self.accept(closer):
                break
            if not has_comma:
                hint = " (a size with operators stands in quotes)" * (self.token[0] in "*+-")
                raise self.unexpected(f"',' or {closer!r}{hint}")
            yield
            has_comma = self.accept(",")
        self._depth -= 1

    @contextmanager
    def blaming(self, place: Place) -> Iterator[None]:
        """Turn a GraphError in the block into a ParseError at that place."""
        try:
            yield
        except GraphError as error:
            raise self.error(str(error), place) from None

    def unexpected(self, expected: str) -> ParseError:
        found = repr(self.token[:40]) if self.token else "the end of the line"
        return self.error(
            f"expected {expected}, found {'the end of the text' if self.is_done else found}"
        )

    def error(self, message: str, place: Place | None = None) -> ParseError:
        """An error with the line and a caret, at a place or at the next token."""
        number, index = place or self.place
        line = self._lines[number].rstrip()
        token = next(islice(_TOKEN.finditer(line), index, None), None)
        column = len(line) if token is None else token.start()
        return parse_error(self._path, number + 1, line, column, message)


def parse_error(path: str, number: int, line: str, before: int, message: str) -> ParseError:
    """An error with a line and its `number`, and a caret with so many characters `before` it."""
    start = max(before - _EXCERPT // 2, 0)
    shown = "".join(c if c.isprintable() else " " for c in line[start : start + _EXCERPT])
    first, _, rest = message.partition("\n")
    lines = [
        f"{path}:{number}:{before + 1}: error: {first[:1000]}",
        f"{number:5} | {shown}",
        f"      | {' ' * (before - start)}^",
    ]
    error = ParseError("\n".join([*lines, rest[:1000]] if rest else lines))
    error.line, error.column = number, before + 1
    return error
