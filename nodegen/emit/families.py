"""Sorts an op set into the modules of its families, and each family into its ops."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from nodegen.model import CaseDef, InstrDef, KernelDef, NodeDef, OpSetDef, PyRef, RuleDef


@dataclass
class Op:
    """All that is printed for one op: its node and gradient node, their instructions and cases."""

    nodes: list[NodeDef] = field(default_factory=list)
    instrs: list[InstrDef] = field(default_factory=list)
    cases: dict[InstrDef, CaseDef] = field(default_factory=dict)


@dataclass
class Family:
    """All that is printed in the module of one spec file."""

    nodes: list[NodeDef] = field(default_factory=list)
    instrs: list[InstrDef] = field(default_factory=list)
    cases: list[CaseDef] = field(default_factory=list)
    kernels: list[KernelDef] = field(default_factory=list)
    values: list[PyRef] = field(default_factory=list)

    @property
    def ops(self) -> list[Op]:
        """An instruction goes with the node that it is generated from, or else stands alone."""
        ops: dict[tuple[str, str], Op] = defaultdict(Op)
        for node in self.nodes:
            ops["node", node.forward or node.name].nodes.append(node)
        owners: dict[InstrDef, tuple[str, str]] = {}
        for case in self.cases:
            if case.instr is not None:
                owners[case.instr] = "node", case.node.forward or case.node.name
                ops[owners[case.instr]].cases[case.instr] = case
        for instr in self.instrs:
            ops[owners.get(instr, ("instruction", instr.name))].instrs.append(instr)
        # The activations' own classes must be defined before a table of them.
        return sorted(ops.values(), key=_has_activation_table)

    @property
    def refusal_names(self) -> dict[CaseDef, str]:
        """For each case that has conditions, the name of the function that tests them."""
        counts = Counter(case.node.name for case in self.cases if case.conditions)
        names = {}
        for position, case in enumerate(self.cases):
            if case.conditions:
                suffix = f"_{position}" if counts[case.node.name] > 1 else ""
                names[case] = f"refusal_of_{case.node.name}{suffix}"
        return names


def _has_activation_table(op: Op) -> bool:
    return any(kind.generates_activation for kind in (*op.nodes, *op.instrs))


def families_of(opset: OpSetDef) -> dict[str, Family]:
    families: dict[str, Family] = defaultdict(Family)
    for node in opset.nodes:
        families[node.family].nodes.append(node)
    for instr in opset.instrs:
        families[instr.family].instrs.append(instr)
    for case in opset.cases:
        families[case.family].cases.append(case)
    for kernel in opset.kernels:
        families[kernel.family].kernels.append(kernel)
    for family, value in opset.values:
        families[family].values.append(value)
    return dict(sorted(families.items()))


def rules_of(opset: OpSetDef) -> dict[str, list[RuleDef]]:
    rules: dict[str, list[RuleDef]] = defaultdict(list)
    for rule in opset.rules:
        rules[rule.family].append(rule)
    return dict(sorted(rules.items()))
