"""What `fused_activation` adds to an entry: checks, fusion rules, and the end of each formula."""

from collections.abc import Sequence
from dataclasses import replace

from nodegen.builders.members import ACTIVATIONS
from nodegen.builders.rule_builder import build_rule
from nodegen.diagnostics import FollowOnError, Report, SpecError
from nodegen.formula.expr import Expr, Form, Sort, const, item_of, operator
from nodegen.formula.vocabulary import CONSTANTS
from nodegen.model import Formula, InstrDef, Kind, Namespace, NodeDef, RuleDef, op_call
from nodegen.spec.tree import Items, Table, Text

_CONDITIONS = {"leaky_relu": "activation_alpha >= 0"}
"""A gradient must be able to tell from the result on which side of zero the input was."""
_NAME = Expr(Form.FIELD, "fused_activation")
_ARGUMENTS = Expr(Form.FIELD, "fused_activation_args")


def find_activations(space: Namespace) -> dict[str, NodeDef]:
    """The ops behind the activations' names, for the op set that first has them all."""
    ops = {name: space.ops[name] for name in ACTIVATIONS if name in space.ops}
    fit = [
        op.has_compute and len(op.inputs) == 1 and all(m.type == "float" for m in op.members)
        for op in ops.values()
    ]
    return ops if len(ops) == len(ACTIVATIONS) and all(fit) else {}


def check_activation(kind: Kind, entry: Table, space: Namespace) -> None:
    """Refuse an entry for which the activation could not be generated, or would be ignored."""
    if not kind.generates_activation:
        return
    at, key = entry.key_at["fused_activation"], "`fused_activation: generated`"
    if not space.activations:
        if space.broken:
            raise FollowOnError
        raise SpecError(at, f"{key} needs the standard ops {', '.join(ACTIVATIONS)}")
    for other in ("compute", "lower", "side_effects", "handwritten"):
        if other in entry:
            raise SpecError(at, f"{key} follows a kernel, so it cannot stand beside `{other}`")
    if isinstance(kind, NodeDef):
        if kind.method in ACTIVATIONS:
            raise SpecError(at, f"with {key}, the method cannot be named as an activation is")
        if isinstance(entry.get("gradient"), Table):
            raise SpecError(at, f"with {key}, the gradient is `instr` or a function")
        if len(kind.results) != 1 or kind.results[0].variadic or kind.results[0].droppable:
            raise SpecError(at, f"{key} is for an op with one result")
    elif isinstance(kind, InstrDef):
        first = kind.operands[0]
        if first.kind not in ("out", "inout") or first.variadic or first.optional:
            raise SpecError(at, f"{key} applies to the first operand, which must be one output")


def fusion_rules(node: NodeDef, space: Namespace, report: Report) -> list[RuleDef]:
    """A rule `Fuse<Activation>Into<Node>` for each activation."""
    variables = _variables([each.name for each in (*node.inputs, *node.function_members)])
    plain = ", ".join(variables.values())
    examples = tuple(
        replace(
            example,
            given={variables[name]: each for name, each in example.given.items()},
            expect={},
        )
        for example in node.examples
        if example.given.keys() <= variables.keys()
    )
    # A pack may have given an activation's name to an op of its own.
    space = replace(space, ops=space.ops | space.activations)
    rules = []
    for name, activation in space.activations.items():
        arguments = [f"activation_{member.name}" for member in activation.members]
        keys = {
            "match": f"{name}({', '.join([f'{node.method}({plain})', *arguments])})",
            "replace": f'{node.method}({plain}, "{name}", [{", ".join(arguments)}])',
            "stage": "fuse",
            "backend": node.backend or "",
        }
        entry = Table(node.at)
        for key, text in keys.items():
            entry.put(key, Text(text, node.at), node.at)
        conditions = Items(node.at)
        if name in _CONDITIONS:
            conditions.append(Text(_CONDITIONS[name], node.at))
        entry.put("when", conditions, node.at)
        rule_name = Text(f"Fuse{activation.name}Into{node.name}", node.at)
        rule = build_rule(rule_name, entry, node.family, space, report)
        rules.append(replace(rule, examples=examples))
    return rules


def _variables(fields: list[str]) -> dict[str, str]:
    """A variable for each field: its name, unless a pattern would read that as something else."""
    variables = {}
    for name in fields:
        variables[name] = name
        if name in CONSTANTS or name.startswith("activation_"):
            variables[name] = f"own_{name}"
            while variables[name] in fields:
                variables[name] += "_"
    return variables


def can_apply(node: NodeDef, space: Namespace) -> bool:
    """Whether the activation can follow the op's first result, which is the one it belongs to."""
    has_one_tensor = bool(node.results) and not node.results[0].variadic
    is_left_to_spec = node.fused_activation and not node.generates_activation
    return is_left_to_spec and has_one_tensor and bool(space.activations)


def mentions_activation(formulas: Sequence[Formula]) -> bool:
    parts = [part for formula in formulas for part in formula.expr.walk()]
    return any(part.form is Form.FIELD and part.name == _NAME.name for part in parts)


def with_activation(node: NodeDef, space: Namespace) -> NodeDef:
    """The node with the activation after its `compute`, its `element` and its `lower`."""
    if node.generates_activation and node.element:
        return replace(node, element=(_activated(node.element[0], space),))
    if not node.fused_activation or node.generates_activation:
        return node
    lower = node.lower if isinstance(node.lower, tuple) else ()
    compute = () if node.compute is None else (node.compute,)
    if not can_apply(node, space):
        if all(not each or mentions_activation(each) for each in (compute, node.element, lower)):
            return node
        text = "no fused_activation, since its formula applies none"
        is_plain = Formula(text, operator("==", _NAME, const("none")), node.at)
        return replace(node, requires=(*node.requires, is_plain))
    activated = node
    if compute and not mentions_activation(compute):
        activated = replace(activated, compute=_activated(compute[0], space))
    if node.element and not mentions_activation(node.element):
        first = _activated(node.element[0], space)
        activated = replace(activated, element=(first, *node.element[1:]))
    if lower and not mentions_activation(lower):
        first, *others = _for_each_result(lower, node)
        activated = replace(activated, lower=(_activated(first, space), *others))
    return replace(activated, has_activation_table=True)


def _for_each_result(lower: Sequence[Formula], node: NodeDef) -> Sequence[Formula]:
    """One call that gives all results is taken apart."""
    if len(lower) == len(node.results):
        return lower
    results = Expr(Form.LET, "results", (lower[0].expr,), Sort.RESULTS)
    return [
        replace(lower[0], expr=item_of(results, position, each.sort))
        for position, each in enumerate(node.results)
    ]


def _activated(formula: Formula, space: Namespace) -> Formula:
    plain = Expr(Form.LET, "before_activation", (formula.expr,), Sort.TENSOR)
    expr = plain
    for name, op in reversed(space.activations.items()):
        arguments = {op.inputs[0].name: plain}
        for position, member in enumerate(op.members):
            arguments[member.name] = Expr(Form.INDEX, "", (_ARGUMENTS, const(position)))
        is_chosen = operator("==", _NAME, const(name))
        expr = Expr(Form.CHOICE, "", (is_chosen, op_call(op, arguments), expr), Sort.TENSOR)
    return replace(formula, expr=expr)
