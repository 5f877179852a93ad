"""`nodegen compare`."""

import shlex
from argparse import Namespace
from pathlib import Path

import nodegen_runtime as rt
from nodegen.commands.arrays import name_and_path, read_arrays, write_arrays
from nodegen.commands.destinations import check_destinations
from nodegen.commands.feeds import feeds_for
from nodegen.commands.models import load_subject, require_graph
from nodegen.commands.progress import progress_bar, progress_on
from nodegen.commands.subjects import TEXT_SUFFIX, choose_backend, reporting
from nodegen.diagnostics import CommandError
from nodegen_toolkit import text
from nodegen_toolkit.debugging import Comparison, compare
from nodegen_toolkit.files import replacing


def run(args: Namespace) -> int:
    _check(args)
    with reporting(), progress_bar(desc="loading") as bar:

        def say(message: str) -> None:
            bar.clear()
            print(message, flush=True)

        given = read_arrays(args.input)
        subject = load_subject(args, dict(args.shape), given)
        function = require_graph(subject, args.model, "compared")
        comparison = compare(
            function,
            choose_backend(function, args.backend, args.host),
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


def _check(args: Namespace) -> None:
    """What can be refused before the long work starts."""
    if args.reduce and args.reduce.suffix != TEXT_SUFFIX:
        raise CommandError(f"{args.reduce}: error: --reduce writes a {TEXT_SUFFIX} file")
    inputs = [name_and_path(each)[1] for each in args.input]
    written = [args.tensors, args.reduce, args.reduce and _inputs_path(args.reduce)]
    check_destinations(written, read=[args.model, *inputs])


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
    content = text.dumps(function)
    write_arrays(_inputs_path(args.reduce), feeds)
    with replacing(args.reduce) as file:
        file.write(content.encode())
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
    count = sum(not isinstance(node, rt.SaveNode) for node in function.nodes)
    return f"{args.reduce}: reduced to {_counted(count, 'node')}; run\n  {shlex.join(words)}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
