"""The parts of every GraphBuilder and IRBuilder that no spec generates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import numpy as np

from nodegen_runtime import fields
from nodegen_runtime.errors import GraphError, choices
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import SaveNode
from nodegen_runtime.ir.function import IRFunction, find_memory
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction, View, WeightVar
from nodegen_runtime.ir.memory import (
    AllocActivationInst,
    CopyInst,
    DeallocActivationInst,
    TensorViewInst,
)
from nodegen_runtime.operation import NO_MEMBERS
from nodegen_runtime.opsets.opset import OpSet
from nodegen_runtime.sizes.size import Size
from nodegen_runtime.tensor import ANY, BOOL, DTYPES, Array, DType, DTypeLike, TensorType, number_as

N = TypeVar("N", bound=Node)
ValueLike: TypeAlias = Value | float
"""What a builder method takes for an input: a value or a Python number."""
Inst = TypeVar("Inst", bound=Instruction)


class BaseGraphBuilder:
    """The base of every generated GraphBuilder, which adds nodes to one function.

    Making a builder attaches its op set to the function.
    """

    opset: ClassVar[OpSet]
    """The op set whose ops the builder has."""
    _has_lost_a_number = False
    """Set when a number overflows or underflows its type, which makes a rule decline."""

    def __init_subclass__(cls, opset: OpSet | None = None) -> None:
        if opset is not None:
            cls.opset, opset.builder = opset, cls
        for name, method in vars(cls).items():
            # An op's method is defined beside its node class, where it needs a longer name.
            if getattr(method, "__name__", None) == f"build_{name}":
                method.__name__ = method.__qualname__ = name

    def __init__(self, function: Function) -> None:
        if not isinstance(function, Function):
            raise GraphError(f"a GraphBuilder takes a Function, found {type(function).__name__}")
        self.function = function
        """The function that gets the nodes."""
        self._predicate: Value | None = None
        function.attach(self.opset)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            methods = [each for each in dir(type(self)) if not each.startswith("_")]
            raise AttributeError(
                f"the GraphBuilder has no method {name!r}; {choices(name, methods)}"
            )

    def __repr__(self) -> str:
        return f"<GraphBuilder of {self.opset.name} for {self.function!r}>"

    def placeholder(
        self, name: str, dtype: DTypeLike, shape: Iterable[int], *, trainable: bool = False
    ) -> Value:
        """Add a tensor that is fed, bound or saved to when the program runs.

        `trainable` marks it as a weight for `differentiate` to update.
        """
        return self.function.module.create_placeholder(name, dtype, shape, trainable=trainable)

    def constant(self, name: str, data: Any, *, copy: bool = True) -> Value:
        """Add a constant with a copy of `data`: an array, a DLPack tensor, a list or a number.

        With `copy=False` it may share the memory of `data`, which must then never change.
        """
        return self.function.module.create_constant(name, data, copy=copy)

    def scalar(self, number: float, dtype: DTypeLike) -> Value:
        """A value of rank 0 that holds `number`, which may also be a size that varies.

        A float type rounds the number. Any other raises GraphError if it cannot hold it.
        """
        if isinstance(number, Size):
            return self.size_as_value(number, dtype)
        array = number_as(number, dtype)
        # Within its range, even bfloat16 rounds by less than a hundredth.
        if abs(array.item() - number) > abs(number) / 100:
            self._has_lost_a_number = True
        return self.function.module.literal(array)

    def size_as_value(self, size: int, dtype: DTypeLike) -> Value:
        """What `scalar` gives for a size that varies. It takes an op, so op sets override it."""
        raise GraphError(
            f"{self.opset.name} has no op that makes a value of the size {size};"
            " extend nodegen_ops, or add `size_as_value` to its `builder_methods`"
        )

    def save(self, target: str | Value, value: Value) -> SaveNode:
        """Write `value` to the placeholder `target`, and return the node that does so.

        If `target` is a name that no placeholder has yet, one is made with the type of `value`.
        """
        if not isinstance(value, Value):
            raise GraphError(f"Save: input 'input' expects a value, found {type(value).__name__}")
        if isinstance(target, str):
            known = self.function.module.placeholders.get(target)
            target = known.result if known else self.placeholder(target, *value.type)
        return self.create(SaveNode, (value, target))

    @contextmanager
    def predicated(self, predicate: Value | None) -> Iterator[None]:
        """A `with` block in which every node that this builder makes gets a predicate.

        Such a node may be skipped when no element of the bool value `predicate` is true. Its
        results are then unspecified.
        """
        if predicate is not None and not (isinstance(predicate, Value) and predicate.dtype in BOOL):
            raise GraphError(f"a predicate must be a bool value, found {predicate!r}")
        outer, self._predicate = self._predicate, predicate
        try:
            yield
        finally:
            self._predicate = outer

    def create(
        self,
        cls: type[N],
        inputs: Sequence[Any],
        members: dict[str, Any] = NO_MEMBERS,
        name: str | None = None,
    ) -> N:
        """Add a node of the class `cls` and return it.

        `inputs` has one entry for each input field: a value or a number, a list if the field is
        variadic, or None if it is absent. `members` must have every member.
        """
        try:
            for entry in inputs:
                if type(entry) is not Value:
                    inputs = self._as_values(cls, inputs)
                    break
            node = cls(inputs, members, name)
        except GraphError as error:
            if cls.default_name.replace("_", "") != cls.kind.lower() and cls.opset is not None:
                error.args = (f"{cls.default_name}() builds {error}",)
            raise
        node.predicate = self._predicate
        return self.function.add(node)

    def _as_values(self, cls: type[Node], inputs: Sequence[Any]) -> list[Any]:
        """The inputs, with a constant in place of each Python number."""
        flat, groups = fields.flatten(cls.kind, cls.input_fields, inputs)
        variables = [field.dtype for field in fields.spread(cls.input_fields, groups)]
        partners = {t: v.dtype for t, v in zip(variables, flat, strict=True) if type(v) is Value}
        for i, (variable, entry) in enumerate(zip(variables, flat, strict=True)):
            if type(entry) is Value:
                continue
            try:
                if not isinstance(entry, int | float | Size | np.integer | np.floating | np.bool_):
                    hint = "; wrap it in `constant`" if isinstance(entry, np.ndarray) else ""
                    raise GraphError(f"expected a value or a number, found {type(entry)}{hint}")
                if variable not in partners:
                    peers = [v for t, v in zip(variables, flat, strict=True) if t == variable]
                    partners[variable] = _natural_dtype(cls, variable, peers)
                number = entry.item() if isinstance(entry, np.generic) else entry
                flat[i] = self.scalar(number, partners[variable])
            except GraphError as error:
                label = fields.labels(cls.input_fields, groups)[i]
                raise GraphError(f"{cls.kind}: input {label!r}: {error}") from None
        return fields.grouped(cls.input_fields, flat, groups)


def _natural_dtype(cls: type[Node], variable: str, numbers: list[Any]) -> DType:
    """The element type for Python numbers whose type variable no other input binds."""
    if variable in DTYPES and variable not in cls.type_variables:
        return DTYPES[variable]
    names = ["float32", *DTYPES]
    if all(isinstance(number, int | Size | np.integer) for number in numbers):
        names.insert(0, "int64")
    if all(isinstance(number, bool | np.bool_) for number in numbers):
        names.insert(0, "bool")
    allowed = cls.type_variables.get(variable, ANY).names
    return next(DTYPES[name] for name in names if name in allowed)


class BaseIRBuilder:
    """The base of every generated IRBuilder, which appends instructions to one IR function."""

    _opset: ClassVar[OpSet | None] = None

    def __init_subclass__(cls, opset: OpSet | None = None) -> None:
        if opset is not None:
            cls._opset, opset.ir_builder = opset, cls

    def __init__(self, ir: IRFunction) -> None:
        self.ir = ir
        """The IR function that gets the instructions."""
        self.predicate: Buffer | None = None
        """A bool buffer that each new instruction gets as its predicate, or None."""
        if self._opset:
            ir.attach(self._opset)

    def create_weight(self, name: str, type: TensorType, payload: Array | None = None) -> WeightVar:
        """Add a constant that holds `payload` or, without one, a placeholder named `name`."""
        placeholder = name if payload is None else ""
        self.ir.weights.append(
            WeightVar(self.ir.buffer_names.legal(name), type, payload, placeholder)
        )
        return self.ir.weights[-1]

    def create_alloc_activation(
        self, name: str, type: TensorType, memory: str | None = None
    ) -> Activation:
        """Allocate an activation in the `memory` with that name, or in the host's arena."""
        if memory is not None:
            find_memory(self.ir, memory)
        buffer = Activation(self.ir.buffer_names.legal(name), type, memory)
        self.ir.insert(AllocActivationInst((buffer,)))
        return buffer

    def create_dealloc_activation(self, buffer: Buffer) -> None:
        """Free an activation. Each must be freed before the IR is verified."""
        self.ir.insert(DeallocActivationInst((buffer,)))

    def create_tensor_view(self, base: Buffer, type: TensorType, offset: int = 0) -> View:
        """Define a view of `base` that has `type` and starts `offset` bytes into it."""
        view = View(self.ir.buffer_names.legal(f"{base.name}.view"), type, base, offset)
        self.ir.insert(TensorViewInst((view, base))).verify()
        return view

    def create_copy(self, dest: Buffer, src: Buffer, *, name: str | None = None) -> CopyInst:
        """Append a copy from `src` to `dest`, which have the same type."""
        return self.create(CopyInst, (dest, src), {}, name)

    def scratch(self, nbytes: int, memory: str | None = None) -> Activation:
        """Allocate bytes for a scratch operand. `create` frees them after its instruction."""
        return self.create_alloc_activation("scratch", TensorType("uint8", (nbytes,)), memory)

    def create(
        self,
        cls: type[Inst],
        operands: Sequence[Any],
        members: dict[str, Any],
        name: str | None = None,
    ) -> Inst:
        """Append an instruction of the class `cls` and return it.

        `operands` has one entry for each operand field, and `members` must have every member.
        """
        inst = cls(operands, members, name)
        inst.predicate = self.predicate
        self.ir.insert(inst)
        for field in cls.operand_fields:
            if field.kind == "scratch":
                self.create_dealloc_activation(operands[field.index])
        return inst
