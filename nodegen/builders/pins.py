"""The `pins` of a device, which make choices for its compiler."""

from nodegen.builders.machine import require_device, require_known
from nodegen.builders.sections import Sections
from nodegen.diagnostics import SpecError
from nodegen.formula import constants
from nodegen.machine_model import PinDef
from nodegen.model import Namespace
from nodegen.spec.tree import Table, Text


def add_pins(sections: Sections, space: Namespace) -> None:
    """Put the pins in the namespace, after those that it inherits."""
    for key, entry, _ in sections.entries("pins", "pin"):
        with sections.report.catching():
            require_device(key, "a pin", space)
            pin = PinDef(key.value, _choices(entry, space))
            space.pins.pop(key.value, None)
            space.pins[key.value] = pin


def _choices(entry: Table, space: Namespace) -> dict[str, object]:
    found: dict[str, object] = {key: entry.flag(key) for key in ("relay", "host") if key in entry}
    if "tile" in entry:
        sizes = entry.table("tile").text_entries()
        found["tile"] = {axis.value: _count(size, space) for axis, size in sizes}
    if "slots" in entry:
        found["slots"] = _count(entry.text("slots"), space)
    if "without" in entry:
        described = {name: each for name, each in space.instrs.items() if each.meaning}
        for name in entry.texts("without"):
            require_known(name, "instruction", described, space)
        found["without"] = [name.value for name in entry.texts("without")]
    return found


def _count(text: Text, space: Namespace) -> int:
    number = constants.integer(text, space.params)
    if number < 1:
        raise SpecError(text.at, f"expected 1 or more, found {number}")
    return number
