"""Turns the statements of a layer into a routine, and packs its constants and its tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.compiler.analysis.variants import TABLE_FIELD, TARGET, Variant
from nodegen_toolkit.targets.compiler.code.routines import (
    CONSTANTS,
    Address,
    Batch,
    Call,
    Operand,
)
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.polynomials import rounded_up, solve
from nodegen_toolkit.targets.compiler.scheduling.dataflow import Buffer
from nodegen_toolkit.targets.compiler.scheduling.interleaving import Statement
from nodegen_toolkit.targets.compiler.scheduling.statements import Statements
from nodegen_toolkit.targets.compiler.scheduling.tiles import Tile
from nodegen_toolkit.targets.compiler.selection.covers import Cover, Loop
from nodegen_toolkit.targets.encodings import HOST
from nodegen_toolkit.targets.stream import MOST_INSTRUCTIONS


class Emitted(NamedTuple):
    """The commands of a layer. Its regions on the host are its `constants` and its `tensors`.

    It moves `activation_bytes` and `constant_bytes` between the host and the device.
    """

    templates: list[list[Batch]]
    calls: list[Call]
    constants: Array
    tensors: list[Buffer]
    activation_bytes: int
    constant_bytes: int


def emitted(statements: Statements) -> Emitted:
    emitter = _Emitter(statements)
    for each in statements.statements:
        emitter.add(each)
    emitter.check_reach()
    constants = np.frombuffer(emitter.constants, np.uint8)
    moved = emitter.activation_bytes, emitter.constant_bytes
    return Emitted(emitter.templates, emitter.calls, constants, emitter.tensors, *moved)


class _Emitter:
    def __init__(self, statements: Statements) -> None:
        self._statements, self._tiling = statements, statements.tiling
        self._coverers, flow = self._tiling.options.coverers, self._tiling.blocking.flow
        self.tensors = [each for each in flow.buffers if each.tensor and each.is_on_host]
        self._regions = {each: n for n, each in enumerate(self.tensors, CONSTANTS + 1)}
        self.activation_bytes = self.constant_bytes = 0
        self.alignment = self._coverers.machine.host_alignment
        self.constants, self._placed = bytearray(), dict[bytes, int]()
        self._packed: dict[object, int] = {}
        self._padded: dict[Buffer, Array] = {}
        self.templates: list[list[Batch]] = []
        self._numbers: dict[tuple[Cover, bool, int], int] = {}
        self.calls: list[Call] = []
        self._commands = 0
        self._contents: dict[object, bytes] = {}
        self._tables: dict[str, dict[bytes, int]] = {}
        """For each memory, the address of each table that lies in it."""
        self._ends = dict(statements.used)

    def add(self, statement: Statement) -> None:
        task, (cover, _, moved, _), tile, slots, addresses, is_first, is_padding = statement
        operands, what = [], ""
        for buffer, slot, address, nbytes in zip(
            task.buffers, slots, addresses, moved, strict=True
        ):
            if slot is not None:
                operands.append(Operand(slot[0], address, *self._span(buffer, slot[1])))
            elif buffer.tensor is not None and not (is_padding and operands):
                operands.append(Operand(self._regions[buffer], address))
                self.activation_bytes += nbytes
                what = "the result" if buffer is task.target else "inputs"
            else:
                start = (
                    self._pads(buffer, task.target) if is_padding else self._constant(buffer, tile)
                )
                operands.append(Operand(CONSTANTS, start))
                self.constant_bytes += nbytes
                what = "pads" if is_padding else "constants"
        table = self._table(cover, addresses) if cover.variant.table else None
        operands += filter(None, [table])
        self._call(cover, operands, what, is_first, table.address if table else 0)

    def _span(self, buffer: Buffer, slot: int) -> tuple[int, int]:
        """The bytes on the device that a statement may touch: a slot, or all of a tensor."""
        if buffer.has_slots:
            return slot, slot + self._statements.slots[buffer].step
        storage, size = self._tiling.blocking.storages[buffer], buffer.place.dtype.itemsize
        return storage.start * size, (storage.start + storage.size) * size

    def _pads(self, tensor: Buffer, target: Buffer) -> int:
        """Where a tile lies among the constants that has nothing but a tensor's pads."""
        count = self._statements.slots[target].step // target.place.dtype.itemsize
        fill = self._tiling.blocking.fills[tensor]
        return self._place(np.full(count, fill, tensor.place.dtype).tobytes())

    def check_reach(self) -> None:
        """Raise Unsupported if the layer alone takes more of the host's memory than is reached."""
        nbytes = len(self.constants) + sum(
            math.prod(self._tiling.wholes[each].relaying.spread) * each.place.dtype.itemsize
            for each in self.tensors
        )
        for variant in dict.fromkeys(cover.variant for cover, _, _ in self._numbers):
            for number, access in enumerate(variant.accesses):
                if access.memory == HOST and access.address:
                    high = variant.domains[access.address].high
                    if (high + 1) * variant.unit_of(number, access.address) < nbytes:
                        problem = f"more of the host's memory than {variant.name} can address"
                        raise Unsupported(f"its tensors take {problem}")

    def _call(
        self,
        cover: Cover,
        operands: list[Operand],
        what: str,
        is_first: bool = False,
        table: int = 0,
    ) -> None:
        if (key := (cover, is_first, table)) not in self._numbers:
            self._numbers[key] = len(self.templates)
            self.templates.append(_template(cover, is_first, table))
        self.calls.append(Call(self._numbers[key], operands, 0, what))
        self._commands += sum(len(each.places) for each in self.templates[self._numbers[key]])
        if self._commands > MOST_INSTRUCTIONS:
            raise Unsupported(f"it needs more than {MOST_INSTRUCTIONS:,} instructions")

    def _place(self, data: bytes) -> int:
        """Where some bytes lie among the constants. Equal ones lie there once."""
        if data not in self._placed:
            self.constants += bytes(-len(self.constants) % self.alignment)
            self._placed[data] = len(self.constants)
            self.constants += data
        return self._placed[data]

    def _constant(self, buffer: Buffer, tile: Tile) -> int:
        """Pack a tile of a constant in its buffer's layout, and return where it lies."""
        blocking = self._tiling.blocking
        variables = [part[0][0] for part in self._tiling.parts[buffer]]
        key = buffer, *((tile.starts[each], tile.sizes[each]) for each in variables if each >= 0)
        if key not in self._packed:
            cuts = [slice(start, start + size) for start, size in zip(*tile, strict=True)]
            array = self._in_blocks(buffer)[tuple(e for cut in cuts for e in (cut, slice(None)))]
            # The two variables of an axis are the dimensions 2 * axis and 2 * axis + 1.
            places = [2 * each if each >= 0 else 2 * ~each + 1 for each in variables]
            others = [each for each in range(2 * len(blocking.blocks)) if each not in places]
            own = array.transpose(*others, *places)[(0,) * len(others)]
            self._packed[key] = self._place(np.asarray(own).tobytes())
        return self._packed[key]

    def _in_blocks(self, buffer: Buffer) -> Array:
        """A constant that is padded to whole blocks, with two dimensions for each axis."""
        if buffer not in self._padded:
            blocking, axes = self._tiling.blocking, self._tiling.blocking.layer.axes
            array = blocking.layer.algebra.array(buffer.term).astype(buffer.place.dtype)
            array = array.reshape(array.shape or [1] * len(axes))
            shape, whole = [], []
            for number, (axis, count, block) in enumerate(
                zip(axes, blocking.counts, blocking.blocks, strict=True)
            ):
                is_summed = axis.is_reduced and number in buffer.axes
                if array.shape[number] > 1 or (is_summed and count * block > axis.extent):
                    wide = np.broadcast_to(
                        array, (*array.shape[:number], axis.extent, *array.shape[number + 1 :])
                    )
                    pads = [
                        (0, (count * block - axis.extent) * (n == number)) for n in range(len(axes))
                    ]
                    array = np.pad(wide, pads) if count * block > axis.extent else wide
                shape += [count, block] if array.shape[number] > 1 else [1, 1]
                whole += [count, block]
            self._padded[buffer] = np.broadcast_to(array.reshape(shape), whole)
        return self._padded[buffer]

    def _table(self, cover: Cover, addresses: Sequence[int]) -> Operand:
        """Load the table of a cover, unless its memory still holds an equal one."""
        table, load = cover.variant.table, self._coverers.table_load(cover)
        if table is None or load is None:
            raise Unsupported(f"no instruction loads the table of {cover.variant.name}")
        own = [
            e
            for e, access in zip(addresses, cover.variant.accesses, strict=True)
            if access.row_address
        ]
        if (key := (cover, *own)) not in self._contents:
            rows = _rows(cover, addresses)
            self._contents[key] = rows + bytes(-len(rows) % load.variant.granule(TARGET))
        content, memory = self._contents[key], table.memory
        held = self._tables.setdefault(memory, {})
        if content not in held:
            step = math.lcm(load.reaches[TARGET].step, table.format.nbytes)
            start = rounded_up(self._ends.get(memory, 0), step)
            if start + len(content) > self._tiling.options.rooms[memory]:
                start = rounded_up(self._statements.used[memory], step)
                held.clear()
            held[content], self._ends[memory] = start, start + len(content)
            is_inside = self._ends[memory] <= self._tiling.options.rooms[memory]
            if not (is_inside and load.can_start_at({TARGET: start})):
                raise Unsupported(f"{load.variant.name} cannot reach the place of a table")
            operands = [Operand(memory, start, start, start + len(content))]
            self._call(load, [*operands, Operand(CONSTANTS, self._place(content))], "tables")
            self.constant_bytes += len(content)
        return Operand(memory, held[content], held[content], held[content] + len(content))


def _offsets(loops: Sequence[Loop], start: Sequence[int]) -> Array:
    """The bytes by which each turn of some loops moves each access, as a row for each turn."""
    offsets = np.array([start], np.int64)
    for loop in loops:
        moves = np.arange(loop.extent)[:, None] * np.array(loop.strides)
        offsets = (offsets[:, None] + moves).reshape(-1, len(start))
    return offsets


def _rows(cover: Cover, addresses: Sequence[int]) -> bytes:
    """The rows of the table for all commands of a cover."""
    variant, found = cover.variant, []
    assert variant.table is not None
    for piece, start, _ in cover.pieces():
        commands, rows = _offsets(piece.unrolled, start), _offsets(piece.rows, [0] * len(start))
        values = variant.defaults | piece.values
        for number, access in enumerate(variant.accesses):
            if (name := access.row_address) is not None:
                first = commands[:, number] + addresses[number] - piece.origins[number]
                own = first[:, None] * (access.address == name) + rows[:, number]
                values[name] = own.reshape(-1) // variant.unit_of(number, name)
        fields = {
            n.removeprefix(TABLE_FIELD): e for n, e in values.items() if n.startswith(TABLE_FIELD)
        }
        found.append(variant.table.format.pack_columns(fields, len(commands) * len(rows)).tobytes())
    return b"".join(found)


def _template(cover: Cover, is_first: bool, table: int) -> list[Batch]:
    """The commands of a cover. If it `is_first`, the first for each sum overwrites the target."""
    variant, pieces = cover.variant, list(cover.pieces())
    offsets = [_offsets(piece.unrolled, start) for piece, start, _ in pieces]
    owners = np.repeat(np.arange(len(pieces)), [len(each) for each in offsets])
    is_fresh = np.concatenate([_begins_sums(e.cover) & e.is_first & is_first for e in pieces])
    order, is_kept = np.arange(len(owners)), np.zeros(len(owners), bool)
    if variant.keeping is not None and variant.staged is not None:
        # Commands with one staged operand follow each other, and all but the first keep it.
        own = sorted(variant.domains.keys() - variant.keeping.domains.keys())
        shapes = [[e.cover.values.get(name) for name in own] for e in pieces]
        kinds = np.array([shapes.index(each) for each in shapes])[owners]
        staged = np.concatenate(offsets)[:, variant.staged]
        order = np.argsort(staged, kind="stable")
        is_kept[order[1:]] = (np.diff(staged[order]) == 0) & (np.diff(kinds[order]) == 0)
    places, batches = np.argsort(order), []
    for number, (piece, _, _) in enumerate(pieces):
        values, addresses = _columns(piece, offsets[number], table)
        table += (
            len(offsets[number])
            * math.prod(e.extent for e in piece.rows)
            * (variant.table.format.nbytes if variant.table else 0)
        )
        own_rows = owners == number
        for fresh, kept in sorted(
            set(zip(is_fresh[own_rows].tolist(), is_kept[own_rows].tolist(), strict=True))
        ):
            twin = variant.fresh if fresh and variant.fresh else variant
            twin = twin.keeping if kept and twin.keeping else twin
            rows = (is_fresh[own_rows] == fresh) & (is_kept[own_rows] == kept)
            batches.append(_batch(twin, values, addresses, rows, places[own_rows]))
    return batches


def _begins_sums(cover: Cover) -> Array:
    """For each command, whether it is the first to touch its part of the target."""
    loops = [each._replace(strides=(not each.strides[TARGET],)) for each in cover.unrolled]
    marks: Array = _offsets(loops, [0])[:, 0] == 0
    return marks


def _columns(cover: Cover, offsets: Array, table: int) -> tuple[dict[str, Any], dict[str, Address]]:
    """The values of the symbols in the commands at these offsets, and which are addresses."""
    variant, values, addresses = cover.variant, dict(cover.values), {}
    for number, access in enumerate(variant.accesses):
        if access.address is not None and access.address != access.row_address:
            values[access.address] = offsets[:, number] - cover.origins[number]
            unit = variant.unit_of(number, access.address)
            addresses[access.address] = Address(number, unit, variant.domains[access.address][:2])
            if fine := access.fine_address:
                values[fine] = values[access.address]
                addresses[fine] = Address(
                    number, variant.unit_of(number, fine), variant.domains[fine][:2], unit
                )
    if variant.table is not None:
        _, format, start, rows = variant.table
        count, found = math.prod(each.extent for each in cover.rows), list[dict[str, int]]()
        for number in range(len(offsets)):
            found.append({})
            equations = [(start, table + number * count * format.nbytes), (rows, count)]
            if solve(equations, found[-1], variant.domains) != []:
                raise Unsupported(f"{variant.name} cannot reach the place of its table")
        values |= {name: np.array([each[name] for each in found]) for name in found[0]}
    return values, addresses


def _batch(
    variant: Variant,
    values: dict[str, Any],
    addresses: dict[str, Address],
    rows: Array,
    places: Array,
) -> Batch:
    own: dict[str, Any] = {}
    for name, default in variant.defaults.items():
        value = variant.pinned.get(
            name, values.get(name, None if name in variant.free_registers else default)
        )
        if not name.startswith(TABLE_FIELD):
            own[name] = value[rows].tolist() if isinstance(value, np.ndarray) else value
    kept = {name: each for name, each in addresses.items() if name in own}
    return Batch(variant.name, places[rows].tolist(), own, kept)
