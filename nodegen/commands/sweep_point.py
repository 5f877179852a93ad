"""What `nodegen sweep` does for one point, in a process that ends afterwards."""

import gc
import io
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import nodegen_runtime as rt
from nodegen.builders.load import load_opset
from nodegen.commands.models import require_graph
from nodegen.commands.simulate import Simulation, prepared
from nodegen.commands.subjects import import_pack, reporting
from nodegen.diagnostics import CommandError
from nodegen.emit.render import BREAK, render_package
from nodegen.sweeping.figures import Figures, figures_of
from nodegen.sweeping.store import imported_code
from nodegen_toolkit import targets


def check_model(args: Namespace, scratch: Path) -> bool:
    """Raise CommandError for what would be wrong at every point."""
    with _simulation(args, (), scratch) as (subject, _, _):
        return bool(require_graph(subject, args.model, "swept"))


def measure(args: Namespace, settings: Sequence[str], scratch: Path) -> tuple[Figures, list[str]]:
    """The figures of a point, and the code that has made them. Raises CommandError."""
    with _simulation(args, settings, scratch) as (subject, backend, feeds):
        program = rt.compile(subject, backend, args.optimize, skip=args.skip)
        timeline = targets.timeline(program, feeds)
        if not timeline.launches:
            function = require_graph(subject, args.model, "swept")
            raise CommandError(_why_idle(function, backend, args))
        area = import_module(f"{args.package}.isa").ISA.device.area
        return figures_of(timeline, area), imported_code(without=args.package)


@contextmanager
def _simulation(args: Namespace, settings: Sequence[str], scratch: Path) -> Iterator[Simulation]:
    """The model with a package of its own. Nobody reads that, so it is not formatted."""
    gc.disable()
    quiet = io.StringIO()
    with TemporaryDirectory(dir=scratch) as folder, redirect_stdout(quiet), redirect_stderr(quiet):
        opset = load_opset(args.specs, args.package, use_cache=True, settings=settings)
        for name, text in render_package(opset, use_cache=True).items():
            path = Path(folder, args.package, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace(BREAK, "\n"), "utf-8")
        with reporting():
            # The package of that name in the current folder has other settings.
            import_pack(args.package, Path(folder))
            yield prepared(args, fresh=[args.package])


def _why_idle(function: rt.Function, backend: rt.Backend, args: Namespace) -> str:
    shares = targets.partition(function, backend, args.optimize, skip=args.skip)
    problem = "error: the device gets nothing to do, since the whole model stays on the host"
    if not any(each.dtype.itemsize == 1 for node in shares.host for each in node.inputs):
        problem += "; if the device needs integers, run `nodegen quantize` first"
    return f"{problem}\n{shares}"
