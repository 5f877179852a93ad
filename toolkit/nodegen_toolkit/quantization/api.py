"""`calibrate` and `quantize`."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import nodegen_runtime as rt
from nodegen_runtime.editing import erase_dead
from nodegen_runtime.tooling import choices
from nodegen_toolkit.quantization import equalizing
from nodegen_toolkit.quantization.calibration import calibrated
from nodegen_toolkit.quantization.options import Options, Progress, QuantizationError
from nodegen_toolkit.quantization.plan import names_of, plan_for
from nodegen_toolkit.quantization.preparing import prepared
from nodegen_toolkit.quantization.profile import Profile
from nodegen_toolkit.quantization.rebuilding import Copies, Rebuilder
from nodegen_toolkit.quantization.report import Report, fill
from nodegen_toolkit.quantization.samples import Samples
from nodegen_toolkit.quantization.scales import activation_levels


def calibrate(
    function: rt.Function,
    samples: Mapping[str, Any],
    *,
    equalize: bool = True,
    bindings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Profile:
    """Run the function on samples, and keep a histogram of each tensor that may be quantized."""
    work = prepared(function, bindings)
    return calibrated(work, Samples(work, samples), equalize, progress or _silent)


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
    """A copy in a new module, with int8 weights and with Quantize and Dequantize nodes.

    `samples` has an array for each input, whose first axis counts the samples. A `profile` takes
    their place, and `weights_only` needs neither. A `report` always needs them.
    `keep_float` names nodes and kinds of op to leave alone. `bindings` become constants.
    """
    options = Options(method, percentile, scheme, per_channel, weights_only, block_size)
    progress = progress or _silent
    for name, given, cls in (("profile", profile, Profile), ("report", report, Report)):
        if given is not None and not isinstance(given, cls):
            raise QuantizationError(f"{name}: expected a {cls.__name__}, found {given!r}")
    if samples is None and report is not None:
        raise QuantizationError("a report needs samples to measure the errors on")
    work = prepared(function, bindings)
    checked = None if samples is None else Samples(work, samples)
    kept = _known(keep_float, function, work)

    if weights_only:
        profile = Profile({}, {}, {})
    elif profile is not None:
        equalizing.equalize(work, profile.factors)
    elif checked is not None:
        profile = calibrated(work, checked, equalize, progress)
    else:
        raise QuantizationError("give samples or a profile, or quantize the weights only")
    plan = plan_for(work, kept, weights_only=bool(weights_only))
    levels = {
        value: activation_levels(profile.histogram_of(value), options)
        for value in dict.fromkeys(plan.values.values())
    }
    rebuilder_for = partial(
        Rebuilder, plan=plan, levels=levels, means=profile.means, options=options
    )
    if report is not None and checked is not None:
        fill(report, work, plan.nodes, rebuilder_for, checked, progress)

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


def _silent(task: str, done: int, total: int) -> None:
    pass


def _known(keep_float: Iterable[str], *functions: rt.Function) -> set[str]:
    """One name may stand for a list of one."""
    names = [keep_float] if isinstance(keep_float, str) else list(keep_float)
    known = {name for each in functions for node in each.nodes for name in names_of(node)}
    known.update(kind for opset in functions[-1].opsets.values() for kind in opset.nodes)
    for name in names:
        if name not in known:
            hint = choices(name, sorted(known))
            raise QuantizationError(f"keep_float: no node or op is named {name!r}; {hint}")
    return set(names)
