"""Reads the `element` key of a node or an instruction."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nodegen.builders import signatures
from nodegen.diagnostics import SpecError
from nodegen.formula.elements import ElementFormulas, Tensor
from nodegen.formula.expr import Expr, Form
from nodegen.formula.inline import inline, mapped
from nodegen.formula.limits import checked_size
from nodegen.formula.resolve import Scope
from nodegen.model import Field, Formula, InstrDef, Namespace, NodeDef
from nodegen.spec.tree import Table, Text


def of_node(node: NodeDef, entry: Table, scope: Scope) -> tuple[Formula, ...]:
    if node.broadcast:
        message = "`element` says itself which elements it reads, so nothing broadcasts"
        raise SpecError(entry.key_at.get("broadcast", node.at), message)
    inputs = [Tensor(each, signatures.rank_of(each)) for each in node.inputs]
    results = [Tensor(each, signatures.rank_of(each)) for each in node.results]
    formulas = _resolved(entry, replace(scope, own=node.method), inputs, results)
    # The instruction has no signature, so it reads sizes and types off its operands.
    bound = signatures.from_operands(node)
    given = {f"{each.name}_type": each.name for each in node.results if each.signature == "caller"}

    def from_operands(expr: Expr) -> Expr:
        if expr.form is Form.FIELD and expr.name in given:
            return Expr(Form.FIELD, given[expr.name]).attribute("type")
        return bound[expr.name] if expr.form is Form.BOUND else expr

    return tuple(replace(each, expr=mapped(each.expr, from_operands)) for each in formulas)


def of_instr(instr: InstrDef, entry: Table, scope: Scope) -> tuple[Formula, ...]:
    if odd := [each for each in instr.operands if each.kind in ("inout", "scratch")]:
        raise SpecError(odd[0].at, "with `element`, each operand is `in` or `out`")
    if instr.fused_activation:
        raise SpecError(instr.at, "an instruction with `element` cannot have `fused_activation`")
    inputs, results = (
        [Tensor(each, None) for each in instr.operands if each.kind == kind]
        for kind in ("in", "out")
    )
    return _resolved(entry, scope, inputs, results)


def _resolved(
    entry: Table, scope: Scope, inputs: Sequence[Tensor], results: Sequence[Tensor]
) -> tuple[Formula, ...]:
    key = Text("element", entry.key_at["element"])
    for other in ("compute", "side_effects", "in_place", "scratch"):
        if other in entry:
            raise SpecError(key.at, f"`element` cannot stand beside `{other}`")
    _refuse_lists(each.field for each in (*inputs, *results))
    if not results:
        raise SpecError(key.at, "`element` is for ops with a result")
    return ElementFormulas(scope, inputs, results, key).resolve(entry.texts("element"))


def _refuse_lists(fields: Iterable[Field]) -> None:
    for each in fields:
        if each.variadic or getattr(each, "overwritten", False):
            raise SpecError(each.at, "with `element`, nothing is variadic or overwritten")


def reduced(formulas: Sequence[Formula], space: Namespace) -> tuple[Expr, ...]:
    """The formulas in primitives alone."""
    return tuple(
        checked_size(inline(each.expr, space.computes), Text("", each.at)) for each in formulas
    )
