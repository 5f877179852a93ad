"""Goes through the source in order, until a node's result on the backend is wrong."""

from collections.abc import Mapping

import nodegen_runtime as rt
from nodegen_runtime.tensor import Array
from nodegen_toolkit.debugging.findings import Difference, group_of, raised, wrong_result
from nodegen_toolkit.debugging.rounding import Judge
from nodegen_toolkit.debugging.traces import Interpreter, ancestry
from nodegen_toolkit.debugging.views import Views, captures
from nodegen_toolkit.debugging.watching import Failure, Progress, Run, Settings, watch


class Search:
    """One run of a function on a backend. The nodes of `source` have names of their own."""

    def __init__(
        self,
        source: rt.Function,
        settings: Settings,
        feeds: Mapping[str, Array],
        tolerance: float | None,
        progress: Progress,
    ) -> None:
        self.source, self.settings, self.feeds = source, settings, feeds
        self.tolerance, self._progress = tolerance, progress
        self.run: Run = watch(source, settings, feeds, progress)
        self.has_compared = False
        """Whether `first_difference` has met an element whose value is specified."""
        self._interpreter = Interpreter(source, settings.externals)
        self._positions = {node: index for index, node in enumerate(source.ordered())}

    def first_difference(self) -> Difference | None:
        views = Views(self.source, self.run, self.feeds, self._interpreter)
        judge = Judge(self._interpreter, self.tolerance)
        for claim in views.claims():
            self._progress("comparing", self._positions[claim.node], len(self._positions))
            found, expected = claim.found.array, claim.expected.array
            if found.size and not self.has_compared:
                self.has_compared = not any(t.is_unspecified for t in ancestry(claim.expected))
            wrong = judge.wrong_elements(found, claim.expected)
            if wrong.any():
                seen = captures(claim.found) - captures(claim.expected)
                writers = [inst for value in seen for inst in self.run.writers.get(value, ())]
                group = sorted(group_of(claim.node, seen, views), key=self._positions.__getitem__)
                return wrong_result(group, claim.value, found, expected, wrong, writers)
        if self.run.failure is not None:
            return raised(self._failed_nodes(self.run.failure), self.run.failure.error)
        return None

    def arrays(self, task: str) -> dict[rt.Value, Array]:
        """The backend's view of every value of the source."""
        views = Views(self.source, self.run, self.feeds, self._interpreter)
        for claim in views.claims():
            self._progress(task, self._positions[claim.node], len(self._positions))
        return {value: trace.array for value, trace in views.traces.items()}

    def _failed_nodes(self, failure: Failure) -> list[rt.Node]:
        names = set(rt.origins(failure.inst))
        group = [node for node in self._positions if names.intersection(rt.origins(node))]
        if not group:
            # A pass added the instruction, and said nothing of what it stands for.
            raise failure.error
        return group
