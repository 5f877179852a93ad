"""Checks an IR function as a whole."""

from collections.abc import Iterable

from nodegen_runtime.errors import GraphError
from nodegen_runtime.ir.alias import byte_range, identical, root_of
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction, View, WeightVar
from nodegen_runtime.ir.memory import CopyInst, DeallocActivationInst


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
