"""Compiles and runs a function as usual, and notes what becomes of each of its values."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import nodegen_runtime as rt
from nodegen_runtime import editing
from nodegen_runtime.tensor import Array
from nodegen_toolkit.debugging.operands import Capture, Operands

Externals: TypeAlias = Mapping[str, Callable[..., Any]]
Progress: TypeAlias = Callable[[str, int, int], None]


class Settings(NamedTuple):
    """What `rt.compile` is given."""

    backend: str | rt.Backend
    optimize: bool
    skip: Sequence[str]
    externals: Externals


class Failure(NamedTuple):
    """What a kernel raised."""

    inst: rt.Instruction
    error: rt.RunError


class History:
    """Which values replaced which in one compilation. A time is a position in that list."""

    def __init__(self, replacements: Sequence[tuple[rt.Value, rt.Value]]) -> None:
        self._replacements = replacements
        self._times: dict[rt.Value, list[int]] = defaultdict(list)
        for time, (old, _) in enumerate(replacements):
            self._times[old].append(time)

    def follow(self, value: rt.Value, since: int = -1) -> tuple[rt.Value, int]:
        """Follow the replacements after the time `since`. Gives the last value and its time."""
        while (times := self._times.get(value)) and times[-1] > since:
            since = times[bisect_right(times, since)]
            value = self._replacements[since][1]
        return value, since


@dataclass
class Run:
    """What was seen of one compilation and one run.

    `copies` maps the source's values to those that the compiler started with. For each value of the
    final graph, `captured` has its elements and `writers` has the instructions that wrote it. A
    failed run has no `outputs`.
    """

    copies: dict[rt.Value, rt.Value]
    history: History
    captured: dict[rt.Value, Array]
    writers: dict[rt.Value, list[rt.Instruction]]
    outputs: dict[str, Array]
    failure: Failure | None


class _Observer:
    """Is called after each pass, and keeps track of the graph's values and the IR's operands."""

    def __init__(self, source: rt.Function, progress: Progress) -> None:
        self.copies: dict[rt.Value, rt.Value] = {}
        self.replacements: Sequence[tuple[rt.Value, rt.Value]] = ()
        self.operands: Operands | None = None
        self._source, self._progress = source, progress
        self._passes = 0

    def __call__(self, stage: str, subject: rt.Function | rt.IRFunction) -> None:
        graph = subject if isinstance(subject, rt.Function) else subject.graph
        if not self._passes and graph is not None:
            self._start(graph)
        if isinstance(subject, rt.IRFunction):
            if self.operands is None:
                self.operands = Operands(subject)
            else:
                self.operands.follow(subject)
        self._passes += 1
        self._progress("compiling", self._passes, max(self._passes, len(rt.STAGES)))

    def _start(self, graph: rt.Function) -> None:
        """Pair the source's values with their copies by name, since a pass may have run."""
        self.replacements = editing.record_replacements(graph.module)
        named = {node.name: node for node in graph.nodes}
        for node in self._source.nodes:
            copy = named.get(node.name)
            if copy is not None and _outline(copy) == _outline(node):
                self.copies.update(zip(node.results, copy.results, strict=True))


def _outline(node: rt.Node) -> tuple[object, ...]:
    return type(node), [value.type for value in node.results]


def watch(
    source: rt.Function, settings: Settings, feeds: Mapping[str, Array], progress: Progress
) -> Run:
    """Compile and run the source. An error of a kernel becomes the run's `failure`."""
    observer = _Observer(source, progress)
    program = rt.compile(
        source,
        settings.backend,
        settings.optimize,
        externals=settings.externals,
        observer=observer,
        skip=settings.skip,
    )
    graph, operands = program.ir.graph, observer.operands
    assert graph is not None and operands is not None, "every pipeline has `irgen`"
    values = [value for node in graph.nodes for value in node.results]
    sources = {value: found for value in values if (found := operands.source_of(value))}
    capture, outputs, failure = Capture(sources), {}, None
    progress("running", 0, 1)
    try:
        outputs = program.run(feeds, hook=capture)
    except rt.RunError as error:
        if capture.running is None:
            raise
        failure = Failure(capture.running, error)
    writers = {
        value: [part.inst for part in found.parts]
        for value, found in sources.items()
        if found.is_written
    }
    history = History(observer.replacements)
    return Run(observer.copies, history, capture.arrays(), writers, outputs, failure)
