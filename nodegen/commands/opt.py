"""`nodegen opt`: runs chosen passes on the text form."""

import sys
from argparse import Namespace

import nodegen_runtime as rt
from nodegen.commands.subjects import Subject, choose_function, import_packs, read_text, reporting
from nodegen_toolkit import text


def run(args: Namespace) -> int:
    statistics = rt.Statistics()

    def optimized(subject: Subject) -> Subject:
        return rt.run_passes(
            subject, args.passes, args.backend, skip=args.skip, statistics=statistics
        )

    with reporting():
        found = read_text(args.file, import_packs(args.pack, args.backend), args.backend)
        result: rt.Module | Subject = found
        if isinstance(found, rt.IRFunction):
            result = optimized(found)
        elif args.function is not None or "irgen" in args.passes:
            # A text holds only one IR function.
            result = optimized(choose_function(found, args.function))
        else:
            for function in found.functions.values():
                optimized(function)
        sys.stdout.write(text.dumps(result))
    if args.statistics:
        print(statistics, file=sys.stderr)
    return 0
