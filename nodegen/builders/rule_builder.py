"""A `rewrites` entry becomes a RuleDef."""

from collections.abc import Iterable

from nodegen.builders import names
from nodegen.builders.examples import read_examples
from nodegen.builders.node_builder import function_in, lets_of, per_result
from nodegen.diagnostics import FollowOnError, Report, SpecError, unknown
from nodegen.formula.expr import Expr, Form, Sort, builtin
from nodegen.formula.pattern import ROOT, Pattern, kept_ops
from nodegen.formula.resolve import Scope
from nodegen.model import (
    Example,
    Formula,
    MatchStep,
    Namespace,
    NodeDef,
    OpCall,
    PyRef,
    RuleDef,
    Test,
)
from nodegen.spec.schema import RULE_STAGES
from nodegen.spec.tree import Table, Text

_TRAITS = {"data_parallel": "is_data_parallel", "commutative": "is_commutative"}


def build_rule(key: Text, entry: Table, family: str, space: Namespace, report: Report) -> RuleDef:
    name = names.class_name(key, "a rewrite")
    if not entry.is_whole:
        raise FollowOnError
    if ("match" in entry) == ("roots" in entry) or "replace" not in entry:
        raise SpecError(key.at, "a rewrite has `replace`, and one of `match` and `roots`")
    pattern = Pattern(entry.text("match"), space) if "match" in entry else None
    replacement: tuple[Formula, ...] | PyRef
    given = entry.text_or_table("replace")
    when: list[Formula] = []
    steps: list[MatchStep] = []
    if pattern is None:
        replacement = _function_for_roots(entry, given)
        roots = tuple(_root(each, space) for each in entry.texts("roots"))
    else:
        if odd := [other for other in ("looks_for", "tested_on") if other in entry]:
            raise SpecError(entry.key_at[odd[0]], f"`{odd[0]}` goes with `roots`")
        roots, steps = (pattern.root,), pattern.steps
        scope = _scope(pattern, entry, space)
        if pattern.inner and not entry.flag("shared"):
            unshared = builtin("unshared", Expr(Form.VARIABLE, ROOT), *pattern.inner)
            steps.append(Test(unshared))
        for text in entry.texts("when"):
            with report.catching():
                when.append(scope.plain().formula(text, Sort.PLAIN))
        replacement = function_in(given, scope) or tuple(
            per_result(given, pattern.root.results, scope)
        )
    tested_on = Pattern(entry.text("tested_on"), space) if "tested_on" in entry else pattern
    return RuleDef(
        name=name,
        at=key.at,
        family=family,
        function_name=f"rewrite_{names.snake_case(name)}",
        doc=entry.string("doc"),
        roots=roots,
        match=pattern.formula if pattern else None,
        variables=pattern.fields if pattern else {},
        places=pattern.places if pattern else {},
        steps=tuple(steps),
        keeps=kept_ops(pattern.formula.expr) if pattern else (),
        looks_for=tuple(_op(each, "op", space) for each in entry.texts("looks_for")),
        tested_on=tested_on.formula.expr if tested_on else None,
        when=tuple(when),
        replace=replacement,
        stage=_stage(entry, space),
        priority=entry.integer("priority") or 0,
        backend=entry.string("backend") or None,
        examples=_examples(entry, tested_on, report) if tested_on else (),
    )


def _function_for_roots(entry: Table, given: Text | Table) -> PyRef:
    """The `replace` of a rule that has no pattern."""
    for other in ("when", "let", "shared", "examples"):
        if other in entry and not (other == "examples" and "tested_on" in entry):
            raise SpecError(entry.key_at[other], f"`{other}` goes with `match`")
    if not isinstance(given, Text):
        raise SpecError(given.at, "with `roots`, `replace` names a function")
    return names.reference(given)


def _examples(entry: Table, pattern: Pattern, report: Report) -> tuple[Example, ...]:
    """An example gives each variable of the pattern, but those that only name a part of it."""
    parts = list(pattern.formula.expr.walk())
    derived = {part.name for part in parts if part.form is Form.VARIABLE and part.args}
    free = {name: field for name, field in pattern.fields.items() if name not in derived}
    # Its `types` may name a variable of any op in the pattern. The root's goes first.
    ops = [part.op for part in reversed(parts) if isinstance(part, OpCall)]
    types = {variable: dtypes for op in ops for variable, dtypes in op.types.items()}
    return read_examples(entry.tables("examples"), free, {}, types, report)


def _root(text: Text, space: Namespace) -> NodeDef | str:
    if text.value in space.gradients and text.value not in space.ops:
        return space.gradients[text.value]
    return _TRAITS.get(text.value) or _op(text, "op or trait", space, _TRAITS)


def _op(text: Text, what: str, space: Namespace, others: Iterable[str] = ()) -> NodeDef:
    if text.value in space.broken:
        raise FollowOnError
    if text.value not in space.ops:
        raise unknown(text.at, what, text.value, [*others, *space.ops])
    return space.ops[text.value]


def _stage(entry: Table, space: Namespace) -> str:
    text, known = entry.optional_text("stage"), [*RULE_STAGES, *space.stages]
    if text is None:
        return RULE_STAGES[0]
    if text.value not in known:
        raise unknown(text.at, "stage", text.value, known)
    return text.value


def _scope(pattern: Pattern, entry: Table, space: Namespace) -> Scope:
    """The pattern's variables, and the root's results by name where no variable hides them."""
    root = pattern.root
    if root.side_effects:
        raise SpecError(
            entry.text("match").at, f"{root.name} has side effects, so no rule replaces it"
        )
    lets = lets_of(entry)
    for let, _ in entry.table("let").entries():
        if names.identifier(let, "a `let` name") in pattern.names:
            raise SpecError(let.at, f"{let.value!r} is a variable of the pattern")
    node = Expr(Form.VARIABLE, ROOT)
    results = {r.name: node.attribute(r.name, r.sort) for r in root.results if r.name not in lets}
    single = next((each for each in results.values() if each.sort is Sort.TENSOR), None)
    dtype = single and single.attribute("dtype")
    return Scope(results | pattern.names, space, lets=lets, dtype=dtype)
