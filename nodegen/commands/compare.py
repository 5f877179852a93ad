"""`nodegen compare`: names the first node at which a backend differs from the interpreter."""

import io
import shlex
from argparse import Namespace
from pathlib import Path

import nodegen_runtime as rt
from nodegen.commands.arrays import paths_of, read_arrays, write_arrays, write_npz
from nodegen.commands.feeds import feeds_for
from nodegen.commands.models import check_destinations, load_subject, require_graph
from nodegen.commands.progress import progress_bar, progress_on
from nodegen.commands.subjects import TEXT_SUFFIX, choose_backend, reporting
from nodegen.diagnostics import CommandError
from nodegen.spec.sources import require_fresh
from nodegen_toolkit import text
from nodegen_toolkit.debugging import Comparison, compare
from nodegen_toolkit.files import replacing
from nodegen_toolkit.files.destinations import RecordedFolder


def run(args: Namespace) -> int:
    _check_destinations(args)
    with reporting(), progress_bar(desc="loading") as bar:

        def say(message: str) -> None:
            bar.clear()
            print(message, flush=True)

        given = read_arrays(args.input)
        subject = load_subject(args, dict(args.shape), given)
        function = require_graph(subject, args.model, "compared")
        require_fresh(function.opsets)
        backend = choose_backend(function, args.backend, args.host)
        comparison = compare(
            function,
            backend,
            feeds_for(function.inputs, given, args.seed, whole_bytes=True),
            optimize=args.optimize,
            skip=args.skip,
            tolerance=args.tolerance,
            progress=progress_on(bar),
        )
        say(str(comparison))
        if args.tensors:
            say(_write_tensors(comparison, args.tensors))
        if args.reduce and comparison.difference:
            say(_write_reduced(comparison, args))
    return 0 if comparison.difference is None else 1


def _check_destinations(args: Namespace) -> None:
    """Refuse what cannot be written before the long work starts."""
    if args.reduce and args.reduce.suffix != TEXT_SUFFIX:
        raise CommandError(f"{args.reduce}: error: --reduce writes a {TEXT_SUFFIX} file")
    written = [args.tensors, args.reduce, args.reduce and _inputs_path(args.reduce)]
    check_destinations(written, args.model, paths_of(args.input))
    if args.reduce:
        _folder_of(args.reduce).check([_inputs_path(args.reduce).name])


def _folder_of(graph: Path) -> RecordedFolder:
    """Where the inputs go. The user has not named their file, so it must be an earlier case's."""
    return RecordedFolder(graph.parent, graph.name)


def _inputs_path(graph: Path) -> Path:
    return graph.with_suffix(".npz")


def _write_tensors(comparison: Comparison, path: Path) -> str:
    tensors, arrays = comparison.tensors(), {}
    for name, (found, expected) in tensors.items():
        arrays[f"backend/{name}"], arrays[f"interpreter/{name}"] = found, expected
    write_arrays(path, arrays)
    return f"{path}: {_counted(len(tensors), 'tensor')} of each side"


def _write_reduced(comparison: Comparison, args: Namespace) -> str:
    function, feeds = comparison.reduce()
    with replacing(args.reduce) as file:
        file.write(text.dumps(function).encode())
        # Neither file takes its place until both have been written.
        file.flush()
        inputs = _inputs_path(args.reduce)
        write_npz(archive := io.BytesIO(), feeds, inputs)
        _folder_of(args.reduce).write({inputs.name: [archive.getvalue()]})
    count = sum(not isinstance(node, rt.SaveNode) for node in function.nodes)
    return f"{args.reduce}: reduced to {_counted(count, 'node')}; run\n  {_rerun_command(args)}"


def _rerun_command(args: Namespace) -> str:
    """The command that compares the reduced graph with the same settings."""
    words = ["nodegen", "compare", str(args.reduce), "--input", str(_inputs_path(args.reduce))]
    words += ["--backend", args.backend]
    if args.host:
        words += ["--host", args.host]
    for pack in args.pack:
        words += ["--pack", pack]
    if args.skip:
        words += ["--skip", ",".join(args.skip)]
    if not args.optimize:
        words.append("--no-optimize")
    if args.tolerance is not None:
        words += ["--tolerance", str(args.tolerance)]
    return shlex.join(words)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
