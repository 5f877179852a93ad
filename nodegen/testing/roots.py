"""Makes up patterns for a rule that has only `roots` and a function."""

from collections.abc import Iterator
from itertools import repeat
from random import Random

from nodegen.builders.inheritance import lineage
from nodegen.formula.expr import Expr, Form, Sort
from nodegen.model import NodeDef, OpSetDef, RuleDef, op_call
from nodegen.testing.cases import calls_functions, finds_sizes

_ANY_TENSOR = Expr(Form.VARIABLE, "", sort=Sort.TENSOR)
_ANY_NUMBER = Expr(Form.BUILTIN, "number", (_ANY_TENSOR,), Sort.TENSOR)


def patterns_for(rule: RuleDef, opset: OpSetDef, rng: Random) -> Iterator[Expr]:
    """The rule's own pattern again and again, or else ever new ones with its roots on top."""
    if rule.tested_on is not None:
        yield from repeat(rule.tested_on)
    ops = [
        op
        for op in opset.namespace.ops.values()
        if op.backend in (None, rule.backend) and not op.side_effects and not op.unique
    ]
    with_trait = {
        root: [op for op in ops if getattr(op, root.removeprefix("is_"))]
        for root in rule.roots
        if isinstance(root, str)
    }
    # A rule has its roots without their examples, and nothing else gives a function to call.
    nodes = (op for each in lineage([opset]) for op in each.nodes)
    callers = {(op.package, op.name): op for op in nodes if calls_functions(op)}
    roots = [
        (
            with_trait[root]
            if isinstance(root, str)
            else [callers.get((root.package, root.name), root)]
        )
        for root in rule.roots
        # A gradient node has no signature to draw from.
        if isinstance(root, str) or not root.forward
    ]
    simple = [op for op in ops if len(op.results) == 1 and not op.results[0].variadic]
    simple = [op for op in simple if not calls_functions(op) and not finds_sizes(op)]
    # Where the spec does not say, the function most likely looks for the pack's own ops.
    own = [op for op in simple if op.package == opset.name]
    named = [op for op in simple if op in rule.looks_for] or own
    elementwise = [op for op in simple if op.data_parallel]

    def call(op: NodeDef, depth: int) -> Expr:
        args: dict[str, Expr] = {}
        for each in op.inputs:
            if each.optional and rng.random() >= 0.5:
                continue
            if calls_functions(op):
                # Only the types of an example fit its functions.
                args[each.name] = _ANY_TENSOR
            elif each.variadic:
                args[each.name] = Expr(Form.LIST, "", (tensor(depth), tensor(depth)), Sort.TENSORS)
            else:
                args[each.name] = _ANY_NUMBER if args and is_chain else tensor(depth)
        for member in op.members:
            variable = f"{op.method}_{member.name}_{depth}" if rng.random() < 0.7 else ""
            args[member.name] = Expr(Form.VARIABLE, variable)
        return op_call(op, args)

    def tensor(depth: int) -> Expr:
        if depth < 2 and simple and rng.random() < 0.8:
            pool = named if rng.random() < 0.5 + 0.4 * depth else elementwise
            return call(favourite if favourite in pool else rng.choice(pool or simple), depth + 1)
        return _ANY_TENSOR

    while any(roots):
        favourite = rng.choice(named) if named else None
        # In a chain, each op has one tensor that varies, and numbers for its other inputs.
        is_chain = rng.random() < 0.3
        yield call(rng.choice(rng.choice([each for each in roots if each])), 0)
