"""Pads a layer's axes to the blocks that its instructions work on, and lists the orders of layouts.

An axis with a block becomes two variables: the axis's number counts its blocks, and the complement
`~axis` of that number counts inside one. The *role* of an axis says which operands of the reduction
it moves, and each role has one *main* axis, which is its innermost and may get a block.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations, product
from typing import TypeAlias

from nodegen_runtime.formulas.terms import Term
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET, Variant
from nodegen_toolkit.targets.compiler.formulas.polynomials import rounded_up
from nodegen_toolkit.targets.compiler.layers.layer import steps_of
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer, Dataflow, Task
from nodegen_toolkit.targets.compiler.storage import Storage

Role: TypeAlias = tuple[int, ...]
"""The axes that have one role, outermost first."""
Order: TypeAlias = tuple[int, ...]
"""Variables, outermost first."""
_MOST_ORDERS = 12


def axis_of(variable: int) -> int:
    return max(variable, ~variable)


def blockings(flow: Dataflow, storages: Mapping[Buffer, Storage]) -> Iterator[Blocking]:
    """The choices of main axes and of blocks that are worth trying."""
    roles = _roles(flow)
    seen = set()
    for mains, is_aligned in product(product(*(_mains(flow, e) for e in roles)), (False, True)):
        turned = [
            (*role[role.index(main) + 1 :], *role[: role.index(main) + 1])
            for role, main in zip(roles, mains, strict=True)
        ]
        blocking = Blocking(flow, turned, is_aligned, storages)
        inner = {axis for axes in blocking.innermost.values() for axis in axes}
        key = blocking.blocks, tuple(each for each in mains if each in inner)
        # Where nothing needs pads to be aligned, the sizes of the tiles can see to that.
        if key not in seen and (blocking.padded or not is_aligned) and blocking.find_fills():
            seen.add(key)
            yield blocking


def _signature(task: Task, axis: int) -> tuple[bool, ...]:
    return tuple(axis in task.buffers[each].axes for each in (TARGET, *task.factors))


def _roles(flow: Dataflow) -> list[Role]:
    roles: dict[object, list[int]] = {}
    for axis in range(len(flow.layer.axes)):
        roles.setdefault(flow.core and _signature(flow.core, axis), []).append(axis)
    return [tuple(each) for each in roles.values()]


def _mains(flow: Dataflow, role: Role) -> list[int]:
    """The last axis that is in no window, the last that is, and the longest."""
    layer, windows = flow.layer, flow.layer.windowed
    plain = [each for each in role if each not in windows and layer.axes[each].extent > 1]
    longest = sorted(plain, key=lambda axis: layer.axes[axis].extent)[-1:]
    found = [*plain[-1:], *[each for each in role if each in windows][-1:], *longest]
    return list(dict.fromkeys(found if plain else [role[-1], *found]))


def _lies_apart(variant: Variant, outer: int, inner: int) -> bool:
    """Whether one block of a sum goes on where another ends in some operands, but not in all."""
    length = variant.loops[inner].block
    strides = [(e.strides[outer].number, e.strides[inner].number) for e in variant.accesses]
    goes_on = {first == second * length for first, second in strides if first and second}
    return goes_on == {False, True} and min(length, variant.loops[outer].block) > 1


class Blocking:
    """A dataflow with a block for each axis. If it `is_aligned`, rows start at any address step.

    `storages` says how the tensors lie, but for those whose storage the layer may choose.
    """

    def __init__(
        self,
        flow: Dataflow,
        roles: Sequence[Role],
        is_aligned: bool,
        storages: Mapping[Buffer, Storage],
    ) -> None:
        self.flow, self.layer, self.roles, self.storages = flow, flow.layer, roles, storages
        self._blocks = [1] * len(self.layer.axes)
        self._fixed: set[int] = set()
        self.runs: dict[int, int] = {}
        """The axes of which each tile has that many blocks, since an entry holds them apart."""
        self.innermost: dict[int, list[int]] = {}
        """For each family, the axes that the hardware wants innermost, from the inside out."""
        for task in flow.tasks:
            if task.reduces:
                self._add_blocks(task)
        self._unbound = {family for family, axes in self.innermost.items() if not axes}
        """The families whose strides all come from fields, which may yet be too narrow for some."""
        for buffer in reversed(flow.buffers):
            mains = [role[-1] for role in roles if role[-1] in buffer.axes]
            wide = [each for each in mains if self.layer.axes[each].extent * self._blocks[each] > 1]
            if mains and not self.innermost.get(buffer.family):
                self.innermost[buffer.family] = [max(wide or mains)]
        for task in flow.tasks:
            self._add_granules(task, is_aligned)
        for buffer, storage in storages.items():
            self._add_blocks_of(buffer, storage)
        self.blocks = tuple(self._blocks)
        counts = [-(-e.extent // n) for e, n in zip(self.layer.axes, self.blocks, strict=True)]
        self.counts = tuple(rounded_up(n, self.runs.get(axis, 1)) for axis, n in enumerate(counts))
        """How many blocks each axis has."""
        self.padded = frozenset(
            n for n, e in enumerate(self.layer.axes) if self.counts[n] * self.blocks[n] > e.extent
        )
        self.variables = {each: self._variables_of(each.axes) for each in flow.buffers}
        for task in reversed(flow.tasks):
            self._spread(task)
        self.fills: Mapping[Buffer, float] = {}
        """What each tensor on the host is padded with. Constants are padded with zeros."""
        self.ignores_pads = True
        """Whether the result is right whatever the tensors hold in the pads of their blocks."""

    def _variables_of(self, axes: frozenset[int]) -> frozenset[int]:
        wide = {each for each in axes if self.counts[each] > 1}
        return frozenset(wide | {~each for each in axes if self.blocks[each] > 1})

    def _add_blocks(self, task: Task) -> None:
        """Note the blocks and the innermost axes that the loops of a reducing task fix."""
        variant, blocks = task.matches[0].variant, [1] * len(self._blocks)
        axes = [self._axis_for(task, number) for number in range(len(variant.loops))]
        for number, (axis, loop) in enumerate(zip(axes, variant.loops, strict=True)):
            others = [n for n, each in enumerate(axes) if each == axis and n != number]
            if axis is not None and any(_lies_apart(variant, number, each) for each in others):
                self.runs[axis] = loop.block
            elif axis is not None:
                blocks[axis] *= loop.block
        self._blocks = list(map(math.lcm, self._blocks, blocks))
        self._fixed |= {axis for axis, block in enumerate(blocks) if block > 1}
        for access, buffer in zip(variant.accesses, task.buffers, strict=True):
            run, inner = access.dtype.itemsize, list[int]()
            strides = [each.number or 0 for each in access.strides]
            while run in strides and (axis := axes[strides.index(run)]) is not None:
                block = variant.loops[strides.index(run)].block
                inner += [axis] if axis not in inner else []
                if block == 1:
                    break
                run *= block
            self.innermost.setdefault(buffer.family, inner)

    def _axis_for(self, task: Task, loop: int) -> int | None:
        """The main axis that moves the same operands as a loop of the hardware.

        A loop over the lanes of vectors moves them all. If no axis does, it gets one of the result,
        along which the operands that lack it are repeated. Those had best be constants.
        """
        accesses = [task.matches[0].variant.accesses[each] for each in (TARGET, *task.factors)]
        moved = tuple(bool(each.strides[loop]) for each in accesses)
        mains = sorted((role[-1] for role in self.roles), key=self._is_batch)
        found = [each for each in mains if _signature(task, each) == moved]
        if found or not all(each.strides[loop].number for each in accesses):
            return next(iter(found), None)

        def repeats(axis: int) -> tuple[bool, int]:
            others = [e for e in task.sources if axis not in e.axes]
            is_varying = [not self.layer.algebra.is_known(each.term) for each in others]
            return self.layer.axes[axis].extent == 1, sum(is_varying)

        return min((each for each in mains if each in task.target.axes), key=repeats)

    def _is_batch(self, axis: int) -> bool:
        core = self.flow.core
        return core is not None and len(core.factors) > 1 and all(_signature(core, axis))

    def _add_granules(self, task: Task, is_aligned: bool) -> None:
        """Make the innermost block of each buffer a whole number of the runs that a task moves."""
        for access, buffer in enumerate(task.buffers):
            inner, variants = self.innermost.get(buffer.family), [e.variant for e in task.matches]
            counts_steps = is_aligned or buffer.is_on_host
            run = min(
                math.lcm(
                    1 if task.reduces else e.granule(access),
                    e.alignment(access) if counts_steps else 1,
                )
                for e in variants
            )
            needed = run // math.gcd(run, buffer.place.dtype.itemsize)
            present = math.prod(self._blocks[e] * self.runs.get(e, 1) for e in inner or ())
            # A block that the hardware fixes cannot grow, so the next axis gets one.
            mains = [role[-1] for role in reversed(self.roles) if role[-1] in buffer.axes]
            free = [each for each in (*(inner or ()), *mains) if each not in self._fixed]
            if inner and free and present % needed:
                self._blocks[free[0]] *= needed // math.gcd(needed, present)
                inner += [free[0]] if free[0] not in inner else []

    def _add_blocks_of(self, buffer: Buffer, storage: Storage) -> None:
        """Give an axis the block in which a tensor lies, unless the hardware has fixed another."""
        assert buffer.tensor is not None
        mains, dimensions = {role[-1] for role in self.roles}, buffer.tensor.dimensions
        for dimension, step in zip(dimensions, steps_of(dimensions), strict=True):
            seams = [each for each in storage.seams if step < each < step * dimension.size]
            if dimension.is_plain and seams and (axis := dimension.factors[0][0]) in mains:
                block = min(seams) // step
                if axis not in {*self._fixed, *self.runs} and block % self._blocks[axis] == 0:
                    self._blocks[axis] = block

    def _spread(self, task: Task) -> None:
        """Give a task's sources the innermost variables that vector hardware needs them to have."""
        own = self.variables[task.target]
        for source in task.sources:
            inner = self.innermost.get(source.family, [])[:1]
            if task.reduces:
                lanes = {~each if self.blocks[each] > 1 else each for each in inner} & own
            else:
                lanes = {each for each in own if each < 0 or each in inner}
                lanes -= {each for axis in self._repeated(task, source) for each in (axis, ~axis)}
            self.variables[source] |= lanes

    def _repeated(self, task: Task, source: Buffer) -> Iterator[int]:
        """The innermost axes along which the hardware itself repeats the elements of a source."""
        inner = self.innermost.get(task.target.family, [])
        for variant in (each.variant for each in task.matches):
            written, read = (variant.accesses[e] for e in (TARGET, task.buffers.index(source)))
            pairs = [
                (a.number, bool(b)) for a, b in zip(written.strides, read.strides, strict=True)
            ]
            loops = sorted(e for e in pairs if (e[0] or 0) >= written.dtype.itemsize)
            yield from (axis for axis, (_, moves) in zip(inner, loops, strict=False) if not moves)

    def orders(self, family: int) -> list[Order]:
        """The orders in which the hardware may find the variables of a family's buffers."""
        inner = [~e if self.blocks[e] > 1 else e for e in self.innermost.get(family, ())]
        groups = self._groups(family)
        wanted = [group for e in reversed(inner) for group in groups if e in group]
        found = []
        for order in permutations([each for each in groups if each not in wanted]):
            variables = [variable for group in (*order, *wanted) for variable in group]
            is_nested = all(variables.index(~e) < variables.index(e) for e in variables if e < 0)
            batches = [self._is_batch(group[-1]) for group in order if group[-1] >= 0]
            if is_nested and batches == sorted(batches, reverse=True):
                found.append(tuple(variables))
        found.sort(key=lambda order: [each < 0 for each in order])
        # A window that is not expanded has both of its axes innermost.
        is_window = not self.layer.windowed.isdisjoint(inner)
        is_open = is_window or family in self._unbound or bool(self.runs) or not found
        plain = self.plain_orders(family) if is_open else []
        return list(dict.fromkeys(found[:_MOST_ORDERS] + plain))

    def plain_orders(self, family: int) -> list[Order]:
        """The orders in which each role is in one piece, as in a matrix."""
        roles = [each for each in self._groups(family) if each[-1] >= 0]
        whole = [(*role, *[~role[-1]][: self.blocks[role[-1]] > 1]) for role in roles]
        return [sum(order, ()) for order in permutations(whole)][:_MOST_ORDERS]

    def _groups(self, family: int) -> list[tuple[int, ...]]:
        """The variables that stay together: the axes of a role, or the inside of a block."""
        own = [self.variables[each] for each in self.flow.buffers if each.family == family]
        axes = {axis_of(variable) for each in own for variable in each}
        roles = [role for role in self.roles if not axes.isdisjoint(role)]
        return [*roles, *((~role[-1],) for role in roles if self.blocks[role[-1]] > 1)]

    def find_fills(self) -> bool:
        """Choose `fills` with which the pads of the reduced axes add nothing, if there are such."""
        tensors = {each: each.tensor for each in self.flow.buffers if each.tensor}
        choices = [
            dict.fromkeys([e.fill] if e.is_padded else [0, e.fill]) for e in tensors.values()
        ]
        self.ignores_pads = self._pads_add_nothing()
        for fills in product(*choices):
            self.fills = dict(zip(tensors, fills, strict=True))
            if self.ignores_pads or self._pads_add_nothing():
                return True
        return False

    def _pads_add_nothing(self) -> bool:
        tasks = [each for each in self.flow.tasks if each.reduces]
        padded = self.padded & self.layer.reduced
        return all(self._adds_nothing(task, axis) for task in tasks for axis in padded)

    def _adds_nothing(self, task: Task, axis: int) -> bool:
        algebra, match = self.layer.algebra, task.matches[0]
        operands = {each: self._in_pads(task.buffers[each], axis) for each in task.factors}
        if match.variant.reduction is None:
            return match.part(algebra, match.variant.value, operands) in match.operands
        total = match.part(algebra, match.variant.reduction, operands)
        idle = algebra.idle(match.part(algebra, match.variant.reduction, {}))
        return bool(total.number == idle.number)

    def _in_pads(self, buffer: Buffer, axis: int) -> Term:
        """What a buffer holds in the pads of a reduced axis."""
        algebra, value = self.layer.algebra, buffer.term
        # Past the end of a window lie more elements of the tensor, and no pads.
        windows = [e for e in buffer.tensor.dimensions if not e.is_plain] if buffer.tensor else []
        if (
            (buffer in self.fills or (buffer.is_on_host and not buffer.tensor))
            and axis in buffer.axes
            and all(axis not in dict(e.factors) for e in windows)
        ):
            return algebra.constant(self.fills.get(buffer, 0), buffer.place.dtype)
        for task in buffer.tasks:
            match = task.matches[0]
            operands = {
                access: value if each is buffer else self._in_pads(each, axis)
                for access, each in enumerate(task.buffers)
            }
            value = (
                operands[1]
                if match.variant.copies
                else match.part(algebra, match.variant.value, operands)
            )
        return value
