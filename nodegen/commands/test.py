"""`nodegen test`: tests a generated package from its specs."""

import os
import sys
from argparse import Namespace

from nodegen.diagnostics import CommandError
from nodegen.testing import CheckError, check, names
from nodegen.testing.package import open_package, stale_specs
from nodegen.testing.suite import require_backend, select


def run(args: Namespace) -> int:
    if args.draws < 0:
        raise CommandError(f"error: --draws cannot be negative, found {args.draws}")
    sys.path.insert(0, os.getcwd())
    # A shell completes a package's folder with a slash.
    package = args.package.rstrip("/")
    for path in stale_specs(open_package(package)):
        print(f"{path}: warning: changed since the last `nodegen generate`", file=sys.stderr)
    try:
        require_backend(package, args.backend)
        chosen = [each.name for name in args.op or () for each in select(package, name)]
    except CheckError as error:
        raise CommandError(str(error)) from None
    chosen = list(dict.fromkeys(chosen)) or names(package)
    failed, unchecked = [], {}
    for name in chosen:
        try:
            gaps = check(package, name, seed=args.seed, draws=args.draws, backend=args.backend)
        except CheckError as error:
            failed.append(name)
            print(error, end="\n\n", file=sys.stderr, flush=True)
        else:
            unchecked[name] = gaps
    _print_unchecked(unchecked)
    verdict = f", {len(failed)} failed: {', '.join(failed)}" if failed else ""
    print(f"{package}: {len(chosen) - len(failed)} passed{verdict}")
    return 1 if failed else 0


def _print_unchecked(unchecked: dict[str, list[str]]) -> None:
    subjects: dict[str, list[str]] = {}
    for name, gaps in unchecked.items():
        for gap in gaps:
            subjects.setdefault(gap, []).append(name)
    if subjects:
        print("Not checked:")
    for gap, listed in subjects.items():
        print(f"  {', '.join(listed)}: {gap}")
