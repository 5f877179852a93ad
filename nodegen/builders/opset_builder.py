"""Builds a whole op set from its files, and checks what spans several entries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from nodegen.builders import activations, cases, derived_gradients, elements, gradients, names
from nodegen.builders.activations import can_apply, mentions_activation, with_activation
from nodegen.builders.aten import build_aten
from nodegen.builders.device_checks import check_device
from nodegen.builders.formats import add_formats
from nodegen.builders.inheritance import inherit
from nodegen.builders.instr_builder import InstrBuilder
from nodegen.builders.lost_members import with_member_conditions
from nodegen.builders.machine import add_machine, own_backend
from nodegen.builders.node_builder import NodeBuilder, has_kernel, lets_of
from nodegen.builders.params import add_params
from nodegen.builders.pins import add_pins
from nodegen.builders.rule_builder import build_rule
from nodegen.builders.sections import Sections
from nodegen.builders.stages import build_stage
from nodegen.diagnostics import FollowOnError, Report, SpecError, unknown
from nodegen.formula.derivatives import NoDerivative
from nodegen.formula.inline import inline
from nodegen.formula.limits import checked_size
from nodegen.formula.resolve import Scope
from nodegen.model import (
    CaseDef,
    Formula,
    InstrDef,
    KernelDef,
    Kind,
    NodeDef,
    OpCall,
    OpSetDef,
    RuleDef,
    StageDef,
)
from nodegen.spec.bases import with_bases
from nodegen.spec.files import SpecFile
from nodegen.spec.tree import Table, Text
from nodegen_runtime.primitives import FORMULA_BACKEND

K = TypeVar("K", bound=Kind)
_BEHAVIOURS = {
    *("compute", "element", "kernel", "kernels"),
    *("lower", "irgen", "handwritten", "backend"),
}
"""A node needs one of these keys, or an instruction with `auto_irgen`."""


def _is_general(instr: InstrDef, node: NodeDef) -> bool:
    """Whether an instruction serves a node wherever that exists, and not on one backend alone."""
    return (instr.package, instr.backend) == (node.package, node.backend)


class OpSetBuilder:
    """Builds one op set in steps, each of which reports its errors and goes on."""

    def __init__(
        self,
        package: str,
        files: Sequence[SpecFile],
        extends: Sequence[OpSetDef],
        report: Report,
        settings: Mapping[str, Text] = {},
    ) -> None:
        self.settings = settings
        self.package, self.files, self.extends, self.report = package, files, extends, report
        self.inherited, self.space = inherit(extends), inherit(extends)
        self.claims = names.Claims()
        self.sections = Sections(files, report, self.claims)
        self.instr_builder = InstrBuilder(package, self.space, report)
        self.nodes: dict[str, NodeDef] = {}
        self.pending: dict[str, tuple[Table, Scope]] = {}
        """The entry and the scope of each node, for building its behaviour and its gradient."""
        self.instrs: dict[str, InstrDef] = {}
        self.cases: dict[tuple[str, str, str | None], CaseDef] = {}
        self.kernels: list[KernelDef] = []
        self.promised: set[str] = set()
        """The nodes that some `auto_irgen` names, even in an entry that has errors."""
        self.inheritors: set[str] = set()
        """The nodes whose `element` went to the instruction that has their `auto_irgen`."""

    def build(self) -> OpSetDef:
        space = self.space
        functions = self.sections.references("functions", "function")
        builder_methods = self.sections.references("builder_methods", "builder method")
        for name in (*functions, *builder_methods):
            # These hide inherited ops, so that a new standard op cannot break a pack.
            space.ops.pop(name, None)
        backends = self.sections.references("backends", "backend")
        space.functions.update(functions)
        space.builder_methods.update(builder_methods)
        space.bases.update(
            (key.value, base) for key, base, _ in self.sections.entries("bases", "base")
        )
        shared = self.sections.entries("instr_bases", "instruction base")
        space.instr_bases.update((key.value, base) for key, base, _ in shared)
        checks_words = not add_params(self.sections, space, self.settings)
        self.instr_builder.checks_words = checks_words
        add_formats(self.sections, space, checks_words=checks_words)
        memories = add_machine(self.sections, space)
        backends = own_backend(self.package, space, self.inherited) | backends
        space.backends.update(backends)
        self.build_nodes()
        if not space.activations:
            space.activations.update(activations.find_activations(space))
        self.nodes = {name: with_activation(node, space) for name, node in self.nodes.items()}
        space.nodes.update(self.nodes)
        self.reduce_computes()
        self.build_instructions()
        check_device(self.sections, space, self.instrs.values())
        add_pins(self.sections, space)
        self.build_behaviours()
        self.derive_gradients()
        self.add_backend_sections()
        self.add_supports()
        self.limit_cases()
        self.check_lowering_cycles()
        stages = self.build_stages()
        rules = self.build_rules()
        values = [(family, text) for _, text, family in self.sections.texts("values", "value")]
        return OpSetDef(
            name=self.package,
            extends=tuple(self.extends),
            files=tuple(self.files),
            settings={name: text.value for name, text in self.settings.items()},
            nodes=tuple(self.nodes.values()),
            instrs=tuple(self.instrs.values()),
            cases=tuple(self.cases.values()),
            kernels=tuple(self.kernels),
            stages=tuple(stages),
            memories=tuple(memories),
            rules=tuple(rules),
            aten=tuple(build_aten(self.sections, space)),
            values=tuple((family, names.reference(text)) for family, text in values),
            functions=functions,
            builder_methods=builder_methods,
            backends=backends,
            inherited=self.inherited,
            namespace=space,
        )

    def build_nodes(self) -> None:
        space, builders = self.space, []
        for key, entry, family in self.sections.entries("nodes", "node"):
            marks = {NodeBuilder.method_of(key, entry).value, key.value} - space.broken
            space.broken.update(marks)
            with self.report.catching():
                merged = with_bases(entry, space.bases)
                builder = NodeBuilder(key, merged, self.package, family, self.report)
                node = builder.interface
                if node.method:
                    self.claims.claim(f"the builder method {node.method}", key.at)
                    if node.method in space.builder_methods:
                        message = (
                            f"the GraphBuilder has its own {node.method}; choose another `method`"
                        )
                        raise SpecError(key.at, message)
                    space.ops[node.method] = node
                space.nodes[node.name] = node
                space.broken.difference_update(marks)
                builders.append(builder)
        for builder in builders:
            with self.report.catching():
                scope = builder.scope(space, self.inherited)
                node = builder.build(scope)
                self.nodes[node.name] = node
                self.pending[node.name] = builder.entry, scope

    def build_instructions(self) -> None:
        for key, entry, family in self.sections.entries("instrs", "instruction"):
            with self.report.catching():
                self.add_instr_entry(key, entry, family)

    def build_behaviours(self) -> None:
        """Give each node the instruction, IRGen cases and gradient that its own entry states."""
        for name, (entry, scope) in self.pending.items():
            with self.report.catching():
                self.add_behaviour(self.nodes[name], entry)
            if "gradient" in entry or "lower_gradient" in entry:
                with self.report.catching():
                    self.add_gradient(self.nodes[name], entry, scope)

    def build_stages(self) -> list[StageDef]:
        stages = []
        for key, entry, _ in self.sections.entries("stages", "stage"):
            with self.report.catching():
                stages.append(build_stage(key, entry, self.space))
                self.space.stages[key.value] = stages[-1]
        return stages

    def build_rules(self) -> list[RuleDef]:
        rules = []
        for key, entry, family in self.sections.entries("rewrites", "rewrite"):
            with self.report.catching():
                rules.append(build_rule(key, entry, family, self.space, self.report))
        for node in self.nodes.values():
            if node.generates_activation and not self.report.errors:
                with self.report.catching():
                    rules += activations.fusion_rules(node, self.space, self.report)
        for rule in rules:
            with self.report.catching():
                self.claims.claim(f"the function {rule.function_name}", rule.at)
        return rules

    def calls(self, formulas: Sequence[Formula]) -> list[str]:
        """The op set's own nodes that some formulas use."""
        ops = [e.op for formula in formulas for e in formula.expr.walk() if isinstance(e, OpCall)]
        return [op.name for op in ops if op.package == self.package]

    def in_order(self, uses: Mapping[str, list[str]], what: str) -> list[str]:
        try:
            return [name for name in TopologicalSorter(uses).static_order() if name in uses]
        except CycleError as error:
            cycle = error.args[1][::-1]
            notes = [(self.nodes[name].at, f"{name} is defined here") for name in cycle[1:-1][:5]]
            self.report.error(
                self.nodes[cycle[0]].at, f"a {what} cycle: {' -> '.join(cycle)}", *notes
            )
            return []

    def reduce_computes(self) -> None:
        formulas = {name: node.compute for name, node in self.nodes.items() if node.compute}
        uses = {name: self.calls([formula]) for name, formula in formulas.items()}
        for name in self.in_order(uses, "compute"):
            with self.report.catching():
                formula = formulas[name]
                reduced = inline(formula.expr, self.space.computes)
                self.space.computes[self.package, name] = checked_size(
                    reduced, Text("", formula.at)
                )

    def check_lowering_cycles(self) -> None:
        uses = {
            name: self.calls(node.lower)
            for name, node in self.nodes.items()
            if isinstance(node.lower, tuple) and (self.package, name, None) not in self.cases
        }
        self.in_order(uses, "lowering")

    def add_instr(self, instr: InstrDef, *, claimed: bool = False) -> None:
        if not claimed:
            self.claims.claim(f"the instruction {instr.name}", instr.at)
        if instr.method:
            self.claims.claim(f"the IRBuilder method {instr.method}", instr.at)
        self.instrs[instr.name] = self.space.instrs[instr.name] = instr

    def add_kernels(self, instr: InstrDef, by_backend: Table, family: str) -> None:
        for backend, text in by_backend.text_entries():
            what = f"the kernel of {instr.package}.{instr.name} for backend {backend.value}"
            self.claims.claim(what, backend.at)
            names.backend(backend, self.space.backends)
            if (case := self.space.kernel_cases.get(instr)) is not None:
                place = case.family if instr.package == self.package else family
                self.add_case(replace(case, backend=backend.value, at=backend.at, family=place))
            self.kernels.append(KernelDef(instr, backend.value, names.reference(text), family))

    def add_auto_case(self, case: CaseDef, instr: InstrDef) -> None:
        """An instruction that only `kernels` can run exists for those backends alone."""
        if instr.kernel or instr.compute or instr.element or instr.no_op or instr.backend:
            self.add_case(case)
        else:
            self.space.kernel_cases[instr] = case

    def add_written_case(self, node: NodeDef, text: Text, backend: str | None, family: str) -> None:
        function = names.reference(text)
        self.add_case(
            CaseDef(node=node, family=family, at=text.at, backend=backend, function=function)
        )

    def add_written_cases(self, node: NodeDef, by_backend: Table, family: str) -> None:
        for backend, text in by_backend.text_entries():
            self.add_written_case(node, text, names.backend(backend, self.space.backends), family)

    def add_backend_sections(self) -> None:
        """The top-level `kernels` and `irgen`. What is for an own op goes to that op's family."""
        space = self.space
        for file in self.files:
            for document in file.documents:
                for key, by_backend in document.table("kernels").table_entries():
                    with self.report.catching():
                        instr = self.find(key, "instruction", space.instrs)
                        self.add_kernels(instr, by_backend, self.family_of(instr, file))
                for key, by_backend in document.table("irgen").table_entries():
                    with self.report.catching():
                        node = self.find(key, "node", space.nodes | self.nodes)
                        self.add_written_cases(node, by_backend, self.family_of(node, file))

    def add_supports(self) -> None:
        for key, by_backend, _ in self.sections.entries("supports", "`supports` entry of"):
            for backend, _ in by_backend.entries():
                with self.report.catching():
                    node = self.find(key, "node", self.space.nodes | self.nodes)
                    place = (node.package, node.name, names.backend(backend, self.space.backends))
                    if place not in self.cases and self.report.errors:
                        raise FollowOnError
                    texts = by_backend.texts(backend.value)
                    self.cases[place] = cases.with_conditions(
                        self.cases.get(place), node, backend, texts, self.space
                    )

    def limit_cases(self) -> None:
        """Keep each case from nodes with a member that its instruction would ignore."""
        for place, case in self.cases.items():
            with self.report.catching():
                self.cases[place] = with_member_conditions(case, self.nodes)

    def find(self, key: Text, what: str, kinds: Mapping[str, K]) -> K:
        if key.value in self.space.broken:
            raise FollowOnError
        if key.value not in kinds:
            raise unknown(key.at, what, key.value, kinds)
        return kinds[key.value]

    def family_of(self, kind: Kind, file: SpecFile) -> str:
        return kind.family if kind.package == self.package else file.family

    def add_case(self, case: CaseDef) -> None:
        node = case.node
        where = f" for backend {case.backend}" if case.backend else ""
        self.claims.claim(f"the IRGen case of {node.package}.{node.name}{where}", case.at)
        self.cases[node.package, node.name, case.backend] = case

    def add_instr_entry(self, key: Text, entry: Table, family: str) -> None:
        self.promised.add(entry.text("auto_irgen").value if "auto_irgen" in entry else "")
        entry = with_bases(entry, self.space.instr_bases)
        source = entry.optional_text("auto_irgen")
        self.promised.add(source.value if source else "")
        instr = self.instr_builder.from_entry(key, entry, family)
        node = self.space.nodes.get(source.value) if source else None
        if node is not None and node.side_effects:
            instr = replace(instr, side_effects=True)
        if source and node and node.element and _is_general(instr, node) and not instr.element:
            formulas = elements.inherited(self.auto_case(source, instr, entry), self.space)
            instr = replace(instr, element=formulas)
            self.inheritors.update([node.name] if formulas else [])
        has_code = has_kernel(entry) or instr.element or instr.meaning
        if not (has_code or instr.no_op or instr.backend or instr.handwritten):
            message = f"the instruction {instr.name} needs a `kernel` or an `element`"
            raise SpecError(key.at, message)
        self.add_instr(instr, claimed=True)
        activations.check_activation(instr, entry, self.space)
        if "gradient" in entry:
            self.add_instr(
                self.instr_builder.gradient(instr, entry.table("gradient"), lets_of(entry))
            )
        if source is not None:
            self.add_auto_case(self.auto_case(source, instr, entry), instr)
        self.add_kernels(instr, entry.table("kernels"), family)

    def auto_case(self, source: Text, instr: InstrDef, entry: Table) -> CaseDef:
        if source.value in self.space.broken:
            raise FollowOnError
        node = self.space.nodes.get(source.value)
        if node is None or not instr.method:
            self.promised.update(self.nodes)
            if node is not None:
                raise SpecError(source.at, "a handwritten instruction cannot have `auto_irgen`")
            raise unknown(source.at, "node", source.value, self.space.nodes)
        if node.package != self.package and not instr.backend:
            message = f"{node.name} belongs to {node.package}; name the `backend` that this is for"
            raise SpecError(source.at, message)
        return cases.auto_case(node, instr, entry.table("operands"), source.at, self.space)

    def add_behaviour(self, node: NodeDef, entry: Table) -> None:
        activations.check_activation(node, entry, self.space)
        written = entry.get("irgen")
        has_case = (
            isinstance(written, Text) or (self.package, node.name, node.backend) in self.cases
        )
        if "compute" in entry or has_kernel(entry) or ("element" in entry and not has_case):
            self.add_own_instr(node, entry)
        elif node.element and node.name not in self.inheritors:
            self.add_formula_instr(node)
        if not isinstance(written, Text):
            self.add_written_cases(node, entry.table("irgen"), node.family)
        elif written.value != "lower":
            self.add_written_case(node, written, node.backend, node.family)
        elif "lower" not in entry or "compute" in entry or has_kernel(entry):
            raise SpecError(
                written.at, "`irgen: lower` needs a `lower`, and no `compute` or kernel"
            )
        if _BEHAVIOURS.isdisjoint(entry) and node.name not in self.promised:
            ways = "`compute`, `element`, `lower`, `kernel` or `irgen`, or an `auto_irgen`"
            raise SpecError(node.at, f"{node.name} has no behaviour; give it {ways}")

    def add_own_instr(self, node: NodeDef, entry: Table) -> None:
        compute = self.space.computes.get((self.package, node.name))
        if (compute is None and "compute" in entry) or ("element" in entry and not node.element):
            raise FollowOnError
        instr = self.instr_builder.from_node(node, entry, compute)
        self.add_instr(instr)
        case = cases.auto_case(node, instr, Table(node.at), node.at, self.space)
        self.add_auto_case(case, instr)
        self.add_kernels(instr, entry.table("kernels"), node.family)

    def add_formula_instr(self, node: NodeDef) -> None:
        """Keep the `element` of a node that becomes other instructions, to test those against."""
        instr = self.instr_builder.from_node(node, Table(node.at), None)
        name, method = f"{instr.name}Formula", f"{instr.method}_formula"
        doc = f"The `element` of {node.name}Node, which its IRGen case is tested against."
        instr = replace(instr, name=name, method=method, doc=doc, backend=FORMULA_BACKEND)
        self.add_instr(instr)
        self.add_case(cases.auto_case(node, instr, Table(node.at), node.at, self.space))

    def add_gradient(self, node: NodeDef, entry: Table, scope: Scope) -> None:
        given = entry.text_or_table("gradient") if "gradient" in entry else None
        is_instr = isinstance(given, Text) and given.value == "instr"
        if given is None or ("lower_gradient" in entry and not is_instr):
            message = "`lower_gradient` goes with `gradient: instr`"
            raise SpecError(entry.key_at["lower_gradient"], message)
        if is_instr:
            case = self.cases.get((self.package, node.name, node.backend))
            if case is None and node.name in self.promised and self.report.errors:
                raise FollowOnError
            instr = self.instrs.get(f"{case.instr.name}Grad") if case and case.instr else None
            if case is None or instr is None:
                message = (
                    f"`gradient: instr` needs an `instrs` entry for {node.name} with a `gradient`"
                )
                raise SpecError(given.at, message)
            grad = gradients.from_instr(case, instr, given.at)
            grad = replace(grad, ignores_activation=case.drops_activation and case.then_activate)
            if "lower_gradient" in entry:
                lowering = entry.text_or_table("lower_gradient")
                grad = gradients.with_lowering(grad, node, lowering, scope, self.report)
            self.add_case(cases.gradient_case(case, grad, instr))
        else:
            grad = gradients.from_formulas(node, given, scope, self.report)
            if can_apply(node, self.space) and isinstance(grad.lower, tuple):
                grad = replace(grad, ignores_activation=not mentions_activation(grad.lower))
        self.claims.claim(f"the node {grad.name}", given.at)
        self.nodes[grad.name] = self.space.gradients[grad.method] = replace(grad, lets=node.lets)

    def derive_gradients(self) -> None:
        """Derive the gradient of each op that has a `compute` or an `element` and states none.

        An op that also has a `lower` is differentiated through that. One with a generated fused
        activation must state its gradient.
        """
        if self.report.errors:
            return
        for name, (entry, scope) in self.pending.items():
            derived_gradients.record_derivative(self.nodes[name], entry, scope)
        taken = {*self.nodes, *self.instrs, *(each.method for each in self.instrs.values())}
        for name, (entry, _) in self.pending.items():
            node = self.nodes[name]
            has_formula = (node.compute or node.element) and not node.generates_activation
            if not has_formula or not {"gradient", "lower", "handwritten"}.isdisjoint(entry):
                continue
            try:
                derived = derived_gradients.derived_gradient(node, self.space, taken)
            except NoDerivative as reason:
                message = f"{name} has no gradient, since {reason}; give it a `gradient`"
                self.report.warnings.append((node.at, message))
            else:
                self.add_derived(derived, taken)

    def add_derived(self, derived: derived_gradients.Derived | None, taken: set[str]) -> None:
        if derived is not None:
            self.nodes[derived.node.name] = derived.node
            taken |= {derived.node.name, f"create_{derived.node.method}"}
            if derived.case is not None and derived.case.instr is not None:
                self.add_instr(derived.case.instr)
                self.add_case(derived.case)
