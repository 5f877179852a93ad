"""Runs the checks of one op or rule, and words what they find."""

import shlex
from random import Random
from textwrap import indent

from nodegen.builders.inheritance import lineage
from nodegen.diagnostics import CommandError
from nodegen.model import NodeDef, OpSetDef, RuleDef
from nodegen.testing.findings import CheckError, Fault
from nodegen.testing.ops import OpCheck
from nodegen.testing.package import open_package, original
from nodegen.testing.rules import RuleCheck
from nodegen.testing.running import INTERPRETER
from nodegen_runtime.errors import choices

DRAWS = 20


def names(package: str) -> list[str]:
    """The names of a generated package's own ops and rules. Raises CheckError."""
    return list(dict.fromkeys(each.name for each in _subjects(_opened(package))))


def check(
    package: str, name: str, *, seed: int = 0, draws: int = DRAWS, backend: str | None = None
) -> list[str]:
    """Test one op or rule from its spec. Raises CheckError, or lists what was not checked."""
    __tracebackhide__ = True
    require_backend(package, backend)
    unchecked = []
    for subject in select(package, name):
        rng = Random(f"{seed} {subject.name}")
        if subject.backend not in (None, *_backends(package)):
            unchecked.append(f"anything: no `backends` entry names {subject.backend!r}")
            continue
        try:
            if isinstance(subject, NodeDef):
                unchecked += OpCheck(_opened(package), subject, rng, backend).run(draws)
            else:
                unchecked += RuleCheck(_opened(package), subject, rng).run(draws)
        except Fault as fault:
            again = ["nodegen", "test", package, "--op", subject.name, "--seed", str(seed)]
            again += ["--draws", str(draws)] if draws != DRAWS else []
            again += ["--backend", backend] if backend else []
            raise CheckError(_report(subject, fault, shlex.join(again))) from None
    return unchecked


def select(package: str, name: str) -> list[NodeDef | RuleDef]:
    """The op and the rule with a name. An op's builder method names it too."""
    subjects = _subjects(_opened(package))
    found = [each for each in subjects if name in (each.name, getattr(each, "method", None))]
    if not found:
        hint = choices(name, (each.name for each in subjects))
        raise CheckError(f"error: {package} has no op or rule named {name!r}; {hint}")
    return found


def require_backend(package: str, backend: str | None) -> None:
    known = _backends(package)
    if backend is not None and backend not in known:
        raise CheckError(f"error: no backend is named {backend!r}; {choices(backend, known)}")


def _backends(package: str) -> list[str]:
    return [INTERPRETER, *(name for each in lineage([_opened(package)]) for name in each.backends)]


def _opened(package: str) -> OpSetDef:
    try:
        return open_package(package)
    except CommandError as error:
        raise CheckError(str(error)) from None


def _subjects(opset: OpSetDef) -> list[NodeDef | RuleDef]:
    """Gradient nodes are tested with their ops, and storage has no signature."""
    return [*(node for node in opset.nodes if node.method and not node.forward), *opset.rules]


def _report(subject: NodeDef | RuleDef, fault: Fault, command: str) -> str:
    first, _, rest = str(fault).partition("\n")
    lines = [original(fault.at or subject.at).describe("error", f"{subject.name}: {first}"), rest]
    if fault.case is not None:
        script = fault.case.script(is_about_rule=isinstance(subject, RuleDef))
        lines += ["  The case:", indent(script, "    ")]
    return "\n".join(filter(None, [*lines, f"  To run it again: {command}"]))
