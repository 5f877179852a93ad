"""The memory passes over the IR: dead stores, copy elimination, in-place execution and lifetimes.

Each leaves the views that it makes for `place_declarations` to define. They compare sizes with
`same`, since sizes that happen to be equal at the examples are no reason to share memory.
"""

from itertools import pairwise

from nodegen_runtime.ir.alias import Life, identical, is_whole, lives, resolve, root_of
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Activation, Buffer, Instruction, View
from nodegen_runtime.ir.memory import (
    CopyInst,
    DeallocActivationInst,
    TensorViewInst,
    is_transfer,
    uses_device_memory,
)
from nodegen_runtime.members import new_dims
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import TensorType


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
    last_uses: dict[Buffer, Instruction] = {}
    for inst in body:
        for buffer in inst.buffers:
            last_uses[root_of(buffer) if type(buffer) is View else buffer] = inst
            if buffer in defined:
                continue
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
    for root, last in last_uses.items():
        if root in ends:
            ir.move(ends.pop(root), last.next)
    for unused in (*starts.values(), *ends.values()):
        ir.remove(unused)
    ir.weights = [weight for weight in ir.weights if weight.uses or not weight.is_constant]
    ir.storage = {n: w for n, w in ir.storage.items() if w.uses or not w.is_constant}


class _Merges:
    """Activations that have moved into other buffers. `apply` rewrites the operands."""

    def __init__(self, ir: IRFunction, body: list[Instruction]) -> None:
        self.ir, self.body = ir, body
        self.lives = lives(body)
        self._homes: dict[Buffer, tuple[Buffer, int]] = {}

    def locate(self, buffer: Buffer) -> tuple[Buffer, int]:
        """The root and offset that a buffer has after the merges so far."""
        root, offset = resolve(buffer) if type(buffer) is View else (buffer, 0)
        home = self._homes.get(root)
        if home is None:
            return root, offset
        if home[0] not in self._homes:
            return home[0], offset + home[1]
        path = []
        while root in self._homes:
            path.append((root, offset))
            root, step = self._homes[root]
            offset += step
        for visited, before in path:
            self._homes[visited] = (root, offset - before)
        return root, offset

    def movable(self, buffer: Buffer) -> Buffer | None:
        """The activation that a buffer is all of, if there is one."""
        root = self.locate(buffer)[0]
        return root if type(root) is Activation and same(root.nbytes, buffer.nbytes) else None

    def merge(self, activation: Buffer, into: Buffer) -> None:
        """Move an activation into the bytes of another buffer."""
        home = self._homes[activation] = self.locate(into)
        self.lives[home[0]].absorb(self.lives[activation])

    def apply(self) -> None:
        """Make the instructions use the new place of each buffer whose root has moved."""
        used = {buffer: None for inst in self.body if self._homes for buffer in inst.buffers}
        moved = {
            buffer: _view(self.ir, *self.locate(buffer), buffer.type)
            for buffer in used
            if root_of(buffer) in self._homes
        }
        for inst in {inst: None for old in moved for inst in old.uses if not inst.is_declaration}:
            predicate = inst.predicate and moved.get(inst.predicate, inst.predicate)
            operands = [moved.get(buffer, buffer) for buffer in inst.operands]
            inst.rewire(operands, inst.operand_groups, predicate)


def _view(ir: IRFunction, root: Buffer, offset: int, type: TensorType) -> Buffer:
    if same(type, root.type):
        return root
    return View(ir.buffer_names.legal(f"{root.name}.view"), type, root, offset)


def expose_copies(ir: IRFunction) -> None:
    """Turn each instruction that moves one contiguous range into a copy between views."""
    for inst in ir.body:
        copied = inst.copied_range()
        if copied is None or inst.has_side_effects or uses_device_memory(inst):
            continue
        *offsets, count = copied
        ends = inst.operands[:2]
        moved = next((b.type for b in ends if same(b.nbytes, count)), None)
        moved = moved or TensorType(ends[0].dtype, (count // ends[0].dtype.itemsize,))
        views = [
            _view(ir, root, start + offset, moved)
            for (root, start), offset in zip(map(resolve, ends), offsets, strict=True)
        ]
        copy = CopyInst(views, name=f"{inst.name}.copy")
        copy.predicate = inst.predicate
        ir.insert(copy, inst)
        ir.erase(inst)


def read_through_copies(ir: IRFunction) -> None:
    """Where a copy fills an activation that never changes, read the source instead."""
    body = ir.body
    if not any(type(inst) is CopyInst for inst in body[:-1]):
        return
    merges = _Merges(ir, body)
    for position, inst in enumerate(body):
        if type(inst) is not CopyInst or is_transfer(inst):
            continue
        dest = merges.movable(inst.dest)
        source = merges.locate(inst.src)
        if same(merges.locate(inst.dest), source):
            ir.erase(inst)
        elif dest is not None and dest is not source[0]:
            copy, original = merges.lives[dest], merges.lives[source[0]]
            is_stable = original.last_write < position or original.first_write > copy.last
            if copy.first == copy.last_write == position and is_stable:
                merges.lives[dest] = Life(position)
                merges.lives[dest].last = copy.last
                merges.merge(dest, inst.src)
                ir.erase(inst)
    merges.apply()


def write_through_copies(ir: IRFunction) -> None:
    """Where a copy is all that moves an activation to its place, compute it in that place."""
    body = ir.body
    merges = _Merges(ir, body)
    assembled = _assembled(body, merges.lives)
    # The last access so far to each buffer that a copy writes.
    accessed = {root_of(inst.dest): -1 for inst in body if type(inst) is CopyInst}
    finders = [at for at, inst in enumerate(body) if inst._new_dim_fields and new_dims(inst)]
    last_finder = max(finders, default=-1)
    for position, inst in enumerate(body):
        if type(inst) is CopyInst and inst.predicate is None and not is_transfer(inst):
            source, home = merges.movable(inst.src), merges.locate(inst.dest)[0]
            if source is not None and source is not home and home is root_of(inst.dest):
                life = merges.lives[source]
                is_free = home in assembled or (
                    (life.last == position or merges.lives[home].last_write == position)
                    and _may_start_in(body, life.first, source, inst.dest, accessed[home])
                )
                # A place that depends on a size is not known before an instruction finds that.
                is_known = life.first > last_finder or type(resolve(inst.dest)[1]) is int
                if life.last_write < position and is_free and is_known:
                    merges.merge(source, inst.dest)
                    accessed[home] = max(accessed[home], life.last)
                    ir.erase(inst)
                    continue
        for buffer in inst.buffers:
            # What has moved into a destination was counted for its whole life when it moved.
            root = root_of(buffer) if type(buffer) is View else buffer
            if root in accessed and accessed[root] < position:
                accessed[root] = position
    merges.apply()


def _may_start_in(
    body: list[Instruction], first: int, source: Buffer, dest: Buffer, accessed: int
) -> bool:
    """Whether `source`, first written at `first`, can live in `dest` from there on."""
    if accessed != first:
        return accessed < first
    inst, home = body[first], root_of(dest)
    written = [i for i, buffer in enumerate(inst.operands) if root_of(buffer) is source]
    return (
        len(written) == 1
        and same(inst.operands[written[0]].type, dest.type)
        and inst.predicate is None
        and all(
            identical(buffer, dest) and inst.is_in_place(written[0], index)
            for index, buffer in enumerate(inst.operands)
            if root_of(buffer) is home
        )
        and any(root_of(buffer) is home for buffer in inst.operands)
    )


def _assembled(body: list[Instruction], known: dict[Buffer, Life]) -> set[Buffer]:
    """Activations that copies to disjoint ranges fill, before anything else touches them."""
    ranges: dict[Buffer, list[tuple[int, int]]] = {}
    for inst in body:
        if type(inst) is CopyInst and not is_whole(inst.dest):
            root, start = resolve(inst.dest)
            ranges.setdefault(root, []).append((start, start + inst.dest.nbytes))
    found: set[Buffer] = {
        root
        for root, parts in ranges.items()
        if type(root) is Activation
        and all(a[1] <= b[0] for a, b in pairwise(sorted(parts, key=_examples)))
    }
    for position, inst in enumerate(body if found else ()):
        is_part = type(inst) is CopyInst and not is_whole(inst.dest)
        others = inst.buffers[1:] if is_part else inst.buffers
        for root in map(root_of, others):
            if position <= known[root].last_write:
                found.discard(root)
    return found


def _examples(part: tuple[int, int]) -> tuple[int, int]:
    return example_of(part[0]), example_of(part[1])


def run_in_place(ir: IRFunction) -> None:
    """Let an output take over an activation that its instruction is the last to read."""
    body = ir.body
    merges = _Merges(ir, body)
    locate, life_of = merges.locate, merges.lives
    for position, inst in enumerate(body):
        if not inst.in_place:
            continue
        operands = inst.operands
        roots = [locate(buffer)[0] for buffer in inst.buffers]
        for out, spec in enumerate(inst.operand_specs):
            dest = roots[out]
            if spec.name not in inst.in_place or type(dest) is not Activation:
                continue
            if life_of[dest].first != position or not is_whole(operands[out]):
                continue
            for root in roots:
                if root is dest or type(root) is not Activation or life_of[root].last != position:
                    continue
                is_alike = root.type is dest.type or same(root.nbytes, dest.nbytes)
                if (
                    is_alike
                    and root.memory == dest.memory
                    and _may_overwrite(inst, out, root, roots)
                ):
                    merges.merge(dest, root)
                    roots[out] = root
                    if type(inst) is CopyInst:
                        ir.erase(inst)
                    break
    merges.apply()


def _may_overwrite(inst: Instruction, out: int, root: Buffer, roots: list[Buffer]) -> bool:
    """Whether an output may be in place with each of the instruction's buffers in `root`."""
    operands = inst.operands
    for index, other in enumerate(roots):
        if other is root:
            is_alike = index < len(operands) and same(operands[index].type, operands[out].type)
            if not (is_alike and inst.is_in_place(out, index)):
                return False
    return True


MEMORY_PASSES = {
    "dead-stores": remove_dead_stores,
    "expose-copies": expose_copies,
    "read-through": read_through_copies,
    "write-through": write_through_copies,
    "in-place": run_in_place,
}
"""The standard IR passes, in their order. `place_declarations` must follow the last that runs."""
