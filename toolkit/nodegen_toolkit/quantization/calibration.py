"""Runs a prepared function on samples: to equalize it, and then for its ranges and means."""

from collections.abc import Iterator

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.opdef import Array
from nodegen_runtime.tooling import Names
from nodegen_toolkit.copies import private_copy
from nodegen_toolkit.quantization.equalizing import Spread, best_factors, candidates, equalize
from nodegen_toolkit.quantization.layers import layers_of
from nodegen_toolkit.quantization.options import Progress, QuantizationError
from nodegen_toolkit.quantization.plan import plan_for
from nodegen_toolkit.quantization.profile import Histogram, Profile
from nodegen_toolkit.quantization.samples import Samples

_BINS = 2048


class Probes:
    """A copy of a function, to which more outputs are added. `copies` has each value's copy."""

    def __init__(self, function: rt.Function) -> None:
        self.copies: dict[rt.Value, rt.Value] = {}
        self.g = ops.GraphBuilder(private_copy(function, mapping=self.copies))
        self.bindings = rt.Bindings()
        self._names = Names()
        for name in function.module.placeholders:
            self._names.unique(name)

    def output(self, value: rt.Value) -> str:
        name = self._names.unique("probe")
        self.g.save(name, value)
        return name

    def state(self, size: int) -> rt.Value:
        """A vector that starts as zeros, and lasts from run to run."""
        name = self._names.unique("state")
        self.bindings[name] = np.zeros(size)
        return self.g.placeholder(name, "float64", [size])

    def runs(
        self, samples: Samples, task: str, progress: Progress, limit: int | None = None
    ) -> Iterator[dict[str, Array]]:
        program, count = rt.compile(self.g.function), min(len(samples), limit or len(samples))
        for done, feeds in zip(range(count), samples, strict=False):
            progress(task, done, count)
            yield program.run(feeds, self.bindings)
        progress(task, count, count)


def calibrated(
    function: rt.Function, samples: Samples, equalizes: bool, progress: Progress
) -> Profile:
    """Measure a prepared function. It is first equalized in place, by the profile's factors."""
    factors = _factors(function, samples, progress) if equalizes else {}
    equalize(function, factors)

    probes = Probes(function)
    states = {}
    for value in plan_for(function, (), weights_only=False).values:
        states[value.name] = probes.state(_BINS), probes.state(2)
        probes.g.quantization_profile(probes.copies[value], *states[value.name])
    outputs = {}
    for value, layers in layers_of(function).items():
        others = [axis for axis in range(-value.ndim, 0) if axis != layers[0].axis]
        outputs[value] = probes.output(probes.g.mean(probes.copies[value], others))
    means = {value.name: np.zeros(()) for value in outputs}
    for found in probes.runs(samples, "calibrating", progress):
        for value, output in outputs.items():
            means[value.name] = means[value.name] + found[output] / np.float64(len(samples))

    histograms = {}
    for name, pair in states.items():
        counts, limits = (probes.bindings[each.name] for each in pair)
        if not counts.any() or not np.isfinite(means.get(name, 0)).all():
            raise QuantizationError(
                f"on these samples, the function makes {name!r} NaN or infinite"
            )
        histograms[name] = Histogram(float(limits[0]), float(limits[1]), counts.copy())
    return Profile(histograms, factors, means)


def _factors(function: rt.Function, samples: Samples, progress: Progress) -> dict[str, Array]:
    """The factors for each activation that is worth equalizing, by its name."""
    products, probes = candidates(function), Probes(function)
    g, outputs = probes.g, {}
    for value in products:
        x, rows = probes.copies[value], range(value.ndim - 1)
        peak, mean_square = g.amax(g.abs(x), rows), g.mean(g.mul(x, x), rows)
        outputs[value] = probes.output(peak), probes.output(mean_square)
    spreads = dict.fromkeys(products, Spread(np.zeros(()), np.zeros(())))
    for found in probes.runs(samples, "equalizing", progress) if products else ():
        for value, (peaks, squares) in outputs.items():
            spreads[value] = Spread(
                np.maximum(spreads[value].peaks, found[peaks], dtype=np.float64),
                spreads[value].squares + found[squares] / np.float64(len(samples)),
            )
    best = {value.name: best_factors(spreads[value], products[value]) for value in products}
    return {name: factors for name, factors in best.items() if factors is not None}
