"""The graph optimizer: one worklist for DCE, CSE, constant folding and rewrite rules."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from nodegen_runtime.editing import Transaction, erase_dead, is_dead, pass_origins_on
from nodegen_runtime.errors import FORMULA_ERRORS, CompileError, SignatureError
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.operation import origin_of
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_runtime.opsets.opset import Rule
from nodegen_runtime.passes.backend import Veto
from nodegen_runtime.passes.folding import fold, is_worth_folding, leaves_range
from nodegen_runtime.passes.lowering import as_results, inherit, lower, pass_name_on
from nodegen_runtime.sizes.guards import Recording, current_recording

FOLD = "FoldConstants"
MERGE = "MergeEqualNodes"
REMOVE = "RemoveDeadNodes"
BUILT_IN_RULES = (FOLD, MERGE, REMOVE)
"""What the rewriter does by itself, under the names that `skip` and the statistics use."""


Keeps: TypeAlias = set[tuple[type[Node], type[Node]]]
"""Pairs of an op that must not be folded yet and the op that reads it."""


class BoundRule(NamedTuple):
    """A rule, and the GraphBuilder of its op set."""

    rule: Rule
    builder: BaseGraphBuilder


class Rewriter:
    """Runs rules to a fixed point, with those built-in ones that are not `skipped`.

    `will_lower` says whether a node is yet to be lowered. `fired` counts what each rule does.
    """

    def __init__(
        self,
        function: Function,
        skipped: Container[str],
        will_lower: Callable[[Node], bool],
        fired: Counter[str],
        veto: Veto | None = None,
    ) -> None:
        self._veto = veto
        self._function, self._will_lower, self._fired = function, will_lower, fired
        self._folds, self._merges, self._removes = (name not in skipped for name in BUILT_IN_RULES)
        self._recording = current_recording()
        self._queue: deque[Node] = deque()
        self._queued: set[Node] = set()
        self._seen: dict[Hashable, Node] = {}
        """Visited nodes by their structural keys. It is not told when a node changes or goes."""
        self._only_users: dict[Value, Node] = {}
        """Visited nodes that are not in `_seen` yet, by an input that no other node read."""
        self._rules: Sequence[BoundRule] = ()
        self._by_root: dict[type[Node], list[BoundRule]] = {}
        """For the class of each node, the rules that may match it in this function."""
        self._recent: deque[str] = deque(maxlen=200)
        """The rules that fired last, to be named if they loop."""
        self._budget = 0
        """How many more rewrites may happen before the rules count as looping."""
        self._kept: dict[Node, None] = {}
        """Nodes that could be folded, but that a rule is still to see."""
        self._keeps: Keeps = set()
        self._keeps_once_lowered: Keeps = set()

    def run(
        self, rules: Sequence[BoundRule], seeds: Iterable[Node], later: Sequence[BoundRule] = ()
    ) -> None:
        """Apply `rules` to `seeds` and to all that a new rule may match. `later` are yet to run."""
        nodes, self._rules = self._function.nodes, rules
        self._push(seeds)
        self._index_rules(set(map(type, nodes)))
        self._budget = 2000 + 20 * len(nodes)
        self._keeps_once_lowered = _keeps_of([*rules, *later])
        self._drain(keeping_for=[*rules, *later])
        self._drain(keeping_for=later)

    def _drain(self, keeping_for: Sequence[BoundRule]) -> None:
        """Visit nodes until the queue is empty, folding nothing that `keeping_for` may match."""
        self._keeps = _keeps_of(keeping_for)
        self._push(self._kept)
        self._kept.clear()
        while self._queue:
            node = self._queue.popleft()
            self._queued.remove(node)
            if node.parent is self._function and not node.has_side_effects:
                self._visit(node)

    def _index_rules(self, classes: Collection[type[Node]]) -> None:
        """Work out which rules may match each class, and queue the nodes that gain a rule.

        A rule is left out while the function lacks one of the ops in its pattern.
        """
        present = {base for cls in classes for base in cls.__mro__}
        usable = [entry for entry in self._rules if present.issuperset(entry.rule.needs)]
        before, self._by_root = self._by_root, {cls: _rooted_at(cls, usable) for cls in classes}
        gaining = {
            cls
            for cls, rules in self._by_root.items()
            if any(entry not in before.get(cls, ()) for entry in rules)
        }
        if gaining:
            self._push([node for node in self._function.nodes if type(node) in gaining])

    def _push(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._queued and node.parent is self._function:
                self._queued.add(node)
                self._queue.append(node)

    def _visit(self, node: Node) -> None:
        if self._removes and is_dead(node):
            self._fired[REMOVE] += len(self._erase(node))
            return
        if not node.is_unique and (self._merge(node) or self._fold(node)):
            return
        if rules := self._by_root[type(node)]:
            self._rewrite(node, rules)

    def _merge(self, node: Node) -> bool:
        """Common subexpression elimination: replace the node by an equal one, if one was seen."""
        if not self._merges:
            return False
        # A twin would read the same values, so most nodes need no key.
        for value in node.inputs:
            if len(value.uses) == 1:
                self._only_users[value] = node
                return False
        for value in node.inputs:
            if (earlier := self._only_users.pop(value, node)) is not node:
                self._twin_of(earlier)
        twin = self._twin_of(node)
        if twin is node:
            return False
        twin._origin = (origin_of(twin), origin_of(node))
        self._replace(node, twin.results, [])
        self._fired[MERGE] += 1
        return True

    def _twin_of(self, node: Node) -> Node:
        """An equal node that was seen before, or else the node itself, which is then recorded."""
        key = node.structural_key()
        twin = self._seen.setdefault(key, node)
        if twin is not node and (twin.parent is not self._function or twin.structural_key() != key):
            twin = self._seen[key] = node
        return twin

    def _fold(self, node: Node) -> bool:
        """Constant folding: replace a node whose inputs are all constants by its results."""
        if not self._folds or not _is_foldable(node):
            return False
        if self._may_be_matched(node):
            self._kept[node] = None
            return False
        arrays = fold(node)
        if arrays is None:
            return False
        literal = self._function.module.literal
        self._replace(node, [literal(array, node.name) for array in arrays], [])
        self._fired[FOLD] += 1
        return True

    def _may_be_matched(self, node: Node) -> bool:
        """Whether a pattern may match the node under one of its users, or under their lowerings."""
        wanted = {outer for inner, outer in self._keeps_once_lowered if inner is type(node)}
        if not wanted:
            return False
        if any((type(node), type(user)) in self._keeps for user in _users(node)):
            return True
        # The users are lowered on trial, to see what would then read the node.
        before = dict.fromkeys(_users(node))
        with Transaction(self._function.module) as trial:
            lower(self._function, self._will_lower, list(before))
            is_wanted = any(type(user) in wanted for user in _users(node) if user not in before)
            trial.roll_back()
        return is_wanted

    def _rewrite(self, node: Node, rules: list[BoundRule]) -> None:
        """Replace the node by the first of the rules that applies to it."""
        attempt = _replacement if self._recording is None else self._guarded_replacement
        module = self._function.module
        with Transaction(module) as transaction:
            for rule, builder in rules:
                values = attempt(rule, builder, node, transaction)
                # A backend's own rules know what it wants.
                veto = None if rule.backend else self._veto
                if values and not (veto and veto(node, values, transaction.added)):
                    break
                if module.journal:
                    transaction.roll_back()
            else:
                return
        self._fired[rule.name] += 1
        self._recent.append(rule.name)
        self._budget -= 1
        if self._budget < 0:
            raise CompileError(f"these rules loop: {', '.join(sorted(set(self._recent)))}")
        added = transaction.added
        inherit(self._function, added, node)
        pass_name_on(node, values, added)
        erased = self._replace(node, values, added)
        if added:
            pass_origins_on(erased, added, values[0].node)

    def _guarded_replacement(
        self, rule: Rule, builder: BaseGraphBuilder, node: Node, transaction: Transaction
    ) -> list[Value] | None:
        """`_replacement`, which keeps the rule's guards only if it applies.

        A rule that needs sizes to be equal, as they happen to be at the examples, is passed over.
        """
        with Recording() as attempt:
            values = _replacement(rule, builder, node, transaction)
        known = self._recording.guards if self._recording else {}
        if not values or any(g.relation == "==" and g not in known for g in attempt.guards):
            return None
        attempt.pass_on()
        return values

    def _replace(self, node: Node, values: Sequence[Value], added: list[Node]) -> list[Node]:
        """Replace a node's results, queue what may match now, and return the erased nodes."""
        users = _users(node)
        for old, new in zip(node.results, values, strict=True):
            old.replace_all_uses_with(new)
        self._push(users)
        # New nodes go first, so that their constants are folded before any user is matched.
        for fresh in reversed(added):
            self._queued.add(fresh)
            self._queue.appendleft(fresh)
        if any(type(fresh) not in self._by_root for fresh in added):
            self._index_rules({*self._by_root, *map(type, added)})
        # A pattern may have its root further down than the changed input.
        for user in users:
            for value in user.results:
                if len(value.uses) <= 2:
                    self._push(value.uses)
        if node in self._function.size_finders:
            # Its replacement finds the sizes now.
            self._function.erase(node)
            return [node, *erase_dead(self._function, [v.node for v in node.dependencies])]
        return self._erase(node)

    def _erase(self, root: Node) -> list[Node]:
        """Erase a dead node. A value that it read may now match as unshared, or as unused."""
        erased = erase_dead(self._function, [root])
        for node in erased:
            for value in node.dependencies:
                if len(value.uses) == 1:
                    self._push(value.uses)
                elif not value.uses:
                    self._push([value.node])
        return erased


def _keeps_of(rules: Sequence[BoundRule]) -> Keeps:
    return {pair for entry in rules for pair in entry.rule.keeps}


def _users(node: Node) -> list[Node]:
    return [user for value in node.results for user in value.uses]


def _is_foldable(node: Node) -> bool:
    for value in node.inputs:
        if type(value.node) is not ConstantNode:
            return False
    return node._is_foldable and is_worth_folding(node) and node.predicate is None


def _rooted_at(cls: type[Node], rules: Sequence[BoundRule]) -> list[BoundRule]:
    def is_root(root: type[Node] | str) -> bool:
        return bool(getattr(cls, root)) if isinstance(root, str) else root is cls

    return [entry for entry in rules if any(map(is_root, entry.rule.roots))]


def _replacement(
    rule: Rule, builder: BaseGraphBuilder, node: Node, transaction: Transaction
) -> list[Value] | None:
    """What the rule builds for the node, or None if it declines or is passed over."""
    builder._has_lost_a_number = False
    try:
        built = rule.apply(builder, node)
        if built is None:
            return None
        values = as_results(node, built)
    except SignatureError:
        # A fused op often takes fewer types and shapes than the ops that it stands for.
        return None
    except FORMULA_ERRORS as error:
        raise CompileError(f"rule {rule.name} failed on {node}:\n{error}") from error
    except MemoryError:
        return None
    is_usable = _fits(rule, node, values) and not builder._has_lost_a_number
    return values if is_usable and not leaves_range(transaction.added) else None


def _fits(rule: Rule, node: Node, values: Sequence[Value]) -> bool:
    """Whether a replacement can be used. One that only lacks a broadcast is passed over."""
    expected, found = [v.type for v in node.results], [v.type for v in values]
    if found == expected:
        return values[0].node is not node
    if len(found) == len(expected) and all(
        new.dtype == old.dtype and broadcast_shapes(new.shape, old.shape) == old.shape
        for new, old in zip(found, expected, strict=True)
    ):
        return False
    raise CompileError(f"rule {rule.name} replaces {node} by {found}")
