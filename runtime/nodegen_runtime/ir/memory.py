"""Memories, and the instructions that the core knows: alloc, dealloc, view and copy."""

from collections.abc import Sequence
from functools import partial
from operator import setitem
from typing import NamedTuple

from nodegen_runtime.graph.signature import require
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction, Operand, Step, View
from nodegen_runtime.tensor import Array


class Memory(NamedTuple):
    """A memory of a device, as a spec's `memories` declares it."""

    name: str
    """The name that operands and `create_alloc_activation` use."""
    nbytes: int
    """Its size in bytes."""
    alignment: int
    """Each activation in it starts at a multiple of this many bytes."""


class AllocActivationInst(Instruction):
    """Starts the life of the activation `buffer`."""

    __slots__ = ()
    is_declaration = True
    buffer = Operand[Activation]("out")

    def __repr__(self) -> str:
        where = f" in {self.buffer.memory}" if self.buffer.memory else ""
        return f"%{self.buffer.name} = allocactivation {self.buffer.type}{where}"


class DeallocActivationInst(Instruction):
    """Ends the life of the activation `buffer`, and of its views."""

    __slots__ = ()
    is_declaration = True
    buffer = Operand[Activation]("out")

    def __repr__(self) -> str:
        return f"deallocactivation %{self.buffer.name}"


class TensorViewInst(Instruction):
    """Defines the view `buffer`, which is a part of `base`."""

    __slots__ = ()
    is_declaration = True
    buffer = Operand[View]("out")
    base = Operand[Buffer]("in")

    def check(self) -> None:
        """Raise GraphError unless the view is aligned and lies inside its base."""
        view = self.buffer
        require(view.base is self.base, "the operand to be the view's base")
        require(0 <= view.offset <= view.base.nbytes - view.nbytes, "a range inside its base")
        require(view.offset % view.dtype.itemsize == 0, "an offset aligned to the element type")

    def __repr__(self) -> str:
        view = self.buffer
        return f"%{view.name} = tensorview %{view.base.name} + {view.offset} : {view.type}"


class CopyInst(Instruction):
    """Copies `src` to `dest`. They have the same type, and may lie in different memories."""

    __slots__ = ()
    default_name = "copy"
    is_data_parallel = True
    in_place = {"dest": ("src",)}
    dest = Operand[Buffer]("out")
    src = Operand[Buffer]("in")

    def check(self) -> None:
        """Raise GraphError unless the two operands have the same type."""
        require(self.operands[0].type == self.operands[1].type, "dest and src of one type")

    def bind(self, arrays: Sequence[Array]) -> Step:
        """A call that copies the second array to the first."""
        return partial(setitem, arrays[0], ..., arrays[1])


def is_transfer(inst: Instruction) -> bool:
    """Whether it is a copy from one memory to another, which no pass removes."""
    return type(inst) is CopyInst and inst.operands[0].memory != inst.operands[1].memory


def uses_device_memory(inst: Instruction) -> bool:
    """Whether any operand of an instruction lies in a memory of a device."""
    return any(buffer.memory for buffer in inst.operands)
