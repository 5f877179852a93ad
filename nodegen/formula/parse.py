"""Turns a formula's text into Python syntax. Nothing is ever evaluated."""

import ast
import re
import warnings
from functools import lru_cache

from nodegen.diagnostics import Location, SpecError
from nodegen.spec.tree import Text

MAX_LENGTH = 4000
MAX_DEPTH = 64


@lru_cache(maxsize=1024)
def _syntax(line: str) -> ast.expr:
    """Parse a formula. Most signatures come again and again, and can share one tree."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(line, mode="eval").body
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise RecursionError


class Parsed:
    """A formula's syntax tree, and the place in the spec of each part.

    `start` and `end` pick a part of the text.
    """

    def __init__(self, text: Text, start: int = 0, end: int | None = None) -> None:
        if len(text.value) > MAX_LENGTH:
            raise SpecError(text.at, f"the formula is past the limit of {MAX_LENGTH} characters")
        line = re.sub(r"\s", " ", text.value[start:end])
        self.text, self._line = text, line.lstrip()
        self._start = start + len(line) - len(self._line)
        if not self._line:
            raise SpecError(text.at, "expected a formula")
        if "#" in re.sub(r"""(".*?"|'.*?')""", "", self._line):
            raise SpecError(text.locate(text.value.index("#")), "a formula cannot hold a comment")
        try:
            self.tree = _syntax(self._line)
        except (RecursionError, MemoryError):
            message = f"the formula nests past the limit of {MAX_DEPTH} levels"
            raise SpecError(text.at, message) from None
        except (SyntaxError, ValueError) as error:
            column = getattr(error, "offset", None) or len(self._line) + 1
            message = f"cannot parse this formula: {getattr(error, 'msg', error)}"
            raise SpecError(text.locate(self._start + column - 1), message) from None

    def variables(self) -> frozenset[str]:
        return variables_of(self.tree)

    def at(self, node: ast.expr | ast.keyword) -> Location:
        before = self._line.encode()[: node.col_offset].decode()
        return self.text.locate(self._start + len(before))

    def is_in_parentheses(self, node: ast.expr) -> bool:
        line = self._line.encode()
        before, after = line[: node.col_offset].rstrip(), line[node.end_col_offset :].lstrip()
        return before.endswith(b"(") and after.startswith(b")")

    def error(self, node: ast.expr | ast.keyword, message: str) -> SpecError:
        return SpecError(self.at(node), message)


@lru_cache(maxsize=1024)
def variables_of(tree: ast.expr) -> frozenset[str]:
    """The names that a formula reads, without those that it calls or loops over."""
    called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return frozenset(name.id for name in names) - own


def split_signature(text: Text) -> tuple[str, Parsed, list[ast.expr]]:
    """The element type and the dimensions of `T[m, n]`."""
    found = re.fullmatch(r"\s*(\w+)\s*(\[.*\])\s*", text.value, re.DOTALL)
    if found:
        parsed = Parsed(text, found.start(2))
        if isinstance(parsed.tree, ast.List):
            return found[1], parsed, parsed.tree.elts
    raise SpecError(text.at, "expected a signature such as T[m, n], T[*shape] or int64[]")
