"""Runs a prepared function on samples: to equalize it, and then for its ranges and means."""

from collections.abc import Collection, Iterator

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.names import Names
from nodegen_runtime.tensor import Array
from nodegen_toolkit.copies import private_copy
from nodegen_toolkit.quantization.equalizing import Spread, best_factors, equalize, groups_of
from nodegen_toolkit.quantization.layers import layers_of
from nodegen_toolkit.quantization.options import Progress, QuantizationError
from nodegen_toolkit.quantization.plan import Plan, plan_for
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

    def finite(self, value: rt.Value, mask: rt.Value | None = None) -> rt.Value:
        """The value, with zeros where `mask`, or else the value itself, is NaN or infinite."""
        return self.g.where(self.g.lt(self.g.abs(mask or value), np.inf), value, 0)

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

    probes, plan = Probes(function), plan_for(function)
    g, states, totals = probes.g, {}, {}
    for value in plan.values:
        states[value] = probes.state(_BINS), probes.state(2)
        g.quantization_profile(probes.copies[value], *states[value])
        totals[value] = probes.output(g.sum(probes.copies[value], range(value.ndim)))
    outputs = {}
    for value, layers in layers_of(function).items():
        others = [axis for axis in range(-value.ndim, 0) if axis != layers[0].axis]
        outputs[value] = probes.output(g.mean(probes.finite(probes.copies[value]), others))
    means = {value.name: np.zeros(()) for value in outputs}
    non_finite: dict[rt.Value, None] = {}
    for found in probes.runs(samples, "calibrating", progress):
        non_finite |= {v: None for v, total in totals.items() if not np.isfinite(found[total])}
        for value, output in outputs.items():
            means[value.name] = means[value.name] + _share(found[output], samples)

    harmful = non_finite if non_finite and _matter(non_finite, function, plan, samples) else ()
    histograms = {}
    for value, pair in states.items():
        counts, limits = (probes.bindings[each.name] for each in pair)
        if counts.any() and value not in harmful:
            histograms[value.name] = Histogram(float(limits[0]), float(limits[1]), counts.copy())
    profile = Profile(histograms, factors, means)
    profile.floats = [value.name for value in states if value.name not in histograms]
    return profile


def _share(mean: Array, samples: Samples) -> Array:
    """What one run adds to a mean over all runs. That of no elements is NaN, and adds nothing."""
    return np.asarray(np.nan_to_num(mean, posinf=0, neginf=0) / np.float64(len(samples)))


def _matter(
    non_finite: Collection[rt.Value], function: rt.Function, plan: Plan, samples: Samples
) -> bool:
    """Whether an output depends on the NaNs and infinities of some tensors, which levels lose.

    Raises QuantizationError if they reach an output, since the samples are then not ordinary ones.
    """
    probes = Probes(function)
    chosen = {node.name for node in plan.nodes}
    for value in non_finite:
        copy = probes.copies[value]
        readers = [user for user in copy.users if value.node in plan.nodes or user.name in chosen]
        finite = probes.finite(copy)
        for user in readers:
            user.rewire([finite if each is copy else each for each in user.inputs], user.predicate)
    programs, differs = [rt.compile(each) for each in (function, probes.g.function)], False
    for feeds in samples:
        kept, lost = (program.run(feeds) for program in programs)
        for name, wanted in kept.items():
            if wanted.shape != lost[name].shape:
                differs = True
            elif (wanted := wanted[~np.isclose(wanted, lost[name], equal_nan=True)]).size:
                if not np.isfinite(wanted).all():
                    first = next(iter(non_finite)).name
                    problem = f"on these samples, the function makes {first!r} NaN or infinite"
                    lines = [f"{problem}, and so the output {name!r}", *samples.non_finite()]
                    raise QuantizationError("\n".join(lines))
                differs = True
    return differs


def _factors(function: rt.Function, samples: Samples, progress: Progress) -> dict[str, Array]:
    """The factors for each activation that is worth equalizing, by its name."""
    groups, probes = groups_of(function), Probes(function)
    g, outputs = probes.g, {}
    for index, group in enumerate(groups):
        for value in group.values:
            x, rows = probes.finite(probes.copies[value]), range(value.ndim - 1)
            peak, mean_square = g.amax(g.abs(x), rows), g.mean(g.mul(x, x), rows)
            outputs[value] = index, probes.output(peak), probes.output(mean_square)
    spreads = [Spread(np.zeros(()), np.zeros(()))] * len(groups)
    for found in probes.runs(samples, "equalizing", progress) if groups else ():
        for index, peaks, squares in outputs.values():
            share = _share(found[squares], samples) / len(groups[index].values)
            spreads[index] = Spread(
                np.maximum(spreads[index].peaks, found[peaks], dtype=np.float64),
                spreads[index].squares + share,
            )
    factors: dict[str, Array] = {}
    for group, spread in zip(groups, spreads, strict=True):
        if (best := best_factors(spread, group.weights)) is not None:
            factors |= {value.name: best for value in group.values}
    return factors
