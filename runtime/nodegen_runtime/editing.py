"""Edits graphs: replaces values, erases what is dead, and takes back what went wrong."""

from collections.abc import Iterable, Sequence
from typing import Self

from nodegen_runtime.graph.module import Change, Function, Module
from nodegen_runtime.graph.node import Node, Value, untraced_nodes
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.members import new_dims
from nodegen_runtime.operation import Origin, origin_of

__all__ = ["Transaction", "replace"]


class Transaction:
    """A `with` block whose edits to a module are taken back if it raises.

    Blocks may nest. Taking edits back restores nodes, inputs, members, predicates, constants,
    placeholders and functions. An erased node comes back at the end of `function.nodes`.
    """

    def __init__(self, module: Module) -> None:
        self._module = module

    def __enter__(self) -> Self:
        self._outer = self._module.journal
        self._changes: list[Change] = []
        self._module.journal = self._changes
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            self.roll_back()
        self._module.journal = self._outer
        if self._outer is not None:
            self._outer += self._changes

    @property
    def added(self) -> list[Node]:
        """The nodes that the block has added to functions and not erased, oldest first."""
        nodes = [change.added for change in self._changes]
        return [node for node in nodes if node is not None and node.parent is not None]

    def roll_back(self) -> None:
        """Take back the edits so far. The block may go on."""
        if not self._changes:
            return
        journal, self._module.journal = self._module.journal, None
        while self._changes:
            self._changes.pop().undo()
        self._module.journal = journal


def replace(old: Value, new: Value) -> None:
    """Make the users of `old` read `new`, and erase the nodes that only `old` needed.

    The two values must have the same type. During a pass, the nodes that were built for `new` take
    the origins of those that are erased.
    """
    added = untraced_nodes(new)[::-1] if isinstance(new, Value) else []
    owner = old.node.parent
    old.replace_all_uses_with(new)
    if isinstance(owner, Function):
        erased = erase_dead(owner, [old.node])
        pass_origins_on(erased or [old.node], added, new.node)


def record_replacements(module: Module) -> Sequence[tuple[Value, Value]]:
    """Start to record which values of a module are replaced, and return the growing list.

    The list gains `(old, new)` whenever the users of one value move to another. Erased constants
    then keep their payloads, so that an erased node can still be computed.
    """
    if module._replacements is None:
        module._replacements = []
    return module._replacements


def is_dead(node: Node) -> bool:
    """Whether a node has no users, no side effects and no data-dependent dimension to find."""
    for value in node.results:
        if value.uses:
            return False
    return not node.has_side_effects and not (node._new_dim_fields and new_dims(node))


def erase_dead(function: Function, nodes: Iterable[Node] | None = None) -> list[Node]:
    """Erase the nodes that nothing needs, and then the nodes and constants that only they read.

    It starts from `nodes`, or by default from all of the function's nodes. It returns the erased
    nodes of the function, each before those that it read.
    """
    erased = []
    stack = function.nodes if nodes is None else list(nodes)
    while stack:
        node = stack.pop()
        if not is_dead(node):
            continue
        if node.parent is function:
            function.erase(node)
            erased.append(node)
            stack += [value.node for value in node.dependencies if not value.uses]
        elif isinstance(node, ConstantNode) and node.parent is function.module:
            function.module.erase_constant(node)
    return erased


def pass_origins_on(erased: Sequence[Node], added: Sequence[Node], heir: Node) -> None:
    """Give the origins of erased nodes to the nodes that were built in their place.

    An erased node's origin goes to a new node of the same class, as when a rule moves a transpose
    past another op. If there is none it goes to `heir`, the node that yields the result.
    """
    # A node that depends only on constants gets none, since constant folding would drop them.
    varying: dict[Node, None] = {}
    fresh = set(added)
    for node in added:
        sources = [value.node for value in node.inputs]
        if any(s in varying if s in fresh else type(s) is not ConstantNode for s in sources):
            varying[node] = None
    of_kind = {type(node): node for node in varying}
    shares: dict[Node, list[Origin]] = {}
    for node in reversed(erased):
        shares.setdefault(of_kind.get(type(node), heir), []).append(origin_of(node))
    for node, parts in shares.items():
        if node in fresh:
            node._origin = tuple(parts)
