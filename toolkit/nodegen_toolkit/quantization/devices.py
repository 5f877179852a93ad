"""Finds out which integer arithmetic a device has, by offering its compiler a layer in each."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import nodegen_runtime as rt
from nodegen_runtime.passes.backend import find_backend
from nodegen_toolkit.quantization.options import (
    INT8,
    UINT8,
    Adding,
    Arithmetic,
    Options,
    Progress,
    QuantizationError,
    Rescaling,
)
from nodegen_toolkit.quantization.spelling import spell_out
from nodegen_toolkit.targets.accelerator import Accelerator
from nodegen_toolkit.targets.partitioning import partition
from nodegen_toolkit.targets.trials import FORMS, Levels, Trial

_TASK = "asking the device"
_RESCALINGS: tuple[Rescaling, ...] = ("float", "fixed", "shift")


def for_backend(
    function: rt.Function, backend: str | rt.Backend, options: Options, progress: Progress
) -> Options:
    """The options, narrowed to the most exact arithmetic that a backend's device can carry out."""
    try:
        device = find_backend(function, backend)
    except rt.CompileError as error:
        raise QuantizationError(f"backend: {error}") from None
    if not isinstance(device, Accelerator):
        return options
    if options.weights_only:
        raise QuantizationError(
            "backend: a device multiplies levels, but `weights_only` leaves activations in floats"
        )
    candidates, partly = list(product(_candidates(options), FORMS)), None
    for done, (candidate, form) in enumerate(candidates):
        progress(_TASK, done, len(candidates))
        outcome = _trial(function, candidate, form).on(device, device._is_on_device)
        if outcome.whole:
            progress(_TASK, done, done)
            return _with_other_ops(function, device, candidate, form)
        partly = partly or (candidate if outcome.product else None)
    progress(_TASK, len(candidates), len(candidates))
    if partly is None:
        report = partition(_trial(function, *candidates[0]).function, device)
        raise QuantizationError(
            f"backend: {device.name!r} takes no product of 8-bit integers, such as:\n{report}"
        )
    # The host can rescale the sums in any way.
    return partly


def _candidates(options: Options) -> Iterator[Options]:
    """What the caller's options allow, from the most exact to the least."""
    for activations, weights in ((INT8, INT8), (UINT8, INT8), (UINT8, UINT8)):
        for rescaling in _RESCALINGS:
            schemes = [options.scheme]
            if activations == UINT8:
                schemes = schemes if options.scheme == "asymmetric" else []
            elif options.scheme == "asymmetric":
                # Hardware that only shifts would need the host to pad with zero points.
                schemes = ["symmetric"] if rescaling == "shift" else ["asymmetric", "symmetric"]
            arithmetic = Arithmetic(activations, weights, rescaling, is_device=True)
            for scheme in schemes:
                for per_channel in dict.fromkeys([options.per_channel, False]):
                    yield replace(
                        options, scheme=scheme, per_channel=per_channel, arithmetic=arithmetic
                    )


def _with_other_ops(
    function: rt.Function, device: Accelerator, options: Options, form: str
) -> Options:
    """Add how the device adds two tensors, and whether it can give the sums of a product."""
    gives_sums = _trial(function, options, form, False).on(device, device._is_on_device).product
    arithmetic = replace(options.arithmetic, gives_sums=gives_sums)
    spelled: Adding = "shift" if arithmetic.rescaling == "shift" else "parts"
    for adding in ("float", spelled):
        tried = replace(options, arithmetic=replace(arithmetic, adding=adding))
        if _trial(function, tried, "sum").on(device, device._is_on_device).whole:
            return tried
    return replace(options, arithmetic=arithmetic)


def _trial(function: rt.Function, options: Options, form: str, rounds: bool = True) -> Trial:
    arithmetic = options.arithmetic
    levels = Levels(
        arithmetic.activations,
        arithmetic.weights,
        has_zero_points=options.scheme == "asymmetric",
        per_channel=options.per_channel,
        in_powers_of_two=arithmetic.rescaling == "shift" or options.scheme == "power_of_two",
    )
    trial = Trial(function, levels, form, rounds)
    spell_out(trial.function, arithmetic)
    return trial
