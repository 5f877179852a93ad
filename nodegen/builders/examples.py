"""Reads the `examples` of an op or a rule."""

from collections.abc import Iterable, Mapping
from typing import Any

from nodegen.builders.members import member_value
from nodegen.diagnostics import Report, SpecError, unknown
from nodegen.model import Example, Field, MemberDef, RandomTensor
from nodegen.spec import scalars
from nodegen.spec.tree import Items, Table, Text, Tree


def read_examples(
    entries: Iterable[Table],
    given: Mapping[str, Field],
    results: Mapping[str, Field],
    variables: Iterable[str],
    report: Report,
) -> tuple[Example, ...]:
    examples = []
    for entry in entries:
        with report.catching():
            values = _values(entry.table("given"), given, "input or member")
            for name, field in given.items():
                is_needed = not field.optional and getattr(field, "default", None) is None
                if is_needed and name not in values:
                    raise SpecError(entry.at, f"this example does not give {name!r}")
            types = entry.table("types")
            for key, _ in types.entries():
                if key.value not in variables:
                    raise unknown(key.at, "type variable", key.value, variables)
            expect = _values(entry.table("expect"), results, "result")
            dtypes = {name.value: word.value for name, word in types.text_entries()}
            examples.append(Example(at=entry.at, given=values, expect=expect, types=dtypes))
    return tuple(examples)


def _values(table: Table, fields: Mapping[str, Field], what: str) -> dict[str, Any]:
    values = {}
    for key, tree in table.entries():
        field = fields.get(key.value)
        if field is None:
            raise unknown(key.at, what, key.value, fields)
        if isinstance(field, MemberDef):
            values[key.value] = member_value(field.type, field.cases, tree)
        elif not field.variadic:
            values[key.value] = _tensor(tree)
        elif isinstance(tree, Items):
            values[key.value] = [_tensor(item) for item in tree]
        else:
            raise SpecError(tree.at, f"{key.value!r} is a list of tensors")
    return values


def _tensor(tree: Tree) -> Any:
    if not isinstance(tree, Table):
        return _elements(tree)[0]
    if "shape" not in tree or set(tree) - {"shape", "dtype"}:
        raise SpecError(tree.at, "a random tensor has a `shape`, and perhaps a `dtype`")
    dtype = member_value("dtype", (), tree["dtype"]) if "dtype" in tree else None
    return RandomTensor(member_value("dims", (), tree["shape"]), dtype)


def _elements(tree: Tree) -> tuple[Any, tuple[int, ...]]:
    """Nested lists of numbers, and their shape."""
    if isinstance(tree, Text | Table):
        return scalars.as_datum(tree), ()
    rows = [_elements(item) for item in tree]
    if any(shape != rows[0][1] for _, shape in rows):
        raise SpecError(tree.at, "the rows of this tensor differ in length")
    return [row for row, _ in rows], (len(rows), *(rows[0][1] if rows else ()))
