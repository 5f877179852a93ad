"""Refuses a profile that was measured on another function."""

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.tooling import payload
from nodegen_toolkit.quantization.fingerprints import Fingerprint
from nodegen_toolkit.quantization.layers import Layer, layers_of
from nodegen_toolkit.quantization.options import QuantizationError
from nodegen_toolkit.quantization.profile import Profile

_SLACK = 0.01
"""By this part of a tensor's range, rounding may have moved its measured mean."""


def check_profile(profile: Profile, work: rt.Function, fingerprint: Fingerprint) -> None:
    """Raise QuantizationError unless a profile suits `work`, which is prepared and equalized.

    A profile without a fingerprint is judged by whether the weights lead to its means.
    """
    difference = profile.fingerprint and profile.fingerprint.difference(fingerprint)
    for value, layers in layers_of(work).items():
        if value.name not in profile.means:
            continue
        if (count := profile.means[value.name].size) != value.shape[layers[0].axis]:
            raise QuantizationError(f"the profile has {count} channels for {value!r}")
        for layer in layers if profile.fingerprint is None else ():
            difference = difference or _contradiction(profile, layer)
    if difference:
        raise QuantizationError(
            f"the profile is of another function: {difference}; calibrate this one"
        )


def _contradiction(profile: Profile, layer: Layer) -> str | None:
    """Say if a matrix product cannot turn the means of its input into those of its result."""
    (result,), (first, weights, *bias) = layer.node.results, layer.node.inputs
    relus = [user.results[0] for user in result.users if isinstance(user, ops.ReluNode)]
    for value in () if isinstance(layer.node, ops.ConvolutionNode) else (result, *relus):
        if value.name in profile.means and value.name in profile.histograms:
            expected = layer.response(np.asarray(payload(weights)), profile.means[first.name])
            excess = expected + sum(np.asarray(payload(each)) for each in bias)
            excess -= np.resize(profile.means[value.name], excess.shape)
            low, high, _ = profile.histograms[value.name]
            # A Relu can only raise a mean.
            if (np.abs(excess) if value is result else excess).max() > _SLACK * max(-low, high) > 0:
                return f"these weights do not give its means of {value.name!r}"
    return None
