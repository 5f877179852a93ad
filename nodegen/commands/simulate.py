"""`nodegen simulate`: encodes a model for a device, checks the binary and reports its cycles."""

from argparse import Namespace
from collections.abc import Container, Mapping
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen.commands.arrays import paths_of, read_arrays
from nodegen.commands.feeds import feeds_for, require_inputs
from nodegen.commands.models import check_destinations, load_subject
from nodegen.commands.progress import progress_bar, progress_on
from nodegen.commands.run import describe
from nodegen.commands.subjects import Subject, choose_backend, reporting
from nodegen.diagnostics import CommandError
from nodegen.spec.sources import require_fresh
from nodegen_runtime.execution.feeds import check_feeds
from nodegen_runtime.graph.copying import dims_of
from nodegen_runtime.ir.function import Interface, interface_of
from nodegen_runtime.tensor import Array
from nodegen_toolkit import targets
from nodegen_toolkit.copies import fixed_copy
from nodegen_toolkit.debugging import compare
from nodegen_toolkit.debugging.findings import output_line
from nodegen_toolkit.debugging.rounding import past_tolerance
from nodegen_toolkit.files.destinations import RecordedFolder
from nodegen_toolkit.targets.binary import BINARY_FILES, BINARY_OWNER


class Simulation(NamedTuple):
    """A model with fixed sizes, the backend to compile it for, and the inputs to run it with."""

    subject: Subject
    backend: rt.Backend
    feeds: Mapping[str, Array]


def prepared(
    args: Namespace, saves_outputs: bool = False, fresh: Container[str] = ()
) -> Simulation:
    """What the arguments name. The packs that are `fresh` have only just been generated."""
    given = read_arrays(args.input)
    subject = load_subject(args, dict(args.shape), given)
    require_fresh(each for each in subject.opsets if each not in fresh)
    backend = choose_backend(subject, args.backend, args.host)
    inputs, _, accepted = _interface(subject)
    if args.seed is None and (given or saves_outputs):
        require_inputs(inputs, given)
    feeds = feeds_for(inputs, given, args.seed)
    check_feeds(feeds, (), accepted, inputs)
    if isinstance(subject, rt.Function) and dims_of(subject):
        subject = _with_fixed_sizes(subject, feeds)
    return Simulation(subject, backend, feeds)


def run(args: Namespace) -> int:
    _check_destinations(args)
    with reporting():
        subject, backend, feeds = prepared(args, saves_outputs=bool(args.out))
        if isinstance(subject, rt.Function) and isinstance(backend, targets.Accelerator):
            shares = targets.partition(subject, backend, args.optimize, skip=args.skip)
            print(shares, end="\n\n", flush=True)
        program = rt.compile(subject, backend, args.optimize, skip=args.skip)
        binary = targets.assemble(program)
        if not binary.segments:
            raise CommandError(f"error: --backend {args.backend} gives the device nothing to do")
        if isinstance(subject, rt.Function):
            _check_graph(subject, backend, feeds, args)
        else:
            _check_ir(program.run(feeds), binary.run(feeds), args.tolerance)
        with progress_bar(desc="simulating", total=len(binary.code), unit="B") as bar:
            outputs = binary.run(feeds, vectors=args.vectors, steps=args.steps, progress=bar.update)
        timeline = targets.timeline(program, feeds)
        if args.binary:
            binary.save(args.binary)
        if args.trace:
            timeline.write_chrome_trace(args.trace)
        describe(outputs, args.out)
        if explanation := timeline.explain(args.explain):
            print(f"\n{explanation}")
        print(f"\n{timeline}")
    return 0


def _interface(subject: Subject) -> Interface:
    if isinstance(subject, rt.IRFunction):
        return interface_of(subject)
    return Interface(subject.inputs, subject.outputs, subject.module.placeholder_types)


def _check_graph(
    function: rt.Function, backend: rt.Backend, feeds: Mapping[str, Array], args: Namespace
) -> None:
    """Raise CommandError unless the backend and its bytes agree with the interpreter."""
    settings = {"optimize": args.optimize, "skip": args.skip, "tolerance": args.tolerance}
    with progress_bar(desc="checking") as bar:
        comparison = compare(function, backend, feeds, progress=progress_on(bar), **settings)
    if comparison.difference:
        raise CommandError(f"error: the device differs from the interpreter\n{comparison}")


def _check_ir(
    expected: Mapping[str, Array], found: Mapping[str, Array], tolerance: float | None
) -> None:
    """Raise CommandError unless the bytes give what the IR gives, which has no graph to go by."""
    for name, array in found.items():
        if past_tolerance(array, expected[name], tolerance).any():
            line = output_line(name, array, expected[name])
            raise CommandError(f"error: the encoded bytes differ from the IR\n{line}")


def _with_fixed_sizes(function: rt.Function, feeds: Mapping[str, Array]) -> rt.Function:
    """A copy for just the sizes of the feeds, since a device's code cannot vary."""
    fixed, sizes = fixed_copy(function, feeds, {})
    print("The code is for just", ", ".join(f"{name} = {size}" for name, size in sizes.items()))
    return fixed


def _check_destinations(args: Namespace) -> None:
    """Refuse what cannot be written before the long work starts."""
    if args.steps and not args.vectors:
        raise CommandError("error: --steps adds to the test vectors, so it needs --vectors too")
    folders = [folder for folder in (args.binary, args.vectors) if folder]
    for folder in folders:
        if folder.exists() and not folder.is_dir():
            raise CommandError(f"{folder}: error: this is a file, so give the name of a folder")
    saved = [args.binary / name for name in BINARY_FILES] if args.binary else []
    if args.binary:
        RecordedFolder(args.binary, BINARY_OWNER).check(BINARY_FILES)
    written = [args.out, args.trace, *saved]
    check_destinations(written, args.model, paths_of(args.input), folders)
