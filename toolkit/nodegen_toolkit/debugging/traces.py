"""Arrays that remember how the interpreter worked them out, so that it can do so again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import nodegen_runtime as rt
from nodegen_runtime.fields import spread
from nodegen_runtime.graph.copying import extract
from nodegen_runtime.tensor import Array
from nodegen_toolkit.debugging.watching import Externals


@dataclass(eq=False, frozen=True)
class NodeCall:
    """A node on some inputs. It yields its results, and then what it overwrites."""

    node: rt.Node
    inputs: Sequence[Trace]


@dataclass(eq=False, frozen=True)
class Trace:
    """An array, and the calls of nodes that it came from.

    It is the result number `index` of its `call`. If it has no call, it is a feed, a constant or a
    copy from the backend's memory.
    """

    array: Array
    call: NodeCall | None = None
    index: int = 0
    captured: rt.Value | None = None
    """The value of the final graph that the backend held in these bytes."""
    is_constant: bool = False
    is_unspecified: bool = False
    """Any elements would be right, as for a node that may be skipped."""


def ancestry(trace: Trace) -> list[Trace]:
    """The trace and those that it is worked out from, each after its inputs."""
    done: dict[Trace, None] = {}
    stack = [trace]
    while stack:
        call = stack[-1].call
        waiting = [each for each in call.inputs if each not in done] if call else []
        if waiting:
            stack += waiting
        else:
            done[stack.pop()] = None
    return list(done)


class Interpreter:
    """Runs single nodes without optimization. It raises NodegenError for one that it cannot."""

    def __init__(self, source: rt.Function, externals: Externals) -> None:
        self._opsets, self._externals = source.opsets, externals

    def apply(self, node: rt.Node, inputs: Sequence[Trace]) -> list[Trace]:
        call = NodeCall(node, inputs)
        is_constant = not node.has_side_effects and all(each.is_constant for each in inputs)
        arrays = self._run(node, [each.array for each in inputs])
        return [Trace(array, call, i, is_constant=is_constant) for i, array in enumerate(arrays)]

    def replay(self, trace: Trace, change: Callable[[Trace, Array], Array]) -> Array:
        """Work a trace out again, with `change` applied to each array on the way to it."""
        arrays: dict[Trace, Array] = {}
        yielded: dict[NodeCall, list[Array]] = {}
        for each in ancestry(trace):
            array, call = each.array, each.call
            if call is not None:
                if call not in yielded:
                    yielded[call] = self._run(call.node, [arrays[given] for given in call.inputs])
                array = yielded[call][each.index]
            is_result = each is trace and not each.is_unspecified
            arrays[each] = array if is_result else change(each, array)
        return arrays[trace]

    def _run(self, node: rt.Node, arrays: Sequence[Array]) -> list[Array]:
        if isinstance(node, rt.SaveNode):
            return [arrays[0]]
        # One value may stand for two inputs that have different arrays, so each gets its own.
        module, overwritten = rt.Module(), overwritten_inputs(node)
        inputs = [module.create_constant("input", array, copy=False) for array in arrays]
        function = extract([node.clone(inputs)], inputs=[inputs[index] for index in overwritten])
        function.opsets = {**self._opsets, **function.opsets}
        feeds = {f"input {number}": arrays[index] for number, index in enumerate(overwritten)}
        outputs = rt.compile(function, optimize=False, externals=self._externals).run(feeds)
        results = [f"result {value.index}" for value in node.results]
        return [outputs[name] for name in (*results, *feeds)]


def overwritten_inputs(node: rt.Node) -> list[int]:
    """The positions of the inputs that a node writes. It may also read the same placeholder."""
    if not node.has_side_effects:
        return []
    fields = spread(node.input_fields, node.input_groups)
    return [index for index, field in enumerate(fields) if field.overwritten]
