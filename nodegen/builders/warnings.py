"""Finds what a spec says to no effect, or what will be refused when the op is used.

Nothing here can give a wrong result. What could is an error, or has been given its plain meaning.
"""

from collections.abc import Iterator
from typing import TypeAlias

from nodegen.diagnostics import Location, nearest, unknown
from nodegen.formula.expr import Expr, Form, number_of
from nodegen.model import Formula, Kind, NodeDef, OpSetDef, RuleDef

Doubt: TypeAlias = tuple[Location, str]


def warnings_of(opset: OpSetDef) -> list[Doubt]:
    doubts: list[Doubt] = []
    for node in opset.nodes:
        doubts += _of_node(node, opset)
    for rule in opset.rules:
        doubts += _of_rule(rule)
    doubts += _misspelt_backends(opset)
    return list(dict.fromkeys(doubts))


def _of_node(node: NodeDef, opset: OpSetDef) -> Iterator[Doubt]:
    lower = node.lower if isinstance(node.lower, tuple) else ()
    shapes = [Formula(r.signature, r.type, r.at) for r in node.results if r.type is not None]
    for formula in shapes:
        if any(_is_fraction(dim) for part in formula.expr.walk() for dim in _dimensions(part)):
            yield formula.at, "a dimension is an integer, and `/` never gives one; write `//`"
    for formula, result in zip(lower, node.results, strict=False):
        if (
            _is_lone_number(formula.expr)
            and not node.forward
            and not result.signature.endswith("[]")
        ):
            shape = "[" + result.signature.partition("[")[2] if result.dtype else "shape"
            fix = f"splat({shape}, {formula.text}, {result.dtype or 'dtype'})"
            yield formula.at, f"a number is a tensor of rank 0; to fill the result, write `{fix}`"
    has_gradient = node.lower or any(each.forward == node.name for each in opset.nodes)
    if node.surrogate_gradient and not has_gradient:
        yield node.at, f"`surrogate_gradient` does nothing, since {node.name} has no gradient"
    for mapping in node.onnx:
        if mapping.until is not None and (mapping.since or 0) > mapping.until:
            yield mapping.at, "this mapping holds for no opset, since `since` is after `until`"


def _of_rule(rule: RuleDef) -> Iterator[Doubt]:
    replacements = rule.replace if isinstance(rule.replace, tuple) else ()
    for formula in replacements:
        if _is_lone_number(formula.expr):
            fix = f"splat(result.shape, {formula.text}, result.dtype)"
            yield formula.at, f"a number replaces only a result of rank 0; write `{fix}`"


def _dimensions(expr: Expr) -> tuple[Expr, ...]:
    is_type = expr.form is Form.BUILTIN and expr.name == "tensor_type"
    return expr.args[1].args if is_type and expr.args[1].form is Form.LIST else ()


def _is_fraction(expr: Expr) -> bool:
    if expr.form is Form.LET or (expr.form is Form.OPERATOR and expr.name in ("+", "-", "*")):
        return any(map(_is_fraction, expr.args))
    return expr.form is Form.OPERATOR and expr.name == "/"


def _is_lone_number(expr: Expr) -> bool:
    is_scalar = expr.form is Form.METHOD and expr.name == "scalar"
    return is_scalar and bool(expr.args) and number_of(expr.args[0]) is not None


def _misspelt_backends(opset: OpSetDef) -> Iterator[Doubt]:
    """A backend that is passed as an object needs no entry, so only a near miss is in doubt."""
    known = ["interpreter", *opset.namespace.backends]
    entries: list[Kind | RuleDef] = [*opset.nodes, *opset.instrs, *opset.rules]
    for entry in entries:
        if entry.backend and entry.backend not in known and nearest(entry.backend, known):
            yield entry.at, unknown(entry.at, "backend", entry.backend, known).message
