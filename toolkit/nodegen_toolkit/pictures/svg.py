"""The few SVG elements that the pictures use."""

from collections.abc import Iterable
from html import escape

INK, FAINT = "#202124", "#5f6368"


def document(width: float, height: float, elements: Iterable[str]) -> str:
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="11">'
    return "\n".join(
        [head, '<rect width="100%" height="100%" fill="white"/>', *elements, "</svg>\n"]
    )


def text(x: float, y: float, words: str, anchor: str = "middle", *, bold: bool = False) -> str:
    looks = f'fill="{INK}" font-weight="bold"' if bold else f'fill="{FAINT}"'
    words = escape(printable(words))
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {looks}>{words}</text>'


def rectangle(
    x: float, y: float, width: float, height: float, fill: str, tooltip: str, radius: int = 0
) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.2f}" height="{height:.2f}" rx="{radius}"'
    looks = f'fill="{fill}" stroke="{FAINT}" stroke-width="0.6"'
    return f"<rect {place} {looks}><title>{escape(printable(tooltip))}</title></rect>"


def path(steps: str, *, dashed: bool = False, fill: str = "none", colour: str = FAINT) -> str:
    dashes = ' stroke-dasharray="4 3"' if dashed else ""
    return f'<path d="{steps}" fill="{fill}" stroke="{colour}"{dashes}/>'


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
