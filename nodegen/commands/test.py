"""`nodegen test`: tests a generated package from its specs."""

import math
import os
import sys
from argparse import Namespace

from nodegen.diagnostics import CommandError
from nodegen.testing import CheckError, names
from nodegen.testing.programs.checks import DeviceFault
from nodegen.testing.suite import (
    DRAWS,
    PROGRAMS,
    Options,
    device_uses,
    given_to,
    instructions,
    outcome_of,
    require_backend,
    select,
)


def run(args: Namespace) -> int:
    if args.draws is not None and args.draws < 0:
        raise CommandError(f"error: --draws cannot be negative, found {args.draws}")
    if not 0 < args.timeout < math.inf:
        raise CommandError(f"error: --timeout must be a positive number, found {args.timeout:g}")
    sys.path.insert(0, os.getcwd())
    # A shell completes a package's folder with a slash.
    package = args.package.rstrip("/")
    try:
        require_backend(package, args.backend)
        chosen = [each.name for name in args.op or () for each in select(package, name)]
        if not chosen:
            chosen = [*names(package, inherited=args.inherited), *given_to(package, args.backend)]
        failed, not_on_device = _on_device(args, package, chosen)
    except CheckError as error:
        raise CommandError(str(error)) from None
    draws = DRAWS if args.draws is None or args.device is not None else args.draws
    options = Options(args.seed, draws, args.backend, args.large)
    passed: dict[str, list[str]] = {}
    not_run: dict[str, list[str]] = {}
    backends: set[str | None] = set()
    for name in [each for each in dict.fromkeys(chosen) if each not in failed]:
        try:
            outcome = outcome_of(package, name, options)
        except CheckError as error:
            failed.append(name)
            print(error, end="\n\n", file=sys.stderr, flush=True)
        else:
            gaps = ["no program on the device had it"] if name in not_on_device else []
            (passed if outcome.has_run and not gaps else not_run)[name] = outcome.unchecked + gaps
            backends.update(outcome.backends)
    _print_reasons("Not checked:", passed)
    _print_reasons("Not run:", not_run)
    counts = [f"{len(passed)} passed"]
    counts += [f"{len(not_run)} not run"] if not_run else []
    counts += [f"{len(failed)} failed: {', '.join(failed)}"] if failed else []
    print(f"{package}: {', '.join(counts)}")
    if not failed and not passed:
        raise CommandError("error: nothing was checked, since no op, rule or encoding ran")
    if not failed and args.backend and args.backend not in backends:
        raise CommandError(
            f"error: no op ran on the backend {args.backend!r}; --inherited tries all ops"
        )
    return 1 if failed or (args.strict and not_run) else 0


def _on_device(args: Namespace, package: str, chosen: list[str]) -> tuple[list[str], list[str]]:
    """Run programs on the device, if any. Returns the instruction to blame, and those left out."""
    if args.device is None:
        return [], []
    tested = [each.name for each in instructions(package) if each.name in chosen or not args.op]
    if not tested:
        raise CommandError("error: --device tests instructions, but --op names none")
    options = Options(args.seed, PROGRAMS if args.draws is None else args.draws)
    try:
        count, uses = device_uses(package, args.device, tested, options, args.timeout)
    except CheckError as error:
        if not isinstance(error.__cause__, DeviceFault):
            raise
        print(error, end="\n\n", file=sys.stderr, flush=True)
        return [error.__cause__.name], []
    print(f"Programs on which the device agrees with the simulator: {count:,}", flush=True)
    return [], [name for name in tested if not uses[name]]


def _print_reasons(heading: str, unchecked: dict[str, list[str]]) -> None:
    subjects: dict[str, list[str]] = {}
    for name, gaps in unchecked.items():
        for gap in gaps:
            subjects.setdefault(gap, []).append(name)
    if subjects:
        print(heading)
    for gap, listed in subjects.items():
        print(f"  {', '.join(listed)}: {gap}")
