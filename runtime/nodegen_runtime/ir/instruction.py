"""Buffers and the instructions that read and write them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Protocol, Self, TypeAlias, TypeVar

from nodegen_runtime import fields
from nodegen_runtime.errors import CompileError, GraphError
from nodegen_runtime.fields import Field, Groups
from nodegen_runtime.members import show_members
from nodegen_runtime.operation import NO_MEMBERS, Operation
from nodegen_runtime.tensor import Array, TensorType, Typed

T = TypeVar("T")
OperandKind: TypeAlias = Literal["in", "out", "inout", "scratch"]
Step: TypeAlias = Callable[[], object]
"""The type of a kernel that is bound to its arrays, and so is called with no arguments."""


class Buffer(Typed):
    """A tensor in memory, which instructions read and write: a weight, an activation or a view."""

    __slots__ = ("name", "uses")

    memory: str | None = None
    """The name of the device's memory that it lies in, or None for the host's."""

    def __init__(self, name: str, type: TensorType) -> None:
        self.name = name
        """The buffer's name, which is unique in its IR function."""
        self.type = type
        self.uses: dict[Instruction, None] = {}
        """The instructions that have it as an operand or a predicate, as the keys of a dict."""

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}"


class WeightVar(Buffer):
    """The buffer of a constant or a placeholder. It lives for the whole run."""

    __slots__ = ("payload", "placeholder")

    def __init__(
        self, name: str, type: TensorType, payload: Array | None = None, placeholder: str = ""
    ) -> None:
        super().__init__(name, type)
        self.payload = payload
        """The elements of a constant, or None for a placeholder."""
        self.placeholder = placeholder
        """The name under which a placeholder is fed, or "" for a constant."""

    @property
    def is_constant(self) -> bool:
        """Whether it holds a constant."""
        return self.payload is not None


class Activation(Buffer):
    """A buffer in the arena or a device's memory, live from its alloc to its dealloc."""

    __slots__ = ("memory",)

    def __init__(self, name: str, type: TensorType, memory: str | None = None) -> None:
        super().__init__(name, type)
        self.memory = memory


class View(Buffer):
    """A contiguous part of another buffer, which may have another type."""

    __slots__ = ("base", "memory", "offset")

    def __init__(self, name: str, type: TensorType, base: Buffer, offset: int) -> None:
        super().__init__(name, type)
        self.base = base
        """The buffer that it is a part of."""
        self.offset = offset
        """The byte of `base` at which it starts."""
        self.memory = base.memory


class Operand(Field[T]):
    """Declares an operand of an instruction class.

    `kind` is `in`, `out`, `inout` or `scratch`. Passes may drop an `optional` output that nothing
    reads. `memories` names those that the operand may lie in, with None for the host's.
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
        """The buffer that an instruction has here, a tuple if it is variadic, or None."""
        if owner.operand_groups is None:
            return owner.operands[self.index]
        return self.pick(owner.operands, owner.operand_groups)


class InstructionList(Protocol):
    """The part of an `IRFunction` that the instructions in it use."""

    def remove(self, inst: Instruction) -> None: ...

    def erase(self, inst: Instruction) -> None: ...


class Instruction(Operation):
    """One step of a program. Generated classes such as `ReluInst` extend it.

    Each operand and member can be read by its name in the spec, as in `inst.dest`. On the class,
    that name gives the field.
    """

    __slots__ = ("next", "operand_groups", "operands", "previous")

    default_name = "inst"
    operand_fields: ClassVar[tuple[Operand[Any], ...]] = ()
    """The operands that the class declares, in order."""
    in_place: ClassVar[Mapping[str, Sequence[str]]] = {}
    """For each output's name, the inputs whose memory it may reuse."""
    is_no_op: ClassVar[bool] = False
    """Whether it only marks its outputs as written, and so needs no kernel."""
    is_declaration: ClassVar[bool] = False
    """Whether it only allocates, frees or views a buffer, and so does no work."""
    numpy_kernel: ClassVar[Any] = None
    """The function that runs it, as `kernel(*operands, **members)`, or None."""
    formula: ClassVar[Any] = None
    """The op's `compute` as a function, or None if it has none.

    It is called as `formula(prims, *inputs, **members)`, and calls a method of `prims` for each
    primitive, such as `prims.add(a, b)`.
    """
    _is_plain: ClassVar[bool]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.kind = cls.__name__.removesuffix("Inst")
        cls.operand_fields = fields.collect(cls, Operand, cls.operand_fields)
        cls._is_plain = fields.is_plain(cls.operand_fields)

    def __init__(
        self,
        operands: Sequence[Any],
        members: dict[str, Any] = NO_MEMBERS,
        name: str | None = None,
    ) -> None:
        """Make a detached instruction from one entry for each operand field.

        `IRFunction.insert` attaches it.
        """
        self.name = name or self.default_name
        self.operands: list[Buffer] = [*operands]
        """The buffers that it reads and writes, as a flat list without the absent ones."""
        self.operand_groups: Groups = None
        """How many of `operands` each field has, or None if each has one."""
        if not self._is_plain:
            self.operands, self.operand_groups = fields.flatten(
                self.kind, self.operand_fields, operands
            )
        self.members = self._converted(members) if members or self.member_fields else NO_MEMBERS
        self.predicate: Buffer | None = None
        """A bool buffer, or None. If none of its elements is true, it may be skipped."""
        self.parent: InstructionList | None = None
        """The IR function that holds the instruction, or None if it is detached."""
        self._origin = None
        self.previous: Instruction | None = None
        self.next: Instruction | None = None

    def check(self) -> None:
        """Raise GraphError unless the operands pass the spec's `verify` checks."""

    def check_for_backend(self) -> None:
        """Raise GraphError unless the operands pass the spec's `backend_verify` checks."""

    def copied_range(self) -> tuple[int, int, int] | None:
        """`(to, from, count)` in bytes, if all it does is copy from operand 1 to operand 0."""
        return None

    def bind(self, arrays: Sequence[Array]) -> Step:
        """A call without arguments that runs the NumPy kernel on one array for each operand."""
        if self.is_no_op:
            return lambda: None
        if self.numpy_kernel is None:
            raise CompileError(f"{self.kind} has no kernel, so the interpreter cannot run {self}")
        if self.operand_groups is not None:
            arrays = fields.grouped(self.operand_fields, arrays, self.operand_groups)
        return partial(self.numpy_kernel, *arrays, **self.members)

    @property
    def _is_idle(self) -> bool:
        """Whether it may be left out: it is a no-op without side effects, unlike a fence."""
        return self.is_no_op and not self.has_side_effects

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
        """The name of each of `operands`, such as `bias` or `tensors[2]`."""
        return fields.labels(self.operand_fields, self.operand_groups)

    @property
    def inputs(self) -> list[Buffer]:
        """The operands that it reads: those of the kinds `in` and `inout`."""
        return [b for f, b in zip(self.operand_specs, self.operands, strict=True) if f.reads]

    @property
    def outputs(self) -> list[Buffer]:
        """The operands that it writes for others: those of the kinds `out` and `inout`."""
        pairs = zip(self.operand_specs, self.operands, strict=True)
        return [buffer for field, buffer in pairs if field.kind in ("out", "inout")]

    @property
    def buffers(self) -> list[Buffer]:
        """The operands and the predicate."""
        return self.operands if self.predicate is None else [*self.operands, self.predicate]

    def is_in_place(self, output: int, input: int) -> bool:
        """Whether `operands[output]` may be the same buffer as `operands[input]`."""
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
        """Replace `operands[index]`. Nothing is checked until the IR is verified."""
        operands = self.operands.copy()
        operands[index] = buffer
        self.rewire(operands, self.operand_groups, self.predicate)

    def push_operand(self, field: str, buffer: Buffer) -> None:
        """Append a buffer to the variadic operand that is named `field`."""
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
        """Change one member. Raises GraphError if the value is not of the member's type."""
        self.members = self._converted({**self.members, name: value})

    def set_predicate(self, predicate: Buffer | None) -> None:
        """Let it be skipped when no element of `predicate` is true. None removes that."""
        self.rewire(self.operands, self.operand_groups, predicate)

    def clone(self, mapping: Mapping[Buffer, Buffer] | None = None) -> Self:
        """A detached copy. It uses the buffers that `mapping` gives, and else the same ones."""
        get = (mapping or {}).get
        flat = [get(buffer, buffer) for buffer in self.operands]
        entries = fields.grouped(self.operand_fields, flat, self.operand_groups)
        copy = self.__class__(entries, self.members, self.name)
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
        """The instruction between its neighbours, as lines of text for a message."""
        rows = [(" ", self.previous), (">", self), (" ", self.next)]
        return "\n".join(f"{mark} {inst}" for mark, inst in rows if inst is not None)

    def __repr__(self) -> str:
        pairs = zip(self.operand_specs, self.operands, strict=True)
        operands = ", ".join(f"@{field.kind} %{buffer.name}" for field, buffer in pairs)
        text = f"%{self.name} = {self.kind.lower()} {operands}"
        if self.members:
            text += f" {{{show_members(self.members)}}}"
        return text + self._repr_suffix()


def twin_of(inst: Instruction, operands: list[Buffer], members: dict[str, Any]) -> Instruction:
    """A detached copy with other operands and members, for binding. Nothing is checked."""
    twin = object.__new__(type(inst))
    twin.name, twin._origin, twin.operand_groups = inst.name, inst._origin, inst.operand_groups
    twin.parent = twin.previous = twin.next = twin.predicate = None
    twin.operands, twin.members = operands, members
    return twin
