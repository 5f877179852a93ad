"""Limits an IRGen case to the nodes whose members its instruction can know."""

from dataclasses import replace

from nodegen.diagnostics import SpecError
from nodegen.formula.expr import Expr, Form, builtin, const, operator
from nodegen.model import CaseDef, Default, Formula, MemberDef, NodeDef

_ACTIVATION = ("fused_activation", "fused_activation_args")
_SPELLED_OUT = (Form.LIST, Form.STAR, Form.LET)


def with_member_conditions(case: CaseDef, nodes: dict[str, NodeDef]) -> CaseDef:
    """The case, for only the default of each member that does not reach its instruction.

    Raises SpecError if such a member has no default. `nodes` has the op set's own.
    """
    instr = case.instr
    if instr is None:
        return case
    is_own = case.node.package == instr.package
    node = nodes[case.node.forward] if case.node.forward else case.node
    known = {member.name for member in instr.members} | _read_by([c.expr for c in case.conditions])
    if case.then_activate or case.node.ignores_activation:
        known.update(_ACTIVATION)
    types = [result.type for result in node.results if result.type]
    # An op's author knows what the types tell its kernel. To others they tell what they spell out.
    known |= _read_by(types) if is_own else _spelled_out(types)
    formulas = [formula.expr for formula in (*node.element, *filter(None, [node.compute]))]
    conditions = []
    for member in node.members:
        if member.name in known or (formulas and member.name not in _read_by(formulas)):
            continue
        if is_own and node.infer and member.default is None:
            continue
        conditions.append(_has_default(member, case, is_inferred=is_own and bool(node.infer)))
    return replace(case, conditions=(*case.conditions, *conditions))


def _has_default(member: MemberDef, case: CaseDef, *, is_inferred: bool) -> Formula:
    assert case.instr is not None
    lacks = f"{case.instr.name} has no member {member.name!r}"
    if member.default is None:
        fix = ", or say in `supports` which values it takes" if case.backend else ""
        message = f"{lacks}, so it cannot know what {case.node.name} is to do; give it one{fix}"
        raise SpecError(case.at, message, (member.at, "the node's is here"))
    holds = operator("==", Expr(Form.FIELD, member.name), Default(Form.DEFAULT, member=member))
    if is_inferred:
        node, default = Expr(Form.VARIABLE, "_node"), holds.args[1]
        holds = operator("or", holds, builtin("shows_in_types", node, const(member.name), default))
    return Formula(f"{member.name} to be {member.default!r}, since {lacks}", holds, case.at)


def _read_by(exprs: list[Expr]) -> set[str]:
    return {part.name for expr in exprs for part in expr.walk() if part.form is Form.FIELD}


def _spelled_out(exprs: list[Expr]) -> set[str]:
    """The members that are a result's type, its element type or some of its dimensions."""
    names = {expr.name for expr in exprs if expr.form is Form.FIELD}
    for expr in exprs:
        if expr.form in _SPELLED_OUT or (expr.form is Form.BUILTIN and expr.name == "tensor_type"):
            names |= _spelled_out(list(expr.args))
    return names
