"""IR passes that drop dead work and tighten lifetimes."""

from nodegen_runtime.ir.alias import is_whole, lives, root_of
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Buffer, Instruction, View
from nodegen_runtime.ir.memory import DeallocActivationInst, TensorViewInst, is_transfer
from nodegen_runtime.members import new_dims


def remove_dead_stores(ir: IRFunction) -> None:
    """Drop no-ops, instructions whose outputs are never read, and such optional outputs.

    An instruction with side effects always stays.
    """
    live: set[Buffer] = set(ir.weights)
    for inst in reversed(ir.body):
        needed = inst.has_side_effects or is_transfer(inst) or bool(new_dims(inst))
        read, overwritten, unread = [], [], []
        for spec, buffer in zip(inst.operand_specs, inst.operands, strict=True):
            root = root_of(buffer)
            if spec.reads:
                read.append(root)
            elif root is buffer or is_whole(buffer):
                overwritten.append(root)
            if spec.writes and root in live:
                needed = True
            elif spec.optional and spec.kind == "out" and not spec.variadic:
                unread.append(spec)
        if not needed or inst._is_idle:
            ir.erase(inst)
            continue
        for spec in unread:
            inst.drop_operand(spec)
        if inst.predicate is None:
            live.difference_update(overwritten)
        else:
            live.add(root_of(inst.predicate))
        live.update(read)


def place_declarations(ir: IRFunction) -> None:
    """Define each buffer just before its first use and free it just after its last.

    Unused buffers go, and views that have no definition yet get one.
    """
    starts: dict[Buffer, Instruction] = {}
    ends: dict[Buffer, Instruction] = {}
    body = []
    for inst in ir:
        if not inst.is_declaration:
            body.append(inst)
        else:
            (ends if type(inst) is DeallocActivationInst else starts)[inst.operands[0]] = inst
    defined: set[Buffer] = set(ir.weights)
    for inst in body:
        for buffer in inst.buffers:
            missing = []
            while buffer not in defined:
                defined.add(buffer)
                missing.append(buffer)
                if type(buffer) is View:
                    buffer = buffer.base
            for buffer in reversed(missing):
                if buffer in starts:
                    ir.move(starts.pop(buffer), inst)
                elif isinstance(buffer, View):
                    ir.insert(TensorViewInst((buffer, buffer.base)), inst)
    for root, life in lives(body).items():
        if root in ends:
            ir.move(ends.pop(root), body[life.last].next)
    for unused in (*starts.values(), *ends.values()):
        ir.remove(unused)
    ir.weights = [weight for weight in ir.weights if weight.uses or not weight.is_constant]
    ir.storage = {n: w for n, w in ir.storage.items() if w.uses or not w.is_constant}
