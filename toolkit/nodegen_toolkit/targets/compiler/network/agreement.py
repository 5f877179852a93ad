"""Finds a storage for each tensor that suits the layer that writes it, and all that read it.

Each layer has been compiled with the storages that it likes best, which are its *wishes*. A tensor
gets the wish of its busiest reader, since a store is seldom particular. Where the host would then
have to lay it out anew, or a layer slows down, the other wishes are tried.
"""

import math
from contextlib import suppress

import nodegen_runtime as rt
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.network.plans import Network, Plan
from nodegen_toolkit.targets.compiler.storage import Storage

_SLOWER = 1.05
"""A layer that takes this many times its own best is worth another try."""


def agree_on_storages(network: Network) -> None:
    """Compile each plan for the storages of its neighbours."""
    agreement = _Agreement(network)
    network.storages = {each: agreement.wishes(each)[0] for each in network.writers}
    for plan in network.tracked("agreeing on layouts", list(network.plans)):
        agreement.adapt(plan)
    for tensor in reversed(network.writers):
        agreement.improve(tensor)
    if broken := [each for each in network.writers if not agreement.is_written(each)]:
        for each in broken:
            network.separate(each, "the device cannot write its pieces side by side")
        network.link()
        agree_on_storages(network)


class _Agreement:
    def __init__(self, network: Network) -> None:
        self._network = network

    def _parties(self, tensor: rt.Value) -> list[Plan]:
        """The readers of a tensor, the busiest first, and then its writers."""
        readers = self._network.readers.get(tensor, [])
        busiest = sorted(readers, key=lambda each: -each.alone.cycles)
        return busiest + self._network.writers[tensor]

    def _wishes_of(self, plan: Plan, tensor: rt.Value) -> list[Storage]:
        own = plan.alone
        wholes = [each for value, each in own.inputs if self._network.tensor_of(value) is tensor]
        wholes += [own.result] if plan.result is tensor and plan.nodes and not plan.piece else []
        return [each.storage for each in wholes if each.storage is not None]

    def wishes(self, tensor: rt.Value) -> list[Storage]:
        plain, parties = Storage.plain(tensor.size), self._parties(tensor)
        if any(each.compiler.pin.relay is False for each in parties):
            return [plain]
        wishes = [each for plan in parties for each in self._wishes_of(plan, tensor)]
        first = [plain] if self._network.is_read_by_host(tensor) else []
        return list(dict.fromkeys([*first, *wishes, plain]))

    def adapt(self, plan: Plan, is_quick: bool = False) -> None:
        """If a plan cannot be compiled anew, it stays as it was alone, and the host helps it."""
        wanted, alone = self._network.surroundings(plan), plan.alone
        if wanted != plan.compiled.surroundings:
            plan.compiled = alone._replace(surroundings=wanted)
            pairs = [(wanted.storages[value], own) for value, own in alone.inputs]
            if any(
                storage != own.storage for storage, own in (*pairs, (wanted.result, alone.result))
            ):
                with suppress(Unsupported):
                    plan.compiled = plan.compiler.compiled(wanted, alone, is_quick)

    def is_written(self, tensor: rt.Value) -> bool:
        """Whether each piece of a tensor gets to its place, which the host cannot help with."""
        pieces = [each.compiled for each in self._network.writers[tensor] if each.piece]
        return all(e.result.storage and e.result.storage == e.surroundings.result for e in pieces)

    def improve(self, tensor: rt.Value) -> None:
        network, parties = self._network, self._parties(tensor)
        tried = self.wishes(tensor)
        if self.is_written(tensor) and not network.relaying_cycles([tensor]):
            slow = [e for e in parties if e.compiled.cycles > _SLOWER * e.alone.cycles]
            tried = [e for e in tried if any(e in self._wishes_of(plan, tensor) for plan in slow)]
        for storage in (each for each in tried if each != network.storages[tensor]):
            before = self._cycles(parties), network.storages[tensor], [e.compiled for e in parties]
            network.storages[tensor] = storage
            for plan in parties:
                self.adapt(plan, is_quick=not plan.piece)
            if self._cycles(parties) >= before[0]:
                network.storages[tensor] = before[1]
                for plan, compiled in zip(parties, before[2], strict=True):
                    plan.compiled = compiled

    def _cycles(self, plans: list[Plan]) -> float:
        network = self._network
        tensors = {e: None for plan in plans for e in (*network.inputs_of(plan), plan.target)}
        if not all(self.is_written(plan.target) for plan in plans):
            return math.inf
        return sum(each.compiled.cycles for each in plans) + network.relaying_cycles(tensors)
