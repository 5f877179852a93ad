"""`nodegen generate`: specs in, a package out."""

import gc
import keyword
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nodegen.builders.load import load_opset
from nodegen.builders.references import check_references
from nodegen.builders.warnings import warnings_of
from nodegen.config import read_config
from nodegen.diagnostics import CommandError, Report
from nodegen.emit import output
from nodegen.emit.formatting import Formatter
from nodegen.emit.reference import render_reference
from nodegen.emit.render import render_package
from nodegen.model import OpSetDef
from nodegen.spec.files import find_specs
from nodegen.spec.sources import remember_specs

_IMPORTED_PACKAGES = ("numpy", "onnx", "nodegen", "nodegen_runtime", "nodegen_toolkit")


class Job(NamedTuple):
    """What to generate, and where. With `strict`, a warning is an error."""

    specs: Sequence[Path]
    out: Path
    reference: Path | None
    strict: bool = False
    settings: Sequence[str] = ()


def run(args: Namespace) -> int:
    # The model is many small objects that all stay; collecting them would double the time.
    gc.set_threshold(1_000_000)
    config = read_config()
    specs, out = args.specs or config.specs, args.out or config.out
    if not specs or not out:
        hint = "give them, or set `specs` and `out` under [tool.nodegen] in pyproject.toml"
        raise CommandError(f"error: SPEC and --out are needed; {hint}")
    reference = args.reference or (None if args.specs or args.out else config.reference)
    job = Job(specs, out, reference, args.strict, args.set)
    if args.watch:
        _watch(job)
    return _check(job) if args.check else _write(job)


def build_files(job: Job, *, use_cache: bool) -> dict[Path, str]:
    """Everything that the specs generate, by path."""
    specs, out, reference, strict, settings = job
    package = out.resolve().name
    check_package(package, "the last part of --out")
    here, beside = Path(), out.resolve().parent
    # Packs that this one extends may lie here or beside it without being installed.
    sys.path.extend(path for path in (str(here.resolve()), str(beside)) if path not in sys.path)
    remember_for = out if use_cache else None
    with Formatter(remember_for) as formatter:
        opset = load_opset(specs, package, use_cache=use_cache, settings=settings)
        check_and_warn(opset, [here, beside], remember_for, strict=strict)
        texts = formatter.format(render_package(opset, use_cache))
    files = {out / path: text for path, text in texts.items()}
    if reference:
        files[reference] = render_reference(opset, use_cache)
    return files


def check_package(package: str, option: str) -> None:
    """Raise CommandError for a name, from some `option`, that no package can have."""
    if not (package.isidentifier() and package.isascii()) or keyword.iskeyword(package):
        raise CommandError(f"error: {option} names the package; {package!r} cannot")
    if package in sys.stdlib_module_names or package in _IMPORTED_PACKAGES:
        raise CommandError(f"error: a package named {package} would hide the real one")


def check_and_warn(
    opset: OpSetDef, first: Sequence[Path], remember_for: Path | None, *, strict: bool
) -> None:
    """Check the Python that the specs name, and print all warnings.

    Its modules are looked for in the folders `first`, then on Python's path, then near the specs.
    """
    report = Report()
    near = [folder for file in opset.files for folder in file.path.resolve().parents[:2]]
    roots = list(dict.fromkeys([*first, *map(Path, sys.path), *near]))
    check_references(opset, roots, report, remember_for)
    for at, message in (*dict.fromkeys(report.warnings), *warnings_of(opset)):
        if strict:
            report.error(at, message)
        else:
            print(at.describe("warning", message), file=sys.stderr)
    report.raise_errors()


def _write(job: Job) -> int:
    changed = output.write(job.out, build_files(job, use_cache=True))
    remember_specs(job.out, job.specs)
    removed = sum(text is None for text in changed.values())
    print(
        f"{job.out}: {len(changed) - removed} written, {removed} removed"
        if changed
        else f"{job.out}: up to date"
    )
    return 0


def _check(job: Job) -> int:
    stale = output.changes(job.out, build_files(job, use_cache=False))
    for path, text in stale.items():
        sys.stdout.write(output.diff(path, text))
    if stale:
        listed = "".join(f"\n  {path}" for path in stale)
        raise CommandError(f"error: out of date; run `nodegen generate`:{listed}")
    print(f"{job.out}: up to date")
    return 0


def _watch(job: Job) -> None:
    print("Watching the specs; Ctrl-C stops.", flush=True)
    seen = None
    while True:
        stamps = []
        # An editor may remove a file for a moment while it saves.
        with suppress(OSError, CommandError):
            stamps = [(p, p.stat().st_mtime_ns, p.stat().st_size) for p in find_specs(job.specs)]
        if stamps != seen:
            seen = stamps
            try:
                _write(job)
            except (CommandError, OSError) as error:
                print(error, file=sys.stderr)
            sys.stdout.flush()
        time.sleep(0.2)
