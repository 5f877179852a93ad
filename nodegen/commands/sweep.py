"""`nodegen sweep`: compiles a model for many values of a device's params, and reports on them."""

import os
import sys
from argparse import Namespace
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from nodegen.builders.inheritance import inherit
from nodegen.builders.load import load_opset
from nodegen.builders.params import read_settings
from nodegen.commands import sweep_point
from nodegen.commands.arrays import paths_of
from nodegen.commands.generate import check_and_warn, check_package
from nodegen.commands.models import data_files
from nodegen.commands.progress import progress_bar
from nodegen.diagnostics import CommandError
from nodegen.model import OpSetDef
from nodegen.spec.files import find_specs
from nodegen.sweeping.grid import points_of
from nodegen.sweeping.reports import PAGE, TABLE, Results, Row, first_error, in_one_line
from nodegen.sweeping.store import Store
from nodegen.sweeping.workers import Failure, in_processes
from nodegen_toolkit.files.destinations import RecordedFolder

_OPTIONS = "package", "pack", "function", "shape", "input", "seed", "skip", "optimize", "host"
"""Those that may change a point's figures."""
_MODULES = [sweep_point.__name__, "nodegen_ops.onnx"]
_ANY_NAME = "swept_ops"


def run(args: Namespace) -> int:
    if find_spec("plotly") is None:
        hint = "install nodegen with its extra `sweep`, or run `pip install plotly`"
        raise CommandError(f"error: the page of a sweep needs plotly; {hint}")
    RecordedFolder(args.out, "sweep").check([TABLE, PAGE])
    opset = _device_of(args)
    points = points_of(opset, args.set)
    model = [args.model, *data_files(args.model), *paths_of(args.input)]
    options = [getattr(args, name) for name in _OPTIONS]
    store = Store(args.out, [*model, *find_specs(args.specs)], options)
    rows = [Row(each, store.get(each.settings)) for each in points]
    if done := sum(bool(each.figures) for each in rows):
        print(f"{done:,} of {len(rows):,} points are known from an earlier run.", flush=True)
    try:
        _measure_missing(args, rows, store)
    except KeyboardInterrupt:
        done = sum(bool(each.figures) for each in rows)
        kept = f"{done:,} of {len(rows):,} points are kept"
        print(f"\n{kept}; run the same command to go on.", file=sys.stderr)
        raise
    results = Results(rows, list(opset.namespace.params), list(read_settings(args.set)))
    page = results.page(f"{args.model.name} on {args.backend}")
    RecordedFolder(args.out, "sweep").write({TABLE: [results.table()], PAGE: [page]})
    built = f"{len(results.built):,} of {len(rows):,}"
    print(f"Points that were built: {built}. On the Pareto front: {len(results.front):,}.")
    print(f"Wrote {args.out / TABLE} and {args.out / PAGE}.")
    if not results.built:
        raise CommandError(f"error: no point can be built; the first says:\n{rows[0].problem}")
    return 0


def _device_of(args: Namespace) -> OpSetDef:
    """The specs as they are. `args` gains their package and their backend."""
    check_package(args.package or _ANY_NAME, "--package")
    # Packs that the specs extend may lie here without being installed.
    sys.path.append(str(Path.cwd()))
    opset = load_opset(args.specs, args.package or _ANY_NAME, use_cache=True)
    check_and_warn(opset, [Path()], None, strict=False)
    if (device := opset.namespace.device) is None:
        raise CommandError(f"{args.specs[0]}: error: a sweep needs specs that have a `device`")
    is_inherited = inherit(opset.extends).device is not None
    args.package = args.package or (_ANY_NAME if is_inherited else f"{device.name}_ops")
    args.backend, args.pack = device.name, [args.package, *args.pack]
    return opset


def _measure_missing(args: Namespace, rows: list[Row], store: Store) -> None:
    """Fill in each row that has no figures. A point that failed before is tried again."""
    missing = {number: row.point for number, row in enumerate(rows) if not row.figures}
    if not missing:
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with TemporaryDirectory(prefix="nodegen-sweep-") as folder:
        scratch = Path(folder)
        [(_, found)] = in_processes(
            {0: partial(sweep_point.check_model, args, scratch)}, 1, _MODULES
        )
        if isinstance(found, Failure):
            raise CommandError(found.problem)
        args.out.mkdir(parents=True, exist_ok=True)
        calls = {
            n: partial(sweep_point.measure, args, e.settings, scratch) for n, e in missing.items()
        }
        outcomes = in_processes(calls, args.jobs or cores or 1, _MODULES)
        with closing(outcomes), progress_bar(total=len(missing), unit="point") as bar:
            for number, found in outcomes:
                point = missing[number]
                if isinstance(found, Failure):
                    rows[number] = Row(point, None, first_error(found.problem))
                else:
                    store.put(point.settings, *found)
                    rows[number] = Row(point, found[0])
                bar.write(_line(rows[number]))
                sys.stdout.flush()
                bar.update()


def _line(row: Row) -> str:
    name = " ".join(row.point.settings) or "The specs as they are"
    if row.figures is None:
        return f"{name}: cannot be built: {in_one_line(row.problem)}"
    return f"{name}: {row.figures['cycles']:,} modelled cycles"
