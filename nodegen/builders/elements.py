"""Reads the `element` key of a node or an instruction."""

from collections.abc import Sequence
from dataclasses import replace

from nodegen.builders import signatures
from nodegen.diagnostics import SpecError
from nodegen.formula.elements import ElementFormulas, Tensor
from nodegen.formula.expr import Expr, Form, is_primitive
from nodegen.formula.inline import inline, mapped
from nodegen.formula.limits import checked_size
from nodegen.formula.resolve import Scope
from nodegen.model import CaseDef, Formula, InputDef, InstrDef, Namespace, NodeDef
from nodegen.spec.tree import Table, Text


def of_node(node: NodeDef, entry: Table, scope: Scope) -> tuple[Formula, ...]:
    inputs = [
        Tensor(each, signatures.rank_of(each), _fixed_axes(each) if node.broadcast else None)
        for each in node.inputs
    ]
    results = [Tensor(each, signatures.rank_of(each)) for each in node.results]
    formulas = _resolved(entry, replace(scope, own=node.method), inputs, results)
    # The instruction has no signature, so it reads sizes and types off its operands.
    bound = signatures.from_operands(node)
    given = {f"{each.name}_type": each.name for each in node.results if each.signature == "caller"}

    dims = [dim for each in node.inputs for dim in each.dims]

    def from_operands(expr: Expr) -> Expr:
        if expr.form is Form.BOUND and node.broadcast and dims.count(f"*{expr.name}") > 1:
            message = f"{expr.name} broadcasts, so say whose it is, as in `result.shape`"
            raise SpecError(entry.key_at["element"], message)
        if expr.form is Form.FIELD and expr.name in given:
            return Expr(Form.FIELD, given[expr.name]).attribute("type")
        return bound[expr.name] if expr.form is Form.BOUND else expr

    return tuple(replace(each, expr=mapped(each.expr, from_operands)) for each in formulas)


def _fixed_axes(field: InputDef) -> tuple[int, int] | None:
    """How many axes stand before and after the `*name` of a signature, which alone broadcasts."""
    stars = [axis for axis, dim in enumerate(field.dims) if str(dim)[0] == "*" and dim != "*_"]
    return (stars[0], len(field.dims) - stars[0] - 1) if stars else None


def moved_inputs(node: NodeDef, formula: Expr) -> tuple[str, ...]:
    """The inputs that a node's first result is made of, if it only moves or picks their elements.

    Those are all inputs of the result's type variable. Nothing but `max` and `min` may look at
    them, so the op commutes with any increasing function of them, such as dequantizing.
    """
    # An inferred result has no type variable of its own.
    dtype = node.results[0].dtype or next((each.dtype for each in node.inputs), "")
    moved = [each.name for each in node.inputs if each.dtype == dtype and dtype in node.types]

    def reads_moved(expr: Expr) -> bool:
        tensors = [part.args[0] for part in expr.walk() if is_primitive(part, "load")]
        return any(part.name in moved for tensor in tensors for part in tensor.walk())

    def only_picks(expr: Expr) -> bool:
        if is_primitive(expr, "load"):
            return reads_moved(expr) and not any(map(reads_moved, expr.args[1:]))
        candidates = _candidates(expr)
        choices = [each for each in expr.args if each not in candidates]
        return (
            bool(candidates)
            and all(map(only_picks, candidates))
            and not any(map(reads_moved, choices))
        )

    return tuple(moved) if not node.fused_activation and only_picks(formula) else ()


def _candidates(expr: Expr) -> tuple[Expr, ...]:
    """The arguments among which an expression picks its value, if it does no more than that."""
    if expr.form is Form.CHOICE or is_primitive(expr, "choose"):
        return expr.args[1:]
    if expr.form in (Form.LET, Form.COMPREHENSION) or is_primitive(expr, "pick"):
        return expr.args[:1]
    is_extremum = is_primitive(expr, "reduce") and getattr(expr.args[0], "value", "") in (
        "max",
        "min",
    )
    return expr.args[2:3] if is_extremum else ()


def of_instr(instr: InstrDef, entry: Table, scope: Scope) -> tuple[Expr, ...]:
    """The formula of each output, in primitives alone."""
    if instr.fused_activation:
        raise SpecError(instr.at, "an instruction with `element` cannot have `fused_activation`")
    inputs = [Tensor(each, None) for each in instr.operands if each.kind == "in"]
    results = [Tensor(each, None, is_updated=each.kind == "inout") for each in instr.outputs]
    return reduced(_resolved(entry, replace(scope, allow_ops=True), inputs, results), scope.space)


def inherited(case: CaseDef, space: Namespace) -> tuple[Expr, ...]:
    """A node's `element`, in terms of the operands of the instruction that has its `auto_irgen`.

    It is empty if the instruction writes more than the node's results, or lacks a member for it.
    """
    node, instr = case.node, case.instr
    assert instr is not None
    results = [each.name for each in node.results]
    by_name = dict(zip(results, reduced(node.element, space), strict=True))
    outputs = [each.field for each in case.bindings if each.operand in instr.outputs]
    names = {name: b.operand.name for b in case.bindings for name in (b.field, b.source)}
    names |= {member.name: member.name for member in instr.members}
    read = {e.name for each in by_name.values() for e in each.walk() if e.form is Form.FIELD}
    if not (read <= names.keys() and set(outputs) <= by_name.keys()):
        return ()

    def renamed(expr: Expr) -> Expr:
        return replace(expr, name=names[expr.name]) if expr.form is Form.FIELD else expr

    return tuple(mapped(by_name[name], renamed) for name in outputs)


def _resolved(
    entry: Table, scope: Scope, inputs: Sequence[Tensor], results: Sequence[Tensor]
) -> tuple[Formula, ...]:
    key = Text("element", entry.key_at["element"])
    for other in ("compute", "side_effects"):
        if other in entry:
            raise SpecError(key.at, f"`element` cannot stand beside `{other}`")
    if odd := [each.field for each in results if each.field.variadic]:
        raise SpecError(odd[0].at, "with `element`, no result is variadic")
    if odd := [each.field for each in inputs if getattr(each.field, "overwritten", False)]:
        raise SpecError(odd[0].at, "with `element`, no input is overwritten")
    if not results:
        raise SpecError(key.at, "`element` is for ops with a result")
    return ElementFormulas(scope, inputs, results, key).resolve(entry.texts("element"))


def reduced(formulas: Sequence[Formula], space: Namespace) -> tuple[Expr, ...]:
    """The formulas in primitives alone."""
    return tuple(
        checked_size(inline(each.expr, space.computes), Text("", each.at), defines_functions=True)
        for each in formulas
    )
