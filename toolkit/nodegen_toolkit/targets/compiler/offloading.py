"""The pass that gives nodes to the device: it groups them into layers, and compiles each."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias

import nodegen_device_ops
import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.operation import origin_of
from nodegen_runtime.opsets.opset import opsets_of
from nodegen_runtime.passes.lowering import expand, inherit
from nodegen_runtime.sizes.holders import dims_in
from nodegen_standard.activations import NO_ACTIVATION
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.compiling import Compiled, compiled
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.layers.formulas import Formulas, only_reorders, used_result
from nodegen_toolkit.targets.compiler.layers.layer import Layer
from nodegen_toolkit.targets.compiler.layers.reading import layer_of
from nodegen_toolkit.targets.compiler.relaying import laid_back, laid_out, shape_on_device
from nodegen_toolkit.targets.compiler.selection.reasons import missing_operation
from nodegen_toolkit.targets.pins import pin_for

Progress: TypeAlias = Callable[[str, int, int], None]
_LONGEST_CHAIN, _MOST_FEEDERS = 16, 6
"""A layer has at most so many nodes in a row, and so many more that feed them."""
_LIMITS = ("minimum", "maximum", "where")


class Offloading:
    """Replaces the nodes of a function that `is_open` leaves to the compiler by routines."""

    def __init__(
        self, function: rt.Function, machine: Machine, is_open: Callable[[rt.Node], bool]
    ) -> None:
        self._function, self.machine, self._is_open = function, machine, is_open
        self._pins = machine.device.pins
        self._formulas = Formulas(function)
        self._joiners: dict[rt.Node, bool] = {}
        self._untried: set[rt.Node] = set()
        self.reasons: dict[rt.Node, str] = {}
        """Why each node that was tried stays on the host."""
        self.idle_pins: list[str] = []
        """The patterns of the pins that match no node."""

    def run(self, progress: Progress | None) -> None:
        nodes = self._function.ordered()
        self.idle_pins = [e.pattern for e in self._pins if not pin_for([e], nodes).pattern]
        self._offload_all(nodes, progress)

    def _offload_all(self, nodes: Sequence[rt.Node], progress: Progress | None = None) -> None:
        """Ops with loops of their own go first, and take in the element-wise ones around them."""
        nodes = sorted(filter(self._is_open, nodes), key=self._formulas.is_element_wise)
        self._untried.update(each for each in nodes if not self._formulas.is_element_wise(each))
        for number, node in enumerate(nodes):
            self._untried.discard(node)
            if progress is not None:
                progress("compiling", number, len(nodes))
            if node.parent is self._function:
                self._offload(node)
        if progress is not None:
            progress("compiling", len(nodes), len(nodes))

    def _offload(self, node: rt.Node) -> None:
        if problem := self._refusal(node):
            self.reasons[node] = problem
            return
        layer, problems = None, []
        for group in self._groups(node):
            pin = pin_for(self._pins, group)
            try:
                layer = self._layer(group)
                self._replace(group, layer, compiled(self.machine, layer, pin))
                return
            except Unsupported as found:
                problems.append(
                    f"under the pin {pin.pattern!r}, {found}" if pin.pattern else str(found)
                )
        fused, self.reasons[node] = problems[0], problems[-1]
        if layer is not None and layer.reduced:
            if fused != problems[-1]:
                self.reasons[node] += f"; with the nodes around it, {fused}"
            self._take_apart(node)

    def _refusal(self, node: rt.Node) -> str | None:
        values = [*node.inputs, *node.results]
        if pin_for(self._pins, [node]).host:
            return "a pin keeps it there"
        if node.predicate is not None:
            return "it has a predicate, which only the host can test"
        if node.has_side_effects or node.is_unique:
            return "it has side effects, or its results are unspecified"
        if dims_in([*node.members.values(), *(each.shape for each in values)]):
            return "its sizes depend on data"
        return "it has an empty tensor" if any(each.size == 0 for each in values) else None

    def _may_join(self, node: rt.Node) -> bool:
        """Whether a node is element-wise, and not hopeless. A limit may vanish in a chain."""
        if node not in self._joiners:
            is_plain = self._formulas.is_element_wise(node) and self._is_open(node)
            self._joiners[node] = False
            with suppress(Unsupported):
                if is_plain and self._refusal(node) is None:
                    layer = self._layer([node])
                    self._joiners[node] = not missing_operation(self.machine, layer, _LIMITS)
        return self._joiners[node] and node.parent is self._function

    def _groups(self, node: rt.Node) -> Iterator[list[rt.Node]]:
        """The node with the element-wise ones that follow and feed it, the most first."""
        chain = [node]
        while len(chain) < _LONGEST_CHAIN:
            users = [user for value in chain[-1].results for user in value.uses]
            if len(users) != 1 or not self._may_follow(users[0], chain):
                break
            chain += users
        readers = [(each, self._reads_once(each)) for each in chain]
        for end in range(len(chain), 0, -1):
            feeders = self._feeders(readers[:end])
            yield from [[*feeders, *chain[:end]]] if feeders else ()
            yield chain[:end]

    def _only_reorders(self, node: rt.Node) -> bool:
        return only_reorders(node) and self._is_open(node) and self._refusal(node) is None

    def _only_converts(self, node: rt.Node) -> bool:
        parts = self._layer([node]).term.walk() if self._may_join(node) else None
        return parts is not None and all(each.kind in ("cast", "input") for each in parts)

    def _may_follow(self, user: rt.Node, chain: list[rt.Node]) -> bool:
        if self._only_reorders(user):
            return True
        return self._may_join(user) and all(
            (
                each.shape == user.results[0].shape
                if each.node in chain
                else not self._is_awaited(each)
            )
            for each in user.inputs
        )

    def _is_awaited(self, value: rt.Value) -> bool:
        """Whether a value may yet become the end of the chain of an op with loops of its own."""
        values = [value]
        for each in values:
            if len(each.uses) == 1 and len(values) < _LONGEST_CHAIN and self._may_join(each.node):
                values += each.node.inputs
            elif len(each.uses) == 1 and each.node in self._untried:
                return True
        return False

    def _feeders(self, chain: list[tuple[rt.Node, bool]]) -> list[rt.Node]:
        """The nodes whose results only a chain reads, and that it adds no work to take in.

        Those are transposes and conversions, and any element-wise node that is read just once.
        Each node of the chain comes with whether it reads each element once.
        """
        found: list[rt.Node] = []
        readers = list(chain)
        for reader, reads_once in readers:
            for value in (each for each in reader.inputs if len(each.uses) == 1):
                node, is_whole = value.node, value.size >= reader.results[0].size
                if node in dict(readers) or len(found) == _MOST_FEEDERS:
                    continue
                is_free = self._only_reorders(node) or self._only_converts(node)
                if is_free or (reads_once and is_whole and self._may_join(node)):
                    found.insert(0, node)
                    readers.append((node, reads_once and is_whole))
        return found

    def _reads_once(self, node: rt.Node) -> bool:
        if self._formulas.is_element_wise(node):
            return True
        try:
            layer = self._layer([node])
        except Unsupported:
            return False
        turns = math.prod(each.extent for each in layer.axes)
        return all(not e.is_padded and e.value.size >= turns for e in layer.tensors.values())

    def _layer(self, group: Sequence[rt.Node]) -> Layer:
        return layer_of(self._formulas.composed(group, used_result(group[-1])))

    def _replace(self, group: Sequence[rt.Node], layer: Layer, found: Compiled) -> None:
        g, old = nodegen_device_ops.GraphBuilder(self._function), layer.result.value
        with editing.Transaction(self._function.module) as transaction:
            result = g.routine(
                g.constant("commands", found.emitted.routine.as_array()),
                g.constant("constants", found.emitted.constants),
                [laid_out(g, value, how) for value, how in found.tensors],
                self.machine.device.name,
                min(
                    group, key=lambda e: (only_reorders(e), self._formulas.is_element_wise(e))
                ).kind,
                old.dtype,
                shape_on_device(old, found.result),
                found.summary,
                name=old.node.name,
            )
            new = laid_back(g, result, found.result, old)
        for node in transaction.added:
            node._origin = tuple(map(origin_of, group))
            self.reasons[node] = "it lays a tensor out for the device"
        old.replace_all_uses_with(new)
        editing.erase_dead(self._function, [old.node])

    def _take_apart(self, node: rt.Node) -> None:
        """Offload the reduction of a node that does more, such as adding a bias, if that can be."""
        with editing.Transaction(self._function.module) as transaction:
            for old, new in zip(node.results, _parts_of(self._function, node), strict=False):
                old.replace_all_uses_with(new)
            parts = transaction.added
            inherit(self._function, parts, node)
            self._offload_all(parts)
            if not any(e.parent is None and not self._formulas.is_element_wise(e) for e in parts):
                transaction.roll_back()
        editing.erase_dead(self._function, [node] if parts else [])


def _parts_of(function: rt.Function, node: rt.Node) -> list[rt.Value]:
    """The results of a node, from its lowering or with its activation as a node of its own."""
    if (epilogue := rt.fused_activation(node)) is None:
        return expand(function, node)[0] if node.has_lowering else []
    plain = node.clone(node.inputs)
    plain.members = {**node.members, **NO_ACTIVATION}
    function.add(plain)
    cls = next(
        e.nodes[kind] for e in opsets_of(function) if (kind := epilogue.instruction.kind) in e.nodes
    )
    return [function.add(cls(plain.results[:1], epilogue.members)).results[0], *plain.results[1:]]
