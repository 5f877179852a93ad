"""Turns a route into buffers, and the tasks that fill each for one tile.

A product with a bias has a *family* of buffers for the result, one for each factor, and one for the
bias if the product itself adds it. The factors on the device are the *majors*. A buffer that holds
a tile of the input unchanged has the whole input as its *original*.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from nodegen_runtime.forking import cached_property
from nodegen_runtime.formulas.terms import Term
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET
from nodegen_toolkit.targets.compiler.layers.layer import Layer, Tensor
from nodegen_toolkit.targets.compiler.selection.covers import Sums
from nodegen_toolkit.targets.compiler.selection.matching import Match
from nodegen_toolkit.targets.compiler.selection.routes import Place, Step
from nodegen_toolkit.targets.encodings import HOST

_MOST_MAJORS = 3


@dataclass(eq=False)
class Buffer:
    """Holds tiles of a `term`, or all of it. It has an element for each turn of `axes`.

    Its `tasks` fill it in order, and those that are `repeated` run for each tile of the reduction.
    The buffers of a `family` are laid out alike.
    """

    term: Term
    place: Place
    axes: frozenset[int]
    family: int
    tensor: Tensor | None = None
    """The value of the graph that it is, if it holds all of one that is no constant."""
    original: Buffer | None = None
    """The tensor that it is, or that it is a plain copy of."""
    tasks: list[Task] = field(default_factory=list)
    repeated: range = range(0)
    varying: frozenset[int] = frozenset()
    """The axes that tell one of its tiles from another."""
    major: Buffer | None = None
    """The factor of a reduction that it is or helps to fill, if that has slots of its own."""

    @cached_property
    def is_on_host(self) -> bool:
        return self.place.memory == HOST

    @cached_property
    def has_slots(self) -> bool:
        """Whether it holds tiles on the device, which take turns. Ask once the flow is whole."""
        return self.tensor is None and not self.is_on_host


@dataclass(eq=False)
class Task:
    """Runs one of some `matches` on a tile. `buffers` has one for each access, the target first."""

    matches: tuple[Match, ...]
    buffers: tuple[Buffer, ...]
    reduces: bool
    sums: Sums

    @property
    def target(self) -> Buffer:
        return self.buffers[TARGET]

    @cached_property
    def sources(self) -> list[Buffer]:
        return [each for each in dict.fromkeys(self.buffers) if each is not self.target]

    @cached_property
    def begins_target(self) -> bool:
        """Whether it is the first to fill its target, and needs nothing that was there."""
        return self.target.tasks[0] is self and self.sums == "in turn"

    @cached_property
    def reads_host(self) -> bool:
        return any(each.is_on_host for each in self.sources)

    @cached_property
    def originals(self) -> set[Buffer | None]:
        return {each.original for each in self.buffers}

    @cached_property
    def factors(self) -> list[int]:
        """The accesses that give the elements of its reduction."""
        found = self.matches[0].variant.factors
        return sorted(each for each in found if self.buffers[each] is not self.target)


class Dataflow:
    """The `buffers` and the `tasks` of a route, each after those that it reads."""

    def __init__(self, layer: Layer, route: Step) -> None:
        self.layer = layer
        self.buffers: list[Buffer] = []
        self.tasks: list[Task] = []
        self._families: dict[tuple[Step, frozenset[int]], int] = {}
        self.can_split_sums = True
        """Whether a reduction may be cut into tiles."""
        self._uses, self._shared = Counter(_steps_in(route)), dict[tuple[Step, int], Buffer]()
        self.result = self._filled(route, 0, layer.result.axes, in_total=False)
        self.result.tensor, self.result.original = layer.result, self.result
        self.families = len(self._families) + 1
        self.core = next((each for each in self.tasks if each.reduces), None)
        """The first task that reduces."""
        factors = [
            task.buffers[each] for task in self.tasks if task.reduces for each in task.factors
        ]
        self.majors = [each for each in dict.fromkeys(factors) if each.has_slots][:_MOST_MAJORS]
        """The buffers whose slots are chosen one by one. All others have one or two alike."""
        for buffer in reversed(self.buffers):
            is_partial = any(each.sums == "at once" for each in buffer.tasks)
            buffer.varying = layer.axes_of(buffer.term) | (layer.reduced if is_partial else set())
            buffer.major = buffer if buffer in self.majors else buffer.major
            for source in (each for task in buffer.tasks for each in task.sources):
                source.major = buffer.major

    @cached_property
    def repeats(self) -> dict[Task, frozenset[int]]:
        """For each task, the axes along which it has to run anew for each tile."""
        return {
            task: each.varying | (self.layer.reduced if number in each.repeated else set())
            for each in self.buffers
            for number, task in enumerate(each.tasks)
        }

    def _buffer(self, step: Step, family: int, axes: frozenset[int], in_total: bool) -> Buffer:
        """A buffer that any task may read."""
        if (step, family) not in self._shared:
            self._shared[step, family] = buffer = self._filled(step, family, axes, in_total)
            sources = [each for task in buffer.tasks for each in task.sources]
            if step.term in self.layer.tensors and len(buffer.tasks) == len(sources) < 2:
                buffer.original = sources[0].original if sources else buffer
        return self._shared[step, family]

    def _filled(self, step: Step, family: int, axes: frozenset[int], in_total: bool) -> Buffer:
        """A new buffer with a step's value."""
        reused = 0 if step.kind == "total" else self._overwritten(step, axes)
        first = None if reused is None else step.inputs[reused]
        if first is not None:
            buffer = self._filled(first, family, axes, in_total)
            self.buffers.remove(buffer)
        else:
            buffer = Buffer(step.term, step.place, axes, family)
        buffer.term = step.term
        if step.kind == "given":
            buffer.tensor = self.layer.tensors.get(step.term)
        elif step.kind == "total":
            start = len(buffer.tasks)
            for addition in filter(None, step.inputs[1:]):
                self._add_task(addition, buffer, None, in_total=True)
            buffer.repeated = range(start, len(buffer.tasks))
        else:
            self._add_task(step, buffer, reused, in_total)
        self.buffers.append(buffer)
        return buffer

    def _overwritten(self, step: Step, axes: frozenset[int]) -> int | None:
        """The access whose buffer a step works in. It must if it reads its target, and else may."""
        for access, each in enumerate(step.inputs):
            is_spare = each and step.kind == "run" and self._uses[each] == 1
            is_alike = each and each.place == step.place and self.layer.axes_of(each.term) == axes
            if each and (access == TARGET or (is_spare and is_alike and each.term.arguments)):
                return access
        return None

    def _add_task(self, step: Step, target: Buffer, reused: int | None, in_total: bool) -> None:
        layer, reduces = self.layer, step.kind == "reduce"
        adds = any(each and each.kind == "carry" for each in step.inputs)
        matches = step.matches
        sums: Sums = "at once" if reduces and not adds else "in turn"
        if adds and not target.tasks:
            sums, matches = "by commands", tuple(each for each in matches if each.variant.fresh)
        self.can_split_sums &= in_total or not reduces
        factors = matches[0].variant.factors if reduces else frozenset()
        own = {
            access: each
            for access, each in enumerate(step.inputs)
            if each and access != reused and each.kind != "carry"
        }
        buffers = [target] * len(step.inputs)
        for access, source in own.items():
            axes, family = layer.axes_of(source.term), target.family
            if layer.algebra.is_known(source.term) and access in factors:
                # A constant factor stands where the weights of a product would.
                others = [layer.axes_of(e.term) for n, e in own.items() if n in factors - {access}]
                axes |= layer.reduced | layer.result.axes.difference(*others)
            elif layer.algebra.is_known(source.term) and layer.algebra.is_known(step.term):
                axes |= target.axes if target.family else frozenset()
            if reduces:
                family = self._families.setdefault((source, axes), len(self._families) + 1)
            buffers[access] = self._buffer(source, family, axes, in_total)
        target.tasks.append(Task(matches, tuple(buffers), reduces, sums))
        self.tasks.append(target.tasks[-1])


def _steps_in(step: Step) -> list[Step]:
    return [step, *(each for source in step.inputs if source for each in _steps_in(source))]
