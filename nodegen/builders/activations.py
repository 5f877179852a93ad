"""What `fused_activation: generated` derives from the activations' own entries."""

from dataclasses import replace

from nodegen.builders.members import ACTIVATIONS
from nodegen.builders.rule_builder import build_rule
from nodegen.diagnostics import FollowOnError, Report, SpecError
from nodegen.formula.vocabulary import CONSTANTS
from nodegen.model import InstrDef, Kind, Namespace, NodeDef, RuleDef
from nodegen.spec.tree import Items, Table, Text

_CONDITIONS = {"leaky_relu": "activation_alpha >= 0"}
"""A gradient must be able to tell from the result on which side of zero the input was."""


def find_activations(space: Namespace) -> dict[str, NodeDef]:
    """The ops behind the activations' names, for the op set that first has them all."""
    ops = {name: space.ops[name] for name in ACTIVATIONS if name in space.ops}
    fit = [
        op.has_compute and len(op.inputs) == 1 and all(m.type == "float" for m in op.members)
        for op in ops.values()
    ]
    return ops if len(ops) == len(ACTIVATIONS) and all(fit) else {}


def check_activation(kind: Kind, entry: Table, space: Namespace) -> None:
    """Refuse an entry for which the activation could not be generated, or would be ignored."""
    if not kind.generates_activation:
        return
    at, key = entry.key_at["fused_activation"], "`fused_activation: generated`"
    if not space.activations:
        if space.broken:
            raise FollowOnError
        raise SpecError(at, f"{key} needs the standard ops {', '.join(ACTIVATIONS)}")
    for other in ("compute", "lower", "side_effects", "handwritten"):
        if other in entry:
            raise SpecError(at, f"{key} follows a kernel, so it cannot stand beside `{other}`")
    if isinstance(kind, NodeDef):
        if kind.method in ACTIVATIONS:
            raise SpecError(at, f"with {key}, the method cannot be named as an activation is")
        if isinstance(entry.get("gradient"), Table):
            raise SpecError(at, f"with {key}, the gradient is `instr` or a function")
        if len(kind.results) != 1 or kind.results[0].variadic or kind.results[0].droppable:
            raise SpecError(at, f"{key} is for an op with one result")
    elif isinstance(kind, InstrDef):
        first = kind.operands[0]
        if first.kind not in ("out", "inout") or first.variadic or first.optional:
            raise SpecError(at, f"{key} applies to the first operand, which must be one output")


def fusion_rules(node: NodeDef, space: Namespace, report: Report) -> list[RuleDef]:
    """A rule `Fuse<Activation>Into<Node>` for each activation."""
    variables = _variables([each.name for each in (*node.inputs, *node.function_members)])
    plain = ", ".join(variables.values())
    examples = tuple(
        replace(
            example,
            given={variables[name]: each for name, each in example.given.items()},
            expect={},
        )
        for example in node.examples
        if example.given.keys() <= variables.keys()
    )
    # A pack may have given an activation's name to an op of its own.
    space = replace(space, ops=space.ops | space.activations)
    rules = []
    for name, activation in space.activations.items():
        arguments = [f"activation_{member.name}" for member in activation.members]
        keys = {
            "match": f"{name}({', '.join([f'{node.method}({plain})', *arguments])})",
            "replace": f'{node.method}({plain}, "{name}", [{", ".join(arguments)}])',
            "stage": "fuse",
            "backend": node.backend or "",
        }
        entry = Table(node.at)
        for key, text in keys.items():
            entry.put(key, Text(text, node.at), node.at)
        conditions = Items(node.at)
        if name in _CONDITIONS:
            conditions.append(Text(_CONDITIONS[name], node.at))
        entry.put("when", conditions, node.at)
        rule_name = Text(f"Fuse{activation.name}Into{node.name}", node.at)
        rule = build_rule(rule_name, entry, node.family, space, report)
        rules.append(replace(rule, examples=examples))
    return rules


def _variables(fields: list[str]) -> dict[str, str]:
    """A variable for each field: its name, unless a pattern would read that as something else."""
    variables = {}
    for name in fields:
        variables[name] = name
        if name in CONSTANTS or name.startswith("activation_"):
            variables[name] = f"own_{name}"
            while variables[name] in fields:
                variables[name] += "_"
    return variables
