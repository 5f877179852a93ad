"""Which buffers the host hands to each segment of a function, and which it takes back."""

from typing import Any, NamedTuple

import nodegen_runtime as rt
from nodegen_runtime.ir.alias import is_whole, root_of
from nodegen_runtime.ir.function import interface_of
from nodegen_toolkit.targets.addresses import Addresses


class Exchange(NamedTuple):
    """The host's activations and placeholders that one segment needs, and those that it leaves.

    A buffer of which it writes just a part is among the `inputs` too, if it held anything before.
    One that only the segment itself reads again is in neither list.
    """

    inputs: list[rt.Buffer]
    outputs: list[rt.Buffer]

    def described(self, layout: Addresses) -> dict[str, list[dict[str, Any]]]:
        """The two lists as `layout.json` has them."""
        return {
            key: [{"name": _name_of(each), **place_of(each, layout)} for each in roots]
            for key, roots in self._asdict().items()
        }


def place_of(root: rt.Buffer, layout: Addresses) -> dict[str, Any]:
    return {"address": layout.of(root), "dtype": root.dtype.name, "shape": root.shape}


def _name_of(root: rt.Buffer) -> str:
    return (root.placeholder if isinstance(root, rt.WeightVar) else None) or root.name


def exchanges_of(layout: Addresses) -> list[Exchange]:
    """One for each segment."""
    fed, places = interface_of(layout.ir).inputs, dict[rt.Instruction, int]()
    written_at: dict[rt.Buffer, int] = {
        each: -1 for each in layout.ir.placeholders if each.placeholder in fed
    }
    used_at: dict[rt.Buffer, int] = {}
    for place, inst in enumerate(layout.ir.body):
        places[inst] = place
        for root in map(root_of, inst.outputs):
            written_at.setdefault(root, place)
        used_at |= dict.fromkeys(map(root_of, inst.buffers), place)
    used_at |= dict.fromkeys(layout.ir.placeholders, len(places))

    exchanges = []
    for segment in layout.segments:
        own = [places[inst] for inst, _ in segment if inst in places]
        is_needed, written = dict[rt.Buffer, bool](), dict[rt.Buffer, None]()
        for inst, _ in segment:
            for buffer in filter(_is_exchanged, inst.inputs):
                is_needed.setdefault(root_of(buffer), True)
            for buffer in filter(_is_exchanged, inst.outputs):
                is_needed.setdefault(root_of(buffer), not is_whole(buffer))
                written[root_of(buffer)] = None
        inputs = [e for e in is_needed if is_needed[e] and written_at.get(e, own[0]) < own[0]]
        exchanges.append(Exchange(inputs, [each for each in written if used_at[each] > own[-1]]))
    return exchanges


def _is_exchanged(buffer: rt.Buffer) -> bool:
    root = root_of(buffer)
    return root.memory is None and not (isinstance(root, rt.WeightVar) and root.is_constant)
