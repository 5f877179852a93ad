"""Checks a node against its op's signature and conditions, and works out its result types.

An op's `infer` may have been written for plain integers. It gets sizes that vary all the same, and
whatever it asks of them is recorded as guards.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

from nodegen_runtime import pickling
from nodegen_runtime.errors import FORMULA_ERRORS, GraphError, SignatureError, need_of_integers
from nodegen_runtime.fields import Groups, Input, Member, Result, flatten, spread
from nodegen_runtime.graph.generalizing import without_long_sizes
from nodegen_runtime.graph.signature import Matcher, Sig
from nodegen_runtime.members import members_key, show_members, types_key
from nodegen_runtime.sizes.guards import (
    Building,
    Guard,
    Recording,
    current_recording,
    keeps_guards,
)
from nodegen_runtime.sizes.holders import dims_in, resolved
from nodegen_runtime.sizes.size import Dim
from nodegen_runtime.tensor import DTypeSet, TensorType, Typed

Types: TypeAlias = Sequence[TensorType | Sequence[TensorType] | None]
"""What `Node.infer` returns: for each result field a type, a list of types, or None."""
_MEMO_SIZE = 256
_SHOWN_INPUTS = 12


class Inferred(NamedTuple):
    """A node's result types, how many each result field has, and the guards that they need."""

    types: list[TensorType]
    groups: Groups
    guards: Mapping[Guard, None]


class Op(Protocol):
    """The part of a `Node` that inference uses."""

    kind: ClassVar[str]
    input_fields: ClassVar[tuple[Input[Any], ...]]
    result_fields: ClassVar[tuple[Result[Any], ...]]
    type_variables: ClassVar[Mapping[str, DTypeSet]]
    broadcasts: ClassVar[bool]
    _function_fields: ClassVar[tuple[Member[Any], ...]]
    _memo: ClassVar[dict[Hashable, Inferred]]
    input_groups: Groups
    members: dict[str, Any]

    @property
    def inputs(self) -> Sequence[Typed]: ...

    @property
    def input_names(self) -> list[str]: ...

    def infer(self, sig: Sig) -> Types: ...

    @classmethod
    def _for_inference(
        cls, types: Sequence[TensorType], groups: Groups, members: dict[str, Any]
    ) -> Self: ...


class InferenceInputs(NamedTuple):
    """All that decides a node's result types."""

    op: type[Op]
    types: tuple[TensorType, ...]
    groups: Groups
    members: tuple[tuple[str, Any], ...]

    @staticmethod
    def of(node: Op) -> InferenceInputs:
        types = tuple(value.type for value in node.inputs)
        return InferenceInputs(type(node), types, node.input_groups, tuple(node.members.items()))

    @staticmethod
    def restored(
        op: Any, types: tuple[TensorType, ...], groups: Groups, members: Mapping[str, Any]
    ) -> InferenceInputs:
        cls = pickling.restored_op(op)
        groups = pickling.restored_groups(cls, len(types), groups)
        members = pickling.restored_members(cls, members)
        return InferenceInputs(cls, types, groups, tuple(members.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        op = pickling.stored_op(self.op)
        members = pickling.stored_members(self.op, dict(self.members))
        return pickling.restore, ("inference", op, self.types, self.groups, members)

    @property
    def dims(self) -> dict[str, Dim]:
        return dims_in([self.types, self.members])

    def node_at(self, sizes: Mapping[str, Any]) -> Op:
        """A node for inference alone, with these sizes in place of the Dims."""
        members = dict(resolved(self.members, sizes))
        return self.op._for_inference(resolved(self.types, sizes), self.groups, members)

    def types_at(self, sizes: Mapping[str, Any]) -> list[TensorType]:
        return inferred(self.node_at(sizes)).types

    def __repr__(self) -> str:
        keys = [dim.key for dim in self.dims.values()]
        # All computed sizes print alike, so only the hash tells those among the operands apart.
        contents = hash(members_key([self.types, self.members]))
        return f"{self.op}{self.types}{self.groups}{self.members}{keys}{contents}"


def inferred(node: Op) -> Inferred:
    """A node's result types. Raises GraphError if its op refuses the inputs or members."""
    # Inference depends on types and members alone, and networks repeat both.
    key: Hashable = types_key(node.inputs)
    is_guarded = keeps_guards()
    if node.members or node.input_groups or is_guarded:
        key = (key, is_guarded, node.input_groups, members_key(node.members.values()))
    found = node._memo.get(key)
    if found is None:
        if len(node._memo) >= _MEMO_SIZE:
            node._memo.clear()
        found = _inferred_afresh(node)
        # An entry for a node that holds a function would keep that function's constants alive.
        if not node._function_fields:
            node._memo[key] = found
    if found.guards and (recording := current_recording()):
        (recording.guards if is_guarded else recording.dropped).update(found.guards)
    return found


def signature_of(node: Op, op: type[Op]) -> Sig:
    """The value of each name in the signature of `op`, for a valid node of it or its gradient."""
    # Inference has made the same comparisons, and left their guards.
    with Recording():
        return _matched(node, op, checks_dtypes=False)


def _inferred_afresh(node: Op) -> Inferred:
    with Recording() if keeps_guards() else Building() as recording:
        types, groups = _types_on_sizes(node) or _types_on_integers(node)
    if not keeps_guards() and dims_in(types):
        types = without_long_sizes(types, InferenceInputs.of(node))
    # Later comparisons are quickest where equal types are one object.
    given = {members_key([value.type]): value.type for value in reversed(node.inputs)}
    types = [given.get(members_key([type]), type) for type in types]
    return Inferred(types, groups, recording.guards)


def _types_on_sizes(node: Op) -> tuple[list[TensorType], Groups] | None:
    """The result types and their groups, or None if the op's `infer` needs plain integers."""
    try:
        return _checked_types(node)
    except GraphError as error:
        dims = InferenceInputs.of(node).dims
        if not dims:
            raise
        if need_of_integers(error):
            return None
        examples = ", ".join(f"{name} = {dim.example}" for name, dim in dims.items())
        raise type(error)(f"{error}\n  with the examples {examples}") from error.__cause__


def _types_on_integers(node: Op) -> tuple[list[TensorType], Groups]:
    """The same with each Dim at its example, which leaves the guards that fix them there."""
    given = InferenceInputs.of(node)
    return _checked_types(given.node_at({name: int(dim) for name, dim in given.dims.items()}))


def _checked_types(node: Op) -> tuple[list[TensorType], Groups]:
    try:
        for field, count in zip(node.input_fields, node.input_groups or (), strict=False):
            if not count and not field.optional:
                raise GraphError(f"input {field.name!r} needs at least one value")
        sig = _matched(node, type(node), checks_dtypes=True)
        return flatten(node.kind, node.result_fields, node.infer(sig))
    except FORMULA_ERRORS as error:
        given = [f"{n}: {v.type}" for n, v in zip(node.input_names, node.inputs, strict=True)]
        call = ", ".join(filter(None, [*given[:_SHOWN_INPUTS], show_members(node.members)]))
        cause = None if isinstance(error, GraphError) else error
        refusal = SignatureError if isinstance(error, SignatureError) else GraphError
        raise refusal(f"{node.kind}: {error}\n  in {node.kind}({call})") from cause


def _matched(node: Op, op: type[Op], *, checks_dtypes: bool) -> Sig:
    matcher = Matcher(op.type_variables, op.broadcasts, checks=checks_dtypes)
    fields = spread(node.input_fields, node.input_groups)
    for label, field, value in zip(node.input_names, fields, node.inputs, strict=True):
        if field.index < len(op.input_fields) and op.input_fields[field.index].dtype:
            pattern = op.input_fields[field.index]
            matcher.match(label, pattern.dtype, pattern.dims, value.type)
    return matcher.sig
