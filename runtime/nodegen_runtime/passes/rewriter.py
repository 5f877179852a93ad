"""The graph optimizer: one worklist that removes, folds, merges and rewrites nodes."""

from collections import Counter, deque
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from contextlib import nullcontext
from typing import NamedTuple, TypeAlias

from nodegen_runtime.editing import Transaction, erase_dead, is_dead, pass_origins_on
from nodegen_runtime.errors import FORMULA_ERRORS, CompileError, SignatureError
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.opsets.graph_builder import BaseGraphBuilder
from nodegen_runtime.opsets.opset import Rule
from nodegen_runtime.passes.folding import fold, is_worth_folding
from nodegen_runtime.passes.lowering import as_results, inherit, lower, pass_name_on
from nodegen_runtime.passes.ranges import leaves_range
from nodegen_runtime.provenance import origin_of
from nodegen_runtime.sizes.recording import Recording, current_recording

FOLD = "FoldConstants"
MERGE = "MergeEqualNodes"
REMOVE = "RemoveDeadNodes"
BUILT_IN_RULES = (FOLD, MERGE, REMOVE)
"""What the rewriter does by itself, under the names that `skip` and the statistics use."""


_NO_RECORDING = nullcontext()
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
    ) -> None:
        self._function, self._will_lower, self._fired = function, will_lower, fired
        self._folds, self._merges, self._removes = (name not in skipped for name in BUILT_IN_RULES)
        self._recording = current_recording()
        self._queue: deque[Node] = deque()
        self._queued: set[Node] = set()
        self._seen: dict[Hashable, Node] = {}
        self._rules: Sequence[BoundRule] = ()
        self._by_root: dict[type[Node], list[BoundRule]] = {}
        self._classes: set[type] = set()
        """Those of the function's nodes, with their bases."""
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
        new = [entry for entry in rules if entry not in self._rules]
        self._rules, self._by_root = rules, {}
        nodes = self._function.nodes
        self._push(seeds)
        classes = set(map(type, nodes))
        self._classes = {base for cls in classes for base in cls.__mro__}
        roots = {cls for cls in classes if _rooted_at(cls, new)}
        self._push([node for node in nodes if type(node) in roots])
        self._budget = 2000 + 20 * len(nodes)
        self._keeps_once_lowered = _keeps_of([*rules, *later])
        self._drain(keeping_for=[*rules, *later])
        self._drain(keeping_for=later)

    def _drain(self, keeping_for: Sequence[BoundRule]) -> None:
        self._keeps = _keeps_of(keeping_for)
        self._push(self._kept)
        self._kept.clear()
        while self._queue:
            node = self._queue.popleft()
            self._queued.remove(node)
            if node.parent is self._function and not node.has_side_effects:
                self._visit(node)

    def _candidates(self, cls: type[Node]) -> list[BoundRule]:
        """The rules that may match a node of this class."""
        rooted = _rooted_at(cls, self._rules)
        return [entry for entry in rooted if self._classes.issuperset(entry.rule.needs)]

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
        rules = self._by_root.get(type(node))
        if rules is None:
            rules = self._by_root[type(node)] = self._candidates(type(node))
        if rules:
            self._rewrite(node, rules)

    def _merge(self, node: Node) -> bool:
        if not self._merges:
            return False
        key = node.structural_key()
        twin = self._seen.setdefault(key, node)
        if twin is node:
            return False
        # The table is not told when a node changes or goes.
        if twin.parent is not self._function or twin.structural_key() != key:
            self._seen[key] = node
            return False
        twin._origin = (origin_of(twin), origin_of(node))
        self._replace(node, twin.results, [])
        self._fired[MERGE] += 1
        return True

    def _fold(self, node: Node) -> bool:
        if not self._folds or not _is_foldable(node):
            return False
        if self._is_awaited(node):
            self._kept[node] = None
            return False
        arrays = fold(node)
        if arrays is None:
            return False
        literal = self._function.module.literal
        self._replace(node, [literal(array, node.name) for array in arrays], [])
        self._fired[FOLD] += 1
        return True

    def _is_awaited(self, node: Node) -> bool:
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
            is_awaited = any(type(user) in wanted for user in _users(node) if user not in before)
            trial.roll_back()
        return is_awaited

    def _rewrite(self, node: Node, rules: list[BoundRule]) -> None:
        """Replace the node by the first of the rules that applies to it."""
        with Transaction(self._function.module) as transaction:
            for rule, builder in rules:
                builder._has_lost_a_number = False
                with Recording() if self._recording else _NO_RECORDING as attempt:
                    values = _replacement(rule, builder, node)
                if not values or builder._has_lost_a_number or leaves_range(transaction.added):
                    transaction.roll_back()
                    continue
                if attempt is None or self._adopts(attempt):
                    break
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

    def _adopts(self, attempt: Recording) -> bool:
        """Keep the guards of a rule that applies, unless it only does so for chance equalities.

        A rule that does not apply needs none, since the graph is right without it.
        """
        known = self._recording.guards if self._recording else {}
        if any(guard.relation == "==" and guard not in known for guard in attempt.guards):
            return False
        attempt.pass_on()
        return True

    def _replace(self, node: Node, values: Sequence[Value], added: list[Node]) -> list[Node]:
        users = _users(node)
        for old, new in zip(node.results, values, strict=True):
            old.replace_all_uses_with(new)
        self._push(users)
        # New nodes go first, so that their constants are folded before any user is matched.
        for fresh in reversed(added):
            if type(fresh) not in self._classes:
                self._classes.update(type(fresh).__mro__)
                self._by_root.clear()
            self._queued.add(fresh)
            self._queue.appendleft(fresh)
        # A pattern may have its root further down than the changed input.
        for user in users:
            for value in user.results:
                if len(value.uses) <= 2:
                    self._push(value.uses)
        if node in self._function.finders:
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


def _replacement(rule: Rule, builder: BaseGraphBuilder, node: Node) -> list[Value] | None:
    """What the rule builds for the node, or None if it declines or is passed over."""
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
    return values if _fits(rule, node, values) else None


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
