"""Turns a scheduled graph into instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias, overload

from nodegen_runtime.errors import CompileError
from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, NodeSet, Value
from nodegen_runtime.graph.storage import SaveNode, StorageNode
from nodegen_runtime.ir.alias import lives
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction
from nodegen_runtime.ir.memory import AllocActivationInst, DeallocActivationInst
from nodegen_runtime.operation import Origin, origin_of
from nodegen_runtime.opsets.builders import BaseIRBuilder
from nodegen_runtime.opsets.opset import Case, OpSet, opsets_of

Cases: TypeAlias = Mapping[type[Node], tuple[Case, OpSet]]


def cases_for(opsets: Iterable[NodeSet], backend: str | None) -> Cases:
    """For each node class, the IRGen case that a backend uses and the op set that has it.

    A case that names the backend goes before a general one. With None, only general ones count.
    """
    return _cases_for(tuple(opset for opset in opsets if isinstance(opset, OpSet)), backend)


@lru_cache(maxsize=64)
def _cases_for(opsets: tuple[OpSet, ...], backend: str | None) -> Cases:
    found = [(case, opset) for opset in opsets for case in opset.cases]
    general = {case.node: (case, opset) for case, opset in found if case.backend is None}
    return general | {case.node: (case, opset) for case, opset in found if case.backend == backend}


def case_of(node: Node, cases: Cases) -> tuple[Case, OpSet] | None:
    """The IRGen case that takes a node, with its op set, or None if there is none.

    `cases` comes from `cases_for`. If a backend's own case refuses the node, the general one may
    take it.
    """
    found = cases.get(type(node))
    if found is not None and found[0].backend is not None and _refusal(found[0], node):
        found = cases_for([node.opset] if node.opset else [], None).get(type(node))
    return None if found is None or _refusal(found[0], node) else found


def _refusal(case: Case, node: Node) -> str | None:
    return case.refusal(node) if case.refusal else None


def compute_formulas(function: Function, backend: str) -> dict[type[Node], Callable[..., Any]]:
    """The `Instruction.formula` of each node class with a `compute` in the function's op sets.

    It leaves out the ops for which the backend with that name has its own kernel or IRGen case.
    """
    opsets = opsets_of(function)
    own = {
        each.instruction for opset in opsets for each in opset.kernels if each.backend == backend
    }
    formulas = {}
    for cls, (case, opset) in cases_for(opsets, backend).items():
        instruction = opset.instructions.get(cls.kind)
        if instruction and instruction.formula and case.backend is None and instruction not in own:
            formulas[cls] = instruction.formula
    return formulas


class IRGen:
    """The translation of one graph into IR. IRGen cases and `Backend.generate` are given it."""

    def __init__(self, function: Function, cases: Cases, backend: Any = None) -> None:
        self.ir = IRFunction(function.name, function)
        """The IR function that is being built."""
        self.backend = backend
        """The backend that is compiling, for its settings. It is None in constant folding."""
        self.instructions: dict[Node, Instruction] = {}
        """If an IRGen case returns an instruction, it is recorded here under its node."""
        self._cases = cases
        self._buffers = self.ir.value_buffers
        self._transferred: dict[tuple[Buffer, str | None], Buffer] = {}
        self._is_in_segment = False
        """Whether an accelerator's last work came from an IRGen case, and so may hold values."""
        self._builders: dict[str, Any] = {
            opset.name: opset.ir_builder(self.ir) for opset in opsets_of(function)
        }
        self._core = BaseIRBuilder(self.ir)

    def builder(self, opset: str) -> Any:
        """The IRBuilder of the op set with that package name."""
        return self._builders[opset]

    @overload
    def buffer(self, value: Value, memory: str | None = None) -> Buffer: ...
    @overload
    def buffer(self, value: Value | None, memory: str | None = None) -> Buffer | None: ...
    def buffer(self, value: Value | None, memory: str | None = None) -> Buffer | None:
        """The buffer to read a value from, or None for an absent value.

        For a placeholder, it holds the value from before the run. A value that does not lie in
        `memory` is copied there, once. The default is the host's memory.
        """
        if value is None:
            return None
        found = self._home(value)
        if found.memory == memory:
            return found
        if (found, memory) not in self._transferred:
            name = f"{value.name}.{memory or 'host'}"
            copy = self._core.create_alloc_activation(name, value.type, memory)
            self._core.create_copy(copy, found).set_predicate(None)
            self._transferred[found, memory] = copy
        return self._transferred[found, memory]

    def _home(self, value: Value) -> Buffer:
        found = self._buffers.get(value)
        return self.target(value) if found is None else found

    def target(self, value: Value) -> Buffer:
        """The weight behind a placeholder, for a node that overwrites it."""
        if not isinstance(value.node, StorageNode):
            raise CompileError(f"the IRGen case of {value.node.kind} gave {value!r} no buffer")
        return self.ir.weight_for(value.node)

    def register(self, value: Value, buffer: Buffer) -> None:
        """Say that `buffer`, which must have the same type, holds the result `value`."""
        if buffer.type != value.type:
            raise CompileError(f"{buffer!r} cannot hold {value!r}")
        self._buffers[value] = buffer

    @overload
    def allocate(self, value: Value, memory: str | None = None) -> Buffer: ...
    @overload
    def allocate(self, value: Value | None, memory: str | None = None) -> Buffer | None: ...
    def allocate(self, value: Value | None, memory: str | None = None) -> Buffer | None:
        """Allocate an activation in `memory` and register it as holding the result `value`.

        The default is the host's memory. An absent value gives None.
        """
        if value is None:
            return None
        self._buffers[value] = self._core.create_alloc_activation(value.name, value.type, memory)
        return self._buffers[value]

    def updated(self, result: Value, source: Value, memory: str | None = None) -> Buffer:
        """Like `allocate` for `result`, but the activation starts as a copy of `source`."""
        buffer = self.allocate(result, memory)
        self._core.create_copy(buffer, self._home(source))
        return buffer

    def forward(self, node: GradNode, kind: str) -> Any:
        """The instruction of that `kind` for the node that `node` is the gradient of.

        It is emitted again if passes have removed or changed the forward node.
        """
        twin = node.forward_node()
        original = node.inputs[len(twin.inputs)].node
        inst = self.instructions.get(original)
        if inst is not None and inst.kind == kind and original.is_equal(twin):
            return inst
        case, opset = cases_for([twin.opset] if twin.opset else [], None)[type(twin)]
        return case.emit(self, self._builders[opset.name], twin)

    def run(self, order: list[Node], first_chance: Callable[[IRGen, Node], bool]) -> IRFunction:
        """Translate the nodes in `order`, and return the IR.

        `first_chance(irgen, node)` returns True for a node that it has translated itself.
        """
        predicate: Buffer | None = None
        position = {node: index for index, node in enumerate(order)}
        for node in order:
            self.ir.current_origin = origin_of(node)
            if node.has_side_effects:
                self._preserve(node, position)
            if node.predicate is not None or predicate is not None:
                predicate = self.buffer(node.predicate)
                for builder in (self._core, *self._builders.values()):
                    builder.predicate = predicate
            before = self.ir._last
            if not first_chance(self, node):
                self._emit(node, self._cases)
            if node.has_side_effects:
                self._check_effect(node, before)
        self._free_the_rest()
        self.ir.current_origin = None
        return self.ir

    def _check_effect(self, node: Node, before: Instruction | None) -> None:
        """Refuse instructions, from the one after `before` on, that would be dropped as dead."""
        emitted, inst = [], self.ir._last
        while inst is not None and inst is not before:
            emitted += [] if inst.is_declaration else [inst]
            inst = inst.previous
        is_kept = node.overwritten or any(value.uses for value in node.results)
        if emitted and not is_kept and not any(each.has_side_effects for each in emitted):
            raise CompileError(
                f"{node} has side effects, but its IRGen case gives no instruction that has any;"
                f" give {emitted[0].kind} `side_effects: true`"
            )

    def _free_the_rest(self) -> None:
        """What the cases have not freed lives to the end, but in a device only to its last use."""
        live: dict[Buffer, Origin | None] = {}
        for inst in self.ir:
            if type(inst) is AllocActivationInst:
                live[inst.operands[0]] = inst._origin
            elif inst.is_declaration and type(inst.operands[0]) is Activation:
                live.pop(inst.operands[0], None)
        instructions = self.ir.instructions if any(buffer.memory for buffer in live) else []
        used = lives(instructions)
        for buffer, origin in live.items():
            self.ir.current_origin = origin
            following = instructions[used[buffer].last].next if buffer.memory else None
            self.ir.insert(DeallocActivationInst((buffer,)), following)

    def _preserve(self, node: Node, position: dict[Node, int]) -> None:
        """Before the first write to a placeholder, copy it if it still has readers."""
        for value in node.overwritten:
            if value in self._buffers:
                continue
            weight = self._buffers[value] = self.target(value)
            if any(
                position.get(user, -1) >= position[node]
                and len(places) > user.overwritten.count(value)
                for user, places in value.uses.items()
            ):
                old = self._core.create_alloc_activation(f"{value.name}.old", value.type)
                self._core.create_copy(old, weight).set_predicate(None)
                self._buffers[value] = old

    def emit(self, node: Node, backend: str) -> None:
        """Emit a node's instructions by the case that the specs give the backend with that name."""
        self._emit(node, cases_for(self.ir.opsets.values(), backend))

    def _emit(self, node: Node, cases: Cases) -> None:
        found = case_of(node, cases)
        if found is not None:
            case, opset = found
            inst = case.emit(self, self._builders[opset.name], node)
        elif isinstance(node, SaveNode):
            dest, src = self.target(node.output), self.buffer(node.input)
            inst = self._core.create_copy(dest, src, name=node.name)
        elif type(node) in cases:
            raise CompileError(f"{node} needs {_refusal(cases[type(node)][0], node)}")
        else:
            raise CompileError(
                f"no IRGen case for {node}\nGive {node.kind} a `compute`, `lower`, `kernel` or"
                " `irgen` or an instruction with `auto_irgen`, or use a backend that handles it."
            )
        if isinstance(inst, Instruction):
            self.instructions[node] = inst
