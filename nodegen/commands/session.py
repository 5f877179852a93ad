"""What `run`, `dump` and `view` share: compiling the model, drawing a stage and profiling."""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import nodegen_runtime as rt
from nodegen.commands.arrays import paths_of, read_arrays
from nodegen.commands.feeds import feeds_for
from nodegen.commands.models import check_destinations, load_subject
from nodegen.commands.progress import progress_bar
from nodegen.commands.subjects import Subject
from nodegen.diagnostics import CommandError
from nodegen_runtime.tensor import Array


class Session:
    """The compiled model. `picture` is what `draw` made of it after the stage `args.stage`.

    `out` is the file that the command is going to write, if it has one.
    """

    def __init__(
        self, args: Namespace, out: Path | None, draw: Callable[[Subject], str] | None = None
    ) -> None:
        check_destinations([out, args.trace], args.model, paths_of(args.input))
        self._args, self.given = args, read_arrays(args.input)
        statistics = rt.Statistics()
        pictures = []

        def observe(stage: str, subject: Subject) -> None:
            if draw and stage == args.stage:
                pictures.append(draw(subject))
            bar.set_description(f"compiling ({stage})")
            bar.update()

        with progress_bar(desc="loading", total=len(rt.STAGES)) as bar:
            subject = load_subject(args, dict(args.shape), self.given)
            if draw and args.stage is None:
                args.stage = "ir" if isinstance(subject, rt.IRFunction) else "graph"
            self.program = rt.compile(
                subject,
                args.backend,
                args.optimize,
                observer=observe,
                skip=args.skip,
                statistics=statistics,
            )
        if draw and not pictures:
            stages = [name for name, _ in statistics.passes]
            raise CommandError(f"error: {_why_absent(args, stages)}")
        if args.statistics:
            print(statistics, file=sys.stderr)
        self.picture = pictures[-1] if pictures else ""

    @cached_property
    def feeds(self) -> dict[str, Array]:
        return feeds_for(self.program.inputs, self.given, self._args.seed)

    def profile(self) -> str:
        """The table, if one was asked for. Writes the trace too."""
        if not (self._args.profile or self._args.trace):
            return ""
        feeds, profile = self.feeds, rt.Profile(self.program.executor)
        with progress_bar(iterable=range(self._args.runs), desc="profiling") as runs:
            for _ in runs:
                self.program.run(feeds, hook=profile)
        if self._args.trace:
            profile.write_chrome_trace(self._args.trace)
        return profile.table() if self._args.profile else ""


def _why_absent(args: Namespace, stages: list[str]) -> str:
    if args.stage in args.skip:
        return f"stage {args.stage!r} does not run with --skip {args.stage}"
    if args.stage in rt.STAGES and not args.optimize:
        return f"stage {args.stage!r} does not run with --no-optimize"
    return f"no stage is named {args.stage!r}; the stages are {', '.join(stages)}"
