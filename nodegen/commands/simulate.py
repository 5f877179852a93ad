"""`nodegen simulate`: encodes a model for a device, runs the binary and reports its cycles."""

from argparse import Namespace
from collections.abc import Mapping

import nodegen_runtime as rt
from nodegen.commands.arrays import paths_of, read_arrays
from nodegen.commands.destinations import check_destinations
from nodegen.commands.feeds import feeds_for, telling_sizes
from nodegen.commands.models import load_subject
from nodegen.commands.progress import progress_bar
from nodegen.commands.run import describe
from nodegen.commands.subjects import choose_backend, reporting
from nodegen.diagnostics import CommandError
from nodegen_runtime.opdef import Array
from nodegen_runtime.tooling import dims_of
from nodegen_toolkit import targets
from nodegen_toolkit.copies import fixed_copy


def run(args: Namespace) -> int:
    _check_destinations(args)
    with reporting():
        given = read_arrays(args.input)
        subject = load_subject(args, dict(args.shape), given)
        backend = choose_backend(subject, args.backend, args.host)
        if isinstance(subject, rt.Function) and dims_of(subject):
            subject = _with_fixed_sizes(subject, given, args.seed)
        if isinstance(subject, rt.Function) and isinstance(backend, targets.Accelerator):
            shares = targets.partition(subject, backend, args.optimize, skip=args.skip)
            print(shares, end="\n\n", flush=True)
        program = rt.compile(subject, backend, args.optimize, skip=args.skip)
        binary, timeline = targets.assemble(program), targets.timeline(program)
        if not binary.segments:
            raise CommandError(f"error: --backend {args.backend} gives the device nothing to do")
        feeds = feeds_for(program.inputs, given, args.seed)
        with progress_bar(desc="simulating", total=len(binary.code), unit="B") as bar:
            outputs = binary.run(feeds, vectors=args.vectors, progress=bar.update)
        if args.binary:
            binary.save(args.binary)
        if args.trace:
            timeline.write_chrome_trace(args.trace)
        describe(outputs, args.out)
        print(f"\n{timeline}")
    return 0


def _with_fixed_sizes(function: rt.Function, given: Mapping[str, Array], seed: int) -> rt.Function:
    """A copy for just the sizes of the given arrays, since a device's code cannot vary."""
    inputs = function.inputs
    feeds = feeds_for(inputs, telling_sizes(inputs, given), seed)
    fixed, sizes = fixed_copy(function, feeds, {})
    print("The code is for just", ", ".join(f"{name} = {size}" for name, size in sizes.items()))
    return fixed


def _check_destinations(args: Namespace) -> None:
    """Refuse what cannot be written before the long work starts."""
    folders = [folder for folder in (args.binary, args.vectors) if folder]
    for folder in folders:
        if folder.exists() and not folder.is_dir():
            raise CommandError(f"{folder}: error: this is a file, so give the name of a folder")
    # A file may go into a folder that the command has yet to make.
    to_be_made = [folder for folder in folders if not folder.exists()]
    files = [path for path in (args.out, args.trace) if path and path.parent not in to_be_made]
    inputs = paths_of(args.input)
    check_destinations(files, read=[args.model, *inputs, *folders])
