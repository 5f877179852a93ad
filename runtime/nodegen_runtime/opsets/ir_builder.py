"""The part of every IRBuilder that no spec generates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from nodegen_runtime.ir.function import IRFunction, find_memory
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction, View, WeightVar
from nodegen_runtime.ir.memory import (
    AllocActivationInst,
    CopyInst,
    DeallocActivationInst,
    TensorViewInst,
)
from nodegen_runtime.opsets.opset import OpSet
from nodegen_runtime.tensor import Array, TensorType

Inst = TypeVar("Inst", bound=Instruction)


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
