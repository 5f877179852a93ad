"""A `rewrites` entry becomes a RuleDef."""

from nodegen.builders import names
from nodegen.builders.examples import read_examples
from nodegen.builders.members import text_of
from nodegen.builders.node_builder import is_function, per_result, section
from nodegen.diagnostics import FollowOnError, Report, SpecError, unknown
from nodegen.formula.expr import Expr, Form, Sort, builtin
from nodegen.formula.pattern import ROOT, Pattern
from nodegen.formula.resolve import Scope
from nodegen.model import Formula, MatchStep, Namespace, NodeDef, PyRef, RuleDef
from nodegen.spec.tree import Table, Text

_TRAITS = {"data_parallel": "is_data_parallel", "commutative": "is_commutative"}


def build_rule(key: Text, entry: Table, family: str, space: Namespace, report: Report) -> RuleDef:
    name = names.class_name(key, "a rewrite")
    if not entry.is_whole:
        raise FollowOnError
    if ("match" in entry) == ("roots" in entry) or "replace" not in entry:
        raise SpecError(key.at, "a rewrite has `replace`, and one of `match` and `roots`")
    pattern = Pattern(entry["match"], space) if "match" in entry else None
    replacement: tuple[Formula, ...] | PyRef
    when: list[Formula] = []
    if pattern is None:
        for other in ("when", "let", "shared", "examples"):
            if other in entry:
                raise SpecError(entry.key_at[other], f"`{other}` goes with `match`")
        if not isinstance(entry["replace"], Text):
            raise SpecError(entry["replace"].at, "with `roots`, `replace` names a function")
        roots = tuple(_root(each, space) for each in entry["roots"])
        replacement, steps = names.reference(entry["replace"]), []
    else:
        roots, steps = (pattern.root,), pattern.steps
        scope = _scope(pattern, entry, space)
        if pattern.inner and not entry.get("shared"):
            unshared = builtin("unshared", Expr(Form.VARIABLE, ROOT), *pattern.inner)
            steps.append(MatchStep("test", (), (unshared,)))
        for text in entry.get("when", ()):
            with report.catching():
                when.append(scope.plain().formula(text, Sort.PLAIN))
        if is_function(entry["replace"], scope):
            replacement = names.reference(entry["replace"])
        else:
            replacement = tuple(per_result(entry["replace"], pattern.root.results, scope))
    variables = pattern.fields if pattern else {}
    parts = pattern.formula.expr.walk() if pattern else ()
    derived = {part.head for part in parts if part.form is Form.VARIABLE and part.args}
    free = {name: field for name, field in variables.items() if name not in derived}
    types = pattern.root.types if pattern else {}
    return RuleDef(
        name=name,
        at=key.at,
        family=family,
        function_name=f"rewrite_{names.snake_case(name)}",
        doc=text_of(entry, "doc"),
        roots=roots,
        match=pattern.formula if pattern else None,
        variables=variables,
        steps=tuple(steps),
        when=tuple(when),
        replace=replacement,
        stage=text_of(entry, "stage") or "simplify",
        priority=entry.get("priority", 0),
        backend=text_of(entry, "backend") or None,
        examples=read_examples(entry.get("examples", ()), free, {}, types, report),
    )


def _root(text: Text, space: Namespace) -> NodeDef | str:
    if text.value in space.broken:
        raise FollowOnError
    found = _TRAITS.get(text.value) or space.ops.get(text.value)
    if found is None:
        raise unknown(text.at, "op or trait", text.value, [*_TRAITS, *space.ops])
    return found


def _scope(pattern: Pattern, entry: Table, space: Namespace) -> Scope:
    """The pattern's variables, and the root's results by name where no variable hides them."""
    root = pattern.root
    if root.side_effects:
        raise SpecError(entry["match"].at, f"{root.name} has side effects, so no rule replaces it")
    lets = section(entry, "let")
    for let, _ in lets.entries():
        if names.identifier(let, "a `let` name") in pattern.names:
            raise SpecError(let.at, f"{let.value!r} is a variable of the pattern")
    node = Expr(Form.VARIABLE, ROOT)
    results = {r.name: node.attribute(r.name, r.sort) for r in root.results if r.name not in lets}
    single = next((each for each in results.values() if each.sort is Sort.TENSOR), None)
    dtype = single and single.attribute("dtype")
    return Scope(results | pattern.names, space, lets=lets, dtype=dtype)
