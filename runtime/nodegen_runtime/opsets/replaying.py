"""Checks instructions that no graph gave, by making each again from the node that it stands for."""

from collections.abc import Iterator
from typing import Any

from nodegen_runtime.errors import GraphError
from nodegen_runtime.fields import Field
from nodegen_runtime.graph.gradient import GradNode
from nodegen_runtime.graph.module import Module
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import PlaceholderNode
from nodegen_runtime.ir.function import IRFunction, placement_error
from nodegen_runtime.ir.instruction import Buffer, Instruction
from nodegen_runtime.members import members_key, types_key, with_placed_dims
from nodegen_runtime.opsets.irgen import IRGen
from nodegen_runtime.opsets.opset import Case, OpSet, opsets_of
from nodegen_runtime.sizes.guards import Recording
from nodegen_runtime.sizes.holders import agree


def verify_against_ops(ir: IRFunction) -> None:
    """Raise PlacementError for an instruction whose op would refuse its operands or its members.

    Kernels trust what their op has checked. If sizes vary, the guards that this rests on go to the
    Recording around the call.
    """
    cases = {
        case.instruction: (case, opset)
        for opset in opsets_of(ir)
        for case in opset.cases
        if case.instruction is not None
    }
    seen: set[object] = set()
    with Recording() as recording:
        for inst in ir.body:
            members = members_key(inst.members.values())
            key = type(inst), types_key(inst.operands), inst.operand_groups, members
            if type(inst) in cases and key not in seen:
                seen.add(key)
                try:
                    _replay(inst, *cases[type(inst)])
                except GraphError as problem:
                    raise placement_error(inst, str(problem)) from None
    recording.pass_on()


def _replay(inst: Instruction, case: Case, opset: OpSet) -> None:
    node = _node_of(inst, case)
    if node is None:
        return
    function = Module().create_function("replay")
    function.attach(opset)
    irgen = IRGen(function, {})
    twin: Any = case.emit(irgen, irgen.builder(opset.name), node)
    for field in inst.operand_fields:
        found, expected = _buffers(field.read(inst)), _buffers(field.read(twin))
        if field.kind == "scratch":
            fits = found[0].nbytes >= expected[0].nbytes
        else:
            fits = agree([each.type for each in found], [each.type for each in expected])
        if not fits and (found or not field.optional):
            wanted, given = (", ".join(str(b.type) for b in each) for each in (expected, found))
            raise GraphError(f"{inst.kind}: {field.name} must be {wanted or 'none'}, found {given}")


def _buffers(entry: Any) -> list[Buffer]:
    return [] if entry is None else [entry] if isinstance(entry, Buffer) else list(entry)


def _node_of(inst: Instruction, case: Case) -> Node | None:
    """The node that an instruction carries out, or None if the instruction does not tell all of it.

    Such an instruction has only the checks of its own entry.
    """
    cls = case.node.forward_class if issubclass(case.node, GradNode) else case.node
    inputs = [next(_stand_ins(inst, case, field), None) for field in cls.input_fields]
    given = zip(cls.input_fields, inputs, strict=True)
    if len(inst.members) < len(cls.member_fields) or any(
        entry is None and not field.optional for field, entry in given
    ):
        return None
    node = cls(inputs, with_placed_dims(inst, inst.members, [each.type for each in inst.outputs]))
    if not issubclass(case.node, GradNode):
        return node
    gradient = case.node.of(node, node.results)
    return gradient.clone([_placeholder(value) for value in gradient.inputs])


def _stand_ins(inst: Instruction, case: Case, field: Field[Any]) -> Iterator[Any]:
    """An input as placeholders, with the types of its operand or else of its gradient's."""
    gradients = [each.name for each in case.node.result_fields if each.gradient_of == field.name]
    operands = {each.name: each.read(inst) for each in inst.operand_fields}
    for name in (field.name, *gradients):
        entry = operands.get(case.operands.get(name, name))
        if entry is not None:
            yield _placeholder(entry) if isinstance(entry, Buffer) else [*map(_placeholder, entry)]


def _placeholder(like: Buffer | Value) -> Value:
    return PlaceholderNode(like.name, like.type).result
