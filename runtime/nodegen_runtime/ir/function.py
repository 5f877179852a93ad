"""An IR function, which has weights and a linked list of instructions, and its verifier."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from nodegen_runtime.errors import GraphError, choices
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import NodeSet, Value
from nodegen_runtime.graph.storage import ConstantNode, StorageNode
from nodegen_runtime.ir.alias import byte_range, identical, is_whole, resolve, root_of
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction, View, WeightVar
from nodegen_runtime.ir.memory import CopyInst, DeallocActivationInst, Memory
from nodegen_runtime.names import Names
from nodegen_runtime.operation import Origin
from nodegen_runtime.sizes.guards import Guard, Recording
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.size import Dim
from nodegen_runtime.tensor import TensorType
from nodegen_runtime.toolkit_calls import Drawable

Inst = TypeVar("Inst", bound=Instruction)


class Interface(NamedTuple):
    """The placeholders of a program, each table from names to types."""

    inputs: Mapping[str, TensorType]
    """Those that it reads."""
    outputs: Mapping[str, TensorType]
    """Those that it writes."""
    accepted: Mapping[str, TensorType]
    """Those that a run may be fed, whether it reads them or not."""


class IRFunction(Drawable):
    """A straight line of instructions over buffers. Fill it with an IRBuilder.

    Iterating gives the instructions, and the loop may remove the current one. `str` gives the text
    form.
    """

    def __init__(self, name: str, graph: Function | None = None) -> None:
        self.name = name
        """The function's name."""
        self.graph = graph
        """The function that the IR was generated from, or None."""
        self.opsets: dict[str, NodeSet] = {} if graph is None else dict(graph.opsets)
        """The attached op sets by package name, each after those that it extends."""
        self.interface: Interface | None = None
        """The placeholders that it reads and writes. If None, they are worked out from the
        instructions."""
        self.guards: dict[Guard, None] = {} if graph is None else dict(graph.guards)
        """The conditions that the sizes of a run must meet, as the keys of a dict."""
        self.current_origin: Origin | None = None
        """The origin of new instructions. If None, each takes that of the one after it."""
        self.weights: list[WeightVar] = []
        """The buffers of the constants and placeholders."""
        self.storage: dict[StorageNode, WeightVar] = {}
        """The weight that each constant or placeholder of the graph has become."""
        self.value_buffers: dict[Value, Buffer] = {}
        """Where IRGen put each result of the graph. Later passes may move it."""
        self.buffer_names = Names()
        self._instruction_names = Names()
        self._first: Instruction | None = None
        self._last: Instruction | None = None

    def __repr__(self) -> str:
        return f"<IR function {self.name!r} of {len(self.body)} instructions>"

    def __iter__(self) -> Iterator[Instruction]:
        inst = self._first
        while inst is not None:
            following = inst.next
            yield inst
            inst = following

    def attach(self, opset: NodeSet) -> None:
        """Make an op set's kernels and backends available to `compile`."""
        for each in opset.lineage:
            self.opsets.setdefault(each.name, each)

    @property
    def instructions(self) -> list[Instruction]:
        """A new list of all instructions, in order."""
        return list(self)

    @property
    def body(self) -> list[Instruction]:
        """The instructions that do work: all but allocs, deallocs and views."""
        return [inst for inst in self if not inst.is_declaration]

    @property
    def constants(self) -> list[WeightVar]:
        """The weights that hold constants."""
        return [weight for weight in self.weights if weight.is_constant]

    @property
    def placeholders(self) -> list[WeightVar]:
        """The weights that stand for placeholders."""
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
        """Attach a detached instruction in front of `before`, or at the end, and return it."""
        if inst.parent is not None or (before is not None and before.parent is not self):
            raise GraphError(f"cannot insert {inst}: it is attached, or its place is not")
        if not inst.is_declaration:
            inst.name = self._instruction_names.legal(inst.name)
        for buffer in inst.buffers:
            buffer.uses[inst] = None
        if inst._origin is None:
            inst._origin = self.current_origin or (None if before is None else before._origin)
        inst.parent = self
        self._link(inst, before)
        return inst

    def move(self, inst: Instruction, before: Instruction | None = None) -> None:
        """Move one of the instructions in front of `before`, or to the end."""
        if before is not None and before.parent is not self:
            raise GraphError(f"{before} is not in {self.name!r}")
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
        """Erase all instructions and weights."""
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
        """The position of each instruction, counted from 0."""
        return {inst: number for number, inst in enumerate(self)}

    def verify(self) -> None:
        """Raise GraphError unless instructions, lifetimes, aliasing and use lists are valid."""
        with Recording() as recording:
            verify_function(self.weights, self)
        recording.pass_on()

    def clone(self, name: str, mapping: dict[Buffer, Buffer] | None = None) -> IRFunction:
        """A copy with a new name and buffers of its own.

        If you pass a dict as `mapping`, it is filled with the copy of each buffer.
        """
        mapping = {} if mapping is None else mapping
        copy = IRFunction(name, self.graph)
        copy.opsets, copy.interface = dict(self.opsets), self.interface
        copy.guards = dict(self.guards)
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
                mapping[old] = Activation(fresh(old.name), old.type, old.memory)
            copy.insert(inst.clone(mapping))
        return copy


def find_memory(ir: IRFunction, name: str) -> Memory:
    """The memory that one of the IR's op sets declares."""
    declared = (memory for opset in ir.opsets.values() for memory in opset.memories)
    memories: dict[str, Memory] = {memory.name: memory for memory in declared}
    if name not in memories:
        raise GraphError(f"no memory is named {name!r}; {choices(name, memories)}")
    return memories[name]


def dims_of_instruction(inst: Instruction) -> dict[str, Dim]:
    """The Dims in an instruction's members and in its operands' shapes and offsets, by name."""
    places = [(buffer.shape, resolve(buffer)[1]) for buffer in inst.operands]
    return dims_in([*places, *inst.members.values()])


def ir_dims(ir: IRFunction) -> dict[str, Dim]:
    """All the Dims of an IR function by name, sorted by name."""
    dims = dims_in([*(each.shape for each in ir.weights), *(guard.size for guard in ir.guards)])
    for inst in ir:
        dims |= dims_of_instruction(inst)
    return dict(sorted(dims.items()))


def interface_of(ir: IRFunction) -> Interface:
    """The placeholders that an IR function reads, writes and accepts.

    If its `interface` is None, an input is a placeholder that is read before all of it is written.
    """
    if ir.interface is not None:
        return ir.interface
    weights = ir.placeholders
    read: set[Buffer] = set()
    written: set[Buffer] = set()
    filled: set[Buffer] = set()
    for inst in ir.body:
        sources = inst.inputs if inst.predicate is None else [*inst.inputs, inst.predicate]
        read.update(root for root in map(root_of, sources) if root not in filled)
        written.update(map(root_of, inst.outputs))
        filled.update(root_of(buffer) for buffer in inst.outputs if is_whole(buffer))
    return Interface(
        inputs={weight.placeholder: weight.type for weight in weights if weight in read},
        outputs={weight.placeholder: weight.type for weight in weights if weight in written},
        accepted={weight.placeholder: weight.type for weight in weights},
    )


class PlacementError(GraphError):
    """An instruction uses a buffer wrongly for its place in the IR.

    For example, the buffer is not live there, lies in the wrong memory, or overlaps an output.
    """

    instruction: Instruction
    """The instruction at fault."""


def placement_error(inst: Instruction, problem: str) -> GraphError:
    error = PlacementError(f"{problem}\n{inst.in_context()}")
    error.instruction = inst
    return error


def _misplaced(what: str, buffer: Buffer, allowed: Iterable[str | None]) -> str:
    *wanted, found = (memory or "host memory" for memory in (*allowed, buffer.memory))
    return f"{what} must be in {' or '.join(wanted)}, but %{buffer.name} is in {found}"


def verify_function(weights: Iterable[WeightVar], instructions: Iterable[Instruction]) -> None:
    """Raise GraphError unless each instruction is valid, and each buffer live where it is used."""
    live: set[Buffer] = set(weights)
    for inst in instructions:
        inst.verify()
        if not inst.is_declaration:
            _verify_operands(inst, live)
            continue
        buffer = inst.operands[0]
        if type(inst) is DeallocActivationInst:
            if buffer not in live or not isinstance(buffer, Activation):
                raise placement_error(inst, f"%{buffer.name} is not allocated")
            live.remove(buffer)
        elif buffer in live:
            raise placement_error(inst, f"%{buffer.name} is defined twice")
        elif isinstance(buffer, View) and not (buffer.base in live and root_of(buffer) in live):
            raise placement_error(inst, f"%{buffer.base.name} is not live")
        else:
            live.add(buffer)
    if leaked := sorted(buffer.name for buffer in live if isinstance(buffer, Activation)):
        raise GraphError(f"%{leaked[0]} is never deallocated")


def _verify_operands(inst: Instruction, live: set[Buffer]) -> None:
    roots: list[Buffer] = []
    for buffer in inst.buffers:
        roots.append(root_of(buffer))
        if buffer not in live or roots[-1] not in live:
            raise placement_error(inst, f"%{buffer.name} is not live")
    if inst.predicate is not None and inst.predicate.memory is not None:
        raise placement_error(inst, _misplaced("the predicate", inst.predicate, [None]))
    for spec, buffer, root in zip(inst.operand_specs, inst.operands, roots, strict=False):
        if buffer.memory not in spec.memories and type(inst) is not CopyInst:
            what = f"the operand {spec.name!r} of {inst.kind}"
            raise placement_error(inst, _misplaced(what, buffer, spec.memories))
        if spec.writes and isinstance(root, WeightVar) and root.is_constant:
            raise placement_error(inst, f"%{root.name} is constant")
    if len(set(roots)) < len(roots):
        _verify_no_overlap(inst, roots)


def _verify_no_overlap(inst: Instruction, roots: list[Buffer]) -> None:
    """An output may share bytes with another operand only where it is computed in place."""
    operands = inst.operands
    sharing: dict[Buffer, list[int]] = {}
    for index in range(len(operands)):
        sharing.setdefault(roots[index], []).append(index)
    for index, spec in enumerate(inst.operand_specs):
        written = operands[index]
        for other in sharing[roots[index]] if spec.writes else ():
            if other == index:
                continue
            reused = identical(written, operands[other]) and inst.is_in_place(index, other)
            if not reused and byte_range(written).overlaps(byte_range(operands[other])):
                raise placement_error(inst, f"%{written.name} overlaps %{operands[other].name}")
