"""Applies the activation of `fused_activation: true` where an entry's formulas leave it out."""

from collections.abc import Sequence
from dataclasses import replace

from nodegen.formula.expr import Expr, Form, Sort, const, item_of, operator
from nodegen.model import Formula, Namespace, NodeDef, op_call

_NAME = Expr(Form.FIELD, "fused_activation")
_ARGUMENTS = Expr(Form.FIELD, "fused_activation_args")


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
