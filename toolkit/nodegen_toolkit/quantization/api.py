"""`calibrate` and `quantize`."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import nodegen_runtime as rt
from nodegen_runtime.editing import erase_dead
from nodegen_runtime.errors import choices
from nodegen_toolkit.quantization import equalizing
from nodegen_toolkit.quantization.calibration import calibrated
from nodegen_toolkit.quantization.fingerprints import fingerprint_of
from nodegen_toolkit.quantization.floats import exact_nodes, obstacles_in
from nodegen_toolkit.quantization.matching import check_profile
from nodegen_toolkit.quantization.options import Options, Progress, QuantizationError
from nodegen_toolkit.quantization.plan import Plan, has_integer_form, names_of, plan_for
from nodegen_toolkit.quantization.preparing import prepare, with_weights
from nodegen_toolkit.quantization.profile import Profile
from nodegen_toolkit.quantization.rebuilding import Copies, Rebuilder
from nodegen_toolkit.quantization.report import Report, fill, float_lines, output_errors
from nodegen_toolkit.quantization.samples import Samples
from nodegen_toolkit.quantization.scales import Scaling, activation_scaling, stored


def calibrate(
    function: rt.Function,
    samples: Mapping[str, Any],
    *,
    equalize: bool = True,
    bindings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Profile:
    """Run a function on samples, and return a `Profile` of the values that its tensors take.

    `quantize` does this by itself. Call it to measure once and then try several options, or to
    save the result. The parameters mean what they do there. The profile keeps what equalizing
    chose, so `equalize` is decided here. The function is left as it is.
    """
    work = with_weights(function, bindings)
    fingerprint = fingerprint_of(work)
    prepare(work)
    profile = calibrated(work, Samples(work, samples), equalize, progress or _silent)
    profile.fingerprint = fingerprint
    return profile


def quantize(
    function: rt.Function,
    samples: Mapping[str, Any] | None = None,
    *,
    profile: Profile | None = None,
    method: str = "range",
    percentile: float = 99.99,
    scheme: str = "asymmetric",
    per_channel: bool = True,
    equalize: bool = True,
    weights_only: int | None = None,
    block_size: int = 32,
    keep_float: Iterable[str] = (),
    bindings: Mapping[str, Any] | None = None,
    report: Report | None = None,
    progress: Progress | None = None,
) -> rt.Function:
    """Return a copy of a function whose convolutions and matrix products work on 8-bit integers.

    The copy is in a new module, and has the same inputs and outputs. Its quantized tensors lie
    between `Quantize` and `Dequantize` nodes, which `compile` turns into integer ops.

    `samples` maps the name of each input to an array whose first axis counts the samples. A sample
    is a whole input, or one row of an input whose first axis is a batch. A `profile` from
    `calibrate` can take the place of the samples.

    `method` chooses each activation's range. "range" keeps all that the samples reached, and
    "error" cuts the range where the squared error is least. "percentile" clips the rarest elements:
    with a `percentile` of 99.99, the lowest 0.01% and the highest 0.01%.

    The `scheme` "asymmetric" allows any zero point, "symmetric" makes them all 0, and
    "power_of_two" also makes each scale a power of two.

    With `per_channel`, 8-bit weights get a scale for each output channel. With `equalize`, the
    channels that a matrix product reads are first brought to similar sizes, where that helps.

    `weights_only` may be 8 or 4. Then only weights are quantized, to that many bits, and no samples
    are needed. `block_size` is how many 4-bit weights share a scale.

    `keep_float` lists nodes, or kinds of op such as "Convolution", to leave in float. `bindings`
    has values for placeholders, such as trained weights, and they become constants.

    A `Report` given as `report` is filled with the errors, which needs samples. `progress` is
    called with the name of a task, the steps that are done and the steps in all.

    Products that have to stay in floats, such as those in a branch, are listed with the reason in
    the report, or in a warning if there is none.

    It raises `QuantizationError` if the samples, the profile or an option does not suit.
    """
    options = Options(method, percentile, scheme, per_channel, weights_only, block_size)
    progress = progress or _silent
    for name, given, cls in (("profile", profile, Profile), ("report", report, Report)):
        if given is not None and not isinstance(given, cls):
            raise QuantizationError(f"{name}: expected a {cls.__name__}, found {given!r}")
    if samples is None and report is not None:
        raise QuantizationError("a report needs samples to measure the errors on")
    work = with_weights(function, bindings)
    fingerprint = None if weights_only or profile is None else fingerprint_of(work)
    prepare(work)
    checked = None if samples is None else Samples(work, samples)
    kept = _checked_names(keep_float, function, work)

    if weights_only:
        profile = Profile({}, {}, {})
    elif profile is not None:
        equalizing.equalize(work, profile.factors)
    elif checked is not None:
        profile = calibrated(work, checked, equalize, progress)
    else:
        raise QuantizationError("give samples or a profile, or quantize the weights only")
    plan, scalings, floats = _planned(work, kept, profile, options)
    if fingerprint is not None:
        check_profile(profile, work, fingerprint)
    rebuilder_for = partial(
        Rebuilder, plan=plan, scalings=scalings, means=profile.means, options=options
    )
    if report is not None and checked is not None:
        report.floats = floats
        fill(report, work, plan.nodes, rebuilder_for, checked, progress)
    elif floats:
        warnings.warn("\n".join(float_lines(floats)), stacklevel=2)
    result = _rebuilt(work, rebuilder_for, progress)
    if report is not None and checked is not None and work.size_finders:
        report.outputs |= output_errors(work, result, checked)
    return result


def _planned(
    work: rt.Function, keep_float: set[str], profile: Profile, options: Options
) -> tuple[Plan, dict[rt.Value, Scaling], dict[str, str]]:
    """The plan, the scalings of its tensors, and the reasons for what stays in floats unasked."""
    plan_without = partial(plan_for, work, weights_only=bool(options.weights_only))
    kept = {node for node in work.nodes if not names_of(node).isdisjoint(keep_float)}
    obstacles = obstacles_in(work, plan_without(kept), profile, options)
    plan = plan_without(kept | obstacles.keys())
    scalings = {value: _scaling_of(value, profile, options) for value in plan.values}
    exact = exact_nodes(work, plan, profile.histograms, scalings)
    floats = {
        rt.origins(node)[0]: reason
        for node, reason in obstacles.items()
        if node not in kept and not has_integer_form(node)
    }
    if not (plan.nodes or floats or kept):
        what = "with constant weights" if options.weights_only else "of floats"
        floats[work.name] = f"it has no convolution or matrix product {what}"
    return plan_without(kept | obstacles.keys() | exact)._replace(exact=exact), scalings, floats


def _rebuilt(
    work: rt.Function, rebuilder_for: Callable[[rt.Function], Rebuilder], progress: Progress
) -> rt.Function:
    """The quantized function, in a module of its own."""
    result = rt.Module().create_function(work.name)
    result.opsets.update(work.opsets)
    result.guards.update(work.guards)
    placeholders = [node.result for node in work.module.placeholders.values()]
    copies: Copies = {value: result.module.adopt(value) for value in placeholders}
    rebuilder, nodes = rebuilder_for(result), work.ordered()
    for done, node in enumerate(nodes):
        progress("quantizing", done, len(nodes))
        copies |= zip(node.results, rebuilder.rebuilt(node, copies), strict=True)
    progress("quantizing", len(nodes), len(nodes))
    # A runtime would otherwise dequantize a whole table to pick a few rows.
    rt.run_passes(result, ["GatherBeforeDequantize"])
    erase_dead(result)
    return result


def _scaling_of(value: rt.Value, profile: Profile, options: Options) -> Scaling:
    """The scale and zero point of an activation. The scale is in the activation's type."""
    if value.name not in profile.histograms:
        raise QuantizationError(
            f"the profile has no tensor {value.name!r}, so it is not one of this function"
        )
    scale, zero_point = activation_scaling(profile.histograms[value.name], options)
    return Scaling(stored(scale, value.dtype), zero_point)


def _silent(task: str, done: int, total: int) -> None:
    pass


def _checked_names(keep_float: Iterable[str], *functions: rt.Function) -> set[str]:
    """The names in `keep_float`, checked to be those of nodes or ops. A string is one name."""
    names = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    known = {name for each in functions for node in each.nodes for name in names_of(node)}
    known.update(kind for opset in functions[-1].opsets.values() for kind in opset.nodes)
    for name in names:
        if name not in known:
            hint = choices(name, sorted(known))
            raise QuantizationError(f"keep_float: no node or op is named {name!r}; {hint}")
    return set(names)
