"""Auto-IRGen: pairs an instruction's operands with a node's inputs and results."""

from collections.abc import Sequence
from dataclasses import replace

from nodegen.builders.node_builder import field_names
from nodegen.diagnostics import Location, SpecError, unknown
from nodegen.formula.expr import Expr, Form, Sort
from nodegen.formula.resolve import Scope
from nodegen.model import Binding, CaseDef, Field, InstrDef, Namespace, NodeDef, OperandDef
from nodegen.spec.tree import Table, Text

_ALIASES = {"src": "input", "dest": "result"}


def auto_case(
    node: NodeDef, instr: InstrDef, operands: Table, at: Location, space: Namespace
) -> CaseDef:
    """The IRGen case that turns a node into an instruction with matching operands.

    `operands` holds the instruction's entries, for their `type` and `result` keys.
    """
    misfit = f"{instr.name} does not fit the node {node.name}"
    bindings = []
    for operand in instr.operands:
        if operand.kind != "scratch":
            bindings.append(_pair(node, operand, operands.table(operand.name), misfit))
    taken = [name for each in bindings for name in (each.field, each.source)]
    for field in (*node.inputs, *node.results):
        if taken.count(field.name) != 1:
            how_many = "two operands" if field.name in taken else "no operand"
            note = (field.at, "declared here")
            raise SpecError(at, f"{misfit}: {field.name!r} has {how_many}", note)
    members = {member.name: member for member in node.members}
    for member in instr.members:
        twin = members.get(member.name)
        if twin is None:
            error = unknown(member.at, "member", member.name, members)
            raise SpecError(member.at, f"{misfit}: {error.message}")
        custom = [each.custom and each.custom.path for each in (twin, member)]
        if (twin.type, twin.cases, custom[0]) != (member.type, member.cases, custom[1]):
            message = f"{misfit}: the types of the member {member.name!r} differ"
            raise SpecError(member.at, message, (twin.at, f"the node's is {twin.type}"))
    if node.package == instr.package and node.generates_activation and not instr.fused_activation:
        raise SpecError(at, f"{misfit}: it has no `fused_activation`")
    known = {m.name: Expr(Form.FIELD, m.name) for m in instr.members}
    known |= {
        b.operand.name: Expr(Form.FIELD, b.field, sort=b.operand.sort) for b in bindings if b.field
    }
    for index, each in enumerate(bindings):
        if each.how == "temporary":
            scope = Scope(known, space, allow_ops=False)
            type_ = scope.formula(
                operands.table(each.operand.name).text("type"), Sort.PLAIN, Sort.TENSOR
            ).expr
            type_ = type_.attribute("type") if type_.sort is Sort.TENSOR else type_
            bindings[index] = replace(each, type=type_)
    family = node.family if node.package == instr.package else instr.family
    return CaseDef(
        node=node,
        family=family,
        at=at,
        backend=instr.backend,
        instr=instr,
        bindings=tuple(bindings),
    )


def _partner(operand: OperandDef, fields: Sequence[Field], what: str, misfit: str) -> Field:
    by_name = {field.name: field for field in fields}
    alias = "input" if operand.kind == "inout" else _ALIASES.get(operand.name, "")
    field = by_name.get(operand.name) or by_name.get(alias if operand.name in _ALIASES else "")
    if field is None:
        error = unknown(operand.at, what, operand.name, by_name)
        raise SpecError(operand.at, f"{misfit}: {error.message}")
    is_optional = operand.optional and not operand.variadic
    if field.variadic != operand.variadic or (
        what == "input" and not field.variadic and field.optional != is_optional
    ):
        message = f"{misfit}: only one {operand.name!r} is variadic or optional"
        raise SpecError(operand.at, message, (field.at, "the node's is here"))
    return field


def _pair(node: NodeDef, operand: OperandDef, entry: Table, misfit: str) -> Binding:
    if operand.kind == "out":
        if "type" in entry:
            if operand.variadic:
                raise SpecError(operand.at, "an operand with a `type` cannot be variadic")
            return Binding(operand, "temporary")
        return Binding(operand, "allocate", _partner(operand, node.results, "result", misfit).name)
    source = _partner(operand, node.inputs, "input", misfit)
    if getattr(source, "overwritten", False):
        if operand.kind != "inout":
            raise SpecError(operand.at, f"{misfit}: an overwritten input is an `inout` operand")
        if None not in operand.memories:
            raise SpecError(operand.at, f"{misfit}: an overwritten input lies in host memory")
        return Binding(operand, "target", source.name)
    if operand.kind == "in":
        return Binding(operand, "buffer", source.name)
    results = [result.name for result in node.results if result.variadic == operand.variadic]
    wanted = entry.text("result").value if "result" in entry else "result"
    if wanted not in results:
        error = unknown(entry.at, "result", wanted, results)
        raise SpecError(entry.at, f"{misfit}: {error.message} (set `result` on the operand)")
    return Binding(operand, "updated", wanted, source.name)


def gradient_case(forward: CaseDef, grad_node: NodeDef, grad_instr: InstrDef) -> CaseDef:
    """A gradient instruction's operands pair as those of its forward instruction do."""
    paired = {each.operand.name: each for each in forward.bindings}
    bindings = []
    for operand in grad_instr.operands:
        if operand.kind == "scratch":
            continue
        if not operand.gradient_of:
            field = paired[operand.name].field
            bindings.append(Binding(operand, "buffer" if field else "forward", field))
            continue
        field = paired[operand.gradient_of].field
        if not field:
            raise SpecError(grad_instr.at, f"{operand.name!r} is the gradient of no result")
        if operand.kind == "out":
            bindings.append(Binding(operand, "allocate", f"{field}_grad"))
        else:
            bindings.append(Binding(operand, "buffer", result_grad_name(forward.node, field)))
    return replace(
        forward, node=grad_node, instr=grad_instr, bindings=tuple(bindings), forward=forward.instr
    )


def result_grad_name(node: NodeDef, result: str) -> str:
    return "grad" if len(node.results) == 1 else f"{result}_grad"


def with_conditions(
    case: CaseDef | None, node: NodeDef, backend: Text, texts: Sequence[Text], space: Namespace
) -> CaseDef:
    """A backend's case, limited to the nodes that an entry of `supports` describes."""
    if case is None:
        message = (
            f"these specs give backend {backend.value} no IRGen case for {node.name};"
            " add an `irgen`, or an instruction with `auto_irgen` and `backend`"
        )
        raise SpecError(backend.at, message)
    fields = field_names([*node.inputs, *node.results, *node.members])
    scope = Scope(fields, space, allow_ops=False)
    return replace(case, conditions=tuple(scope.formula(text, Sort.PLAIN) for text in texts))
