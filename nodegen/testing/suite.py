"""Runs the checks of one op or rule, and words what they find."""

import pkgutil
import shlex
from collections import Counter
from collections.abc import Sequence
from random import Random
from textwrap import indent
from typing import NamedTuple, TypeAlias

from nodegen.builders.inheritance import lineage
from nodegen.diagnostics import CommandError
from nodegen.model import InstrDef, NodeDef, OpSetDef, PyRef, RuleDef
from nodegen.spec.sources import require_fresh
from nodegen.testing.encodings import check_encoding, instruction_set
from nodegen.testing.findings import CheckError, Fault, Outcome
from nodegen.testing.ops import OpCheck
from nodegen.testing.package import open_package, original
from nodegen.testing.programs.checks import Device, DeviceFault, compare_device
from nodegen.testing.programs.outside import SECONDS, Command, Unusable
from nodegen.testing.rules import RuleCheck
from nodegen.testing.running import INTERPRETER
from nodegen.testing.scripts import script
from nodegen_runtime.errors import choices
from nodegen_runtime.passes.backend import name_mismatch

DRAWS, PROGRAMS = 20, 200
Subject: TypeAlias = NodeDef | RuleDef | InstrDef


class Options(NamedTuple):
    """The arguments of `nodegen test` that decide the cases."""

    seed: int = 0
    draws: int = DRAWS
    backend: str | None = None
    large: bool = False

    @property
    def flags(self) -> list[str]:
        flags = ["--seed", str(self.seed)]
        flags += ["--draws", str(self.draws)] if self.draws != DRAWS else []
        flags += ["--backend", self.backend] if self.backend else []
        return [*flags, "--large"] if self.large else flags


def names(package: str, *, inherited: bool = False) -> list[str]:
    """The names of the ops, rules and encodings that a generated package defines.

    Each is a name for `check`. With `inherited`, the ops that the package takes over from others
    follow. Raises CheckError if the package cannot be opened.
    """
    opset = _opened(package)
    others = [op for op in _inherited(opset) if inherited and op.backend is None]
    return list(dict.fromkeys(each.name for each in (*_subjects(opset), *others)))


def given_to(package: str, backend: str | None) -> list[str]:
    """The inherited ops for which a package gives a backend an IRGen case or a kernel."""
    opset = _opened(package)
    kernels = {each.instr.name for each in opset.kernels if each.backend == backend}
    cases = {each.node.name for each in opset.cases if each.backend == backend or each.is_on_device}
    return [op.name for op in _inherited(opset) if backend and op.name in kernels | cases]


def check(
    package: str,
    name: str,
    *,
    seed: int = 0,
    draws: int = DRAWS,
    backend: str | None = None,
    large: bool = False,
    strict: bool = True,
) -> list[str]:
    """Test one op, rule or encoding of a generated package against its spec.

    It runs the spec's examples and `draws` random cases, which `seed` decides. `backend` names a
    backend to compare with the interpreter, and `large` adds cases with large sizes.

    It raises CheckError at the first fault, and otherwise returns a list of what could not be
    checked. It is also a fault if no case ran at all, unless `strict` is false.
    """
    __tracebackhide__ = True
    outcome = outcome_of(package, name, Options(seed, draws, backend, large))
    if strict and not outcome.has_run:
        raise CheckError(f"error: {name} never ran: {'; '.join(outcome.unchecked)}")
    return outcome.unchecked


def check_device(
    package: str, device: Device | str, *, seed: int = 0, draws: int = PROGRAMS
) -> dict[str, int]:
    """Run `draws` random programs on a device from outside, and compare it with the simulator.

    `device(code, host)` runs one segment, and changes `host`, a uint8 array, in place. It may also
    be the text of a command, as for `nodegen test --device`.

    It raises CheckError at the first difference, with the instruction to blame. Otherwise it
    returns the number of programs that had each instruction.
    """
    __tracebackhide__ = True
    every = [instr.name for instr in instructions(package)]
    _, uses = device_uses(package, device, every, Options(seed, draws))
    return {name: uses[name] for name in every}


def instructions(package: str) -> list[InstrDef]:
    """All that have an encoding, with inherited ones. Raises CheckError if there are none."""
    opset = _opened(package)
    if not (found := [instr for instr in opset.namespace.instrs.values() if instr.encoding]):
        raise CheckError(f"error: {package} has no encoded instruction for a device to run")
    return found


def device_uses(
    package: str,
    device: Device | str,
    names: Sequence[str],
    options: Options,
    seconds: float = SECONDS,
) -> tuple[int, Counter[str]]:
    """The same as `check_device` for some instructions, with a limit on each run of a command."""
    __tracebackhide__ = True
    opset = _opened(package)
    try:
        runner = Command(device, seconds) if isinstance(device, str) else device
        return compare_device(instruction_set(opset), runner, names, options.seed, options.draws)
    except Unusable as error:
        raise Unusable(f"error: {error}") from None
    except DeviceFault as fault:
        again = f"check_device({package!r}, device, seed={options.seed}, draws={options.draws})"
        if isinstance(device, str):
            flags = ["--seed", str(options.seed), "--draws", str(options.draws)]
            flags += ["--timeout", f"{seconds:g}"] if seconds != SECONDS else []
            if len(names) < len(instructions(package)):
                flags += [word for name in names for word in ("--op", name)]
            again = shlex.join(["nodegen", "test", package, "--device", device, *flags])
        report = _report(opset.namespace.instrs[fault.name], fault, options, again)
        raise CheckError(report) from fault


def outcome_of(package: str, name: str, options: Options) -> Outcome:
    __tracebackhide__ = True
    opset, outcomes = require_backend(package, options.backend), []
    backends: set[str | None] = set()
    for subject in select(package, name):
        try:
            outcomes.append(_run(opset, subject, options))
        except Fault as fault:
            again = ["nodegen", "test", package, "--op", subject.name, *options.flags]
            raise CheckError(_report(subject, fault, options, shlex.join(again))) from None
        if outcomes[-1].has_run:
            backends.update([subject.backend, *outcomes[-1].backends])
    unchecked = [gap for outcome in outcomes for gap in outcome.unchecked]
    return Outcome(unchecked, all(outcome.has_run for outcome in outcomes), backends)


def _run(opset: OpSetDef, subject: Subject, options: Options) -> Outcome:
    rng = Random(f"{options.seed} {subject.name}")
    if isinstance(subject, InstrDef):
        return check_encoding(opset, subject, rng, options.draws)
    if subject.backend not in (None, *_backends(opset)):
        return Outcome([f"no `backends` entry names {subject.backend!r}"], has_run=False)
    if subject.backend in opset.namespace.backends:
        _require_name(subject.backend, opset.namespace.backends[subject.backend])
    if isinstance(subject, NodeDef):
        return OpCheck(opset, subject, rng, options.backend).run(options.draws, large=options.large)
    return RuleCheck(opset, subject, rng).run(options.draws, large=options.large)


def _require_name(backend: str, reference: PyRef) -> None:
    cls = pkgutil.resolve_name(reference.path)
    if isinstance(cls, type) and (name := cls().name) != backend:
        raise Fault(name_mismatch(backend, reference.path, name), reference.at)


def select(package: str, name: str) -> list[Subject]:
    """The entries with a name, or else the inherited op. A builder method names its op."""
    opset = open_package(package)
    own, inherited = _subjects(opset), _inherited(opset)
    for subjects in (own, inherited):
        if found := [e for e in subjects if name in (e.name, getattr(e, "method", None))]:
            return list(found)
    hint = choices(name, (each.name for each in (*own, *inherited)))
    raise CheckError(f"error: {opset.name} has no op or rule named {name!r}; {hint}")


def require_backend(package: str, backend: str | None) -> OpSetDef:
    """Open a package, and raise CheckError unless it has that backend."""
    opset = _opened(package)
    known = _backends(opset)
    if backend is not None and backend not in known:
        raise CheckError(f"error: no backend is named {backend!r}; {choices(backend, known)}")
    return opset


def _backends(opset: OpSetDef) -> list[str]:
    return [INTERPRETER, *(name for each in lineage([opset]) for name in each.backends)]


def _opened(package: str) -> OpSetDef:
    try:
        opset = open_package(package)
        require_fresh(each.name for each in lineage([opset]))
    except CommandError as error:
        raise CheckError(str(error)) from None
    return opset


def _subjects(opset: OpSetDef) -> list[Subject]:
    """Gradient nodes are tested with their ops, and storage has no signature."""
    ops = [node for node in opset.nodes if node.method and not node.forward]
    return [*ops, *opset.rules, *(instr for instr in opset.instrs if instr.encoding)]


def _inherited(opset: OpSetDef) -> list[NodeDef]:
    """The ops of other packages that this one's builder has."""
    visible = {(op.package, op.name) for op in opset.namespace.ops.values()}
    nodes = [node for each in lineage(opset.extends) for node in each.nodes]
    return [node for node in nodes if (node.package, node.name) in visible]


def _report(subject: Subject, fault: Fault, options: Options, command: str) -> str:
    first, _, rest = str(fault).partition("\n")
    lines = [original(fault.at or subject.at).describe("error", f"{subject.name}: {first}"), rest]
    if fault.case is not None:
        is_about_rule = isinstance(subject, RuleDef)
        backend = options.backend if isinstance(subject, NodeDef) else subject.backend
        text = script(fault.case, backend, is_about_rule=is_about_rule)
        lines += ["  The case:", indent(text, "    ")]
    return "\n".join(filter(None, [*lines, f"  To run it again: {command}"]))
