"""An IR function: weights, and a doubly linked list of instructions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

from nodegen_runtime.errors import GraphError
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.storage import ConstantNode, StorageNode
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction, View, WeightVar
from nodegen_runtime.ir.verifier import verify_function
from nodegen_runtime.names import Names

Inst = TypeVar("Inst", bound=Instruction)


class IRFunction:
    """A straight line of instructions. Iterating it tolerates removing the current one."""

    def __init__(self, name: str, graph: Function | None = None) -> None:
        self.name = name
        self.graph = graph
        self.weights: list[WeightVar] = []
        self.storage: dict[StorageNode, WeightVar] = {}
        self.buffer_names = Names()
        self._instruction_names = Names()
        self._first: Instruction | None = None
        self._last: Instruction | None = None

    def __iter__(self) -> Iterator[Instruction]:
        inst = self._first
        while inst is not None:
            following = inst.next
            yield inst
            inst = following

    @property
    def instructions(self) -> list[Instruction]:
        return list(self)

    @property
    def body(self) -> list[Instruction]:
        """The instructions that do work: all but allocs, deallocs and views."""
        return [inst for inst in self if not inst.is_declaration]

    @property
    def constants(self) -> list[WeightVar]:
        return [weight for weight in self.weights if weight.is_constant]

    @property
    def placeholders(self) -> list[WeightVar]:
        return [weight for weight in self.weights if not weight.is_constant]

    def weight_for(self, node: StorageNode) -> WeightVar:
        """The weight of a constant or placeholder, made on first use."""
        weight = self.storage.get(node)
        if weight is None:
            name = self.buffer_names.legal(node.name)
            if isinstance(node, ConstantNode):
                weight = WeightVar(name, node.type, payload=node.payload)
            else:
                weight = WeightVar(name, node.type, placeholder=node.name)
            self.storage[node] = weight
            self.weights.append(weight)
        return weight

    def insert(self, inst: Inst, before: Instruction | None = None) -> Inst:
        """Attach an instruction in front of another, or at the end."""
        if inst.parent is not None or (before is not None and before.parent is not self):
            raise GraphError(f"cannot insert {inst}: it is attached, or its place is not")
        if not inst.is_declaration:
            inst.name = self._instruction_names.legal(inst.name)
        for buffer in inst.buffers:
            buffer.uses[inst] = None
        inst.parent = self
        self._link(inst, before)
        return inst

    def move(self, inst: Instruction, before: Instruction | None = None) -> None:
        if inst is not before:
            self._unlink(inst)
            self._link(inst, before)

    def remove(self, inst: Instruction) -> None:
        """Detach an instruction. It can be inserted again."""
        self._unlink(inst)
        inst.parent = inst.previous = inst.next = None
        for buffer in inst.buffers:
            buffer.uses.pop(inst, None)

    def erase(self, inst: Instruction) -> None:
        """Detach an instruction for good, letting go of its operands."""
        self.remove(inst)
        inst.operands, inst.operand_groups = [], (0,) * len(inst.operand_fields)
        inst.predicate = None

    def clear(self) -> None:
        for inst in self:
            self.erase(inst)
        self.weights, self.storage = [], {}
        self.buffer_names, self._instruction_names = Names(), Names()

    def _link(self, inst: Instruction, before: Instruction | None) -> None:
        after = self._last if before is None else before.previous
        inst.previous, inst.next = after, before
        if after is None:
            self._first = inst
        else:
            after.next = inst
        if before is None:
            self._last = inst
        else:
            before.previous = inst

    def _unlink(self, inst: Instruction) -> None:
        if inst.parent is not self:
            raise GraphError(f"{inst} is not in {self.name!r}")
        after, before = inst.previous, inst.next
        if after is None:
            self._first = before
        else:
            after.next = before
        if before is None:
            self._last = after
        else:
            before.previous = after

    def numbering(self) -> dict[Instruction, int]:
        return {inst: number for number, inst in enumerate(self)}

    def verify(self) -> None:
        """Raise GraphError unless instructions, lifetimes, aliasing and use lists are valid."""
        verify_function(self.weights, self)

    def clone(self, name: str, mapping: dict[Buffer, Buffer] | None = None) -> IRFunction:
        """A copy. `mapping` is filled with the copy of each buffer."""
        mapping = {} if mapping is None else mapping
        copy = IRFunction(name, self.graph)
        fresh = copy.buffer_names.legal
        twins = {
            w: WeightVar(fresh(w.name), w.type, w.payload, w.placeholder) for w in self.weights
        }
        copy.weights = list(twins.values())
        copy.storage = {node: twins[weight] for node, weight in self.storage.items()}
        mapping.update(twins.items())
        for inst in self:
            old = inst.operands[0] if inst.is_declaration else None
            if isinstance(old, View):
                mapping[old] = View(fresh(old.name), old.type, mapping[old.base], old.offset)
            elif old is not None and old not in mapping:
                mapping[old] = Activation(fresh(old.name), old.type)
            copy.insert(inst.clone(mapping))
        return copy

    def to_dot(self) -> str:
        from nodegen_runtime.pictures.ir import ir_diagram

        return ir_diagram(self).to_dot()

    def to_svg(self) -> str:
        from nodegen_runtime.pictures.ir import ir_diagram

        return ir_diagram(self).to_svg()

    def __str__(self) -> str:
        lines = ["declare {"]
        for weight in self.weights:
            mutability = "const" if weight.is_constant else "mutable"
            lines.append(f"  %{weight.name} = weightvar {weight.type} {mutability}")
        lines += ["}", "program {", *(f"  {n} {inst}" for n, inst in enumerate(self)), "}"]
        return "\n".join(lines)
