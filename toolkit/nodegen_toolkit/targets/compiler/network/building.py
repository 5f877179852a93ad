"""Puts routines in the place of the planned nodes, with the nodes that lay their tensors out."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise

import numpy as np

import nodegen_device_ops
import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.operation import origin_of
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.code.emitting import emitted
from nodegen_toolkit.targets.compiler.code.routines import CONSTANTS, Call, Operand, Routine
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.polynomials import rounded_up
from nodegen_toolkit.targets.compiler.network.plans import Network, Plan
from nodegen_toolkit.targets.compiler.network.reporting import report_of
from nodegen_toolkit.targets.compiler.relaying import Relaying, laid_back, laid_out, shape_on_device
from nodegen_toolkit.targets.compiler.scheduling.statements import Statements
from nodegen_toolkit.targets.encodings import HOST


def build_routines(network: Network) -> None:
    segments = network.segments()
    for before, plan in (pair for each in segments for pair in pairwise(each)):
        _make_room_to_prefetch(plan, before)
    builder = _Builder(network)
    for plans in (each for segment in segments for each in _inseparable(network, segment)):
        builder.add_routine(plans)
    builder.replace_nodes()


def _make_room_to_prefetch(plan: Plan, before: Plan) -> None:
    """Move a plan's slots, so that its first constants can come during the plan before."""
    old = plan.compiled.statements
    if old.has_to_wait(taken := before.compiled.statements.taken_at_end()):
        with suppress(Unsupported):
            new = Statements(old.tiling, old.schedule, taken)
            plan.compiled = plan.compiled._replace(statements=new, emitted=emitted(new))


def _inseparable(network: Network, segment: Sequence[Plan]) -> Iterator[Sequence[Plan]]:
    """The runs of plans that nothing may come between, since they share a tensor on the device.

    So do those that write the pieces of one tensor.
    """
    places, first, last = {plan: number for number, plan in enumerate(segment)}, 0, 0
    for number, plan in enumerate(segment):
        is_kept = network.agreed(plan.target).memory != HOST
        others = (network.readers if is_kept else network.writers)[plan.target]
        last = max(last, *(places[each] for each in others))
        if last == number:
            yield segment[first : number + 1]
            first = number + 1


class _Builder:
    """Adds all routines first, and only then takes the old nodes out, which the plans refer to."""

    def __init__(self, network: Network) -> None:
        self._network, self._g = network, nodegen_device_ops.GraphBuilder(network.function)
        self._written: dict[rt.Value, rt.Value] = {}
        """For each tensor, the result of a routine that holds it in its storage."""
        self._relaid: dict[tuple[rt.Value, Relaying], rt.Value] = {}

    def add_routine(self, plans: Sequence[Plan]) -> None:
        network, g = self._network, self._g
        targets = {plan.target: None for plan in plans}
        results = [each for each in targets if network.agreed(each).memory == HOST]
        # A tensor that the routine writes stands for its own region, and any other value is read.
        regions = {each: number for number, each in enumerate(results, CONSTANTS + 1)}
        routine, constants = Routine([], [], []), list[Array]()
        for plan in plans:
            own = [regions.setdefault(each, len(regions) + 1) for each in self._operands(plan)]
            _append(routine, constants, plan, own, network.machine.host_alignment)
        types = [(e.dtype.name, shape_on_device(e, network.relaying_of(e))) for e in results]
        values = g.routine(
            g.constant("commands", routine.as_array()),
            g.function.module.literal(np.concatenate(constants), "constants"),
            list(regions)[len(results) :],
            network.machine.device.name,
            json.dumps(types),
            " | ".join(each.summary for each in routine.layers),
            name=plans[-1].target.node.name,
        )
        rt.set_origins(values[0].node, [name for each in routine.layers for name in each.names])
        self._written.update(zip(results, values, strict=True))

    def _operands(self, plan: Plan) -> Iterator[rt.Value]:
        """The value for each region of a plan's commands, but for its constants."""
        network, tiling = self._network, plan.compiled.tiling
        for buffer in plan.compiled.emitted.tensors:
            assert buffer.tensor is not None
            value, wanted = buffer.tensor.value, tiling.wholes[buffer]
            if buffer is tiling.blocking.flow.result:
                yield plan.target
            elif network.is_direct(value, wanted):
                yield self._written.get(tensor := network.tensor_of(value), tensor)
            else:
                if (value, wanted.relaying) not in self._relaid:
                    with self._laying_out([plan]):
                        new = laid_out(self._g, value, wanted.relaying)
                    self._relaid[value, wanted.relaying] = new
                yield self._relaid[value, wanted.relaying]

    @contextmanager
    def _laying_out(self, plans: Sequence[Plan]) -> Iterator[None]:
        with editing.Transaction(self._network.function.module) as transaction:
            yield
        nodes = [node for plan in plans for node in plan.nodes or [plan.target.node]]
        for node in transaction.added:
            node._origin = tuple(map(origin_of, nodes))
            self._network.reasons[node] = "it lays a tensor out for the device"

    def replace_nodes(self) -> None:
        network, unused = self._network, []
        for tensor, stored in self._written.items():
            with self._laying_out(network.writers[tensor]):
                new = laid_back(self._g, stored, network.relaying_of(tensor), tensor)
            tensor.replace_all_uses_with(new)
            unused += [tensor.node, new.node]
        editing.erase_dead(network.function, unused)


def _append(
    routine: Routine, constants: list[Array], plan: Plan, regions: Sequence[int], alignment: int
) -> None:
    """Add a plan to a routine, in which its own regions after the constants are those `regions`."""
    code, start = plan.compiled.emitted, sum(map(len, constants))
    constants += [np.zeros(-start % alignment, np.uint8), code.constants]

    def moved(operand: Operand) -> Operand:
        if operand.region == CONSTANTS:
            return operand._replace(address=operand.address + rounded_up(start, alignment))
        is_on_device = isinstance(operand.region, str)
        return (
            operand if is_on_device else operand._replace(region=regions[int(operand.region) - 1])
        )

    for template, operands, _, what in code.calls:
        own = len(routine.templates) + template, list(map(moved, operands))
        routine.calls.append(Call(*own, len(routine.layers), what))
    routine.templates.extend(code.templates)
    routine.layers.append(report_of(plan))
