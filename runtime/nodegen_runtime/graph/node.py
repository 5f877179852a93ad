"""Nodes and the values that flow between them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self, TypeAlias

from nodegen_runtime import fields
from nodegen_runtime.errors import GraphError
from nodegen_runtime.fields import Groups, Input, Result
from nodegen_runtime.graph.generalizing import generalized
from nodegen_runtime.graph.inference import InferenceInputs, Inferred, Types, inferred, signature_of
from nodegen_runtime.graph.signature import Sig
from nodegen_runtime.members import members_key, new_dims, show_members, types_key, with_placed_dims
from nodegen_runtime.operation import NO_MEMBERS, Operation
from nodegen_runtime.sizes.guards import keeps_guards
from nodegen_runtime.sizes.holders import agree
from nodegen_runtime.tensor import BOOL, DTypeSet, TensorType, Typed
from nodegen_runtime.toolkit_calls import Arithmetic

Values: TypeAlias = Sequence["Value"]
Replacement: TypeAlias = "Value | Node | Sequence[Value | Values | None] | None"
"""What stands in for a node: one entry per result field, or the value of its only result."""
_ONLY_AT = [[position] for position in range(8)]
"""The lists of one position, which uses share so that the garbage collector has fewer objects."""


class NodeSet(Protocol):
    """The part of an `OpSet` that graphs use. That class lies in a higher layer."""

    name: str
    nodes: dict[str, type[Node]]
    memories: Sequence[Any]

    @property
    def lineage(self) -> Sequence[NodeSet]:
        """The op sets that it extends, and then itself."""

    @property
    def builder(self) -> Callable[..., Any]:
        """The class of its GraphBuilder."""


class Owner(Protocol):
    """The part of a `Function` or a `Module` that the nodes in it use."""

    tracks_origins: bool

    def check_readable(self, node: Node, value: Value) -> None: ...

    def note_change(self, node: Node) -> None: ...

    def note_replacement(self, old: Value, new: Value) -> None: ...


class Value(Typed, Arithmetic):
    """One result of a node: a tensor that other nodes can read.

    `+`, `-`, `*`, `/`, `%`, `**`, `@`, `abs` and indexing add the standard ops to its function.
    """

    __slots__ = ("index", "node", "uses")

    def __init__(self, node: Node, index: int, type: TensorType) -> None:
        self.node = node
        """The node that yields the value."""
        self.index = index
        """Its position among that node's results."""
        self.type = type
        self.uses: dict[Node, list[int]] = {}
        """For each node that reads it, the positions that it has in that node's `dependencies`."""

    def _add_use(self, user: Node, position: int) -> None:
        known = self.uses.get(user)
        if known is None:
            self.uses[user] = _ONLY_AT[position] if position < len(_ONLY_AT) else [position]
        elif len(known) == 1:
            self.uses[user] = [*known, position]
        else:
            known.append(position)

    @property
    def name(self) -> str:
        """The name of its node, followed by `:` and the index if the node has several results."""
        node = self.node
        return node.name if len(node.results) == 1 else f"{node.name}:{self.index}"

    @property
    def users(self) -> list[Node]:
        """A new list of the nodes that read the value, as an input or a predicate."""
        return list(self.uses)

    def replace_all_uses_with(self, other: Value) -> None:
        """Make the users of this value read `other`, which must have the same type.

        The node of `other` is left out, so `other` may be computed from this value.
        """
        if not isinstance(other, Value):
            raise GraphError(f"cannot replace {self!r} with {other!r}, which is no value")
        if other.type != self.type and not agree(other.type, self.type):
            raise GraphError(f"cannot replace {self!r} with {other!r}: the types differ")
        if other.node._origin is None:
            for node in untraced_nodes(other):
                node._origin = self.node._origin
        if self.uses and self.node.parent is not None:
            self.node.parent.note_replacement(self, other)
        for user in self.users:
            if user is not other.node:
                if user.parent is not None:
                    user.parent.note_change(user)
                for position in self.uses.pop(user):
                    other._add_use(user, position)
                    if position < len(user.inputs):
                        user.inputs[position] = other
                    else:
                        user.predicate = other

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"


def untraced_nodes(value: Value) -> list[Node]:
    """The nodes that a pass has just built to compute a value. They have no origin yet."""
    found: dict[Node, None] = {}
    stack = [value.node]
    while stack:
        node = stack.pop()
        is_tracked = node.parent is not None and node.parent.tracks_origins
        if is_tracked and node._origin is None and node not in found:
            found[node] = None
            stack += [each.node for each in node.dependencies]
    return list(found)


class Node(Operation):
    """An op applied to values. Generated classes such as `ReluNode` extend it.

    Each input, member and result can be read by its name in the spec, as in `node.input`. On the
    class, that name gives the field. `==` is identity; `is_equal` compares what two nodes compute.
    """

    __slots__ = ("input_groups", "inputs", "result_groups", "results")

    opset: ClassVar[NodeSet | None] = None
    """The op set that defines the op. Constants, placeholders and saves have none."""
    gradient_node: ClassVar[type[Node] | None] = None
    """The class of the op's gradient node, or None if it has none."""
    input_fields: ClassVar[tuple[Input[Any], ...]] = ()
    """The inputs that the class declares, in order."""
    result_fields: ClassVar[tuple[Result[Any], ...]] = ()
    """The results that the class declares, in order."""
    type_variables: ClassVar[Mapping[str, DTypeSet]] = {}
    """The element types that each type variable of the signature may stand for."""
    default_name = "node"
    broadcasts: ClassVar[bool] = False
    """Whether shapes that share a `*name` need only broadcast together."""
    is_commutative: ClassVar[bool] = False
    """Whether the first two inputs may swap."""
    is_unique: ClassVar[bool] = False
    """Whether its results are unspecified, so that it is neither merged nor folded."""
    is_serializable: ClassVar[bool] = True
    """False if a module with this op cannot be saved."""
    is_mutable: ClassVar[bool] = False
    """Whether other nodes may overwrite its result, as they may a placeholder."""
    has_lowering: ClassVar[bool] = False
    """Whether `lower` can replace the node by simpler ops."""
    _is_exact: ClassVar[bool] = False
    """The spec's `exact`: the op only moves or picks elements, and so rounds nothing."""
    _moved_inputs: ClassVar[tuple[str, ...]] = ()
    """The inputs whose elements the first result only moves or picks from, by its `element`."""
    _is_foldable: ClassVar[bool] = True
    """The spec's `fold`: on constants, the op may be replaced by its result."""
    _keeps_types: ClassVar[bool] = False
    """Whether the lowering uses a dtype's limits, and so must not be built in a wider type."""
    _is_plain: ClassVar[bool]
    _memo: ClassVar[dict[Hashable, Inferred]]
    """The results of recent type inferences."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.kind = cls.__name__.removesuffix("Node")
        cls.input_fields = fields.collect(cls, Input, cls.input_fields)
        cls.result_fields = fields.collect(cls, Result, cls.result_fields)
        cls.has_lowering = cls.lower is not Node.lower
        cls._is_plain = fields.is_plain(cls.input_fields)
        cls._memo = {}

    def __init__(
        self, inputs: Sequence[Any], members: dict[str, Any] = NO_MEMBERS, name: str | None = None
    ) -> None:
        """Make a detached node from one entry for each input field, and infer its results.

        Raises GraphError if the op refuses the inputs or members. `Function.add` attaches the node.
        """
        if name is not None and not isinstance(name, str):
            raise GraphError(f"{self.kind}: a name is a string, found {name!r}")
        self.name = name or self.default_name
        self.parent: Owner | None = None
        """The function or module that holds the node, or None if it is detached."""
        self._origin = None
        self.predicate: Value | None = None
        """A bool value, or None. If none of its elements is true, the node may be skipped."""
        self.inputs: list[Value] = [*inputs]
        """The values that the node reads, as a flat list without the absent ones."""
        self.input_groups: Groups = None
        """How many of `inputs` each field has, or None if each has one."""
        if not self._is_plain:
            self.inputs, self.input_groups = fields.flatten(self.kind, self.input_fields, inputs)
        self.members = self._converted(members) if members or self.member_fields else NO_MEMBERS
        types, self.result_groups, guards = inferred(self)
        if guards and not keeps_guards():
            # No guard is kept while a graph is built, so the types have to hold without them.
            types = generalized(types, guards, InferenceInputs.of(self))
        if self._function_fields:
            self.members = with_placed_dims(self, self.members, types)
        self.results = [Value(self, index, type) for index, type in enumerate(types)]
        """The values that the node yields, as a flat list."""

    def infer(self, sig: Sig) -> Types:
        """Check the op's conditions and give the type of each result field."""
        return ()

    def lower(self, g: Any) -> Replacement:
        """Build simpler ops with the GraphBuilder `g`, and return an entry per result field."""
        raise GraphError(f"{self.kind} has no lowering")

    def signature(self) -> Sig:
        """The element type, size or sizes that each name in the op's signature stands for."""
        return signature_of(self, type(self))

    @classmethod
    def _for_inference(
        cls, types: Sequence[TensorType], groups: Groups, members: dict[str, Any]
    ) -> Self:
        """A node that has inputs of these types and these members, and nothing else."""
        node = object.__new__(cls)
        node.inputs = [Value(node, 0, type) for type in types]
        node.input_groups, node.members = groups, members
        return node

    def verify(self) -> None:
        """Raise GraphError unless the node is valid as it stands."""
        types, own = inferred(self).types, [value.type for value in self.results]
        if types != own and not agree(types, own):
            raise GraphError(f"{self}: the inputs and members give {types}")
        if self.has_side_effects:
            for value in self.overwritten:
                if not value.node.is_mutable:
                    raise GraphError(
                        f"{self.kind}: can only overwrite a placeholder, found {value}"
                    )
        if self.predicate is not None and self._new_dim_fields and new_dims(self):
            raise GraphError(f"{self.kind}: a node that finds a size cannot have a predicate")
        if self.predicate is not None and self.predicate.dtype not in BOOL:
            raise GraphError(f"{self.kind}: a predicate must be bool, found {self.predicate}")

    @property
    def input_names(self) -> list[str]:
        """The name of each of `inputs`, such as `bias` or `tensors[2]`."""
        return fields.labels(self.input_fields, self.input_groups)

    @property
    def result_names(self) -> list[str]:
        """The name of each of `results`."""
        return fields.labels(self.result_fields, self.result_groups)

    @property
    def grouped_inputs(self) -> list[Any]:
        """One entry for each input field: a value, a tuple of values, or None."""
        return [field.read(self) for field in self.input_fields]

    @property
    def dependencies(self) -> Values:
        """The inputs, followed by the predicate if there is one."""
        return self.inputs if self.predicate is None else [*self.inputs, self.predicate]

    @property
    def overwritten(self) -> Values:
        """The inputs that the node writes to."""
        each = fields.spread(self.input_fields, self.input_groups)
        return [value for field, value in zip(each, self.inputs, strict=True) if field.overwritten]

    def rewire(self, inputs: Values, predicate: Value | None) -> None:
        """Change what the node reads, keeping use lists right. Nothing is checked."""
        if self.parent is not None:
            self.parent.note_change(self)
            self._remove_uses()
        self.inputs, self.predicate = [*inputs], predicate
        if self.parent is not None:
            self._add_uses()

    def _add_uses(self) -> None:
        for position, value in enumerate(self.dependencies):
            value._add_use(self, position)

    def _remove_uses(self) -> None:
        for value in self.dependencies:
            value.uses.pop(self, None)

    def _change(self, inputs: Values, predicate: Value | None, members: dict[str, Any]) -> None:
        """Check an edit on a copy of the node, and then make it."""
        for value in inputs if predicate is None else (*inputs, predicate):
            if not isinstance(value, Value):
                raise GraphError(f"{self.kind}: expected a value, found {value!r}")
            if self.parent is not None:
                self.parent.check_readable(self, value)
        self.clone(inputs, predicate, members).verify()
        self.rewire(inputs, predicate)
        self.members = members

    def set_input(self, index: int, value: Value) -> None:
        """Replace `inputs[index]`. Raises GraphError if the result types would change."""
        if index not in range(len(self.inputs)):
            raise GraphError(f"{self.kind} has {len(self.inputs)} inputs, so no input {index!r}")
        inputs = [*self.inputs[:index], value, *self.inputs[index + 1 :]]
        self._change(inputs, self.predicate, self.members)

    def set_predicate(self, predicate: Value | None) -> None:
        """Let the node be skipped when no element of `predicate` is true. None removes it."""
        self._change(self.inputs, predicate, self.members)

    def set_member(self, name: str, value: Any) -> None:
        """Change one member. Raises GraphError if the result types would change."""
        self._change(self.inputs, self.predicate, self._converted({**self.members, name: value}))

    def clone(
        self,
        inputs: Values | None = None,
        predicate: Value | None = None,
        members: dict[str, Any] | None = None,
    ) -> Self:
        """A detached copy of the node, with the same result types.

        Given `inputs`, the copy reads those and `predicate` in place of the node's own. Given
        `members`, it has those. Nothing is checked.
        """
        copy = object.__new__(type(self))
        copy.name, copy.parent, copy._origin = self.name, None, self._origin
        copy.members = self.members if members is None else members
        if inputs is None:
            inputs, predicate = self.inputs, self.predicate
        copy.inputs, copy.predicate = [*inputs], predicate
        copy.input_groups, copy.result_groups = self.input_groups, self.result_groups
        copy.results = [Value(copy, value.index, value.type) for value in self.results]
        return copy

    def structural_key(self) -> tuple[Any, ...]:
        """A hashable tuple of everything that decides what the node computes."""
        return (
            type(self),
            tuple(self.inputs),
            self.input_groups,
            self.predicate,
            members_key(self.members.values()) if self.members else None,
            types_key(self.results),
        )

    def is_equal(self, other: Node) -> bool:
        """Whether two nodes are the same op with the same inputs, predicate and members."""
        return self.structural_key() == other.structural_key()

    def structural_hash(self) -> int:
        """A hash that is the same for nodes for which `is_equal` holds."""
        return hash(self.structural_key())

    def visit(self, walker: Walker) -> None:
        """Walk depth first from this node through inputs and predicates, calling `walker`."""
        stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter([self]))]
        while stack:
            parent, children = stack[-1]
            child = next(children, None)
            if child is None:
                stack.pop()
                if parent is not None:
                    walker.post(stack[-1][0], parent)
            elif walker.should_visit(parent, child):
                walker.pre(parent, child)
                stack.append((child, iter([value.node for value in child.dependencies])))

    def __reduce__(self) -> tuple[Any, ...]:
        raise GraphError(f"%{self.name} cannot be pickled or copied alone; use its function")

    def __repr__(self) -> str:
        given = [f"{n}: %{v.name}" for n, v in zip(self.input_names, self.inputs, strict=True)]
        call = ", ".join(filter(None, [*given, show_members(self.members)]))
        types = ", ".join(str(value.type) for value in self.results)
        text = f"%{self.name} = {self.kind}({call})" + (f" : {types}" if types else "")
        return text + self._repr_suffix()


class Walker:
    """The callbacks of `Node.visit`, to be overridden. By default each node is visited once.

    `parent` is the node from which the walk reached `node`, or None for the first.
    """

    def should_visit(self, parent: Node | None, node: Node) -> bool:
        """Whether to visit `node` and what it reads. By default, only the first time."""
        seen: set[Node] = vars(self).setdefault("_seen", set())
        is_new = node not in seen
        seen.add(node)
        return is_new

    def pre(self, parent: Node | None, node: Node) -> None:
        """Called before the nodes that `node` reads are visited."""

    def post(self, parent: Node | None, node: Node) -> None:
        """Called after the nodes that `node` reads have been visited."""
