"""A device's share of a bundle: its code and constants, and the C that loads and starts it."""

import json
import math
from collections import defaultdict
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_device_ops import RoutineInst
from nodegen_runtime.tensor import Array
from nodegen_toolkit.c_backend.bundles.files import banner
from nodegen_toolkit.c_backend.bundles.offloading import DeviceFiles, Launches
from nodegen_toolkit.c_backend.bundles.statements import Statements
from nodegen_toolkit.c_backend.bundles.text import quoted
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile
from nodegen_toolkit.targets.addresses import Addresses, require_encodable
from nodegen_toolkit.targets.bit_fields import BitField
from nodegen_toolkit.targets.c_model import Model
from nodegen_toolkit.targets.compiler.formulas.polynomials import rounded_up
from nodegen_toolkit.targets.exchanges import Exchange, exchanges_of
from nodegen_toolkit.targets.instruction_set import InstructionSet, instruction_set_of
from nodegen_toolkit.targets.layer_reports import short_name
from nodegen_toolkit.targets.relocations import FARTHEST, Relocation
from nodegen_toolkit.targets.simulation.c_source import rendered

_LAYOUT_FORMAT, _LAYOUT_VERSION = "nodegen bundle", 1


class _Segment(NamedTuple):
    """Some `code` of so many `instructions`, and what `layout.json` says that it exchanges."""

    code: bytes
    instructions: int
    relocations: list[Relocation]
    exchange: dict[str, Any]


class _Piece(NamedTuple):
    """Some bytes that go from an `offset` in the weights to an `address` in the shared memory."""

    offset: int
    address: int
    nbytes: int


class BundledDevice:
    """Collects the segments of a bundle's functions, whose buffers lie one after another."""

    def __init__(self, accelerator: rt.Backend, host: rt.Backend, weights: WeightsFile) -> None:
        self.backend, self._weights = copy(accelerator), weights
        vars(self.backend).update(host=host, load=host.load)
        self._layouts: list[Addresses] = []
        self._segments: list[_Segment] = []
        self._constants: list[_Piece] = []

    def launches(self, ir: rt.IRFunction) -> Launches:
        earlier = next((each for each in reversed(self._layouts) if each.segments), None)
        isa = earlier.isa if earlier else instruction_set_of(ir)
        require_encodable(ir, isa, calls_device=True)
        layout = Addresses(ir, None, isa, earlier.host_bytes if earlier else 0)
        self._layouts.append(layout)
        self._constants += [
            _Piece(self._weights.constant(root), address, root.nbytes)
            for root, address in layout.weights.items()
            if root.is_constant and root.nbytes
        ]
        launches: dict[rt.Instruction, Any] = dict.fromkeys(filter(isa.runs, ir.body))
        for segment, exchange in zip(layout.segments, exchanges_of(layout), strict=True):
            names = [name for inst, _ in segment for name in rt.origins(inst)]
            launch = partial(_launch, len(self._segments), layout, exchange, names)
            launches[segment[0].inst] = launch
            self._segments.append(
                _Segment(*layout.relocatable(segment), exchange.described(layout))
            )
        return launches

    def finish(self, name: str, *, is_plain: bool) -> DeviceFiles:
        if not self._segments:
            raise rt.CompileError(
                f"the backend {self.backend.name!r} gives its device nothing to do;"
                " `nodegen simulate` or `targets.partition` says why"
            )
        last = next(each for each in reversed(self._layouts) if each.segments)
        pieces, moves, end = self._place_code(last.host_bytes, last.alignment)
        relocations = [each for segment in self._segments for each in segment.relocations]
        alignment = math.lcm(last.alignment, *(step for _, step in moves))
        farthest = min([FARTHEST, *(each.room for each in relocations)]) // alignment * alignment
        segments = [
            {"offset": piece.address, "bytes": piece.nbytes, "instructions": each.instructions}
            | each.exchange
            for piece, each in zip(pieces, self._segments, strict=True)
        ]
        layout = {
            "format": _LAYOUT_FORMAT,
            "version": _LAYOUT_VERSION,
            "instruction_set": last.isa.opset.name,
            "device_bytes": end,
            "device_alignment": alignment,
            "segments": segments,
        }
        tables = [
            (self._weights.raw(offsets.astype("<u8").tobytes()), len(offsets), step, field.pieces)
            for (field, step), offsets in moves.items()
        ]
        shared = {"name": name, "NAME": name.upper(), "banner": banner(name)}
        texts = Model(last.isa, name, has_fast_loops=not is_plain).files() | {
            f"{name}_device.c": rendered(
                "device.c",
                **shared,
                pieces=self._constants + pieces,
                moves=tables,
                segments=segments,
            ),
            f"{name}_driver.c": rendered("driver.c", **shared),
            "layout.json": json.dumps(layout, indent=2) + "\n",
        }
        return DeviceFiles(texts, end, alignment, farthest, self._beyond_the_model(last.isa))

    def _place_code(
        self, end: int, alignment: int
    ) -> tuple[list[_Piece], dict[tuple[BitField, int], Array], int]:
        """Put the segments after the `end` of the buffers. Also returns the new end.

        For each field with addresses, and the bytes that its lowest bit stands for, it gives the
        addresses of the instructions that have one there.
        """
        pieces, moves = [], defaultdict[tuple[BitField, int], list[Array]](list)
        for code, _, relocations, _ in self._segments:
            pieces.append(_Piece(self._weights.raw(code), rounded_up(end, alignment), len(code)))
            end = pieces[-1].address + len(code)
            for field, step, offsets, _ in relocations:
                moves[field, step * field.scale].append(pieces[-1].address + offsets)
        joined = {key: np.sort(np.concatenate(each)) for key, each in moves.items()}
        return pieces, joined, rounded_up(end, alignment)

    def _beyond_the_model(self, isa: InstructionSet) -> list[str]:
        used = {type(inst) for e in self._layouts for segment in e.segments for inst, _ in segment}
        left = used - isa.meanings.keys() - {RoutineInst}
        kinds = ", ".join(sorted(each.kind for each in left if not each.is_no_op))
        problem = f"the C model runs no kernel, so {kinds} will need a driver of your own"
        return [problem] if kinds else []


def _launch(
    number: int, layout: Addresses, exchange: Exchange, names: list[str], out: Statements
) -> None:
    out.line(f"/* Segment {number}, from {quoted(short_name(list(dict.fromkeys(names))))} */")
    for root in exchange.inputs:
        out.line(f"COPY(SHARED({layout.of(root)}), {out.address(root)}, {root.nbytes});")
    out.line(f"LAUNCH({number});")
    for root in exchange.outputs:
        out.line(f"COPY({out.address(root)}, SHARED({layout.of(root)}), {root.nbytes});")
