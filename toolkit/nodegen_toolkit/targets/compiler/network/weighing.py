"""Leaves to the host the layers that it does in fewer cycles than they would cost on the device."""

from collections.abc import Sequence

import nodegen_runtime as rt
from nodegen_toolkit.targets.borders import is_free
from nodegen_toolkit.targets.compiler.layers.formulas import used_result
from nodegen_toolkit.targets.compiler.network.plans import Network, Plan
from nodegen_toolkit.targets.costs import steps_in

_QUICKER = "the host does it in fewer cycles"
_DOUBT = 10_000


def leave_to_host(network: Network) -> bool:
    """Give up the layers and the segments that do not pay. Returns whether there were any.

    A layer pays unless it loses more than the launch that it saves by joining two others. Where the
    spec states no costs they are only a guess, which decides no small matter, and never takes the
    last segment away.
    """
    is_guess = network.machine.device.costs is None
    launch, doubt, lost = network.machine.costs.launch_cycles, _DOUBT * is_guess, list[Plan]()
    segments = network.segments()
    gains = {plan: _gain(network, plan) for plan in network.plans}
    for segment in segments:
        # The pieces of a concatenation stay or go together.
        slow = [each for each in segment if gains[each] < -launch - doubt and not each.piece]
        rest = sum(gains[each] for each in segment if each not in slow)
        is_pinned = any(each.compiler.pin.host is False for each in segment)
        lost += slow if is_pinned or rest >= launch - doubt else segment
    lost = [each for each in lost if each.compiler.pin.host is not False]
    if is_guess and segments and len(lost) == len(network.plans):
        best = max(segments, key=lambda segment: sum(gains[each] for each in segment))
        lost = [each for each in lost if each not in best]
    for whole in dict.fromkeys(each.target for each in lost if each.piece):
        network.separate(whole, _QUICKER)
    for plan in (each for each in lost if each.nodes):
        network.remove(plan, _QUICKER)
    network.link()
    return bool(lost)


def _gain(network: Network, plan: Plan) -> float:
    """How many cycles the host would take longer for a plan's nodes than the plan does."""
    costs, cycles = network.machine.costs, plan.compiled.cycles
    for value, own in plan.compiled.inputs:
        cycles += 0 if network.is_direct(value, own) else own.relaying.cycles(costs, value.dtype)
    if network.is_read_by_host(plan.target) and not plan.piece:
        cycles += plan.compiled.result.relaying.cycles(costs, plan.result.dtype)
    on_host = _host_cycles(network, plan.nodes)
    if plan.piece:
        on_host += costs.of_work(plan.result.size, [(plan.result.size, plan.result.dtype)] * 2)
    return on_host - cycles


def _host_cycles(network: Network, nodes: Sequence[rt.Node]) -> float:
    cycles = 0.0
    for node in (each for each in nodes if not is_free(each)):
        formula = network.formulas.composed([node], used_result(node))
        operands = [(each.size, each.dtype) for each in (*node.inputs, formula.result)]
        cycles += network.machine.costs.of_work(steps_in(formula.term, formula.axes), operands)
    return cycles
