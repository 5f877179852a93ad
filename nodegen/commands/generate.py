"""`nodegen generate`: specs in, a package out."""

import atexit
import gc
import keyword
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from nodegen.builders.load import load_opset
from nodegen.builders.references import check_references
from nodegen.config import read_config
from nodegen.diagnostics import CommandError, Report
from nodegen.emit import output
from nodegen.emit.formatting import Formatter
from nodegen.emit.reference import render_reference
from nodegen.emit.render import render_package
from nodegen.model import OpSetDef
from nodegen.spec.files import find_specs


def run(args: Namespace) -> int:
    # The model is many small objects that all stay; collecting them would double the time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    config = read_config()
    specs, out = args.specs or config.specs, args.out or config.out
    if not specs or not out:
        hint = "give them, or set `specs` and `out` under [tool.nodegen] in pyproject.toml"
        raise CommandError(f"error: SPEC and --out are needed; {hint}")
    reference = args.reference or (None if args.specs or args.out else config.reference)
    if args.watch:
        _watch(specs, out, reference)
    return _check(specs, out, reference) if args.check else _write(specs, out, reference)


def build_files(
    specs: Sequence[Path], out: Path, reference: Path | None, *, use_cache: bool
) -> dict[Path, str]:
    """Everything that the specs generate, by path."""
    package = out.resolve().name
    if not (package.isidentifier() and package.isascii()) or keyword.iskeyword(package):
        raise CommandError(f"error: the last part of --out names the package; {package!r} cannot")
    if package in (
        *sys.stdlib_module_names,
        "numpy",
        "onnx",
        "nodegen",
        "nodegen_runtime",
        "nodegen_toolkit",
    ):
        raise CommandError(f"error: a package named {package} would hide the real one")
    here, beside = Path(), out.resolve().parent
    # Packs that this one extends may lie here or beside it without being installed.
    sys.path.extend(path for path in (str(here.resolve()), str(beside)) if path not in sys.path)
    remember_for = out if use_cache else None
    with Formatter(remember_for) as formatter:
        opset = load_opset(specs, package)
        _check_python(opset, [here, beside], remember_for)
        texts = formatter.format(render_package(opset, use_cache))
    files = {out / path: text for path, text in texts.items()}
    if reference:
        files[reference] = render_reference(opset, use_cache)
    return files


def _check_python(opset: OpSetDef, first: Sequence[Path], remember_for: Path | None) -> None:
    report = Report()
    near = [folder for file in opset.files for folder in file.path.resolve().parents[:2]]
    roots = list(dict.fromkeys([*first, *map(Path, sys.path), *near]))
    check_references(opset, roots, report, remember_for)
    for warning in dict.fromkeys(report.warnings):
        print(warning, file=sys.stderr)
    report.raise_errors()


def _write(specs: Sequence[Path], out: Path, reference: Path | None) -> int:
    changed = output.write(out, build_files(specs, out, reference, use_cache=True))
    removed = sum(text is None for text in changed.values())
    print(
        f"{out}: {len(changed) - removed} written, {removed} removed"
        if changed
        else f"{out}: up to date"
    )
    return 0


def _check(specs: Sequence[Path], out: Path, reference: Path | None) -> int:
    stale = output.changes(out, build_files(specs, out, reference, use_cache=False))
    for path, text in stale.items():
        sys.stdout.write(output.diff(path, text))
    if stale:
        listed = "".join(f"\n  {path}" for path in stale)
        raise CommandError(f"error: out of date; run `nodegen generate`:{listed}")
    print(f"{out}: up to date")
    return 0


def _watch(specs: Sequence[Path], out: Path, reference: Path | None) -> None:
    print("Watching the specs; Ctrl-C stops.", flush=True)
    seen = None
    while True:
        stamps = []
        # An editor may remove a file for a moment while it saves.
        with suppress(OSError, CommandError):
            stamps = [(p, p.stat().st_mtime_ns, p.stat().st_size) for p in find_specs(specs)]
        if stamps != seen:
            seen = stamps
            try:
                _write(specs, out, reference)
            except (CommandError, OSError) as error:
                print(error, file=sys.stderr)
            sys.stdout.flush()
        time.sleep(0.2)
