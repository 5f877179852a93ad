"""Draws a memory plan: time to the right, addresses upwards."""

from bisect import bisect_left

from nodegen_runtime import ArenaPlan, IRFunction
from nodegen_toolkit.pictures import svg

_LEFT, _TOP, _WIDTH, _HEIGHT = 80, 36, 860, 380
_COLOURS = ("#aecbfa", "#a8dab5", "#fde293", "#f6aea9", "#d7aefb", "#a1e4f2")


def _bytes(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 3)
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def draw(ir: IRFunction, plan: ArenaPlan) -> str:
    working = [number for number, inst in enumerate(ir) if not inst.is_declaration]
    step, scale = _WIDTH / max(len(working), 1), _HEIGHT / max(plan.size, 1)
    bottom = _TOP + _HEIGHT
    title = f"{ir.name}: an arena of {_bytes(plan.size)}; at most {_bytes(plan.peak)} is live"
    elements = [svg.text(_LEFT, 20, title, "start", bold=True)]
    for index, (buffer, size, start, end) in enumerate(plan.blocks):
        first, last = bisect_left(working, start), bisect_left(working, end)
        x, y = _LEFT + first * step, bottom - (plan.offsets[buffer] + size) * scale
        width, height = (last - first) * step, size * scale
        colour = _COLOURS[index % len(_COLOURS)]
        elements.append(svg.rectangle(x, y, width, height, colour, f"{buffer!r}, {_bytes(size)}"))
        if height > 13 and width > 7 * len(buffer.name):
            elements.append(svg.text(x + width / 2, y + height / 2 + 4, buffer.name))
    elements.append(svg.path(f"M{_LEFT} {_TOP}V{bottom}h{_WIDTH}"))
    peak = f"M{_LEFT} {bottom - plan.peak * scale:.1f}h{_WIDTH}"
    elements.append(svg.path(peak, dashed=True, colour="#d93025"))
    for quarter in range(5):
        y, number = bottom - _HEIGHT * quarter / 4, len(working) * quarter // 4
        elements.append(svg.text(_LEFT - 6, y + 4, _bytes(plan.size * quarter / 4), "end"))
        elements.append(svg.text(_LEFT + number * step, bottom + 16, str(number)))
    elements.append(svg.text(_LEFT + _WIDTH / 2, bottom + 34, "instructions run"))
    return svg.document(_LEFT + _WIDTH + 30, bottom + 46, elements)
