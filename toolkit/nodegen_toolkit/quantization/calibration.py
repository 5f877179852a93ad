"""Runs a prepared function on samples: to equalize it, and then for its ranges and means."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.names import Names
from nodegen_runtime.tensor import Array
from nodegen_toolkit.copies import private_copy
from nodegen_toolkit.quantization.attenuating import attenuate, best_attenuation, links_of
from nodegen_toolkit.quantization.equalizing import Spread, best_factors, equalize, groups_of
from nodegen_toolkit.quantization.layers import layers_of
from nodegen_toolkit.quantization.options import Progress, QuantizationError
from nodegen_toolkit.quantization.plan import Plan, plan_for, with_results_rounded
from nodegen_toolkit.quantization.profile import Histogram, Profile
from nodegen_toolkit.quantization.samples import Runs, Samples
from nodegen_toolkit.quantization.stepping import compiled_for_probing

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

    def runs(self, samples: Runs, task: str, progress: Progress) -> Iterator[dict[str, Array]]:
        program = compiled_for_probing(self.g.function)
        for done, feeds in enumerate(samples):
            progress(task, done, len(samples))
            yield program.run(feeds, self.bindings)
        progress(task, len(samples), len(samples))


def apply_factors(function: rt.Function, profile: Profile) -> None:
    """Bring a prepared function into the form whose tensors a profile describes."""
    attenuate(function, profile.attenuations)
    equalize(function, profile.factors)


def calibrated(
    function: rt.Function, samples: Runs, equalizes: bool, progress: Progress
) -> Profile:
    """Measure a prepared function. It is first equalized in place, by the profile's factors."""
    profile = _with_factors(function, samples, progress) if equalizes else Profile({}, {}, {})
    apply_factors(function, profile)

    probes, plan = Probes(function), plan_for(function)
    g, states, totals = probes.g, {}, {}
    # Some targets round the result of every product.
    for value in with_results_rounded(function, plan).values:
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

    operands = [value for value in non_finite if value in plan.values]
    are_dropped = not operands or not _matter(operands, function, plan, samples)
    harmful = non_finite.keys() - (operands if are_dropped else ())
    histograms, profile.means = profile.histograms, means
    for value, pair in states.items():
        counts, limits = (probes.bindings[each.name] for each in pair)
        if counts.any() and value not in harmful:
            histograms[value.name] = Histogram(float(limits[0]), float(limits[1]), counts.copy())
    profile.floats = [value.name for value in plan.values if value.name not in histograms]
    return profile


def _share(mean: Array, samples: Runs) -> Array:
    """What one run adds to a mean over all runs. That of no elements is NaN, and adds nothing."""
    return np.asarray(np.nan_to_num(mean, posinf=0, neginf=0) / np.float64(len(samples)))


def _matter(
    non_finite: Collection[rt.Value], function: rt.Function, plan: Plan, samples: Runs
) -> bool:
    """Whether an output depends on the NaNs and infinities of some tensors, which levels lose.

    Raises QuantizationError if they reach an output, since the samples are then not ordinary ones.
    They may leave a body, whose caller can still drop them.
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
                if isinstance(samples, Samples) and not np.isfinite(wanted).all():
                    first = next(iter(non_finite)).name
                    problem = f"on these samples, the function makes {first!r} NaN or infinite"
                    lines = [f"{problem}, and so the output {name!r}", *samples.non_finite()]
                    raise QuantizationError("\n".join(lines))
                differs = True
    return differs


def _with_factors(function: rt.Function, samples: Runs, progress: Progress) -> Profile:
    """A profile with just the factors, for each activation that is worth evening out."""
    groups, links, profile = groups_of(function), links_of(function), Profile({}, {}, {})
    axes = {value: -1 for group in groups for value in group.values}
    axes |= {value: link.source.axis for value, link in links.items()}
    spreads = _spreads(function, axes, samples, progress) if axes else {}
    for group in groups:
        peaks, squares, places = zip(*(spreads[value] for value in group.values), strict=True)
        spread = Spread(np.max(peaks, 0), np.mean(squares, 0), sum(places))
        if (best := best_factors(spread, group.weights)) is not None:
            profile.factors |= {value.name: best for value in group.values}
    equalized = {value for group in groups for value in group.values}
    others = {value: link for value, link in links.items() if value not in equalized}
    found = {value.name: best_attenuation(link, spreads[value]) for value, link in others.items()}
    profile.attenuations = {name: best for name, best in found.items() if best is not None}
    return profile


def _spreads(
    function: rt.Function, axes: Mapping[rt.Value, int], samples: Runs, progress: Progress
) -> dict[rt.Value, Spread]:
    """The spread of each of some values, whose channels lie along these axes."""
    probes = Probes(function)
    g, outputs = probes.g, {}
    for value, axis in axes.items():
        x, rows = probes.finite(probes.copies[value]), {*range(-value.ndim, 0)} - {axis}
        peak, mean_square = g.amax(g.abs(x), sorted(rows)), g.mean(g.mul(x, x), sorted(rows))
        outputs[value] = [*map(probes.output, (peak, mean_square, g.scalar(value.size, "int64")))]
    spreads = dict.fromkeys(axes, Spread(np.zeros(()), np.zeros(()), 0))
    for found in probes.runs(samples, "equalizing", progress):
        for value, (peaks, squares, count) in outputs.items():
            spreads[value] = Spread(
                np.maximum(spreads[value].peaks, found[peaks], dtype=np.float64),
                spreads[value].squares + _share(found[squares], samples),
                spreads[value].places + int(found[count]) // max(found[peaks].size, 1),
            )
    return spreads
