"""Builds `<Name>GradNode` from a node's `gradient` key."""

from collections.abc import Sequence
from dataclasses import replace

from nodegen.builders import names
from nodegen.builders.cases import result_grad_name
from nodegen.builders.node_builder import field_names, function_in
from nodegen.builders.signatures import bound_names
from nodegen.builders.widening import without_wrapping
from nodegen.diagnostics import Location, Report, SpecError, unknown
from nodegen.formula import calls
from nodegen.formula.expr import Expr, Form, Sort, builtin, const, operator
from nodegen.formula.resolve import Scope
from nodegen.model import CaseDef, Formula, InputDef, InstrDef, NodeDef, ResultDef
from nodegen.spec.schema import FLOATS
from nodegen.spec.tree import Table, Text


def differentiable_inputs(node: NodeDef) -> list[InputDef]:
    return [each for each in node.inputs if set(node.dtypes(each.dtype)) & set(FLOATS)]


def grad_node(
    node: NodeDef, wrt: Sequence[InputDef], at: Location, *, renames: bool = False
) -> NodeDef:
    """The gradient node's fields, with a result for each input in `wrt`.

    With `renames`, a new field whose name the op has taken gets another, and is no error.
    """
    taken = {each.name for each in (*node.inputs, *node.members, *node.results)}

    def fresh(name: str) -> str:
        while renames and name in taken:
            name += "_"
        taken.add(name)
        return name

    if node.side_effects or not wrt:
        reason = "has side effects" if node.side_effects else "has no float input to differentiate"
        raise SpecError(at, f"{node.name} {reason}, so it cannot have a gradient")
    inputs = [
        InputDef(name=f.name, at=f.at, variadic=f.variadic, optional=f.optional)
        for f in (*node.inputs, *node.results)
    ]
    inputs += [
        InputDef(name=fresh(result_grad_name(node, r.name)), at=at, variadic=r.variadic)
        for r in node.results
    ]
    results = [
        ResultDef(
            name=fresh(f"{each.name}_grad"),
            at=at,
            variadic=each.variadic,
            optional=each.optional,
            gradient_of=each.name,
        )
        for each in wrt
    ]
    claims = names.Claims()
    for field in (*node.members, *inputs, *results):
        claims.claim(f"in the gradient node, the name {field.name!r}", field.at)
    return NodeDef(
        name=f"{node.name}Grad",
        at=at,
        package=node.package,
        family=node.family,
        method=f"{node.method}_grad",
        doc=f"The gradient of {node.name}Node.",
        members=tuple(replace(member, setter=False) for member in node.members),
        fused_activation=node.fused_activation,
        backend=node.backend,
        serialize=node.serialize,
        inputs=tuple(inputs),
        results=tuple(results),
        forward=node.name,
    )


def from_instr(case: CaseDef, instr: InstrDef, at: Location) -> NodeDef:
    twins = {each.gradient_of for each in instr.operands if each.kind == "out"}
    fields = {each.field for each in case.bindings if each.operand.name in twins}
    return grad_node(case.node, [each for each in case.node.inputs if each.name in fields], at)


def from_formulas(node: NodeDef, given: Text | Table, scope: Scope, report: Report) -> NodeDef:
    """A gradient node that lowers to the formulas, or through a Python function."""
    candidates = differentiable_inputs(node)
    if isinstance(given, Text):
        function = function_in(given, scope)
        if function is None:
            message = "`gradient` is `instr`, a dotted function name, or a formula for each input"
            raise SpecError(given.at, f"{message}; found {given.value[:40]!a}")
        return replace(grad_node(node, candidates, given.at), lower=function)
    known = [each.name for each in candidates]
    for key, _ in given.entries():
        if key.value not in known:
            raise unknown(key.at, "float input", key.value, known)
    wrt = [each for each in candidates if each.name in given]
    grad = grad_node(node, wrt, given.at)
    scope = replace(scope, names={**scope.names, **_typed(node)})
    formulas = []
    for each in wrt:
        with report.catching():
            formulas.append(_fitted(node, each, given.text(each.name), scope))
    return replace(grad, lower=tuple(formulas))


def _typed(node: NodeDef) -> dict[str, Expr]:
    """The forward tensors, the results' gradients and the type variables, with their types."""
    grads = [replace(each, name=result_grad_name(node, each.name)) for each in node.results]
    variables = {each.dtype for each in node.results} & node.types.keys()
    if len(node.results) == 1:
        # A result has a gradient only if it is a float.
        node = replace(node, types={**node.types, **dict.fromkeys(variables, FLOATS)})
    types = {name: each for name, each in bound_names(node).items() if name in node.types}
    return types | field_names([*node.inputs, *node.results, *grads], node)


def with_lowering(
    grad: NodeDef, node: NodeDef, given: Text | Table, scope: Scope, report: Report
) -> NodeDef:
    """The node of a gradient instruction, with the lowering that `lower_gradient` gives it."""
    if isinstance(given, Text):
        function = function_in(given, scope)
        if function is None:
            message = "`lower_gradient` is a dotted function name, or a formula for each input"
            raise SpecError(given.at, message)
        return replace(grad, lower=function)
    if node.fused_activation:
        raise SpecError(given.at, "with a fused activation, `lower_gradient` is a function")
    lowered = from_formulas(node, given, scope, report)
    wanted = [each.gradient_of for each in grad.results]
    if [each.gradient_of for each in lowered.results] != wanted:
        message = f"`lower_gradient` needs a formula for each of {', '.join(wanted)}, and no other"
        raise SpecError(given.at, message)
    return replace(grad, lower=lowered.lower)


def _fitted(node: NodeDef, field: InputDef, text: Text, scope: Scope) -> Formula:
    """A gradient formula, brought to its input's shape and skipped where it cannot apply."""
    if field.variadic:
        return scope.formula(text, Sort.TENSORS)
    formula, value = scope.formula(text, Sort.TENSOR, Sort.PLAIN), scope.names[field.name]
    expr = formula.expr
    is_number = expr.form is Form.METHOD and expr.name == "scalar"
    if is_number or expr.sort is Sort.PLAIN:
        expr = calls.as_tensor(expr.args[0] if is_number else expr, value.attribute("dtype"), False)
    may_be_int = not set(node.dtypes(field.dtype)) <= set(FLOATS)
    if may_be_int and field.dtype != node.results[0].dtype:
        zero = calls.as_tensor(const(0), value.attribute("dtype"), False)
        is_float = builtin("is_float", value.attribute("dtype"))
        expr = Expr(Form.CHOICE, "", (is_float, expr, zero), Sort.TENSOR)
    if scope.space.has_standard_ops:
        expr = Expr(Form.METHOD, "unbroadcast", (expr, value), Sort.TENSOR)
    if field.optional:
        is_absent = operator("is", value, const(None))
        expr = Expr(Form.CHOICE, "", (is_absent, const(None), expr), Sort.TENSOR)
    return without_wrapping(replace(formula, expr=expr), node)
