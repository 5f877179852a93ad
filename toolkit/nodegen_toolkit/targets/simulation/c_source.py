"""What the C of the simulator and that of the C model have in common."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from nodegen_runtime.formulas.terms import Term
from nodegen_toolkit.c_backend import units
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.meanings import Meaning
from nodegen_toolkit.targets.simulation.c_assignments import AssignmentWriter, Functions
from nodegen_toolkit.targets.simulation.footprints import Use

_HERE = Path(__file__).parent


class Call(NamedTuple):
    """An assignment of some `kind` of instruction, which calls the C `function` of that number.

    Among the inputs of all calls, its own `inputs` start at `first_column`.
    """

    kind: int
    function: int
    inputs: list[Term]
    first_column: int
    problems: list[tuple[Term, bool]]


def assignment_calls(
    isa: InstructionSet, memories: Mapping[str, int], touch: Callable[[str, Use], str]
) -> tuple[list[Call], list[Functions]]:
    """A call for each assignment, and the functions that they share.

    `memories` has the number of each memory. `touch` names the C function that checks a use of one.
    """

    def touch_of(meaning: Meaning, unit: int, load: Term, writes: bool) -> str:
        return touch(meaning.memory_of(load), Use(unit, writes))

    functions: dict[Functions, int] = {}
    calls, columns = [], 0
    for kind, cls in enumerate(isa.encodings):
        for assignment in isa.meanings[cls].assignments if cls in isa.meanings else ():
            meaning = isa.meanings[cls]
            toucher = partial(touch_of, meaning, isa.unit_number(cls))
            written = AssignmentWriter(meaning, assignment, memories, toucher)
            function = functions.setdefault(written.functions, len(functions))
            calls.append(Call(kind, function, written.inputs, columns, written.problems))
            columns += len(written.inputs)
    return calls, list(functions)


def headers(*, has_fast_loops: bool = True) -> list[str]:
    """The C that the functions of assignments need before them."""
    own = ["checks.h", *["fast_loops.h"] * has_fast_loops]
    return [*map(units.read, units.SCALAR_HEADERS), *((_HERE / e).read_text("utf-8") for e in own)]


def rendered(template: str, **variables: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(variables)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader([_HERE, _HERE.parent / "templates"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        cache_size=-1,
    )
