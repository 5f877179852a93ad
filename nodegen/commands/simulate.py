"""`nodegen simulate`."""

from argparse import Namespace

import nodegen_runtime as rt
from nodegen.commands.arrays import read_arrays
from nodegen.commands.feeds import feeds_for
from nodegen.commands.models import load_subject
from nodegen.commands.progress import progress_bar
from nodegen.commands.run import describe
from nodegen.commands.subjects import choose_backend, reporting
from nodegen.diagnostics import CommandError
from nodegen_toolkit import targets


def run(args: Namespace) -> int:
    with reporting():
        given = read_arrays(args.input)
        subject = load_subject(args, dict(args.shape), given)
        backend = choose_backend(subject, args.backend, args.host)
        if isinstance(backend, targets.Accelerator) and isinstance(subject, rt.Function):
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
