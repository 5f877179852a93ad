"""The layers that are to run on the device, and the tensors between them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

import nodegen_runtime as rt
from nodegen_ops import ReshapeNode
from nodegen_toolkit.targets.borders import fewest_runs
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.compiling import Compiled, LayerCompiler, Surroundings
from nodegen_toolkit.targets.compiler.layers.formulas import Formulas
from nodegen_toolkit.targets.compiler.relaying import Relaying
from nodegen_toolkit.targets.compiler.scheduling.layouts import Whole
from nodegen_toolkit.targets.compiler.selection.covering import Coverers
from nodegen_toolkit.targets.compiler.storage import Storage

Progress: TypeAlias = Callable[[str, int, int], None]
_Item = TypeVar("_Item")


class Piece(NamedTuple):
    """The indices from `first` on along an `axis` of a concatenation, which gives the `whole`."""

    whole: rt.Value
    axis: int
    first: int


@dataclass(eq=False)
class Plan:
    """Some `nodes` as one layer, which gives `result`. With no nodes it is a copy of that.

    `op` is the kind of its main node. It was first compiled `alone`, and is now `compiled` for its
    neighbours. If it has a `piece`, it writes straight into that.
    """

    nodes: Sequence[rt.Node]
    op: str
    result: rt.Value
    compiler: LayerCompiler
    alone: Compiled
    compiled: Compiled
    piece: Piece | None = None

    @property
    def target(self) -> rt.Value:
        """The tensor that it writes."""
        return self.piece.whole if self.piece else self.result


class Network:
    """The plans for a function. A *tensor* is a value with all reshapes of it."""

    def __init__(self, function: rt.Function, machine: Machine, progress: Progress | None) -> None:
        self.function, self.machine, self._progress = function, machine, progress
        self.coverers, self.formulas = Coverers(machine), Formulas(function)
        self.plans: dict[Plan, None] = {}
        self.taken: set[rt.Node] = set()
        """The nodes that the plans compute."""
        self.writers: dict[rt.Value, list[Plan]] = {}
        self.readers: dict[rt.Value, list[Plan]] = {}
        """The plans that read each tensor, once `link` has been called."""
        self.storages: dict[rt.Value, Storage] = {}
        """The storage that is agreed on for a tensor, where that is not the host's own."""
        self.reasons: dict[rt.Node, str] = {}
        """Why each node that was tried stays on the host."""
        self.idle_pins: list[str] = []
        """The patterns of the pins that match no node."""

    def tracked(self, task: str, items: Sequence[_Item]) -> Iterator[_Item]:
        """Go through some items, and report the progress."""
        for number in range(len(items) + 1):
            if self._progress is not None:
                self._progress(task, number, len(items))
            yield from items[number : number + 1]

    def add(self, plan: Plan) -> None:
        self.plans[plan] = None
        self.taken.update(plan.nodes)

    def remove(self, plan: Plan, reason: str | None = None) -> None:
        del self.plans[plan]
        self.taken.difference_update(plan.nodes)
        self.reasons.update(dict.fromkeys(plan.nodes, reason) if reason else {})

    def separate(self, whole: rt.Value, reason: str) -> None:
        """Leave a concatenation to the host. Its pieces become tensors of their own again."""
        for plan in self.writers[whole]:
            plan.piece = None
            if not plan.nodes:
                self.remove(plan)
        self.taken.remove(whole.node)
        self.reasons[whole.node] = reason

    def link(self) -> None:
        """Find the writers and the readers of each tensor."""
        self.writers, self.readers = {}, {}
        for plan in self.plans:
            self.writers.setdefault(plan.target, []).append(plan)
            for tensor in self.inputs_of(plan):
                self.readers.setdefault(tensor, []).append(plan)

    def tensor_of(self, value: rt.Value) -> rt.Value:
        while self._is_view(value.node):
            value = value.node.inputs[0]
        return value

    def _is_view(self, node: rt.Node) -> bool:
        return isinstance(node, ReshapeNode) and node.predicate is None and node not in self.taken

    def inputs_of(self, plan: Plan) -> list[rt.Value]:
        return list(dict.fromkeys(self.tensor_of(value) for value, _ in plan.compiled.inputs))

    def users_of(self, tensor: rt.Value) -> list[rt.Node]:
        values, users = [tensor], []
        for value in values:
            values += [user.results[0] for user in value.uses if self._is_view(user)]
            users += [user for user in value.uses if not self._is_view(user)]
        return users

    def is_read_by_host(self, tensor: rt.Value) -> bool:
        return not self.taken.issuperset(self.users_of(tensor))

    def agreed(self, tensor: rt.Value) -> Storage:
        return self.storages.get(tensor) or Storage.plain(tensor.size)

    def written(self, tensor: rt.Value) -> Storage | None:
        """How a tensor comes to lie, which is as agreed unless its writer cannot do that."""
        writers = self.writers.get(tensor)
        if not writers:
            return Storage.plain(tensor.size)
        return self.agreed(tensor) if writers[0].piece else writers[0].compiled.result.storage

    def relaying_of(self, tensor: rt.Value) -> Relaying:
        """What the host has to undo, to read a tensor that the device writes."""
        writer = self.writers[tensor][0]
        return self.agreed(tensor).relaying() if writer.piece else writer.compiled.result.relaying

    def is_direct(self, value: rt.Value, wanted: Whole) -> bool:
        """Whether a layer finds an input as it wants it, with no help from the host."""
        return wanted.storage is not None and wanted.storage == self.written(self.tensor_of(value))

    def surroundings(self, plan: Plan) -> Surroundings:
        """The storages that are agreed on for a plan. A piece that cuts a block has none."""
        storages = {e: self.agreed(self.tensor_of(e)) for e, _ in plan.compiled.inputs}
        result: Storage | None = self.agreed(plan.target)
        if plan.piece and result:
            whole, axis, first = plan.piece
            step = math.prod(whole.shape[axis + 1 :])
            result = result.piece(step, whole.shape[axis], first, plan.result.shape[axis])
        return Surroundings(storages, result)

    def relaying_cycles(self, tensors: Iterable[rt.Value]) -> float:
        """What the host takes to lay some tensors out for their readers, with the launches."""
        costs, cycles = self.machine.costs, 0.0
        for tensor in tensors:
            wanted = {
                own.relaying
                for plan in self.readers.get(tensor, ())
                for value, own in plan.compiled.inputs
                if self.tensor_of(value) is tensor and not self.is_direct(value, own)
            }
            cycles += sum(each.cycles(costs, tensor.dtype) for each in wanted)
            if tensor in self.writers and (wanted or self.is_read_by_host(tensor)):
                cycles += self.relaying_of(tensor).cycles(costs, tensor.dtype)
                cycles += costs.launch_cycles * bool(wanted)
        return cycles

    def segments(self) -> list[list[Plan]]:
        """The plans in an order in which they can run, cut wherever the host has work to do."""
        segments: list[list[Plan]] = []
        for run in fewest_runs(self.function.ordered(), self.taken.__contains__):
            written: set[rt.Value] = set()
            for tensor in (e for node in run.nodes for e in node.results if e in self.writers):
                plans = self.writers[tensor]
                inputs = [each for plan in plans for each in plan.compiled.inputs]
                relaid = [self.tensor_of(e) for e, own in inputs if not self.is_direct(e, own)]
                if not written or not written.isdisjoint(relaid):
                    segments.append([])
                    written.clear()
                segments[-1] += plans
                written.add(tensor)
        return segments
