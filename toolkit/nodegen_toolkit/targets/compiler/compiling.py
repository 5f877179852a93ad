"""Compiles one layer: finds its routes, searches their schedules, and emits the best."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_runtime.errors import choices
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.code.emitting import Emitted, emitted
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.layers.layer import Layer
from nodegen_toolkit.targets.compiler.layers.zero_points import formulations
from nodegen_toolkit.targets.compiler.relaying import Relaying
from nodegen_toolkit.targets.compiler.scheduling.blocking import Blocking, blockings
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer, Dataflow
from nodegen_toolkit.targets.compiler.scheduling.estimates import Schedule
from nodegen_toolkit.targets.compiler.scheduling.search import Limits, best_statements
from nodegen_toolkit.targets.compiler.scheduling.statements import Statements
from nodegen_toolkit.targets.compiler.scheduling.styles import Style
from nodegen_toolkit.targets.compiler.scheduling.tiles import Options, Tiling
from nodegen_toolkit.targets.compiler.selection.covering import Coverers
from nodegen_toolkit.targets.compiler.selection.reasons import missing_operation, why_no_route
from nodegen_toolkit.targets.compiler.selection.routes import Router
from nodegen_toolkit.targets.pins import Pin

_MOST_REMEMBERED = 4096


class Compiled(NamedTuple):
    """A layer's routine, how the host lays out each tensor and the result, and a `summary`."""

    emitted: Emitted
    tensors: list[tuple[rt.Value, Relaying]]
    result: Relaying
    summary: str


class _Choice(NamedTuple):
    """The outcome of a search, which suits any layer of the same form."""

    blocking: int
    style: Style
    schedule: Schedule


def compiled(machine: Machine, layer: Layer, pin: Pin) -> Compiled:
    """Raises Unsupported, with the reason, if the machine cannot compute the layer exactly."""
    if layer.term in layer.tensors or not any(each in layer.tensors for each in layer.term.walk()):
        raise Unsupported("it only moves, widens or makes elements, which takes no device")
    if problem := missing_operation(machine, layer):
        raise Unsupported(problem)
    for formulation in formulations(layer):
        router = Router(machine, formulation, pin.without or ())
        for routes in router.routes():
            try:
                flows = [Dataflow(router.layer, each) for each in routes]
                return _finished(_scheduled(machine, flows, pin))
            except Unsupported as found:
                problem = problem or str(found)
    raise Unsupported(problem or why_no_route(router))


@cache
def _choices_of(machine: Machine) -> dict[object, _Choice]:
    return {}


def _scheduled(machine: Machine, flows: list[Dataflow], pin: Pin) -> Statements:
    variants = [e.variant for flow in flows for task in flow.tasks for e in task.matches]
    machine.check_tokens(variants)
    coverers, limits = Coverers(machine), _limits(flows[0].layer, pin)
    cut = [e for e, size in limits.sizes.items() if size < flows[0].layer.axes[e].extent]
    flows = [each for each in flows if each.can_split_sums or each.layer.reduced.isdisjoint(cut)]
    if not flows:
        raise Unsupported("its sums cannot be cut into tiles, since nothing can add to them")
    options = [Options(each, coverers) for flow in flows for each in blockings(flow)]
    if not options:
        raise Unsupported("no element would add nothing to its sums, to fill the last block with")
    known, key = _choices_of(machine), (repr(limits), *(_form_of(e.blocking) for e in options))
    if key in known:
        with suppress(Unsupported):
            return Statements(
                Tiling(options[known[key].blocking], known[key].style), known[key].schedule
            )
    statements = best_statements(options, limits)
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    tiling = statements.tiling
    known[key] = _Choice(options.index(tiling.options), tiling.style, statements.schedule)
    return statements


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
        )
        for e in flow.buffers
    ]
    tasks = [
        (*(e.variant for e in task.matches), *map(flow.buffers.index, task.buffers))
        for task in flow.tasks
    ]
    return flow.layer.axes, blocking.blocks, tuple(blocking.roles), *buffers, *tasks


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


def _finished(statements: Statements) -> Compiled:
    tiling, found = statements.tiling, emitted(statements)
    blocking, schedule = tiling.blocking, statements.schedule
    tensors = [(e.tensor.value, tiling.on_host[e].relaying) for e in found.tensors if e.tensor]
    axes = zip(blocking.layer.axes, schedule.sizes, blocking.blocks, strict=True)
    tile = [
        f"{e.name}={min(size * block, e.extent)}/{e.extent}"
        for e, size, block in axes
        if e.extent > 1
    ]
    slots = [
        f"{_label(blocking.layer, buffer)} {each.number}x{each.step} in {buffer.place.memory}"
        for buffer, each in statements.slots.items()
    ]
    summary = f"tile {' '.join(tile) or 'whole'}; slots {', '.join(slots)}"
    return Compiled(found, tensors, tiling.on_host[blocking.flow.result].relaying, summary)


def _label(layer: Layer, buffer: Buffer) -> str:
    if buffer.term in layer.tensors:
        return layer.tensors[buffer.term].value.name
    return "constant" if layer.algebra.is_known(buffer.term) else "result"
