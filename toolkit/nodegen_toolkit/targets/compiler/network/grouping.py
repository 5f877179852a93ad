"""Groups the nodes of a function into layers, and compiles each as if it were alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_ops import ConcatNode
from nodegen_runtime import editing
from nodegen_runtime.opsets.opset import opsets_of
from nodegen_runtime.passes.lowering import expand, inherit
from nodegen_runtime.sizes.holders import dims_in
from nodegen_standard.activations import NO_ACTIVATION
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.compiling import LayerCompiler, Surroundings
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.layers.formulas import only_reorders, used_result
from nodegen_toolkit.targets.compiler.layers.layer import Layer
from nodegen_toolkit.targets.compiler.layers.outlines import outline_of
from nodegen_toolkit.targets.compiler.layers.reading import LayerReader
from nodegen_toolkit.targets.compiler.network.plans import Network, Piece, Plan
from nodegen_toolkit.targets.compiler.selection.reasons import NoRoute, missing_operation
from nodegen_toolkit.targets.compiler.storage import Storage
from nodegen_toolkit.targets.pins import Pin, pin_for

_LONGEST_CHAIN, _MOST_FEEDERS = 16, 6
"""A layer has at most so many nodes in a row, and so many more that feed them."""
_LIMITS = ("minimum", "maximum", "where")


class _Traits(NamedTuple):
    """What a node is like as a layer by itself. All are false if it cannot be one."""

    may_join: bool = False
    only_converts: bool = False
    reads_once: bool = False
    reduces: bool = False


def _traits_of(layer: Layer, machine: Machine) -> _Traits:
    turns = math.prod(each.extent for each in layer.axes)
    return _Traits(
        may_join=not missing_operation(machine, layer, _LIMITS),
        only_converts=all(each.kind in ("cast", "input") for each in layer.term.walk()),
        reads_once=all(not e.is_padded and e.value.size >= turns for e in layer.tensors.values()),
        reduces=bool(layer.reduced),
    )


def group_into_layers(network: Network, is_open: Callable[[rt.Node], bool]) -> None:
    """Add a plan for all that the device can do, of the nodes that `is_open` leaves to it."""
    nodes, pins = network.function.ordered(), network.machine.device.pins
    network.idle_pins = [each.pattern for each in pins if not pin_for([each], nodes).pattern]
    grouping = _Grouping(network, is_open)
    grouping.offload_all(network.tracked("compiling", grouping.in_turn(nodes)))
    for node in network.function.ordered():
        if isinstance(node, ConcatNode) and is_open(node):
            grouping.join(node)
    network.link()


class _Grouping:
    def __init__(self, network: Network, is_open: Callable[[rt.Node], bool]) -> None:
        self._network, self._function, self._is_open = network, network.function, is_open
        self._pins, self._formulas = network.machine.device.pins, network.formulas
        self._node_traits: dict[rt.Node, _Traits] = {}
        self._known_traits: dict[Hashable, _Traits] = {}
        self._hopeless: dict[Hashable, Unsupported] = {}
        self._untried: set[rt.Node] = set()
        self._writers: dict[rt.Value, Plan] = {}

    def in_turn(self, nodes: Sequence[rt.Node]) -> list[rt.Node]:
        """Ops with loops of their own go first, and take in the element-wise ones around them."""
        nodes = [each for each in nodes if self._is_open(each) and not isinstance(each, ConcatNode)]
        self._untried.update(each for each in nodes if not self._formulas.is_element_wise(each))
        return sorted(nodes, key=self._formulas.is_element_wise)

    def offload_all(self, nodes: Iterable[rt.Node]) -> None:
        for node in nodes:
            self._untried.discard(node)
            if self._is_left(node):
                self._offload(node)

    def _is_left(self, node: rt.Node) -> bool:
        return node.parent is self._function and node not in self._network.taken

    def _offload(self, node: rt.Node) -> None:
        reasons = self._network.reasons
        if problem := self._refusal(node):
            reasons[node] = problem
            return
        problems = []
        for group in self._groups(node):
            pin = pin_for(self._pins, group)
            try:
                plan = self._plan_for(group, pin)
                self._writers[plan.result] = plan
                return self._network.add(plan)
            except Unsupported as found:
                problems.append((f"under the pin {pin.pattern!r}, " * bool(pin.pattern), found))
        reasons[node] = "".join(map(str, problems[-1]))
        if self._traits(node).reduces:
            if (fused := "".join(map(str, problems[0]))) != reasons[node]:
                reasons[node] += f"; with the nodes around it, {fused}"
            self._take_apart(node)

    def _plan_for(self, group: Sequence[rt.Node], pin: Pin) -> Plan:
        """Raises Unsupported. Where no instructions compute a group, none compute its like."""
        key = outline_of(group), repr(pin)
        if key in self._hopeless:
            raise self._hopeless[key].with_traceback(None)
        try:
            reader = self._reader(group)
            layer = reader.layer()
            if layer.term in layer.tensors or layer.tensors.keys().isdisjoint(layer.term.walk()):
                raise Unsupported("it only moves, widens or makes elements, which takes no device")
            if problem := missing_operation(self._network.machine, layer):
                raise Unsupported(problem)
        except Unsupported as found:
            self._hopeless[key] = found
            raise
        main = min(group, key=lambda e: (only_reorders(e), self._formulas.is_element_wise(e)))
        try:
            return self._plan(group, main.kind, reader, pin)
        except NoRoute as found:
            self._hopeless[key] = found
            raise

    def _plan(self, group: Sequence[rt.Node], op: str, reader: LayerReader, pin: Pin) -> Plan:
        """A layer may choose the storage of each tensor that another layer may yet have too."""
        network, formula, result = self._network, reader.formula, reader.formula.result

        def storage(value: rt.Value, others: Iterable[rt.Node]) -> Storage | None:
            is_free = pin.relay is not False and any(map(self._may_be_taken, others))
            return None if is_free else Storage.plain(value.size)

        values = [each for each in formula.sources if isinstance(each, rt.Value)]
        inputs = {e: own for e in values if (own := storage(e, [network.tensor_of(e).node]))}
        surroundings = Surroundings(inputs, storage(result, network.users_of(result)))
        compiler = LayerCompiler(network.coverers, reader, pin)
        alone = compiler.compiled(surroundings)
        return Plan(group, op, result, compiler, alone, alone)

    def _may_be_taken(self, node: rt.Node) -> bool:
        if node in self._network.taken or node in self._untried or isinstance(node, ConcatNode):
            return True
        return node not in self._network.reasons and self._may_join(node)

    def join(self, node: ConcatNode) -> None:
        """Have the inputs of a concatenation written into it, by their own layers or by copies."""
        network, axis = self._network, node.axis % node.result.ndim
        problem, plans = self._refusal(node), []
        if not any(network.tensor_of(each).node in network.taken for each in node.inputs):
            problem = problem or "none of its inputs comes from the device"
        try:
            for value in () if problem else node.inputs:
                own = self._writers.get(value)
                if own is None or len(value.uses) > 1 or node.inputs.count(value) > 1:
                    reader = LayerReader(self._formulas.composed([], value))
                    own = self._plan([], node.kind, reader, pin_for(self._pins, [node]))
                plans.append(own)
        except Unsupported as found:
            problem = str(found)
        if problem:
            network.reasons[node] = problem
            return
        first = 0
        for plan in plans:
            plan.piece, first = Piece(node.result, axis, first), first + plan.result.shape[axis]
            network.add(plan)
        network.taken.add(node)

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
        is_plain = self._is_left(node) and self._formulas.is_element_wise(node)
        return is_plain and self._traits(node).may_join

    def _traits(self, node: rt.Node) -> _Traits:
        if node not in self._node_traits:
            found = _Traits()
            if self._is_open(node) and self._refusal(node) is None:
                if (key := outline_of([node])) not in self._known_traits:
                    with suppress(Unsupported):
                        found = _traits_of(self._reader([node]).layer(), self._network.machine)
                found = self._known_traits.setdefault(key, found)
            self._node_traits[node] = found
        return self._node_traits[node]

    def _groups(self, node: rt.Node) -> Iterator[list[rt.Node]]:
        """The node with the element-wise ones that follow and feed it, the most first."""
        chain = [node]
        while len(chain) < _LONGEST_CHAIN:
            users = [user for value in chain[-1].results for user in value.uses]
            if len(users) != 1 or not self._may_follow(users[0], chain):
                break
            chain += users
        # The next layer can widen its input as it loads it.
        while (
            len(chain) > 1
            and self._only_widens(chain[-1])
            and all(map(self._may_be_taken, chain[-1].results[0].uses))
        ):
            chain.pop()
        readers = [(each, self._reads_once(each)) for each in chain]
        for end in range(len(chain), 0, -1):
            free = self._feeders([(each, False) for each in chain[:end]])
            for feeders in dict.fromkeys(map(tuple, (self._feeders(readers[:end]), free, ()))):
                yield [*feeders, *chain[:end]]

    def _only_reorders(self, node: rt.Node) -> bool:
        is_open = only_reorders(node) and self._is_left(node) and self._is_open(node)
        return is_open and self._refusal(node) is None

    def _only_converts(self, node: rt.Node) -> bool:
        return self._may_join(node) and self._traits(node).only_converts

    def _only_widens(self, node: rt.Node) -> bool:
        return self._only_converts(node) and node.results[0].nbytes > node.inputs[0].nbytes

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
        return self._formulas.is_element_wise(node) or self._traits(node).reads_once

    def _reader(self, group: Sequence[rt.Node]) -> LayerReader:
        return LayerReader(self._formulas.composed(group, used_result(group[-1])))

    def _take_apart(self, node: rt.Node) -> None:
        """Offload the reduction of a node that does more, such as adding a bias, if that can be."""
        with editing.Transaction(self._function.module) as transaction:
            for old, new in zip(node.results, _parts_of(self._function, node), strict=False):
                old.replace_all_uses_with(new)
            parts = transaction.added
            inherit(self._function, parts, node)
            network, known = self._network, len(self._network.plans)
            self.offload_all(self.in_turn(parts))
            if all(self._is_left(e) or self._formulas.is_element_wise(e) for e in parts):
                for plan in list(network.plans)[known:]:
                    network.remove(self._writers.pop(plan.result))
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
