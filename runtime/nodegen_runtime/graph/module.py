"""A module and its functions. They are one file because each refers to the other."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, NamedTuple, SupportsIndex, TypeVar

import numpy as np

from nodegen_runtime.dlpack import as_array
from nodegen_runtime.errors import GraphError, choices
from nodegen_runtime.graph.node import Node, NodeSet, Value
from nodegen_runtime.graph.ordering import in_order
from nodegen_runtime.graph.rows import node_of, row_of
from nodegen_runtime.graph.storage import ConstantNode, PlaceholderNode, SaveNode, StorageNode
from nodegen_runtime.members import new_dims
from nodegen_runtime.names import Names
from nodegen_runtime.operation import origin_of
from nodegen_runtime.pickling import reduced_instance, restore
from nodegen_runtime.shared_arrays import shared
from nodegen_runtime.sizes.guards import Guard
from nodegen_runtime.tensor import Array, DTypeLike, TensorType
from nodegen_runtime.toolkit_calls import Drawable, Printable

S = TypeVar("S", bound=StorageNode)
N = TypeVar("N", bound=Node)
_MAX_MERGED_SIZE = 64
"""Equal literals of up to this many elements are one node."""


class Change(NamedTuple):
    """An edit that a transaction can take back."""

    undo: Callable[[], object]
    added: Node | None = None
    """The node that the edit added to a function, if it added one."""


class Module(Printable):
    """Functions, with the constants and placeholders that they share.

    A module is the unit that is saved and loaded. It can be pickled, and `str` gives its text form.
    """

    tracks_origins = False

    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        """The functions by name."""
        self.constants: dict[str, ConstantNode] = {}
        """The constants' nodes by name."""
        self.placeholders: dict[str, PlaceholderNode] = {}
        """The placeholders' nodes by name, in the order of their creation."""
        self._constant_names = Names()
        self._literals: dict[Hashable, Value] = {}
        self.journal: list[Change] | None = None
        """The edits so far, while a transaction is open."""
        self._replacements: list[tuple[Value, Value]] | None = None

    def create_function(self, name: str) -> Function:
        """Add an empty function and return it. Raises GraphError if the name is taken."""
        _check_name("function", name, self.functions)
        function = self.functions[name] = Function(self, name)
        if self.journal is not None:
            self.journal.append(Change(partial(self.functions.pop, name)))
        return function

    def erase_function(self, function: Function) -> None:
        """Remove a function, with the constants and placeholders that only it used.

        Programs that were compiled from it keep working.
        """
        if not isinstance(function, Function) or self.functions.get(function.name) is not function:
            raise GraphError(f"{function!r} is not a function of this module")
        storage = function.storage()
        for node in reversed(function.ordered()):
            function.erase(node)
        self._erase_unused(storage)
        del self.functions[function.name]
        if self.journal is not None:
            self.journal.append(Change(partial(self.functions.update, {function.name: function})))

    @property
    def placeholder_types(self) -> dict[str, TensorType]:
        """The type of each placeholder by name, in the order of their creation."""
        return {name: node.type for name, node in self.placeholders.items()}

    def _erase_unused(self, storage: Iterable[Node]) -> None:
        for node in storage:
            if isinstance(node, ConstantNode) and not node.result.uses:
                self.erase_constant(node)
            elif isinstance(node, PlaceholderNode) and not node.result.uses:
                self._disown(node, self.placeholders)
                if self.journal is not None:
                    self.journal.append(Change(partial(self._own, node, self.placeholders)))

    def create_placeholder(
        self, name: str, dtype: DTypeLike, shape: Iterable[int], *, trainable: bool = False
    ) -> Value:
        """Add a placeholder and return its value. Raises GraphError if the name is taken.

        `trainable` marks it as a weight for `differentiate` to update.
        """
        _check_name("placeholder", name, self.placeholders)
        try:
            node = PlaceholderNode(name, TensorType(dtype, shape), trainable)
        except GraphError as error:
            raise GraphError(f"placeholder {name!r}: {error}") from None
        return self._own(node, self.placeholders)

    def create_constant(self, name: str, data: Any, *, copy: bool = True) -> Value:
        """Add a constant that holds `data`, and return its value.

        A name that is taken gets a number. With `copy=False` the constant may share the memory of
        the array, which must then never change.
        """
        _check_name("constant", name, ())
        try:
            array = np.array(as_array(data), order="C", copy=copy or None).view()
            array.flags.writeable = False
            node = ConstantNode(self._constant_names.unique(name), array)
        except (GraphError, ValueError) as error:
            raise GraphError(f"constant {name!r}: {error}") from None
        return self._own(node, self.constants)

    def literal(self, array: Array, name: str = "literal") -> Value:
        """The value of a constant that holds `array`, which must not change afterwards.

        Equal small arrays give one node. Equal large ones share their memory, whichever modules and
        programs have them.
        """
        if array.size > _MAX_MERGED_SIZE:
            node = ConstantNode(self._constant_names.unique(name), shared(array))
            return self._own(node, self.constants)
        key = (array.dtype, array.shape, array.tobytes())
        value = self._literals.get(key)
        if value is None or value.node.parent is not self:
            value = self._literals[key] = self.create_constant(name, array)
        return value

    def adopt(self, value: Value) -> Value:
        """A constant or a placeholder of any module as one of this module. No array is copied."""
        node = value.node
        if node.parent is self:
            return value
        if isinstance(node, ConstantNode):
            return self.literal(node.payload, node.name)
        if not isinstance(node, PlaceholderNode):
            raise GraphError(f"{value!r} belongs to another function")
        return self.create_placeholder(node.name, *node.type, trainable=node.trainable)

    def erase_constant(self, node: ConstantNode) -> None:
        """Remove a constant. Raises GraphError if a node still reads it."""
        if node.result.uses:
            raise GraphError(f"cannot erase constant {node.name!r}: it is in use")
        self._disown(node, self.constants)
        if self.journal is not None:
            self.journal.append(Change(partial(self._own, node, self.constants)))
        elif self._replacements is None:
            # A node and its value form a cycle, which would hold the array until a collection.
            del node.payload

    def check_readable(self, node: Node, value: Value) -> None:
        """Always raises GraphError, since constants and placeholders read nothing."""
        raise GraphError(f"%{node.name} is storage, which reads nothing")

    def note_change(self, node: Node) -> None:
        """Does nothing, since constants and placeholders have no inputs or members to change."""

    def note_replacement(self, old: Value, new: Value) -> None:
        """Called before the users of one value are made to read another."""
        if self._replacements is not None:
            self._replacements.append((old, new))
            if self.journal is not None:
                self.journal.append(Change(self._replacements.pop))

    def _own(self, node: S, table: dict[str, S]) -> Value:
        node.parent = self
        table[node.name] = node
        if self.journal is not None:
            self.journal.append(Change(partial(self._disown, node, table)))
        return node.result

    def _disown(self, node: S, table: dict[str, S]) -> None:
        del table[node.name]
        node.parent = None

    def verify(self) -> None:
        """Raise GraphError unless every function is valid."""
        for function in self.functions.values():
            function.verify()

    def __repr__(self) -> str:
        counts = f"{len(self.placeholders)} placeholders and {len(self.constants)} constants"
        return f"<module of the functions {list(self.functions)}, with {counts}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return reduced_instance(self, protocol)

    def __getstate__(self) -> tuple[Any, ...]:
        """The module as flat tables, since pickle would recurse along a chain of nodes."""
        storage = [*self.placeholders.values(), *self.constants.values()]
        numbers = {node.result: i for i, node in enumerate(storage)}
        functions = []
        for function in self.functions.values():
            rows = [row_of(node, numbers) for node in function.ordered()]
            opsets = list(function.opsets.values())
            functions.append((function.name, opsets, rows, *function.guards))
        placeholders = [(p.name, p.type, p.trainable) for p in self.placeholders.values()]
        return placeholders, [(c.name, c.payload) for c in self.constants.values()], functions

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Module.__init__(self)
        placeholders, constants, functions = state
        values = [self.create_placeholder(n, *t, trainable=flag) for n, t, flag in placeholders]
        values += [self.create_constant(name, array, copy=False) for name, array in constants]
        for function_name, opsets, rows, *guards in functions:
            function = self.create_function(function_name)
            function.guards = dict.fromkeys(guards)
            function.opsets.update((opset.name, opset) for opset in opsets)
            for row in rows:
                values += function.add(node_of(row, values)).results


class Function(Drawable):
    """A graph of nodes. Make one with `Module.create_function`, and fill it with a GraphBuilder.

    It reads the constants and placeholders of its module, and gives its results by saving them to
    placeholders. It can be pickled, and `str` gives its text form.
    """

    def __init__(self, module: Module, name: str) -> None:
        self.module = module
        """The module that holds the function."""
        self.name = name
        """Its name in the module."""
        self.opsets: dict[str, NodeSet] = {}
        """The attached op sets by package name, each after those that it extends."""
        self._nodes: dict[Node, None] = {}
        self._names = Names()
        self._ranks: dict[Node, tuple[int, ...]] = {}
        """The sort key of each node with side effects, which gives the order of those effects."""
        self._next_rank = 0
        self.guards: dict[Guard, None] = {}
        """The conditions on sizes that the nodes were built under, as the keys of a dict."""
        self.size_finders: dict[Node, None] = {}
        """The nodes that give a data-dependent dimension its size, as the keys of a dict."""
        self.tracks_origins = False
        """True while passes run, when a new node stands for others and is not the user's own."""

    @property
    def nodes(self) -> list[Node]:
        """A new list of the nodes, in the order of their creation."""
        return list(self._nodes)

    @property
    def effects(self) -> list[Node]:
        """The nodes with side effects, in the order in which they happen."""
        return sorted(self._ranks, key=self._ranks.__getitem__)

    def attach(self, opset: NodeSet) -> None:
        """Make an op set's rules, IRGen cases and backends available to `compile`.

        A GraphBuilder does this for its own op set, and so does adding one of the set's nodes.
        """
        for each in opset.lineage:
            self.opsets.setdefault(each.name, each)

    def builder(self, opset: str) -> Any:
        """A GraphBuilder for this function, of the attached op set with that package name."""
        if opset not in self.opsets:
            raise GraphError(
                f"no attached op set is named {opset!r}; {choices(opset, self.opsets)}"
            )
        return self.opsets[opset].builder(self)

    def add(self, node: N) -> N:
        """Attach a detached node and return it. Its name gets a number if it is taken."""
        if node.parent is not None:
            raise GraphError(f"{node.kind} %{node.name} is already attached")
        for value in node.dependencies:
            self.check_readable(node, value)
        if node.has_side_effects:
            node.verify()
            self._ranks[node] = (self._next_rank,)
            self._next_rank += 1
        if node.opset is not None and node.opset.name not in self.opsets:
            self.attach(node.opset)
        node.name = self._names.unique(node.name)
        self._link(node)
        if self.module.journal is not None:
            self.module.journal.append(Change(partial(self.erase, node), added=node))
        return node

    def _link(self, node: Node) -> None:
        node._add_uses()
        node.parent = self
        self._nodes[node] = None
        if node._new_dim_fields and new_dims(node):
            self.size_finders[node] = None

    def check_readable(self, node: Node, value: Value) -> None:
        """Raise GraphError unless a node of this function may read the value."""
        if value.node.parent is not self and value.node.parent is not self.module:
            raise GraphError(f"{node.kind}: {value!r} is not a value of function {self.name!r}")

    def erase(self, node: Node) -> None:
        """Remove a node. Raises GraphError if any of its results is still used."""
        if not isinstance(node, Node) or node.parent is not self:
            raise GraphError(f"{node!r} is not a node of function {self.name!r}")
        for value in node.results:
            if value.uses:
                raise GraphError(f"cannot erase %{node.name}: %{value.users[0].name} uses it")
        node._remove_uses()
        node.parent = None
        del self._nodes[node]
        self.size_finders.pop(node, None)
        rank = self._ranks.pop(node, None)
        if self.module.journal is not None:
            self.module.journal.append(Change(partial(self._put_back, node, rank)))

    def _put_back(self, node: Node, rank: tuple[int, ...] | None) -> None:
        self._link(node)
        if rank is not None:
            self._ranks[node] = rank

    def note_change(self, node: Node) -> None:
        """Called before the inputs, the predicate or the members of a node change."""
        if self.module.journal is not None:
            undo = partial(_rewire, node, [*node.inputs], node.predicate, node.members)
            self.module.journal.append(Change(undo))

    def note_replacement(self, old: Value, new: Value) -> None:
        """Called before the users of one value are made to read another."""
        self.module.note_replacement(old, new)

    def move_effects(self, nodes: Iterable[Node], to: Node) -> None:
        """Move the side effects of `nodes` to just after that of `to`, which they replace."""
        for node in nodes:
            if node in self._ranks and to in self._ranks:
                self._ranks[node] = self._ranks[to] + self._ranks[node]

    def ordered(self, roots: Iterable[Node] | None = None) -> list[Node]:
        """All nodes, or those that `roots` need, each after the nodes that it depends on.

        Without `roots`, side effects also keep their order. Raises GraphError if there is a cycle.
        """
        if roots is None:
            return in_order(self, self._nodes, self.effects)
        return in_order(self, roots, ())

    def storage(self) -> list[StorageNode]:
        """The constants and placeholders that the nodes use."""
        used = (value.node for node in self._nodes for value in node.dependencies)
        return list({node: None for node in used if isinstance(node, StorageNode)})

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The type of each placeholder that the function reads, by name."""
        return {
            name: node.type
            for name, node in self.module.placeholders.items()
            if any(
                user.parent is self and not (isinstance(user, SaveNode) and places == [1])
                for user, places in node.result.uses.items()
            )
        }

    @property
    def outputs(self) -> dict[str, TensorType]:
        """The type of each placeholder that the function writes, by name."""
        return {value.name: value.type for node in self.effects for value in node.overwritten}

    @property
    def output_values(self) -> dict[str, Value]:
        """The value that the function saves last to each placeholder, by name."""
        return {node.output.name: node.input for node in self.effects if isinstance(node, SaveNode)}

    def erase_output(self, name: str) -> None:
        """Stop saving to the placeholder `name`, and remove it if nothing else uses it.

        The value that was saved stays in the function.
        """
        saved = self.output_values
        if name not in saved:
            raise GraphError(f"{self.name!r} saves nothing named {name!r}; {choices(name, saved)}")
        for node in self.effects:
            if isinstance(node, SaveNode) and node.output.name == name:
                self.erase(node)
        self.module._erase_unused([self.module.placeholders[name]])

    def verify(self) -> list[Node]:
        """Raise GraphError unless all nodes and use lists are valid. Returns `ordered()`."""
        for node in self._nodes:
            node.verify()
            for value in node.dependencies:
                self.check_readable(node, value)
                if node not in value.uses:
                    raise GraphError(f"the use list of {value!r} lacks %{node.name}")
        return self.ordered()

    def clone(self, name: str, mapping: dict[Value, Value] | None = None) -> Function:
        """Add a copy with a new name to the same module, and return it.

        If you pass a dict as `mapping`, it is filled with the copy of each value.
        """
        copy = self.module.create_function(name)
        copy.add_copies(self, self.ordered(), {} if mapping is None else mapping)
        return copy

    def add_copies(self, source: Function, nodes: list[Node], mapping: dict[Value, Value]) -> None:
        """Copy ordered nodes of `source` here, with their storage if the modules differ."""
        self.opsets.update(source.opsets)
        self.guards.update(source.guards)
        for node in nodes:
            inputs = []
            for value in node.dependencies:
                if value not in mapping:
                    mapping[value] = self.module.adopt(value)
                inputs.append(mapping[value])
            predicate = node.predicate and inputs.pop()
            copy = self.add(node.clone(inputs, predicate))
            if copy.name != node.name:
                copy._origin = origin_of(node)
            for value in node.results:
                mapping[value] = copy.results[value.index]

    _repr_svg_ = Drawable.to_svg

    def __repr__(self) -> str:
        return f"<function {self.name!r} of {len(self._nodes)} nodes>"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("function", self.module, self.name)


def function_named(module: Module, name: str) -> Function:
    """The function of a pickle, which holds its whole module."""
    return module.functions[name]


def _rewire(
    node: Node, inputs: list[Value], predicate: Value | None, members: dict[str, Any]
) -> None:
    node.rewire(inputs, predicate)
    node.members = members


def _check_name(what: str, name: object, taken: Iterable[str]) -> None:
    if not isinstance(name, str) or not name:
        raise GraphError(f"a {what} needs a name, found {name!r}")
    if name in taken:
        raise GraphError(f"the module already has a {what} named {name!r}")
