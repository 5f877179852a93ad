"""Refuses a profile that was measured on another function."""

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.storage import payload
from nodegen_toolkit.quantization.fingerprints import Fingerprint
from nodegen_toolkit.quantization.layers import Layer, as_layer, layers_of
from nodegen_toolkit.quantization.options import QuantizationError
from nodegen_toolkit.quantization.profile import Profile

_SLACK = 0.01
"""By this part of a tensor's range, rounding may have moved its measured mean."""


def check_profile(profile: Profile, work: rt.Function, fingerprint: Fingerprint) -> None:
    """Raise QuantizationError unless a profile suits `work`, which is prepared and equalized.

    A profile without a fingerprint is judged by whether the weights lead to its means.
    """
    layers = {value: each for value, each in layers_of(work).items() if value.name in profile.means}
    for value, (first, *_) in layers.items():
        if (count := profile.means[value.name].size) != value.shape[first.axis]:
            raise QuantizationError(f"the profile has {count} channels for {value!r}")
    if profile.fingerprint is None:
        difference = _contradiction(profile, layers)
    else:
        difference = profile.fingerprint.difference(fingerprint)
    if difference:
        raise QuantizationError(
            f"the profile is of another function: {difference}; calibrate this one"
        )


def _contradiction(profile: Profile, layers: dict[rt.Value, list[Layer]]) -> str | None:
    """Say if a matrix product cannot turn the means of its input into those of its result."""
    for value, readers in layers.items():
        is_relu = isinstance(value.node, ops.ReluNode)
        source = as_layer(value.node.inputs[0].node if is_relu else value.node)
        if source is None or isinstance(source.node, ops.ConvolutionNode) or readers[0].axis != -1:
            continue
        first, weights, *bias = source.node.inputs
        if first in layers and value.name in profile.histograms:
            expected = source.response(np.asarray(payload(weights)), profile.means[first.name])
            expected += sum(np.asarray(payload(each)) for each in bias)
            excess = expected - profile.means[value.name]
            low, high, _ = profile.histograms[value.name]
            # A Relu can only raise a mean.
            if (excess if is_relu else np.abs(excess)).max() > _SLACK * max(-low, high) > 0:
                return f"these weights do not give its means of {value.name!r}"
    return None
