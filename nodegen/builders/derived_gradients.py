"""Gives an op that has a `compute` or an `element`, and no `gradient`, the formula's derivative."""

from collections.abc import Container
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from nodegen.builders import gradients
from nodegen.builders.node_builder import field_names
from nodegen.diagnostics import FollowOnError, SpecError
from nodegen.formula.derivatives import NoDerivative, contributions
from nodegen.formula.expr import Const, Expr, Form, Sort, const, item_of, primitive
from nodegen.formula.inline import mapped
from nodegen.formula.resolve import Scope
from nodegen.model import (
    Binding,
    CaseDef,
    Derivative,
    InputDef,
    InstrDef,
    Namespace,
    NodeDef,
    OperandDef,
)
from nodegen.spec.schema import FLOATS
from nodegen.spec.tree import Table


class Derived(NamedTuple):
    """A derived gradient node, and the IRGen case that it has if it comes from an `element`.

    One that comes from a `compute` lowers to standard ops.
    """

    node: NodeDef
    case: CaseDef | None


def record_derivative(node: NodeDef, entry: Table, scope: Scope) -> None:
    """Note how formulas that call an op with `compute` pass gradients through it."""
    if node.compute is None:
        return
    compute, derivatives = node.compute.expr, scope.space.derivatives
    rule = Derivative(compute, _slopes(node, entry.get("gradient"), scope))
    derivatives[node.package, node.name] = rule
    is_primitive = compute.form is Form.PRIMITIVE and compute.name == node.method
    if is_primitive and rule.slopes is not None and not node.surrogate_gradient:
        derivatives.setdefault(("", compute.name), rule)


def _slopes(node: NodeDef, given: object, scope: Scope) -> dict[str, Expr] | None:
    """The gradient formulas, if they are element-wise and say all that the `compute` would."""
    result = node.results[0]
    wanted = gradients.differentiable_inputs(node)
    if not _may_be_float(node, result.dtype) or not wanted:
        return {}
    if not isinstance(given, Table) or node.fused_activation:
        return None
    is_whole = all(each.name in given and each.dtype == result.dtype for each in wanted)
    if not is_whole and not node.surrogate_gradient:
        return None
    known = field_names((*node.inputs, *node.members, result))
    known["grad"] = Expr(Form.FIELD, "grad", sort=Sort.TENSOR)
    dtype = known[result.name].attribute("dtype")
    known |= {result.dtype: dtype} if result.dtype in node.types else {}
    inner = replace(scope, names=known, elementwise=True, dtype=dtype)
    with suppress(SpecError, FollowOnError):
        slopes = {name.value: inner.formula(text).expr for name, text in given.text_entries()}
        return {
            name: s for name, s in slopes.items() if not (isinstance(s, Const) and s.value == 0)
        }
    return None


def _may_be_float(node: NodeDef, dtype: str) -> bool:
    """A result whose element type a member or a function gives may have any."""
    is_known = dtype in node.types or dtype == "bool" or dtype.startswith(("int", "uint"))
    return not is_known or not set(node.dtypes(dtype)).isdisjoint(FLOATS)


def derived_gradient(node: NodeDef, space: Namespace, taken: Container[str]) -> Derived | None:
    """The gradient of a node's formula, or None if there is nothing to differentiate.

    `taken` has the op set's names of nodes, instructions and IRBuilder methods. Raises
    NoDerivative.
    """
    wrt = gradients.differentiable_inputs(node)
    results = [each for each in node.results if _may_be_float(node, each.dtype)]
    if not wrt or not results or not space.has_standard_ops:
        return None
    if any(each.variadic for each in node.inputs):
        raise NoDerivative("it has a variadic input")
    grad = replace(gradients.grad_node(node, wrt, node.at, renames=True), is_derived=True)
    while grad.name in taken or f"create_{grad.method}" in taken:
        stem, method = grad.name.removesuffix("Grad"), grad.method.removesuffix("_grad")
        grad = replace(grad, name=f"{stem}DerivedGrad", method=f"{method}_derived_grad")
    grads = dict(zip(node.results, grad.inputs[-len(node.results) :], strict=True))
    names = {each.name for each in wrt}
    if node.compute is not None:
        seed = Expr(Form.FIELD, grad.inputs[-1].name, sort=Sort.TENSOR)
        found = contributions([(node.compute.expr, seed)], names, space)
        return Derived(replace(grad, contributions=found), None)

    # A result's gradient has its type, so the instruction need not read the result for that.
    twins = {result.name: Expr(Form.FIELD, twin.name) for result, twin in grads.items()}
    formulas = []
    for result, formula in zip(node.results, node.element, strict=True):
        if result in results:
            twin = twins[result.name]
            value = mapped(
                formula.expr, lambda e: twins.get(e.name, e) if e.form is Form.FIELD else e
            )
            formulas.append((value, _each_element(twin)))
    found = contributions(formulas, names, space)
    outputs = {each.gradient_of: each.name for each in grad.results}
    found = tuple(replace(each, input=outputs[each.input]) for each in found)
    instr = replace(_instruction(grad, [*node.inputs, *grads.values()]), contributions=found)
    bindings = [
        Binding(each, "allocate" if each.kind == "out" else "buffer", each.name)
        for each in instr.operands
    ]
    case = CaseDef(
        node=grad,
        family=node.family,
        at=node.at,
        backend=node.backend,
        instr=instr,
        bindings=tuple(bindings),
    )
    return Derived(grad, case)


def _each_element(tensor: Expr) -> Expr:
    indices = Expr(Form.LET, "position", (item_of(primitive("indices", tensor, const("*all")), 0),))
    return primitive("load", tensor, Expr(Form.STAR, "", (indices,)))


def _instruction(grad: NodeDef, inputs: list[InputDef]) -> InstrDef:
    operands = [OperandDef(name=f.name, at=f.at, kind="out", optional=True) for f in grad.results]
    operands += [OperandDef(name=f.name, at=f.at, kind="in", optional=f.optional) for f in inputs]
    return InstrDef(
        name=grad.name,
        at=grad.at,
        package=grad.package,
        family=grad.family,
        method=f"create_{grad.method}",
        doc=f"The instruction of {grad.name}Node.",
        members=tuple(member for member in grad.members if not member.implicit),
        fused_activation=grad.fused_activation,
        backend=grad.backend,
        operands=tuple(operands),
    )
