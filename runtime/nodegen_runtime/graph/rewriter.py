"""The graph optimizer: one worklist that removes, folds, merges and rewrites nodes."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from nodegen_runtime.errors import FORMULA_ERRORS, CompileError, SignatureError
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.lowering import as_results, inherit, pass_name_on
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.opset import Rule
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.tensor import Array

_FOLD_ALWAYS = 1024
"""Folding may make a constant larger than its inputs only up to this many elements."""


class Rewriter:
    """Runs rules to a fixed point, with dead code removal, constant folding and CSE."""

    def __init__(self, function: Function, fold: Callable[[Node], Sequence[Array] | None]) -> None:
        self._function = function
        self._fold = fold
        self._queue: deque[Node] = deque()
        self._queued: set[Node] = set()
        self._seen: dict[Hashable, Node] = {}
        self._rules: list[tuple[Rule, Any]] = []
        self._by_root: dict[type[Node], list[tuple[Rule, Any]]] = {}
        self._recent: deque[str] = deque(maxlen=200)
        self._budget = 0

    def run(self, rules: Sequence[tuple[Rule, Any]], seeds: Iterable[Node]) -> None:
        """Apply `rules`, each with its builder, to `seeds` and to all that a new rule may match."""
        new = [entry for entry in rules if entry not in self._rules]
        self._rules, self._by_root = list(rules), {}
        nodes = self._function.nodes
        self._push(seeds)
        roots = {cls for cls in set(map(type, nodes)) if _rooted_at(cls, new)}
        self._push([node for node in nodes if type(node) in roots])
        self._budget = 2000 + 20 * len(nodes)
        while self._queue:
            node = self._queue.popleft()
            self._queued.remove(node)
            if node.parent is self._function:
                self._visit(node)

    def _push(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._queued and node.parent is self._function:
                self._queued.add(node)
                self._queue.append(node)

    def _visit(self, node: Node) -> None:
        if node.has_side_effects:
            return
        if _is_dead(node):
            self._erase(node)
            return
        if not node.is_unique:
            key = node.structural_key()
            twin = self._seen.setdefault(key, node)
            if twin is not node:
                # The table is not told when a node changes or goes.
                if twin.parent is self._function and twin.structural_key() == key:
                    self._replace(node, twin.results, [])
                    return
                self._seen[key] = node
            if _is_foldable(node) and (arrays := self._fold(node)) is not None:
                literal = self._function.module.literal
                self._replace(node, [literal(array, node.name) for array in arrays], [])
                return
        rules = self._by_root.get(type(node))
        if rules is None:
            rules = self._by_root[type(node)] = _rooted_at(type(node), self._rules)
        for rule, builder in rules:
            if self._apply(rule, builder, node):
                return

    def _apply(self, rule: Rule, builder: Any, node: Node) -> bool:
        function = self._function
        added: list[Node] = []
        function.journal = added
        try:
            built = rule.apply(builder, node)
            values = None if built is None else as_results(node, built)
        except SignatureError:
            # A fused op often takes fewer types and shapes than the ops that it stands for.
            values = None
        except FORMULA_ERRORS as error:
            raise CompileError(f"rule {rule.name} failed on {node}:\n{error}") from error
        finally:
            function.journal = None
        if values is None or not _fits(rule, node, values):
            for new in reversed(added):
                function.erase(new)
            return False
        self._recent.append(rule.name)
        self._budget -= 1
        if self._budget < 0:
            raise CompileError(f"these rules loop: {', '.join(sorted(set(self._recent)))}")
        inherit(function, added, node)
        pass_name_on(node, values, added)
        self._replace(node, values, added)
        return True

    def _replace(self, node: Node, values: Sequence[Value], added: list[Node]) -> None:
        users = [user for value in node.results for user in value.uses]
        for old, new in zip(node.results, values, strict=True):
            old.replace_all_uses_with(new)
        self._push(users)
        # New nodes go first, so that their constants are folded before any user is matched.
        for fresh in reversed(added):
            self._queued.add(fresh)
            self._queue.appendleft(fresh)
        # A pattern may have its root further down than the changed input.
        for user in users:
            for value in user.results:
                if len(value.uses) <= 2:
                    self._push(value.uses)
        if _is_dead(node):
            self._erase(node)

    def _erase(self, root: Node) -> None:
        """Erase a dead node, and whatever only it kept alive."""
        function, stack = self._function, [root]
        while stack:
            node = stack.pop()
            if node.parent is not function or not _is_dead(node):
                continue
            function.erase(node)
            for value in node.dependencies:
                if len(value.uses) == 1:
                    self._push(value.uses)
                elif value.uses:
                    continue
                elif isinstance(value.node, ConstantNode) and value.node.parent is not None:
                    function.module.erase_constant(value.node)
                else:
                    stack.append(value.node)


def _is_dead(node: Node) -> bool:
    for value in node.results:
        if value.uses:
            return False
    return not node.has_side_effects


def _is_foldable(node: Node) -> bool:
    for value in node.inputs:
        if type(value.node) is not ConstantNode:
            return False
    given = sum(value.size for value in node.inputs)
    is_small = all(value.size <= max(given, _FOLD_ALWAYS) for value in node.results)
    return is_small and node.predicate is None


def _rooted_at(cls: type[Node], rules: Sequence[tuple[Rule, Any]]) -> list[tuple[Rule, Any]]:
    def is_root(root: type[Node] | str) -> bool:
        return bool(getattr(cls, root)) if isinstance(root, str) else root is cls

    return [entry for entry in rules if any(map(is_root, entry[0].roots))]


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
