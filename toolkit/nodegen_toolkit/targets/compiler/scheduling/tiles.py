"""Finds the commands and the addresses for each task on a tile."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nodegen_runtime.forking import cached_property
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET
from nodegen_toolkit.targets.compiler.formulas.polynomials import Values
from nodegen_toolkit.targets.compiler.scheduling.blocking import Blocking, axis_of
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer, Task
from nodegen_toolkit.targets.compiler.scheduling.layouts import Layouts, Window, with_variables
from nodegen_toolkit.targets.compiler.scheduling.parts import Part, extent_of
from nodegen_toolkit.targets.compiler.scheduling.styles import Style
from nodegen_toolkit.targets.compiler.selection.covering import Coverer, Coverers
from nodegen_toolkit.targets.compiler.selection.covers import Bound, Cover, Loop, Nest
from nodegen_toolkit.targets.compiler.selection.matching import Match

Sizes: TypeAlias = tuple[int, ...]
"""A number of blocks for each axis."""
Picker: TypeAlias = Callable[[Sizes], object]


class Tile(NamedTuple):
    starts: Sizes
    sizes: Sizes


class Edge(NamedTuple):
    """Of a window's `extent` elements in a tile, those from `low` up to `high` are no pads."""

    part: Part
    low: int
    high: int
    extent: int


class Work(NamedTuple):
    """The cover of a task. Each access starts one of `shifts` bytes from where its tile does.

    Each access touches as many bytes as `moved` says. A load may come with work that fills the
    `pads` of its tile from a constant.
    """

    cover: Cover
    shifts: tuple[int, ...]
    moved: tuple[int, ...]
    pads: tuple[Work, ...] = ()

    @property
    def cycles(self) -> float:
        return sum([each.cycles for each in self.pads], self.cover.cycles)


_Works: TypeAlias = dict[object, Work | None]
"""The work that was found for a task in some layouts, by the tile's sizes and edges."""


class _Shape(NamedTuple):
    """A buffer's tile has `itemsize` bytes for each block of some `axes` and each of the `others`.

    Those parts come with the most elements that they have, if the pads are left out.
    """

    buffer: Buffer
    itemsize: int
    axes: list[int]
    others: list[tuple[Part, int | None]]


class _Option(NamedTuple):
    """A coverer for one of a task's matches, and for each access the guards that can pad it."""

    coverer: Coverer
    guards: Sequence[tuple[int, ...]]


class Options:
    """The ways to run each task of a blocking, which may use the first `rooms` bytes of memories.

    A byte that is read from the host counts as `byte_cycles` on top.
    """

    def __init__(
        self, blocking: Blocking, coverers: Coverers, rooms: Mapping[str, int], byte_cycles: float
    ) -> None:
        self.blocking, self.coverers = blocking, coverers
        self.rooms, self.byte_cycles = rooms, byte_cycles
        self.works: dict[object, _Works] = {}
        self.layouts: dict[object, Any] = {}
        self.edges: dict[object, tuple[Edge, ...]] = {}

    @cached_property
    def of(self) -> dict[Task, list[_Option]]:
        blocking = self.blocking
        return {task: [self._option(task, e) for e in task.matches] for task in blocking.flow.tasks}

    @cached_property
    def sizes_of(self) -> dict[Task, Picker]:
        return {task: picker(axes) for task, axes in self.axes.items()}

    @cached_property
    def axes(self) -> dict[Task, frozenset[int]]:
        """The axes that the work of each task depends on."""
        blocking = self.blocking
        return {
            task: frozenset(
                {axis_of(e) for each in task.buffers for e in blocking.variables[each]}
                | (blocking.layer.reduced if task.reduces else set())
            )
            for task in blocking.flow.tasks
        }

    def _option(self, task: Task, match: Match) -> _Option:
        values, guards = dict(match.values), []
        for access, buffer in enumerate(task.buffers):
            numbers = range(len(match.variant.guards) if buffer.original and access else 0)
            guards.append(
                tuple(each for each in numbers if self._pads(task, match, access, each, values))
            )
        return _Option(self.coverers.of(match.variant, values), tuple(guards))

    def _pads(self, task: Task, match: Match, access: int, number: int, values: Values) -> bool:
        """Whether a guard gives what the pads of an operand would. It may add to `values`."""
        variant, algebra, buffer = match.variant, self.blocking.layer.algebra, task.buffers[access]
        _, _, _, inside, outside = variant.guards[number]
        if not inside or not outside or access not in map(variant.loads.get, inside.walk()):
            return False
        assert buffer.original is not None
        fill, dtype = self.blocking.fills[buffer.original], variant.accesses[access].dtype
        if variant.copies:
            words = np.full(dtype.itemsize, fill, buffer.place.dtype).view(dtype)
            if len(set(words.tolist())) > 1:
                return False
            fill = words.item(0)
        wanted = match.part(algebra, inside, {access: algebra.constant(fill, dtype)})
        names = [variant.parameters[each] for each in outside.walk() if each in variant.parameters]
        trial = dict(values)
        for name in names[:1] if wanted.kind == "constant" else ():
            low, high, _ = domain = variant.domains[name]
            # A field of the other signedness holds the same bits.
            fitting = filter(
                domain.has, (wanted.number + each * (high - low + 1) for each in (0, 1, -1))
            )
            trial.setdefault(name, next(fitting, domain.default))
        found = match._replace(values=tuple(trial.items())).part(algebra, outside, {})
        values |= trial if found is wanted else {}
        return found is wanted


class Tiling(Layouts):
    """A style, with the work for each task and size of a tile."""

    def __init__(self, options: Options, style: Style) -> None:
        super().__init__(options.blocking, style, options.layouts)
        self.options = options
        self._works: dict[Task, tuple[list[Buffer], _Works]] = {}
        self._shapes = [self._shape_of(each) for each in self.parts if each.has_slots]

    @cached_property
    def _moves(self) -> dict[Buffer, list[int]]:
        """For each tensor, the bytes from one block to the next along each axis."""
        parts = [((axis, 1),) for axis in range(len(self.blocking.counts))]
        return {
            buffer: [own.strides.get(each, 0) for each in parts]
            for buffer, own in self.wholes.items()
        }

    def _works_of(self, task: Task) -> tuple[list[Buffer], _Works]:
        """The tensors whose pads a task may meet, and the work that is known for it.

        Other styles and other layers share that, if they agree in all that it depends on.
        """
        padded = [e for e, own in self.wholes.items() if own.windows and e in task.originals]
        options, layouts = self.options, tuple(map(self._layout_of, task.buffers))
        if (key := (task, layouts, *padded)) not in options.works:
            parties = [*padded, *task.buffers, *(each.original for each in task.buffers)]
            form = (
                *(task.sums, task.reduces, self.blocking.blocks, layouts, len(padded)),
                *(options.axes[task], frozenset(self._domain(task)), *options.of[task]),
                *((each.place, each.has_slots) for each in task.buffers),
                *(each and parties.index(each) for each in parties),
            )
            options.works[key] = options.coverers.works.setdefault(form, {})
        self._works[task] = padded, options.works[key]
        return self._works[task]

    def _layout_of(self, buffer: Buffer) -> object:
        own = self.parts[buffer] if buffer in self.parts else self.wholes[buffer].strides.items()
        return *own, self.windows[buffer.original or buffer].padder

    @cached_property
    def host_cycles(self) -> float:
        """What it costs that the host lays tensors out, which also takes a launch."""
        costs, cycles = self.options.coverers.machine.costs, 0.0
        for buffer in self.relaid:
            storage = self.blocking.storages.get(buffer)
            for each in filter(
                None, (self.wholes[buffer].relaying, storage and storage.relaying())
            ):
                cycles += each.cycles(costs, buffer.place.dtype)
        return cycles + costs.launch_cycles * bool(self.relaid)

    def nbytes(self, sizes: Sizes) -> dict[Buffer, int]:
        """The most bytes that a tile takes, for each buffer that has slots."""
        found = {}
        for buffer, nbytes, axes, others in self._shapes:
            for axis in axes:
                nbytes *= sizes[axis]
            for part, most in others:
                extent = extent_of(self.blocking, part, sizes)
                nbytes *= min(extent, most or extent)
            found[buffer] = nbytes
        return found

    def fullness(self, nbytes: Mapping[Buffer, int]) -> float:
        """The share of the fullest memory that one slot for each of some buffers would take."""
        used: dict[str, int] = {}
        for buffer, own in nbytes.items():
            used[buffer.place.memory] = used.get(buffer.place.memory, 0) + own
        return max([n / (self.options.rooms[name] or 0.5) for name, n in used.items()], default=0)

    def _shape_of(self, buffer: Buffer) -> _Shape:
        original, known = buffer.original, self.options.layouts
        is_cropped = original is not None and self.windows[original].padder == "work"
        windows = self.wholes[original].windows if original and is_cropped else ()
        if (key := (buffer, self.parts[buffer], *windows)) not in known:
            parts, most = self.parts[buffer], {each.part: each.size for each in windows}
            axes = [each[0][0] for each in parts if _is_axis(each) and each not in most]
            others = [(e, most.get(e)) for e in parts if not _is_axis(e) or e in most]
            known[key] = _Shape(buffer, buffer.place.dtype.itemsize, axes, others)
        shape: _Shape = known[key]
        return shape

    def share_read(self, buffer: Buffer, sizes: Sizes) -> float:
        """About how much of a buffer's `nbytes` is read from the host, and is no pad."""
        original, counts, share = buffer.original, self.blocking.counts, 1.0
        for part, offset, size in self.wholes[original].windows if original else ():
            extent = extent_of(self.blocking, part, sizes)
            tiles = math.prod(-(-counts[each] // sizes[each]) for each, _ in part if each >= 0)
            pads = max(-offset, 0) + max(offset + extent_of(self.blocking, part, counts) - size, 0)
            is_cropped = original and self.windows[original].padder == "work"
            share *= max(extent - pads / tiles, 1) / (min(extent, size) if is_cropped else extent)
        return share

    def start_in_whole(self, buffer: Buffer, tile: Tile) -> int:
        """The byte of a tensor at which a tile starts, which is negative if it starts in a pad."""
        return self.wholes[buffer].start + sum(map(operator.mul, tile.starts, self._moves[buffer]))

    def edges(self, buffer: Buffer, tile: Tile) -> tuple[Edge, ...]:
        windows, known = self.wholes[buffer].windows, self.options.edges
        if (edges := known.get(key := (tile, *windows))) is None:
            found = [self._edge(each, tile) for each in windows]
            edges = known[key] = tuple([e for e in found if (e.low, e.high) != (0, e.extent)])
        return edges

    def _edge(self, window: Window, tile: Tile) -> Edge:
        first = window.offset + sum(factor * tile.starts[e] for e, factor in window.part if e >= 0)
        extent = extent_of(self.blocking, window.part, tile.sizes)
        return Edge(window.part, max(-first, 0), min(window.size - first, extent), extent)

    def work(self, task: Task, tile: Tile) -> Work | None:
        """The cheapest commands for a task, or None if no instruction can do it on this tile."""
        padded, works = self._works.get(task) or self._works_of(task)
        edges = {each: self.edges(each, tile) for each in padded} if padded else {}
        key = self.options.sizes_of[task](tile.sizes), *edges.values()
        if key not in works:
            is_empty = any(e.low >= e.high or not e.part for each in edges.values() for e in each)
            works[key] = None if is_empty else self._work(task, tile.sizes, edges)
        return works[key]

    def _work(self, task: Task, sizes: Sizes, edges: dict[Buffer, tuple[Edge, ...]]) -> Work | None:
        if not any(edges.values()):
            strides = [self._strides(each, sizes, {}) for each in task.buffers]
            return self._covered(task, self._loops(task, sizes, strides), [], (0,) * len(strides))
        for source in task.sources:
            if edges.get(source) and self.windows[source].padder == "fill":
                is_load = task.buffers[1:] == (source,) and task.target.original is source
                return self._filled_work(task, sizes, edges[source]) if is_load else None
        strides, shifts, bounds = [], [], list[tuple[int, Edge]]()
        extents: dict[Part, int] = {}
        for access, buffer in enumerate(task.buffers):
            own = edges.get(buffer.original, ()) if buffer.original else ()
            padder = self.windows[buffer.original or buffer].padder
            cropped = {e.part: e.high - e.low for e in own if padder == "work"}
            strides.append(self._strides(buffer, sizes, cropped))
            is_copy, pads = buffer.original is task.target.original, own
            before = sum(each.low * strides[-1][each.part] for each in own) if cropped else 0
            if not cropped:
                shift, pads = 0, () if buffer.has_slots else own
            elif is_copy:
                # It leaves the pads out, and so starts after those of the whole tensor.
                shift, pads = 0 if buffer.has_slots else before, ()
                extents |= cropped
            else:
                # Other work starts in the pads, which the device does not hold.
                shift = -before if buffer.has_slots else 0
            shifts.append(shift)
            bounds += [(access, each) for each in pads]
        loops = self._loops(task, sizes, strides, extents, [edge.part for _, edge in bounds])
        return self._covered(task, loops, bounds, tuple(shifts))

    def _loops(
        self,
        task: Task,
        sizes: Sizes,
        strides: Sequence[Mapping[Part, int]],
        extents: Mapping[Part, int] = {},
        windows: Sequence[Part] = (),
    ) -> list[Loop]:
        """The loops of a task, of which some have other `extents`, and some move `windows`."""
        loops = []
        for part in self._domain(task):
            extent = extents.get(part) or extent_of(self.blocking, part, sizes)
            if extent > 1:
                steps = tuple([_step(each, part) for each in windows]) if windows else ()
                loops.append(Loop(extent, tuple([each.get(part, 0) for each in strides]), steps))
        return loops

    def _filled_work(self, task: Task, sizes: Sizes, edges: Sequence[Edge]) -> Work | None:
        """A load of the inside of a tile, and one for each box of pads around that."""
        target, source = task.buffers
        near, far = (self._strides(each, sizes, {}) for each in task.buffers)
        extents = {part: extent_of(self.blocking, part, sizes) for part in self.parts[target]}
        # The constant for the pads is laid out as the tile is.
        widths = target.place.dtype.itemsize, source.place.dtype.itemsize
        alike = {part: stride // widths[0] * widths[1] for part, stride in near.items()}

        def box(own: dict[Part, int], strides: Mapping[Part, int], *shifts: int) -> Work | None:
            loops = [Loop(n, (near[part], strides.get(part, 0))) for part, n in own.items()]
            return self._covered(task, loops, [], shifts)

        pads, here, there = [], 0, 0
        for part, low, high, extent in edges:
            for start, stop in ((0, low), (high, extent)):
                if start < stop:
                    pads.append(
                        box(extents | {part: stop - start}, alike, here + start * near[part], 0)
                    )
            extents[part], here, there = (
                high - low,
                here + low * near[part],
                there + low * far[part],
            )
        inside = box(extents, far, here, there)
        return inside._replace(pads=tuple(filter(None, pads))) if inside and all(pads) else None

    def _covered(
        self,
        task: Task,
        loops: Sequence[Loop],
        bounds: Sequence[tuple[int, Edge]],
        shifts: tuple[int, ...],
    ) -> Work | None:
        covers, moved = [], [each.place.dtype.itemsize for each in task.buffers]
        for coverer, guards in self.options.of[task]:
            own_loops = [each for each in loops if each.extent > 1]
            if coverer.variant.copies and moved[TARGET] > 1:
                own_loops.append(Loop(moved[TARGET], (1, 1), (0,) * len(bounds)))
            own_bounds = [Bound(e.low, e.high, e.high < e.extent, guards[n]) for n, e in bounds]
            covers.append(
                coverer.cover(Nest(tuple(sorted(own_loops)), tuple(own_bounds), task.sums))
            )
        best = min(filter(None, covers), key=self.options.coverers.cycles, default=None)
        if best is None:
            return None
        for extent, strides, _ in loops:
            for access, stride in enumerate(strides):
                moved[access] *= extent if stride else 1
        for access, edge in bounds:
            moved[access] = moved[access] * (edge.high - edge.low) // edge.extent
        return Work(best, shifts, tuple(moved))

    def _strides(
        self, buffer: Buffer, sizes: Sizes, cropped: dict[Part, int]
    ) -> Mapping[Part, int]:
        if buffer in self.wholes:
            return self.wholes[buffer].strides
        strides, stride = {}, buffer.place.dtype.itemsize
        for part in reversed(self.parts[buffer]):
            strides[part] = stride
            stride *= cropped.get(part) or extent_of(self.blocking, part, sizes)
        return with_variables(strides)

    def _domain(self, task: Task) -> Sequence[Part]:
        """The parts that a task loops over."""
        if task.target in self.parts and not task.reduces:
            return self.parts[task.target]
        variables = set(self.blocking.variables[task.target])
        variables.update(
            e for axis in self.blocking.layer.reduced if task.reduces for e in (axis, ~axis)
        )
        return [((each, 1),) for each in variables]


def picker(axes: Iterable[int]) -> Picker:
    """A function that gives the numbers of some axes as a key."""
    places = sorted(axes)
    return operator.itemgetter(*places) if places else lambda sizes: None


def _is_axis(part: Part) -> bool:
    return len(part) == 1 and part[0][0] >= 0 and part[0][1] == 1


def _step(window: Part, part: Part) -> int:
    """How far one turn of the loop over a part moves the index of a window."""
    return 1 if part == window else dict(window).get(part[0][0], 0) if len(part) == 1 else 0
