"""Says which nodes an accelerator leaves to its host, and why."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field

import nodegen_runtime as rt
from nodegen_device_ops import RoutineNode
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.passes.backend import find_backend
from nodegen_runtime.sizes.holders import dims_in
from nodegen_toolkit.copies import private_copy
from nodegen_toolkit.targets.accelerator import UNSUPPORTED, Accelerator
from nodegen_toolkit.targets.borders import borders_of, fewest_runs, is_free
from nodegen_toolkit.targets.compiler.code.routines import Routine
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.layers.formulas import Formulas, used_result
from nodegen_toolkit.targets.compiler.network.plans import Network
from nodegen_toolkit.targets.costs import steps_in
from nodegen_toolkit.targets.layer_reports import LayerReport
from nodegen_toolkit.targets.trials import PARTITION, compile_until_partition

_CALLS = "it calls functions, whose nodes are listed once"


@dataclass
class Partition:
    """Which nodes of the optimized graph run on which side. `str` gives a report.

    The nodes of the functions that loops and branches call count once.
    """

    device: list[rt.Node] = field(default_factory=list)
    """The nodes that run on the device. A routine of the derived compiler may have many layers."""
    host: dict[rt.Node, str] = field(default_factory=dict)
    """The reason for each node that stays on the host. Reshapes and saves that need no work are
    left out."""
    borders: int = 0
    """How often the work changes sides."""
    notes: list[str] = field(default_factory=list)
    """A sentence for each instruction that can never be selected, and for each pin that is idle."""
    device_multiply_adds: int = 0
    """The terms of all sums of products that the device works out."""
    host_multiply_adds: int = 0
    """The same for the host."""

    def __str__(self) -> str:
        by_reason: dict[str, list[rt.Node]] = {}
        for node, reason in self.host.items():
            by_reason.setdefault(reason, []).append(node)
        on_device = list(_listed(self.device))
        counts = f"{len(on_device)} on the device, {len(self.host)} on the host"
        lines = [f"Nodes: {counts}. Borders: {self.borders}."]
        if whole := self.device_multiply_adds + self.host_multiply_adds:
            share = 10_000 * self.device_multiply_adds // whole / 100
            lines.append(f"Multiply-adds: {whole:,}, of which the device has {share:g}%.")
        if self.device:
            lines += ["On the device:", *_rows(on_device)]
        for reason, nodes in by_reason.items():
            lines += [f"On the host ({reason}):", *_rows(_listed(nodes))]
        return "\n".join([*lines, *self.notes])


def _layers_of(node: RoutineNode) -> list[LayerReport]:
    commands = payload(node.commands)
    return [] if commands is None else Routine.from_array(commands).layers


def _listed(nodes: Iterable[rt.Node]) -> Iterator[tuple[str, str]]:
    """The kind and the source of each node, or of each layer of a routine.

    Of a fused node's sources, the last is shown, since that is the one whose result it gives.
    """
    for node in nodes:
        if isinstance(node, RoutineNode):
            yield from ((each.op, each.names[-1]) for each in _layers_of(node))
        else:
            yield node.kind, rt.origins(node)[-1]


def _rows(listed: Iterable[tuple[str, str]]) -> Iterator[str]:
    """For each kind of node, how many there are and the source of the first."""
    by_kind: dict[str, list[str]] = {}
    for kind, source in listed:
        by_kind.setdefault(kind, []).append(source)
    for kind, (first, *others) in by_kind.items():
        yield f"{1 + len(others):6} {kind} ({first}{', ...' if others else ''})"


def partition(
    function: rt.Function,
    backend: str | rt.Backend,
    optimize: bool = True,
    *,
    skip: Iterable[str] = (),
) -> Partition:
    """Return the `Partition` that says how `compile` would share out the nodes of `function`.

    `backend` is an `Accelerator` or its name. `optimize` and `skip` are those of `compile`. Only
    the graph's passes run, so this also works for a function that overflows a memory.
    """
    accelerator = find_backend(function, backend)
    if not isinstance(accelerator, Accelerator):
        raise rt.CompileError(f"the backend {accelerator.name!r} does not extend Accelerator")
    found, accelerator = Partition(), copy(accelerator)
    skip = skip if isinstance(skip, str) else list(skip)
    networks = accelerator._networks = list[Network]()
    refusals: dict[str, str] = {}

    def observe(stage: str, graph: rt.Function) -> None:
        reasons = {node: accelerator._refusal(node) for node in graph.ordered()}
        if stage == PARTITION:
            _fill(found, reasons, refusals, networks[-1].reasons if networks else {})
            _count_multiply_adds(found, graph, reasons)
            return
        # A refused node may be lowered, and the reason then holds for what it becomes.
        for node, reason in reasons.items():
            if reason not in (None, UNSUPPORTED) and node.has_lowering:
                refusals.update(dict.fromkeys(rt.origins(node), f"for {node.kind}, {reason}"))

    compile_until_partition(function, accelerator, observe, skip, optimize)
    for body in bodies_in(list(found.host)):
        callee = private_copy(body.function)
        callee.opsets = {**function.opsets, **callee.opsets}
        compile_until_partition(callee, accelerator, observe, skip, optimize)
    for network in networks[:1]:
        unusable, idle = network.machine.unusable.items(), network.idle_pins
        found.notes += [f"{name} is never selected, since {why}." for name, why in unusable]
        idle = [each for each in idle if all(each in other.idle_pins for other in networks)]
        found.notes += [f"The pin {pattern!r} matches no node." for pattern in idle]
    return found


def _fill(
    found: Partition,
    reasons: Mapping[rt.Node, str | None],
    refusals: Mapping[str, str],
    derived: Mapping[rt.Node, str],
) -> None:
    for node, reason in reasons.items():
        if reason is None:
            found.device.append(node)
        elif reason == UNSUPPORTED and node._function_fields:
            found.host[node] = _CALLS
        elif not is_free(node):
            inherited = (refusals[name] for name in rt.origins(node) if name in refusals)
            found.host[node] = (
                next(inherited, derived.get(node, reason)) if reason == UNSUPPORTED else reason
            )
    runs = fewest_runs(list(reasons), lambda node: reasons[node] is None)
    found.borders += borders_of(runs)


def _count_multiply_adds(
    found: Partition, graph: rt.Function, reasons: Mapping[rt.Node, str | None]
) -> None:
    formulas = Formulas(graph)
    for node, reason in reasons.items():
        count = 0
        if isinstance(node, RoutineNode):
            count = sum(each.multiply_adds for each in _layers_of(node))
        elif not (formulas.is_element_wise(node) or dims_in(e.shape for e in node.inputs)):
            with suppress(Unsupported):
                term = formulas.composed([node], used_result(node)).term
                count = sum(steps_in(each, ()) for each in term.walk() if _adds_products(each))
        found.device_multiply_adds += count * (reason is None)
        found.host_multiply_adds += count * (reason is not None)


def _adds_products(term: Term) -> bool:
    products = (each for each in term.walk() if each.kind == "mul")
    is_sum = term.kind == "sum" and term.height == 1
    return is_sum and any(all(each.has("load") for each in e.arguments) for e in products)
