"""`nodegen test`: tests a generated package from its specs."""

import os
import sys
from argparse import Namespace

from nodegen.diagnostics import CommandError
from nodegen.testing import CheckError, names
from nodegen.testing.suite import Options, given_to, outcome_of, require_backend, select


def run(args: Namespace) -> int:
    if args.draws < 0:
        raise CommandError(f"error: --draws cannot be negative, found {args.draws}")
    sys.path.insert(0, os.getcwd())
    # A shell completes a package's folder with a slash.
    package = args.package.rstrip("/")
    try:
        require_backend(package, args.backend)
        chosen = [each.name for name in args.op or () for each in select(package, name)]
        if not chosen:
            chosen = [*names(package, inherited=args.inherited), *given_to(package, args.backend)]
    except CheckError as error:
        raise CommandError(str(error)) from None
    options = Options(args.seed, args.draws, args.backend, args.large)
    failed: list[str] = []
    passed: dict[str, list[str]] = {}
    not_run: dict[str, list[str]] = {}
    backends: set[str | None] = set()
    for name in dict.fromkeys(chosen):
        try:
            outcome = outcome_of(package, name, options)
        except CheckError as error:
            failed.append(name)
            print(error, end="\n\n", file=sys.stderr, flush=True)
        else:
            (passed if outcome.has_run else not_run)[name] = outcome.unchecked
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


def _print_reasons(heading: str, unchecked: dict[str, list[str]]) -> None:
    subjects: dict[str, list[str]] = {}
    for name, gaps in unchecked.items():
        for gap in gaps:
            subjects.setdefault(gap, []).append(name)
    if subjects:
        print(heading)
    for gap, listed in subjects.items():
        print(f"  {', '.join(listed)}: {gap}")
