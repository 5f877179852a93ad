"""The `params` of an op set: named numbers, which the command line can set otherwise."""

import re
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from nodegen.builders import names
from nodegen.builders.sections import Sections
from nodegen.diagnostics import CommandError, Location, Source, SpecError, unknown
from nodegen.formula import constants
from nodegen.formula.vocabulary import CONSTANTS
from nodegen.machine_model import HOST
from nodegen.model import Namespace
from nodegen.spec.tree import Table, Text


def read_settings(lines: Iterable[str]) -> dict[str, Text]:
    """The text of each value, by name, from lines of the form `NAME=VALUE`."""
    settings = {}
    for line in lines:
        name, equals, value = (" ".join(each.split()) for each in line.partition("="))
        if not equals:
            raise CommandError(f"error: --set takes NAME=VALUE, found {line!r}")
        if name in settings:
            raise CommandError(f"error: --set gives {name} twice")
        at = Location(Source("--set", (f"{name}={value}",)), 1, len(name) + 2)
        settings[name] = Text(value, at)
    return settings


def add_params(sections: Sections, space: Namespace, settings: Mapping[str, Text]) -> bool:
    """Put an op set's params in its namespace.

    Returns whether the `settings` give any of them another value than its spec does.
    """
    has_changed, report = False, sections.report
    earlier_errors = len(report.errors)
    declared = {key.value: (key, text) for key, text, _ in sections.texts("params", "param")}
    for key, text in _in_order_of_use(declared, settings):
        with report.catching():
            name = names.identifier(key, "a param", [HOST, *CONSTANTS])
            if name in space.params:
                raise SpecError(key.at, f"there is a param named {name!r} already")
            value = constants.number(text, space.params)
            given = constants.number(settings[name], space.params) if name in settings else value
            space.params[name], has_changed = given, has_changed or given != value
    for name, text in settings.items():
        if name not in declared:
            report.add(unknown(text.at._replace(column=1), "param", name, declared))
    if len(report.errors) > earlier_errors:
        # Any number of the specs may rest on a param, and would only add follow-on errors.
        report.raise_errors()
    return has_changed


def _in_order_of_use(
    declared: Mapping[str, tuple[Text, Text]], settings: Mapping[str, Text]
) -> list[tuple[Text, Text]]:
    """The name and the formula of each param, after those that it uses."""
    order: TopologicalSorter[str] = TopologicalSorter()
    for name, (_, text) in declared.items():
        words = re.findall(r"(?<![\w.])\w+", f"{text.value} {settings.get(name, text).value}")
        order.add(name, *(word for word in words if word in declared))
    try:
        return [declared[name] for name in order.static_order()]
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise SpecError(
            declared[cycle[0]][0].at, f"params form a cycle: {' -> '.join(cycle)}"
        ) from None


def integer_at(entry: Table, key: str, space: Namespace) -> int | None:
    """The value of a key that takes an integer or a formula over params, if it is there."""
    return constants.integer(entry.text(key), space.params) if key in entry else None
