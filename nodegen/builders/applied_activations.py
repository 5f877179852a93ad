"""Applies the activation of `fused_activation: true` where an entry's formulas leave it out."""

from collections.abc import Sequence
from dataclasses import replace

from nodegen.formula.expr import Expr, Form, Sort, builtin, const, operator
from nodegen.model import Formula, Namespace, NodeDef, op_call

_NAME = Expr(Form.FIELD, "fused_activation")
_ARGUMENTS = Expr(Form.FIELD, "fused_activation_args")


def can_apply(node: NodeDef, space: Namespace) -> bool:
    has_one_result = len(node.results) == 1 and not node.results[0].variadic
    is_left_to_spec = node.fused_activation and not node.generates_activation
    return is_left_to_spec and has_one_result and bool(space.activations)


def mentions_activation(formulas: Sequence[Formula]) -> bool:
    parts = [part for formula in formulas for part in formula.expr.walk()]
    return any(part.form is Form.FIELD and part.name == _NAME.name for part in parts)


def with_activation(node: NodeDef, space: Namespace) -> NodeDef:
    """The node with the activation after its `compute`, its `element` and its `lower`."""
    if not can_apply(node, space):
        return node
    activated = node
    if node.compute and not mentions_activation([node.compute]):
        activated = replace(activated, compute=_activated(node.compute, space))
    if node.element and not mentions_activation(node.element):
        activated = replace(activated, element=(_activated(node.element[0], space),))
    if isinstance(node.lower, tuple) and not mentions_activation(node.lower):
        activated = replace(activated, lower=(_activated(node.lower[0], space),))
    if activated is node:
        return node
    return replace(activated, requires=(*node.requires, *_argument_counts(node, space)))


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


def _argument_counts(node: NodeDef, space: Namespace) -> list[Formula]:
    conditions = []
    for name, op in space.activations.items():
        if op.members:
            has_enough = operator("==", builtin("len", _ARGUMENTS), const(len(op.members)))
            holds = operator("or", operator("!=", _NAME, const(name)), has_enough)
            text = f"{len(op.members)} fused_activation_args for {name}"
            conditions.append(Formula(text, holds, node.at))
    return conditions
