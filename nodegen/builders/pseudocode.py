"""Puts what an instruction does into lines of Python, for the manual and the C header."""

from collections.abc import Iterator, Sequence

from nodegen.formula.expr import Expr, Form
from nodegen.spec.tree import Table, Text

_INDENT = "    "


def pseudocode(entry: Table, statements: Sequence[Expr]) -> tuple[str, ...]:
    """The conditions, loops, costs and registers of an entry, and then the names that they use."""
    lines = [f"require {_line(text)}" for text in entry.texts("require")]
    for rule in entry.tables("distance"):
        along = ", ".join(map(_line, rule.texts("along"))) or ", ".join(entry.table("for"))
        apart = f"{_line(rule.text('at_least'))} or more steps of {along} apart"
        lines.append(f"require equal values of {_line(rule.text('of'))} to be {apart}")
    for item in entry.tables("does"):
        loops = (item if "for" in item else entry).table("for")
        lines += [line for text in item.texts("does") for line in _nest(loops, text)]
    lines += [f"{key} = {_line(entry.text(key))}" for key in ("cycles", "energy") if key in entry]
    sets = [f"{_line(name)} = {_line(text)}" for name, text in entry.table("sets").text_entries()]
    lines += ["set, all at once", *(_INDENT + each for each in sets)] if sets[1:] else sets
    parts = [part for statement in statements for part in statement.walk()]
    used = {part.name for part in parts if part.form is Form.LET}
    lets = [pair for pair in entry.table("let").text_entries() if pair[0].value in used]
    named = [f"{_INDENT}{name.value} = {_line(text)}" for name, text in lets]
    return (*lines, *(["where", *named] if named else []))


def _nest(loops: Table, assignment: Text) -> Iterator[str]:
    for depth, counter in enumerate(loops):
        ends = ", ".join(map(_line, loops.texts(counter)))
        yield f"{_INDENT * depth}for {counter} in range({ends}):"
    yield _INDENT * len(loops) + _line(assignment)


def _line(text: Text) -> str:
    return " ".join(text.value.split())
