"""Says which nodes an accelerator leaves to its host, and why."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field

import nodegen_runtime as rt
from nodegen_device_ops import RoutineNode
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.passes.backend import find_backend
from nodegen_toolkit.targets.accelerator import UNSUPPORTED, Accelerator
from nodegen_toolkit.targets.borders import borders_of, fewest_runs, is_free
from nodegen_toolkit.targets.compiler.offloading import Offloading
from nodegen_toolkit.targets.trials import PARTITION, Decided

_CALLS = "it calls functions, whose nodes are not listed here"


@dataclass
class Partition:
    """Which nodes of the optimized graph run on which side. `str` gives a report."""

    device: list[rt.Node] = field(default_factory=list)
    """The nodes that run on the device."""
    host: dict[rt.Node, str] = field(default_factory=dict)
    """The reason for each node that stays on the host. Reshapes and saves that need no work are
    left out."""
    borders: int = 0
    """How often the work changes sides."""
    notes: list[str] = field(default_factory=list)
    """A sentence for each instruction that can never be selected, and for each pin that is idle."""

    def __str__(self) -> str:
        by_reason: dict[str, list[rt.Node]] = {}
        for node, reason in self.host.items():
            by_reason.setdefault(reason, []).append(node)
        counts = f"{len(self.device)} on the device, {len(self.host)} on the host"
        lines = [f"Nodes: {counts}. Borders: {self.borders}."]
        if self.device:
            lines += ["On the device:", *_rows(self.device)]
        for reason, nodes in by_reason.items():
            lines += [f"On the host ({reason}):", *_rows(nodes)]
        return "\n".join([*lines, *self.notes])


def _rows(nodes: list[rt.Node]) -> Iterator[str]:
    """For each kind of node, how many there are and the source of the first.

    Of a fused node's sources, the last is shown, since that is the one whose result it gives.
    """
    by_kind: dict[str, list[rt.Node]] = {}
    for node in nodes:
        by_kind.setdefault(node.op if isinstance(node, RoutineNode) else node.kind, []).append(node)
    for kind, (first, *others) in by_kind.items():
        yield f"{1 + len(others):6} {kind} ({rt.origins(first)[-1]}{', ...' if others else ''})"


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
    selections: list[Offloading] = []
    accelerator._selections = selections
    refusals: dict[str, str] = {}

    def observe(stage: str, graph: rt.Function | rt.IRFunction) -> None:
        if not isinstance(graph, rt.Function):
            return
        reasons = {node: accelerator._refusal(node) for node in graph.ordered()}
        if stage == PARTITION:
            _fill(found, reasons, refusals, selections[-1].reasons if selections else {})
            for each in selections[-1:]:
                found.notes += [
                    *(
                        f"{name} is never selected, since {why}."
                        for name, why in each.machine.unusable.items()
                    ),
                    *(f"The pin {pattern!r} matches no node." for pattern in each.idle_pins),
                ]
            raise Decided
        # A refused node may be lowered, and the reason then holds for what it becomes.
        for node, reason in reasons.items():
            if reason not in (None, UNSUPPORTED) and node.has_lowering:
                refusals.update(dict.fromkeys(rt.origins(node), f"for {node.kind}, {reason}"))

    with suppress(Decided):
        rt.compile(function, accelerator, optimize, observer=observe, skip=skip)
    return found


def _fill(
    found: Partition,
    reasons: dict[rt.Node, str | None],
    refusals: dict[str, str],
    derived: dict[rt.Node, str],
) -> None:
    for node, reason in reasons.items():
        if reason is None:
            found.device.append(node)
        elif reason == UNSUPPORTED and bodies_in([node]):
            found.host[node] = _CALLS
        elif not is_free(node):
            inherited = (refusals[name] for name in rt.origins(node) if name in refusals)
            found.host[node] = (
                next(inherited, derived.get(node, reason)) if reason == UNSUPPORTED else reason
            )
    runs = fewest_runs(list(reasons), lambda node: reasons[node] is None)
    found.borders = borders_of(runs)
