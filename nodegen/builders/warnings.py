"""Finds what is valid in a spec but is unlikely to mean what its author thinks.

These are warnings and never errors, since a spec that once generated must go on doing so.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from nodegen.builders.applied_activations import mentions_activation
from nodegen.builders.wrapping import wrapping_types
from nodegen.diagnostics import Location, nearest, unknown
from nodegen.formula.expr import Const, Expr, Form, number_of
from nodegen.model import (
    CaseDef,
    Field,
    Formula,
    InstrDef,
    Kind,
    MemberDef,
    NodeDef,
    OpSetDef,
    RuleDef,
)
from nodegen.spec.schema import DTYPES

Doubt: TypeAlias = tuple[Location, str]

_ARITHMETIC = ("add", "sub", "mul", "div", "remainder", "neg", "left_shift", "right_shift")


def warnings_of(opset: OpSetDef) -> list[Doubt]:
    doubts: list[Doubt] = []
    for node in opset.nodes:
        doubts += _of_node(node, opset)
    for instr in opset.instrs:
        members = {member.name: member for member in instr.members}
        for check in (*instr.checks, *instr.backend_checks):
            doubts += _unknown_cases(check.formula, members) if check.formula else ()
    for rule in opset.rules:
        doubts += _of_rule(rule)
    for case in opset.cases:
        doubts += _of_case(case)
    doubts += _misspelt_backends(opset)
    return list(dict.fromkeys(doubts))


def _of_node(node: NodeDef, opset: OpSetDef) -> Iterator[Doubt]:
    lower = node.lower if isinstance(node.lower, tuple) else ()
    members = {member.name: member for member in node.members}
    shapes = [Formula(r.signature, r.type, r.at) for r in node.results if r.type is not None]
    for formula in (*node.requires, *shapes, *lower, *node.element, *filter(None, [node.compute])):
        yield from _unknown_cases(formula, members)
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
    compute = opset.namespace.computes.get((node.package, node.name))
    if node.compute and compute and (types := wrapping_types(compute, node)):
        name = next(each.name for each in node.inputs if types[0] in node.dtypes(each.dtype))
        yield node.compute.at, (
            f"this is worked out in {types[0]}, and may wrap around before it is widened;"
            f" cast first, as in `cast({name}, {'int64' if '32' in types[-1] else 'int32'})`"
        )
    for formula in (*node.element, *filter(None, [node.compute])):
        yield from _logic_on_numbers(formula, node)
    if node.fused_activation and lower and not node.forward and not mentions_activation(lower):
        yield node.at, f"the `lower` of {node.name} does not apply its `fused_activation`"
    has_gradient = node.lower or any(each.forward == node.name for each in opset.nodes)
    if node.surrogate_gradient and not has_gradient:
        yield node.at, f"`surrogate_gradient` does nothing, since {node.name} has no gradient"
    for mapping in node.onnx:
        if mapping.until is not None and (mapping.since or 0) > mapping.until:
            yield mapping.at, "this mapping holds for no opset, since `since` is after `until`"


def _logic_on_numbers(formula: Formula, node: NodeDef) -> Iterator[Doubt]:
    """`&` and its kin are the logical ops, though in Python they work on an integer's bits."""
    numbers = {each.name for each in node.inputs if "bool" not in node.dtypes(each.dtype)}

    def is_number(expr: Expr) -> bool:
        if expr.form is Form.LET or (expr.form is Form.PRIMITIVE and expr.name == "load"):
            return is_number(expr.args[0])
        if expr.form in (Form.OP, Form.PRIMITIVE):
            return expr.name in _ARITHMETIC or expr.name.startswith("bitwise_")
        return expr.form is Form.FIELD and expr.name in numbers

    for part in formula.expr.walk():
        is_logical = part.form is Form.OP and part.name.startswith("logical_")
        if is_logical and any(map(is_number, part.args)):
            fix = f"for its bits, write `{part.name.replace('logical', 'bitwise')}`"
            yield formula.at, f"`{part.name}` takes a number for true or false; {fix}"


def _of_rule(rule: RuleDef) -> Iterator[Doubt]:
    replacements = rule.replace if isinstance(rule.replace, tuple) else ()
    for formula in (*rule.when, *replacements):
        yield from _unknown_cases(formula, rule.variables)
    for formula in replacements:
        if _is_lone_number(formula.expr):
            fix = f"splat(result.shape, {formula.text}, result.dtype)"
            yield formula.at, f"a number replaces only a result of rank 0; write `{fix}`"


def _unknown_cases(formula: Formula, fields: Mapping[str, Field]) -> Iterator[Doubt]:
    """An enum or a dtype that is compared with a word that it can never be."""
    for part in formula.expr.walk():
        if part.form is not Form.OPERATOR or part.name not in ("==", "!=", "in", "not in"):
            continue
        for subject, other in (part.args, part.args[::-1]):
            what, cases = _cases(subject, fields)
            for word in other.args if other.form is Form.LIST else [other]:
                value = word.value if isinstance(word, Const) else None
                if cases and isinstance(value, str) and value not in cases:
                    yield formula.at, unknown(formula.at, what, value, cases).message


def _cases(expr: Expr, fields: Mapping[str, Field]) -> tuple[str, tuple[str, ...]]:
    field = fields.get(expr.name) if expr.form in (Form.FIELD, Form.VARIABLE) else None
    if isinstance(field, MemberDef) and field.type != "dtype":
        return f"case of {field.name}:", field.cases
    is_attribute = expr.form is Form.ATTRIBUTE and expr.name == "dtype"
    is_dtype = isinstance(field, MemberDef) or is_attribute or expr.form is Form.BOUND
    return "dtype", DTYPES if is_dtype else ()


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


def _of_case(case: CaseDef) -> Iterator[Doubt]:
    node, instr = case.node, case.instr
    if instr is None:
        return
    if case.drops_activation and not case.then_activate:
        yield case.at, f"{instr.name} lacks `fused_activation`, and so drops that of {node.name}"
    writes_in_place = any(each.overwritten for each in node.inputs)
    if node.side_effects and not instr.side_effects and not writes_in_place:
        yield case.at, f"{instr.name} lacks `side_effects`, so it goes if nothing reads its result"
    if node.package != instr.package:
        for name in _ignored_members(case, instr):
            fix = "give it that member, or say in `supports` which values it takes"
            yield case.at, f"{instr.name} ignores the member {name!r} of {node.name}; {fix}"


def _ignored_members(case: CaseDef, instr: InstrDef) -> list[str]:
    """The node's members that the instruction lacks, and that no condition of the case names."""
    parts = [part for condition in case.conditions for part in condition.expr.walk()]
    seen = {part.name for part in parts if part.form is Form.FIELD}
    seen |= {member.name for member in instr.members}
    if case.node.fused_activation:
        seen |= {"fused_activation", "fused_activation_args"}
    return [member.name for member in case.node.members if member.name not in seen]


def _misspelt_backends(opset: OpSetDef) -> Iterator[Doubt]:
    """A backend that is passed as an object needs no entry, so only a near miss is in doubt."""
    known = ["interpreter", *opset.namespace.backends]
    entries: list[Kind | RuleDef] = [*opset.nodes, *opset.instrs, *opset.rules]
    for entry in entries:
        if entry.backend and entry.backend not in known and nearest(entry.backend, known):
            yield entry.at, unknown(entry.at, "backend", entry.backend, known).message
