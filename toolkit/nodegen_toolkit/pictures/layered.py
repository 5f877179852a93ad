"""Draws a diagram from top to bottom, in rows. It needs no Graphviz."""

from __future__ import annotations

from itertools import pairwise
from statistics import fmean

from nodegen_runtime import GraphError
from nodegen_toolkit.pictures import svg
from nodegen_toolkit.pictures.diagram import Diagram

MAX_SLOTS = 100_000
_CHAR, _LINE, _PAD, _ROW_GAP, _GAP, _LONGEST = 6.7, 14, 6, 28, 14, 48


class _Slot:
    """A box, or the place where an arrow passes through a row."""

    def __init__(self, row: int, width: float = 0, height: float = 0) -> None:
        self.row, self.width, self.height, self.x = row, width, height, 0.0
        self.above: list[_Slot] = []
        self.below: list[_Slot] = []


def draw(diagram: Diagram) -> str:
    labels = [
        [line if len(line) <= _LONGEST else line[: _LONGEST - 3] + "..." for line in box.lines]
        for box in diagram.boxes
    ]
    boxes = [
        _Slot(row, max(map(len, lines)) * _CHAR + 2 * _PAD, len(lines) * _LINE + 2 * _PAD)
        for row, lines in zip(_rows(diagram), labels, strict=True)
    ]
    if len(boxes) + sum(boxes[a.head].row - boxes[a.tail].row for a in diagram.arrows) > MAX_SLOTS:
        raise GraphError(f"{diagram.name!r} is too large to draw; print it, or use `to_dot`")
    rows, routes = _route(diagram, boxes)
    _place(rows)
    heights = [max(slot.height for slot in row) for row in rows]
    tops = [float(_GAP)]
    for height in heights:
        tops.append(tops[-1] + height + _ROW_GAP)
    elements = []
    for arrow, route in zip(diagram.arrows, routes, strict=True):
        start, end = route[0], route[-1]
        steps, x = [f"M{start.x:.0f} {tops[start.row] + start.height:.0f}"], start.x
        for upper, lower in pairwise(route):
            y, to = tops[upper.row] + heights[upper.row], _entry(lower, upper)
            bend, stop = y + _ROW_GAP / 2, y + _ROW_GAP - 5
            steps.append(f"V{y:.0f}C{x:.0f} {bend:.0f} {to:.0f} {bend - 4:.0f} {to:.0f} {stop:.0f}")
            x = to
        elements.append(svg.path("".join(steps), dashed=arrow.dashed))
        elements.append(svg.path(f"M{x:.0f} {tops[end.row] - 1:.0f}l-3 -5h6z", fill=svg.FAINT))
    for box, slot, lines in zip(diagram.boxes, boxes, labels, strict=True):
        left, top = slot.x - slot.width / 2, tops[slot.row]
        elements.append(
            svg.rectangle(left, top, slot.width, slot.height, box.colour, box.tooltip, 5)
        )
        for index, line in enumerate(lines):
            elements.append(svg.text(slot.x, top + _PAD + 11 + index * _LINE, line, bold=not index))
    width = max((row[-1].x + row[-1].width / 2 for row in rows), default=0) + _GAP
    return svg.document(width, tops[-1], elements)


def _rows(diagram: Diagram) -> list[int]:
    """The row of each box: below all that it reads, or just above its user if it reads nothing."""
    rows, arrows = [0] * len(diagram.boxes), sorted(diagram.arrows)
    for tail, head, _ in arrows:
        rows[head] = max(rows[head], rows[tail] + 1)
    lowest: dict[int, int] = {}
    for tail, head, _ in arrows:
        if not rows[tail]:
            lowest[tail] = min(lowest.get(tail, rows[head]), rows[head] - 1)
    return [lowest.get(index, row) for index, row in enumerate(rows)]


def _route(diagram: Diagram, boxes: list[_Slot]) -> tuple[list[list[_Slot]], list[list[_Slot]]]:
    """The slots of each row and of each arrow. Arrows from one box share their way down."""
    rows: list[list[_Slot]] = [[] for _ in range(max((box.row + 1 for box in boxes), default=0))]
    for box in boxes:
        rows[box.row].append(box)
    trunks = [[box] for box in boxes]
    routes = []
    for tail, head, _ in diagram.arrows:
        trunk = trunks[tail]
        while trunk[-1].row + 1 < boxes[head].row:
            trunk.append(_Slot(trunk[-1].row + 1))
            rows[trunk[-1].row].append(trunk[-1])
        routes.append([*trunk[: boxes[head].row - boxes[tail].row], boxes[head]])
        for upper, lower in pairwise(routes[-1]):
            if not lower.above or lower.above[-1] is not upper:
                upper.below.append(lower)
                lower.above.append(upper)
    return rows, routes


def _place(rows: list[list[_Slot]]) -> None:
    """Sweep down and up, moving each slot towards its neighbours in the row before."""
    for sweep in range(7):
        for row in reversed(rows) if sweep % 2 else rows:
            for slot in row:
                near = (slot.below if sweep % 2 else slot.above) or slot.below or [slot]
                slot.x = fmean(other.x for other in near)
            row.sort(key=lambda slot: slot.x)
            _spread(row)
    left = min((row[0].x - row[0].width / 2 for row in rows), default=0)
    for row in rows:
        for slot in row:
            slot.x += _GAP - left


def _spread(row: list[_Slot]) -> None:
    """Part overlapping slots, moving them as little as possible."""
    offsets = [0.0]
    for left, right in pairwise(row):
        offsets.append(offsets[-1] + (left.width + right.width) / 2 + _GAP)
    runs: list[tuple[float, int]] = []
    for slot, offset in zip(row, offsets, strict=True):
        total, count = slot.x - offset, 1
        while runs and runs[-1][0] / runs[-1][1] > total / count:
            earlier = runs.pop()
            total, count = total + earlier[0], count + earlier[1]
        runs.append((total, count))
    bases = [total / count for total, count in runs for _ in range(count)]
    for slot, base, offset in zip(row, bases, offsets, strict=True):
        slot.x = base + offset


def _entry(slot: _Slot, source: _Slot) -> float:
    """Where an arrow enters a slot: towards the side that it comes from."""
    reach = slot.width / 3 if len(slot.above) > 1 else 0
    return min(max(source.x, slot.x - reach), slot.x + reach)
