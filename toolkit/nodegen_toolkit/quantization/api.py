"""`calibrate` and `quantize`."""

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import nodegen_runtime as rt
from nodegen_runtime.errors import choices
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.tensor import FLOAT
from nodegen_toolkit.quantization.budget import within_budget
from nodegen_toolkit.quantization.devices import for_backend
from nodegen_toolkit.quantization.drafts import Draft, reasons_for_floats
from nodegen_toolkit.quantization.fingerprints import fingerprint_of
from nodegen_toolkit.quantization.matching import check_profile
from nodegen_toolkit.quantization.options import (
    INT8,
    Arithmetic,
    Options,
    Progress,
    QuantizationError,
    silent,
)
from nodegen_toolkit.quantization.plan import names_of
from nodegen_toolkit.quantization.preparing import with_weights
from nodegen_toolkit.quantization.profile import Profile
from nodegen_toolkit.quantization.rebuilding import quantized_function
from nodegen_toolkit.quantization.report import (
    MOST_RUNS,
    Report,
    fill,
    float_lines,
    output_errors,
    outputs_of,
)
from nodegen_toolkit.quantization.scopes import Scope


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
    if samples is None:
        raise QuantizationError("samples: expected a mapping of names to arrays, found None")
    profile = Draft(work, samples, progress or silent).calibrate(equalize)
    profile.fingerprint = fingerprint
    return profile


def quantize(
    function: rt.Function,
    samples: Mapping[str, Any] | None = None,
    *,
    profile: Profile | None = None,
    backend: str | rt.Backend | None = None,
    max_error: float | None = None,
    rounding: str = "output",
    method: str = "headroom",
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

    With the `backend` of an accelerator, or its name, the types, zero points, scales and rounding
    are those that the device's instructions carry out. The function needs its op set attached.

    With `max_error`, such as 0.02, few products stay in floats, so that no output has a larger
    relative error. It is measured on samples that are set aside, so it needs some.

    The `rounding` "output" rounds weights so that each layer's result on the samples changes
    least. With "nearest", or without samples, each weight goes to its nearest level.

    `method` chooses each activation's range. "range" keeps all that the samples reached, and
    "headroom" adds to that where they were few. "error" cuts the range where the squared error is
    least. "percentile" clips the rarest elements: with a `percentile` of 99.99, the lowest 0.01%
    and the highest 0.01%.

    The `scheme` "asymmetric" allows any zero point, "symmetric" makes them all 0, and
    "power_of_two" also makes each scale a power of two.

    With `per_channel`, 8-bit weights get a scale for each output channel. With `equalize`, the
    channels that a product reads are first brought to similar sizes, where that helps.

    `weights_only` may be 8 or 4. Then only weights are quantized, to that many bits, and samples
    are optional. `block_size` is how many 4-bit weights share a scale.

    `keep_float` lists nodes, or kinds of op such as "Convolution", to leave in float. `bindings`
    has values for placeholders, such as trained weights, and they become constants.

    A `Report` given as `report` is filled with the errors, which needs samples. `progress` is
    called with the name of a task, the steps that are done and the steps in all.

    Products that have to stay in floats, such as those in a branch that no sample takes, are listed
    with the reason in the report, or in a warning if there is none.

    It raises `QuantizationError` if the samples, the profile or an option does not suit.
    """
    # Only asymmetric levels can be unsigned, which runtimes multiply fastest.
    arithmetic = Arithmetic() if scheme == "asymmetric" else Arithmetic(INT8)
    chosen = method, percentile, scheme, per_channel, weights_only, block_size, rounding, max_error
    options, progress = Options(*chosen, arithmetic), progress or silent
    for name, given, cls in (("profile", profile, Profile), ("report", report, Report)):
        if given is not None and not isinstance(given, cls):
            raise QuantizationError(f"{name}: expected a {cls.__name__}, found {given!r}")
    if samples is None and (report is not None or max_error):
        what = "`max_error`" if max_error else "a report"
        raise QuantizationError(f"{what} needs samples to measure the errors on")
    if samples is None and profile is None and not weights_only:
        raise QuantizationError("give samples or a profile, or quantize the weights only")
    work = with_weights(function, bindings)
    fingerprint = None if weights_only or profile is None else fingerprint_of(work)
    if max_error and not any(type.dtype in FLOAT for type in work.outputs.values()):
        raise QuantizationError("max_error: it is measured on float outputs, and there is none")
    draft = Draft(work, samples, progress)
    kept = _named(keep_float, function, draft)
    options = options if backend is None else for_backend(work, backend, options, progress)

    if profile is not None and fingerprint is not None:
        draft.take(profile)
        check_profile(profile, work, fingerprint)
    elif not weights_only:
        draft.calibrate(equalize)
    if max_error:
        scopes, chosen_floats = within_budget(draft, options, kept, max_error, progress)
    else:
        scopes, chosen_floats = draft.fitted(options, kept, draft.samples), {}
    floats = _floats(scopes, kept, chosen_floats)
    result = quantized_function(scopes[-1], progress)
    if report is not None and draft.samples is not None:
        report.floats, runs = floats, draft.samples[:MOST_RUNS]
        fill(report, scopes[-1], runs, progress)
        if work.size_finders or not options.arithmetic.is_standard:
            report.outputs |= output_errors(outputs_of(work, runs), result, runs)
    elif floats:
        warnings.warn("\n".join(float_lines(floats)), stacklevel=2)
    return result


def _floats(
    scopes: list[Scope], kept: Collection[rt.Node], for_budget: Mapping[rt.Node, str]
) -> dict[str, str]:
    """The reason for each thing that stays in floats unasked, by its name."""
    reasons, main = {**reasons_for_floats(scopes, kept), **for_budget}, scopes[-1]
    if main.quantized_nodes or reasons or kept:
        return {rt.origins(node)[0]: reason for node, reason in reasons.items()}
    what = "with constant weights" if main.options.weights_only else "of floats"
    return {main.function.name: f"it has no convolution or matrix product {what}"}


def _named(keep_float: Iterable[str], original: rt.Function, draft: Draft) -> set[rt.Node]:
    """The nodes that `keep_float` names, by themselves or by their ops. A string is one name."""
    names = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    inner = [node for body in bodies_in(original.nodes) for node in body.function.nodes]
    known = {name for node in (*original.nodes, *inner, *draft.nodes) for name in names_of(node)}
    known.update(kind for opset in draft.main.opsets.values() for kind in opset.nodes)
    for name in names:
        if name not in known:
            hint = choices(name, sorted(known))
            raise QuantizationError(f"keep_float: no node or op is named {name!r}; {hint}")
    return {node for node in draft.nodes if not names_of(node).isdisjoint(names)}
