"""An entry of `aten` becomes an AtenDef: what some of PyTorch's operators mean."""

import re
from itertools import chain, count

from nodegen.builders import names
from nodegen.builders.node_builder import function_in, lets_of
from nodegen.builders.sections import Sections
from nodegen.diagnostics import SpecError
from nodegen.formula.expr import Expr, Form, Sort
from nodegen.formula.resolve import Scope
from nodegen.model import AtenDef, Formula, Namespace, PyRef
from nodegen.spec.tree import Table, Text

_OPERATOR = r"(?:[A-Za-z_]\w*::)?[A-Za-z_]\w*(?:\.\w+)?"
_KEY = re.compile(
    rf"({_OPERATOR}(?:\s*\|\s*{_OPERATOR})*)\s*\(([^;()]*);?([^;()]*)\)(?:\s+if\s+(.+))?",
    re.ASCII | re.DOTALL,
)
_RESERVED = ("g", "result", "rt", "np", "math", "builtins", "tuple", "int", "float")


def build_aten(sections: Sections, space: Namespace) -> list[AtenDef]:
    entries, taken = [], set[str]()
    for key, table, _ in sections.keys("aten", "ATen entry"):
        with sections.report.catching():
            entries.append(_entry(key, table.text_or_table(key.value), space, taken))
    return entries


def _entry(key: Text, given: Text | Table, space: Namespace, taken: set[str]) -> AtenDef:
    found = _KEY.fullmatch(key.value.strip())
    if found is None:
        example = "`softmax(self; dim)`, with the tensors before the `;`"
        raise SpecError(key.at, f"expected an operator and its arguments, as in {example}")
    operators = [each.strip() for each in found[1].split("|")]
    tensors, others = (
        [e.strip() for e in part.split(",") if e.strip()] for part in found.group(2, 3)
    )
    parameters = {
        each.lstrip("*"): Sort.TENSORS if each.startswith("*") else Sort.TENSOR for each in tensors
    } | dict.fromkeys(others, Sort.PLAIN)
    if len(parameters) < len(tensors) + len(others):
        raise SpecError(key.at, "an argument is named twice")
    for name in parameters:
        names.identifier(Text(name, key.at), "an argument", _RESERVED)

    entry = given if isinstance(given, Table) else Table(given.at)
    if isinstance(given, Table) and "is" not in given:
        raise SpecError(key.at, "an ATen entry with keys needs `is`")
    text = given.text("is") if isinstance(given, Table) else given
    fields = {name: Expr(Form.FIELD, name, sort=sort) for name, sort in parameters.items()}
    fields["result"] = result = Expr(Form.FIELD, "result")
    scope = Scope(fields, space, lets=lets_of(entry), dtype=result.attribute("dtype"))
    meaning: Formula | PyRef = function_in(text, scope) or scope.formula(
        text, Sort.TENSOR, Sort.TENSORS, Sort.RESULTS
    )
    stem = f"import_{re.sub('[^a-z0-9]+', '_', operators[0].lower()).strip('_')}"
    function = next(e for e in chain([stem], (f"{stem}_{n}" for n in count(2))) if e not in taken)
    taken.add(function)
    return AtenDef(
        operators=tuple(each if "::" in each else f"aten::{each}" for each in operators),
        function_name=function,
        parameters=parameters,
        when=scope.plain().formula(Text(found[4], key.at), Sort.PLAIN) if found[4] else None,
        meaning=meaning,
    )
