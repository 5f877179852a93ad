"""Compiles one layer: finds its routes, searches their schedules, and emits the best."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice, tee
from typing import NamedTuple, TypeAlias, get_args

import nodegen_runtime as rt
from nodegen_runtime.errors import choices
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.code.emitting import Emitted, emitted
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.layers.formulas import Formula
from nodegen_toolkit.targets.compiler.layers.layer import Layer
from nodegen_toolkit.targets.compiler.layers.reading import Form, LayerReader
from nodegen_toolkit.targets.compiler.layers.zero_points import formulations
from nodegen_toolkit.targets.compiler.scheduling.blocking import Blocking, blockings
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer, Dataflow
from nodegen_toolkit.targets.compiler.scheduling.layouts import Whole
from nodegen_toolkit.targets.compiler.scheduling.search import (
    Found,
    Limits,
    Outcome,
    resumed,
    searched,
)
from nodegen_toolkit.targets.compiler.scheduling.statements import Statements
from nodegen_toolkit.targets.compiler.scheduling.tiles import Options, Tiling
from nodegen_toolkit.targets.compiler.selection.covering import Coverers
from nodegen_toolkit.targets.compiler.selection.multipliers import array_side
from nodegen_toolkit.targets.compiler.selection.reasons import NoRoute, missing_operation
from nodegen_toolkit.targets.compiler.selection.routes import Router
from nodegen_toolkit.targets.compiler.storage import Storage
from nodegen_toolkit.targets.encodings import HOST
from nodegen_toolkit.targets.pins import Pin

_MOST_REMEMBERED, _AS_GOOD = 4096, 1.05
_Flows: TypeAlias = Iterator[tuple[int, list[Dataflow] | NoRoute]]
"""Lists of dataflows to try one after another, and last why there are no others. Each comes with
the count of the formulations so far."""


class Surroundings(NamedTuple):
    """The `storages` of a layer's inputs and of its `result`. It may choose any that is missing.

    `rooms` has the bytes that are left of each memory in which tensors are kept. Each byte that the
    layer reads from the host counts as `byte_cycles` on top of the time that it takes.
    """

    storages: Mapping[rt.Value, Storage] = {}
    result: Storage | None = None
    rooms: Mapping[str, int] = {}
    byte_cycles: float = 0


class Compiled(NamedTuple):
    """A layer in one `form`, with its statements and its commands for some `surroundings`.

    It is the last of that many `formulations`, since the machine can do none before it.
    """

    form: Form
    formulations: int
    surroundings: Surroundings
    outcome: Outcome
    statements: Statements
    emitted: Emitted

    @property
    def tiling(self) -> Tiling:
        return self.statements.tiling

    @property
    def cycles(self) -> float:
        """Those of the device."""
        return self.statements.cycles

    @property
    def result(self) -> Whole:
        return self.tiling.wholes[self.tiling.blocking.flow.result]

    @property
    def inputs(self) -> list[tuple[rt.Value, Whole]]:
        wholes, result = self.tiling.wholes.items(), self.tiling.blocking.flow.result
        return [(e.tensor.value, own) for e, own in wholes if e.tensor and e is not result]


class LayerCompiler:
    """Compiles one formula, as often as its surroundings change."""

    def __init__(self, coverers: Coverers, reader: LayerReader, pin: Pin) -> None:
        self._coverers, self._machine = coverers, coverers.machine
        self._formula, self.pin = reader.formula, pin
        self._reader_for = cache(lambda form: reader.in_form(form, *array_side(self._machine)))
        self._layers: dict[object, Layer | None] = {}
        self._flows: dict[object, _Flows] = {}

    def compiled(
        self, surroundings: Surroundings, like: Compiled | None = None, is_quick: bool = False
    ) -> Compiled:
        """Raises Unsupported, with the reason, if the machine cannot compute the layer exactly.

        The search starts from an earlier one that it is `like`. It goes no further if that is about
        as good as before, or if it `is_quick`.
        """
        found, problems = list[Compiled](), dict[Form, Unsupported]()
        # A pin names the axes that the nodes have.
        forms = list[Form](["plain"] if self.pin.tile else get_args(Form))
        if like is not None:
            with suppress(Unsupported):
                found.append(self._in_form(like.form, surroundings, like, None))
            if is_quick or (found and _all_cycles(found[0]) <= _AS_GOOD * _all_cycles(like)):
                forms = []
            elif found and found[0].tiling.host_cycles <= like.tiling.host_cycles:
                forms.remove(like.form)
        for form in forms:
            try:
                rival = min(found, key=_all_cycles, default=None)
                found.append(self._in_form(form, surroundings, None, rival))
            except Unsupported as problem:
                problems[form] = problem
        if not found:
            raise problems.get("plain") or Unsupported("its search has led nowhere")
        return min(found, key=_all_cycles)

    def _in_form(
        self, form: Form, surroundings: Surroundings, like: Compiled | None, rival: Compiled | None
    ) -> Compiled:
        layer, problems = self._layer(form, surroundings), list[Unsupported]()
        if layer is None:
            raise Unsupported("it has no such form")
        if problem := missing_operation(self._machine, layer):
            raise Unsupported(problem)
        limits = _limits(layer, self.pin)
        limits = limits._replace(to_beat=max(_all_cycles(rival), 1)) if rival else limits
        for count, flows in self._flows_of(form, layer, surroundings, like and like.formulations):
            if isinstance(flows, NoRoute):
                raise next(iter(problems), flows)
            if rival and _needs_fewer_passes(rival, flows):
                raise Unsupported("another form of it is quicker")
            try:
                outcome, statements = self._scheduled(
                    flows, surroundings, limits, like and like.outcome
                )
                return Compiled(form, count, surroundings, outcome, statements, emitted(statements))
            except Unsupported as found:
                problems.append(found)
        raise AssertionError("the flows end with the reason why there are no more")

    def _layer(self, form: Form, surroundings: Surroundings) -> Layer | None:
        seams = {value: storage.seams for value, storage in surroundings.storages.items()}
        if surroundings.result is not None:
            result = self._formula.result
            seams[result] = surroundings.result.seams | seams.get(result, frozenset())
        key = form, frozenset((value, own) for value, own in seams.items() if own)
        if key not in self._layers:
            reader = self._reader_for(form)
            layer = reader.layer(seams) if reader else None
            # Most seams change nothing, and the routes of an equal layer are known already.
            self._layers[key] = layer and self._layers.setdefault((form, layer.axes), layer)
        return self._layers[key]

    def _flows_of(
        self, form: Form, layer: Layer, surroundings: Surroundings, most: int | None
    ) -> _Flows:
        """The dataflows of up to `most` formulations."""
        pairs = [*surroundings.storages.items(), (self._formula.result, surroundings.result)]
        memories = {value: own.memory for value, own in pairs if own and own.memory != HOST}

        def flows() -> _Flows:
            for count, formulation in enumerate(islice(formulations(layer), most), 1):
                router = Router(self._machine, formulation, self.pin.without or (), memories)
                for routes in router.routes():
                    yield count, [Dataflow(router.layer, each) for each in routes]
            yield count, NoRoute(router)

        key = form, layer.axes, frozenset(memories.items()), most
        self._flows[key], copy = tee(self._flows.get(key) or flows())
        return copy

    def _scheduled(
        self, flows: list[Dataflow], surroundings: Surroundings, limits: Limits, old: Outcome | None
    ) -> Found:
        machine = self._machine
        machine.check_tokens([e.variant for flow in flows for t in flow.tasks for e in t.matches])
        cut = [e for e, size in limits.sizes.items() if size < flows[0].layer.axes[e].extent]
        flows = [
            each for each in flows if each.can_split_sums or each.layer.reduced.isdisjoint(cut)
        ]
        if not flows:
            raise Unsupported("its sums cannot be cut into tiles, since nothing can add to them")
        rooms = {name: e.nbytes for name, e in machine.isa.memories.items()} | {
            **surroundings.rooms
        }
        options = [
            Options(each, self._coverers, rooms, surroundings.byte_cycles)
            for flow in flows
            for each in blockings(flow, _storages_in(flow, surroundings))
        ]
        if not options:
            raise Unsupported(
                "no element would add nothing to its sums, to fill the last block with"
            )
        known = _outcomes_of(machine)
        key = (
            repr(limits),
            old,
            surroundings.byte_cycles,
            *rooms.values(),
            *(_form_of(each.blocking) for each in options),
        )
        if isinstance(outcome := known.get(key), str):
            raise Unsupported(outcome)
        if outcome is not None:
            with suppress(Unsupported):
                tiling = Tiling(options[outcome.blocking], outcome.style)
                return outcome, Statements(tiling, outcome.schedule)
        if len(known) >= _MOST_REMEMBERED:
            known.clear()
        try:
            found = resumed(options, limits, old) if old else searched(options, limits)
        except Unsupported as problem:
            known[key] = str(problem)
            raise
        known[key] = found[0]
        return found


def has_route(machine: Machine, formula: Formula) -> bool:
    """Whether some instructions compute a formula, which may yet not fit. Raises Unsupported."""
    layer = LayerReader(formula).layer()
    routers = (Router(machine, each, (), {}) for each in formulations(layer))
    return not missing_operation(machine, layer) and any(any(each.routes()) for each in routers)


def _needs_fewer_passes(rival: Compiled, flows: list[Dataflow]) -> bool:
    """Whether a rival does several groups at a time, by the instruction that some flows use."""
    cores = [each.core for each in (rival.tiling.blocking.flow, *flows)]
    is_same = len({each and each.matches[0].variant.name for each in cores}) == 1
    return is_same and rival.form == "block-diagonal" and not rival.tiling.host_cycles


def _all_cycles(compiled: Compiled) -> float:
    return compiled.cycles + compiled.tiling.host_cycles


def _storages_in(flow: Dataflow, surroundings: Surroundings) -> dict[Buffer, Storage]:
    found = {e: surroundings.storages.get(e.tensor.value) for e in flow.buffers if e.tensor}
    found[flow.result] = surroundings.result
    return {buffer: storage for buffer, storage in found.items() if storage is not None}


@cache
def _outcomes_of(machine: Machine) -> dict[object, Outcome | str]:
    """What each search has found, or why it has found nothing. It suits any layer of that form."""
    return {}


def _form_of(blocking: Blocking) -> object:
    """All that the search depends on, which leaves out the values of constants."""
    flow = blocking.flow
    buffers = [
        (
            e.place,
            e.axes,
            flow.layer.axes_of(e.term),
            e.tensor and e.tensor.dimensions,
            blocking.fills.get(e),
            _storage_form(blocking.storages.get(e)),
        )
        for e in flow.buffers
    ]
    tasks = [
        (*(e.variant for e in task.matches), *map(flow.buffers.index, task.buffers))
        for task in flow.tasks
    ]
    parts = blocking.blocks, blocking.ignores_pads, tuple(blocking.roles)
    return flow.layer.axes, *parts, *buffers, *tasks


def _storage_form(storage: Storage | None) -> Storage | None:
    """A storage without its address on the device, which is always aligned."""
    return storage._replace(start=0) if storage and storage.memory != HOST else storage


def _limits(layer: Layer, pin: Pin) -> Limits:
    numbers = {axis.name: number for number, axis in enumerate(layer.axes)}
    for name in pin.tile or ():
        if name not in numbers:
            where = f"the pin {pin.pattern!r} gives a tile for {name!r}"
            raise rt.CompileError(
                f"{where}, which is no axis of {layer.result.value!r}; {choices(name, numbers)}"
            )
    sizes = {numbers[name]: size for name, size in (pin.tile or {}).items()}
    return Limits(sizes, pin.slots or math.inf, pin.relay is not False)
