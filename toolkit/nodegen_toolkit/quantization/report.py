"""Measures how far each quantized node is from its float original."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.tensor import FLOAT, Array
from nodegen_toolkit.quantization.calibration import Probes
from nodegen_toolkit.quantization.options import Progress
from nodegen_toolkit.quantization.rebuilding import Rebuilder
from nodegen_toolkit.quantization.samples import Feeds, Runs
from nodegen_toolkit.quantization.scopes import Scope

MOST_RUNS = 8


class NodeError(NamedTuple):
    """How much accuracy one quantized node loses.

    An error is the root mean square of the difference from the float result, divided by the root
    mean square of that result. So 0.01 is an error of one percent.
    """

    name: str
    """The name of the node in the original function, which `keep_float` takes."""
    kind: str
    """The kind of its op, such as "Convolution"."""
    own: float
    """The error that the node makes by itself, on the float function's inputs."""
    total: float
    """The error of its result when all nodes before it are quantized too."""


class Report:
    """The errors that quantizing causes. Make an empty one, and give it to `quantize` to fill.

    They are measured on the first 8 batches of samples. `str` of it gives the whole `table`.
    """

    def __init__(self) -> None:
        self.nodes: list[NodeError] = []
        """An entry for each quantized node, with the largest own error first."""
        self.outputs: dict[str, float] = {}
        """The total error of each float output, by its name."""
        self.floats: dict[str, str] = {}
        """Why each product, table, branch or loop that had to stay in floats did, by its name."""

    def table(self, limit: int | None = None) -> str:
        """A table of the worst `limit` nodes, or of all, followed by the outputs and `floats`."""
        lines = [f"{'own error':>10} {'total':>8}  node"]
        for name, kind, own, total in self.nodes[:limit]:
            lines.append(f"{own:10.2%} {total:8.2%}  {name} ({kind})")
        if rest := len(self.nodes) - len(self.nodes[:limit]):
            lines.append(f"{'':19}  and {rest} more")
        lines += [f"{'':10} {total:8.2%}  output {name}" for name, total in self.outputs.items()]
        return "\n".join(lines + float_lines(self.floats))

    def __str__(self) -> str:
        return self.table()


def float_lines(floats: dict[str, str]) -> list[str]:
    """A line for each thing that stays in floats, with the reason."""
    return [f"{name} stays in floats: {reason}" for name, reason in floats.items()]


class _Sums:
    """Adds sums of squares to a function, as outputs of their own."""

    def __init__(self, probes: Probes) -> None:
        self._probes = probes
        self.totals: dict[str, float] = {}

    def of(self, exact: rt.Value, other: rt.Value | None = None) -> str:
        """The name of the sum for a value, or for its distance from another, where it is finite."""
        g = self._probes.g
        gap = self._probes.finite(exact if other is None else g.sub(exact, other), exact)
        gap = g.convert_to(gap, "float64")
        row = g.reshape(gap, [1, gap.size])
        name = self._probes.output(g.reshape(g.matmul(row, row, transpose_rhs=True), []))
        self.totals[name] = 0
        return name

    def ratio(self, error: str, size: str) -> float:
        return _ratio(self.totals[error], self.totals[size])


def _ratio(error: float, size: float) -> float:
    """The relative error, from the sums of squares of a difference and of the float result."""
    return math.sqrt(error / size) if size else math.inf if error else 0


def fill(report: Report, scope: Scope, samples: Runs, progress: Progress) -> None:
    """Measure the errors of the quantized nodes and of the outputs.

    One program computes each result three ways: in float, with all nodes quantized, and with only
    its own node quantized. All three take from the float one what a node finds a size for, so that
    their shapes agree.
    """
    function, chosen = scope.function, {*scope.quantized_nodes}
    probes = Probes(function)
    both, exact = probes.g.function, probes.copies
    rebuilder, sums = Rebuilder(both, scope), _Sums(probes)
    quantized = {value: copy for value, copy in exact.items() if copy.node.parent is both.module}
    nodes, outputs = {}, {}
    for node in function.ordered():
        if isinstance(node, rt.SaveNode) and node.input.dtype in FLOAT:
            wanted = exact[node.input]
            outputs[node.output.name] = sums.of(wanted, quantized[node.input]), sums.of(wanted)
        if node.has_side_effects or node in function.size_finders:
            quantized |= {value: exact[value] for value in node.results}
            continue
        quantized |= zip(node.results, rebuilder.rebuilt(node, quantized), strict=True)
        if node in chosen and node.results[0].dtype in FLOAT:
            result, limits = node.results[0], scope.limits_of(node.results[0])
            three = exact[result], rebuilder.rebuilt(node, exact)[0], quantized[result]
            is_limited = np.isfinite(limits).any()
            wanted, alone, whole = (probes.g.clip(e, *limits) if is_limited else e for e in three)
            total = sums.of(wanted, whole)
            nodes[node] = sums.of(wanted, alone), total, sums.of(wanted)

    for found in probes.runs(samples, "measuring errors", progress):
        for name in sums.totals:
            sums.totals[name] += float(found[name])
    errors = [
        NodeError(rt.origins(node)[0], node.kind, sums.ratio(own, size), sums.ratio(total, size))
        for node, (own, total, size) in nodes.items()
    ]
    report.nodes = sorted(errors, key=lambda each: -each.own)
    report.outputs = {name: sums.ratio(*pair) for name, pair in outputs.items()}


def outputs_of(function: rt.Function, runs: Runs) -> list[Feeds]:
    program = rt.compile(function)
    return [program.run(feeds) for feeds in runs]


def output_errors(
    expected: Sequence[Feeds], quantized: rt.Function, runs: Runs
) -> dict[str, float]:
    """The errors of the float outputs, in the runs in which they have the `expected` sizes.

    That of an output is infinite if there is no such run.
    """
    program, sums = rt.compile(quantized), dict[str, Array]()
    for exact, feeds in zip(expected, runs, strict=True):
        found = program.run(feeds)
        for name, wanted in exact.items():
            if wanted.dtype in FLOAT and wanted.shape == found[name].shape:
                pair = np.array([found[name], wanted], float)[:, np.isfinite(wanted)]
                sums[name] = sums.get(name, 0) + np.square([pair[0] - pair[1], pair[1]]).sum(1)
    names = (name for name, type in quantized.outputs.items() if type.dtype in FLOAT)
    return {name: _ratio(*sums[name]) if name in sums else math.inf for name in names}
