"""Buffers and the instructions that read and write them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias, TypeVar

from nodegen_runtime import fields
from nodegen_runtime.errors import CompileError, GraphError
from nodegen_runtime.fields import Field, Groups, Member
from nodegen_runtime.members import show_members
from nodegen_runtime.provenance import Origin, describe_origins
from nodegen_runtime.tensor import Array, TensorType, Typed

T = TypeVar("T")
OperandKind: TypeAlias = Literal["in", "out", "inout", "scratch"]
Step: TypeAlias = Callable[[], object]
"""A kernel that is bound to its arrays."""
_NO_MEMBERS: dict[str, Any] = {}


class Buffer(Typed):
    """A value of the IR: a weight, an activation or a view. `uses` holds the instructions."""

    __slots__ = ("name", "uses")

    memory: str | None = None
    """The device's memory that it lies in. None is the host's."""

    def __init__(self, name: str, type: TensorType) -> None:
        self.name = name
        self.type = type
        self.uses: dict[Instruction, None] = {}

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"


class WeightVar(Buffer):
    """The buffer of a placeholder or, with a payload, of a constant."""

    __slots__ = ("payload", "placeholder")

    def __init__(
        self, name: str, type: TensorType, payload: Array | None = None, placeholder: str = ""
    ) -> None:
        super().__init__(name, type)
        self.payload = payload
        self.placeholder = placeholder

    @property
    def is_constant(self) -> bool:
        return self.payload is not None


class Activation(Buffer):
    """A buffer in the arena or a device's memory, live from its alloc to its dealloc."""

    __slots__ = ("memory",)

    def __init__(self, name: str, type: TensorType, memory: str | None = None) -> None:
        super().__init__(name, type)
        self.memory = memory


class View(Buffer):
    """A contiguous part of another buffer, from `offset` bytes on."""

    __slots__ = ("base", "memory", "offset")

    def __init__(self, name: str, type: TensorType, base: Buffer, offset: int) -> None:
        super().__init__(name, type)
        self.base = base
        self.offset = offset
        self.memory = base.memory


class Operand(Field[T]):
    """An operand. An optional `out` is one that passes may drop if nothing reads it.

    `memories` are those that it may lie in.
    """

    def __init__(
        self,
        kind: OperandKind,
        *,
        variadic: bool = False,
        optional: bool = False,
        memories: Sequence[str | None] = (None,),
    ) -> None:
        self.kind, self.variadic, self.optional = kind, variadic, optional
        self.memories = memories
        self.reads, self.writes = kind in ("in", "inout"), kind != "in"

    def read(self, owner: Instruction) -> Any:
        return self.pick(owner.operands, owner.operand_groups)


class InstructionList(Protocol):
    """What an instruction knows of the IR function that it is in."""

    def remove(self, inst: Instruction) -> None: ...

    def erase(self, inst: Instruction) -> None: ...


class Instruction:
    """One step of a program. A subclass declares its operands and members, and has a kernel."""

    __slots__ = (
        "_origin",
        "members",
        "name",
        "next",
        "operand_groups",
        "operands",
        "parent",
        "predicate",
        "previous",
    )

    kind: ClassVar[str]
    operand_fields: ClassVar[tuple[Operand[Any], ...]] = ()
    member_fields: ClassVar[tuple[Member[Any], ...]] = ()
    in_place: ClassVar[Mapping[str, Sequence[str]]] = {}
    default_name: ClassVar[str] = "inst"
    only_backend: ClassVar[str | None] = None
    has_side_effects: ClassVar[bool] = False
    is_data_parallel: ClassVar[bool] = False
    is_canonical: ClassVar[bool] = True
    is_no_op: ClassVar[bool] = False
    is_declaration: ClassVar[bool] = False
    numpy_kernel: ClassVar[Any] = None
    formula: ClassVar[Any] = None
    """For an op with `compute`: `formula(math, *inputs, **members)` calls `math`'s primitives."""
    _plain: ClassVar[bool]
    _new_dim_fields: ClassVar[tuple[Member[Any], ...]] = ()
    _function_fields: ClassVar[tuple[Member[Any], ...]] = ()

    def __init_subclass__(cls) -> None:
        cls.kind = cls.__name__.removesuffix("Inst")
        cls.operand_fields = fields.collect(cls, Operand, cls.operand_fields)
        cls.member_fields = fields.collect(cls, Member, cls.member_fields)
        cls.is_canonical = cls.only_backend is None
        cls._plain = fields.is_plain(cls.operand_fields)
        cls._new_dim_fields = fields.of_types(cls.member_fields, "new_dim", "new_dims")
        cls._function_fields = fields.of_types(cls.member_fields, "function")

    def __init__(
        self,
        operands: Sequence[Any],
        members: dict[str, Any] = _NO_MEMBERS,
        name: str | None = None,
    ) -> None:
        """Take one entry per operand field. `IRFunction.insert` attaches the instruction."""
        self.name = name or self.default_name
        self.operands: list[Buffer] = [*operands]
        self.operand_groups: Groups = None
        if not self._plain:
            self.operands, self.operand_groups = fields.flatten(
                self.kind, self.operand_fields, operands
            )
        if self.member_fields or members:
            members = fields.convert_members(self.kind, self.member_fields, members)
        self.members = members
        self.predicate: Buffer | None = None
        self.parent: InstructionList | None = None
        self._origin: Origin | None = None
        self.previous: Instruction | None = None
        self.next: Instruction | None = None

    def check(self) -> None:
        """The spec's checks of the operands."""

    def check_for_backend(self) -> None:
        """The checks that only a backend's `verify` makes, on the final IR."""

    def copied_range(self) -> tuple[int, int, int] | None:
        """If all it does is copy bytes from operand 1 to operand 0: (to, from, count)."""
        return None

    def bind(self, arrays: Sequence[Array]) -> Step:
        """The NumPy kernel, bound to one array per operand."""
        if self.numpy_kernel is None:
            raise CompileError(f"{self.kind} has no kernel, so the interpreter cannot run {self}")
        if self.operand_groups is not None:
            arrays = [field.pick(arrays, self.operand_groups) for field in self.operand_fields]
        return partial(self.numpy_kernel, *arrays, **self.members)

    @property
    def type(self) -> TensorType | None:
        """The instruction's own type, if its spec gives it one."""
        return None

    @property
    def operand_specs(self) -> Sequence[Operand[Any]]:
        """The field of each operand."""
        if self.operand_groups is None:
            return self.operand_fields
        return fields.spread(self.operand_fields, self.operand_groups)

    @property
    def operand_names(self) -> list[str]:
        return fields.labels(self.operand_fields, self.operand_groups)

    @property
    def inputs(self) -> list[Buffer]:
        return [b for f, b in zip(self.operand_specs, self.operands, strict=True) if f.reads]

    @property
    def outputs(self) -> list[Buffer]:
        pairs = zip(self.operand_specs, self.operands, strict=True)
        return [buffer for field, buffer in pairs if field.kind in ("out", "inout")]

    @property
    def buffers(self) -> list[Buffer]:
        """The operands and the predicate."""
        return self.operands if self.predicate is None else [*self.operands, self.predicate]

    def is_in_place(self, output: int, input: int) -> bool:
        """Whether one operand may reuse the memory of another of the same type."""
        specs = self.operand_specs
        return specs[input].name in self.in_place.get(specs[output].name, ())

    def rewire(self, operands: list[Buffer], groups: Groups, predicate: Buffer | None) -> None:
        """Change the operands, keeping use lists right. Nothing is checked."""
        if self.parent is not None:
            for buffer in self.buffers:
                buffer.uses.pop(self, None)
        self.operands, self.operand_groups, self.predicate = operands, groups, predicate
        if self.parent is not None:
            for buffer in self.buffers:
                buffer.uses[self] = None

    def set_operand(self, index: int, buffer: Buffer) -> None:
        operands = self.operands.copy()
        operands[index] = buffer
        self.rewire(operands, self.operand_groups, self.predicate)

    def push_operand(self, field: str, buffer: Buffer) -> None:
        """Append a buffer to a variadic operand."""
        spec = next((f for f in self.operand_fields if f.name == field and f.variadic), None)
        if spec is None:
            raise GraphError(f"{self.kind} has no variadic operand {field!r}")
        self._set_field(spec, [*spec.read(self), buffer])

    def drop_operand(self, field: Operand[Any]) -> None:
        """Leave an optional operand out."""
        self._set_field(field, None)

    def _set_field(self, field: Operand[Any], entry: Any) -> None:
        entries = [entry if each is field else each.read(self) for each in self.operand_fields]
        self.rewire(*fields.flatten(self.kind, self.operand_fields, entries), self.predicate)

    def set_member(self, name: str, value: Any) -> None:
        changed = {**self.members, name: value}
        self.members = fields.convert_members(self.kind, self.member_fields, changed)

    def set_predicate(self, predicate: Buffer | None) -> None:
        self.rewire(self.operands, self.operand_groups, predicate)

    def clone(self, mapping: Mapping[Buffer, Buffer] | None = None) -> Self:
        """A detached copy, over the mapped buffers if there is a mapping."""
        get = (mapping or {}).get
        flat = [get(buffer, buffer) for buffer in self.operands]
        grouped = [field.pick(flat, self.operand_groups) for field in self.operand_fields]
        copy = self.__class__(grouped, self.members, self.name)
        copy._origin = self._origin
        copy.predicate = self.predicate and get(self.predicate, self.predicate)
        return copy

    def remove_from_parent(self) -> None:
        """Detach the instruction. It can be inserted again."""
        if self.parent is not None:
            self.parent.remove(self)

    def erase_from_parent(self) -> None:
        """Detach the instruction for good."""
        if self.parent is not None:
            self.parent.erase(self)

    def verify(self) -> None:
        """Raise GraphError unless the operands and their use lists are valid."""
        try:
            self.check()
        except GraphError as error:
            raise GraphError(f"{self.kind}: {error}\n{self.in_context()}") from None
        if self.parent is not None:
            for buffer in self.buffers:
                if self not in buffer.uses:
                    raise GraphError(f"the use list of {buffer!r} lacks {self}")

    def in_context(self) -> str:
        """The instruction, marked, between its neighbours."""
        rows = [(" ", self.previous), (">", self), (" ", self.next)]
        return "\n".join(f"{mark} {inst}" for mark, inst in rows if inst is not None)

    def __repr__(self) -> str:
        pairs = zip(self.operand_specs, self.operands, strict=True)
        operands = ", ".join(f"@{field.kind} %{buffer.name}" for field, buffer in pairs)
        text = f"%{self.name} = {self.kind.lower()} {operands}"
        if self.members:
            text += f" {{{show_members(self.members)}}}"
        if self.predicate is not None:
            text += f" if %{self.predicate.name}"
        return text + describe_origins(self)


def twin_of(inst: Instruction, operands: list[Buffer], members: dict[str, Any]) -> Instruction:
    """A detached copy that is only to be bound. Nothing is checked or converted."""
    twin = object.__new__(type(inst))
    twin.name, twin._origin, twin.operand_groups = inst.name, inst._origin, inst.operand_groups
    twin.parent = twin.previous = twin.next = twin.predicate = None
    twin.operands, twin.members = operands, members
    return twin
