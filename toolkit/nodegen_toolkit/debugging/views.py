"""What each value of the source is on the backend, and what it should be given its inputs there."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array
from nodegen_toolkit.debugging.traces import Interpreter, Trace, ancestry, overwritten_inputs
from nodegen_toolkit.debugging.watching import Run


class Claim(NamedTuple):
    """Two arrays that should agree: a value as `found` on the backend, and as `expected`.

    The value is a result of the source node, or a placeholder that the node is the last to write.
    """

    node: rt.Node
    value: rt.Value
    found: Trace
    expected: Trace


def needed_values(function: rt.Function) -> set[rt.Value]:
    """The values that a side effect depends on. The compiler need not compute the others."""
    return {value for node in function.ordered(function.effects) for value in node.dependencies}


def captures(trace: Trace) -> set[rt.Value]:
    """The values from the backend's memory that a trace is worked out from."""
    return {each.captured for each in ancestry(trace) if each.captured is not None}


class Views:
    """Finds what each value of the source is on the backend.

    Going through `claims` fills `traces` with those values. `measured` has the ones that rest on
    bytes of the backend's memory that their inputs do not rest on. The others were fused away, so
    the interpreter works them out.
    """

    def __init__(
        self, source: rt.Function, run: Run, feeds: Mapping[str, Array], interpreter: Interpreter
    ) -> None:
        self.traces: dict[rt.Value, Trace] = {}
        self.measured: set[rt.Value] = set()
        self._source, self._run, self._feeds = source, run, feeds
        self._interpreter = interpreter
        self._needed = needed_values(source)
        self._compiled: dict[rt.Value, Trace | None] = {
            value: Trace(array, captured=value) for value, array in run.captured.items()
        }
        for node in source.storage():
            self.traces[node.result] = self._stored(node.result)

    def claims(self) -> Iterator[Claim]:
        """Yield a claim for each value that can be checked, in the source's order."""
        state = dict(self.traces)
        last_writers = {value: node for node in self._source.effects for value in node.overwritten}
        for node in self._source.ordered():
            overwritten = overwritten_inputs(node)
            inputs = [
                (state if index in overwritten else self.traces)[value]
                for index, value in enumerate(node.inputs)
            ]
            expected = self._expected(node, inputs)
            for value, wanted in zip(node.results, expected, strict=False):
                found = self._view(value, wanted)
                if found is not wanted:
                    yield Claim(node, value, found, wanted)
            for value, wanted in zip(node.overwritten, expected[len(node.results) :], strict=True):
                state[value] = wanted
                if last_writers[value] is node and value.name in self._run.outputs:
                    yield Claim(node, value, Trace(self._run.outputs[value.name]), wanted)

    def _expected(self, node: rt.Node, inputs: Sequence[Trace]) -> list[Trace]:
        if not node.is_unique and not self._may_be_skipped(node):
            # The interpreter ran the whole source, so only an unspecified input can make it fail.
            with suppress(rt.RunError):
                return self._interpreter.apply(node, inputs)
        return [_unspecified(value) for value in (*node.results, *node.overwritten)]

    def _may_be_skipped(self, node: rt.Node) -> bool:
        if node.predicate is None:
            return False
        predicate = self.traces[node.predicate]
        return not predicate.array.any() or any(t.is_unspecified for t in ancestry(predicate))

    def _view(self, value: rt.Value, expected: Trace) -> Trace:
        """The value on the backend, or `expected` itself if the backend does not show it."""
        found = None
        if value in self._needed and value in self._run.copies:
            copy = self._run.copies[value]
            final, since = self._run.history.follow(copy)
            if final is copy:
                found = self._compiled.setdefault(copy, expected)
            else:
                found = self._compiled_trace(final, since)
        if expected.is_unspecified and found is not None:
            found = expected = Trace(found.array, is_unspecified=True)
        self.traces[value] = found = found or expected
        if found is not expected and (found.captured or captures(found) - captures(expected)):
            self.measured.add(value)
        return found

    def _compiled_trace(self, root: rt.Value, since: int) -> Trace | None:
        """A value that the compiler made: as captured, or else worked out from those that were."""
        known, entered = self._compiled, set()
        stack = [(root, since)]
        while stack:
            value, time = stack[-1]
            node = value.node
            if value not in known and isinstance(node, rt.ConstantNode | rt.PlaceholderNode):
                known[value] = self._stored(value)
            if value in known:
                stack.pop()
                continue
            # An erased node still names the inputs that it had then.
            inputs = [
                self._run.history.follow(each, time) if node.parent is None else (each, time)
                for each in node.inputs
            ]
            waiting = [each for each in inputs if each[0] not in known]
            if waiting and value not in entered:
                entered.add(value)
                stack += waiting
                continue
            traces = self._worked_out(node, [known.get(each) for each, _ in inputs])
            for result in node.results:
                known.setdefault(result, traces[result.index] if traces else None)
        return known[root]

    def _worked_out(self, node: rt.Node, inputs: Sequence[Trace | None]) -> list[Trace]:
        given = [each for each in inputs if each is not None]
        if len(given) == len(inputs) and not node.has_side_effects and not node.is_unique:
            # The interpreter need not know a backend's own ops.
            with suppress(rt.NodegenError):
                return self._interpreter.apply(node, given)
        return []

    def _stored(self, value: rt.Value) -> Trace:
        if (array := payload(value)) is not None:
            return Trace(array, is_constant=True)
        if value.name in self._feeds:
            return Trace(np.asarray(self._feeds[value.name]))
        return _unspecified(value)


def _unspecified(value: rt.Value) -> Trace:
    return Trace(np.zeros(value.shape, value.dtype), is_unspecified=True)
