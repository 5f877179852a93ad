"""Finds the products and tables that have to stay in floats, and says why."""

import numpy as np

import nodegen_ops as ops
import nodegen_runtime as rt
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import Array, dtype_max
from nodegen_toolkit.quantization.layers import as_layer
from nodegen_toolkit.quantization.options import Options
from nodegen_toolkit.quantization.plan import Plan, Product, activations_of, is_limit
from nodegen_toolkit.quantization.profile import Profile
from nodegen_toolkit.quantization.scales import LEAST_SCALE, activation_levels
from nodegen_toolkit.quantization.weights import LARGEST_BIAS

_LEAST_MASK = 32
"""A smaller number does not hide a score from a softmax."""
_MASK_GAP = 4
"""A mask is more than this many times as large as the largest element below it."""
_MOST_OF_TYPE = 7 / 8
"""Up to this part of its type's range, a number stays finite when it is rounded up to a level."""
_LEAST_BIAS = 128
"""A bias that is all of a result needs this many steps."""


def obstacles_in(
    function: rt.Function, plan: Plan, profile: Profile, options: Options
) -> dict[rt.Node, str]:
    """The reason for each chosen node that cannot be quantized, and each that hides products."""
    found = {}
    for node in function.ordered():
        if node not in plan.nodes:
            reason = _hidden_products(node)
        elif isinstance(node, ops.GatherNode):
            reason = "its table has masks" if _has_masks(np.asarray(payload(node.data))) else None
        else:
            reason = _lacks_levels(node, plan, profile) or _loses_bias(node, plan, profile, options)
        if reason:
            found[node] = reason
    return found


def _hidden_products(node: rt.Node) -> str | None:
    inner = (each for body in bodies_in([node]) for each in body.function.nodes)
    count = sum(isinstance(n, Product | ops.ConvTransposeNode | ops.EinsumNode) for n in inner)
    products = "a product" if count == 1 else f"{count} products"
    return f"this {node.kind} holds {products}, and bodies are not quantized" if count else None


def _has_masks(table: Array) -> bool:
    """Whether some elements are infinite, or are huge and far above all others in size."""
    sizes = np.abs(table).reshape(-1)
    if sizes.max() < _LEAST_MASK:
        return False
    sizes = np.unique(np.maximum(sizes.astype(float), _LEAST_MASK / _MASK_GAP / 2))
    return not np.isfinite(sizes).all() or bool((sizes[1:] > _MASK_GAP * sizes[:-1]).any())


def _lacks_levels(node: rt.Node, plan: Plan, profile: Profile) -> str | None:
    """Say if an input of the node has no range that levels can cover."""
    for value in node.inputs[:2] if isinstance(node, Product) else activations_of(node):
        if value.name in profile.floats and value in plan.values:
            return f"on the samples, {value.name!r} is empty or has NaNs or infinities that matter"
        array, histogram = payload(value), profile.histograms.get(value.name)
        ends = array if array is not None else np.array(histogram[:2] if histogram else 0)
        peak = float(max(-ends.min(), ends.max()))
        if 0 < peak < 127 * LEAST_SCALE:
            return f"{value.name!r} is too small for a scale"
        if peak and _MOST_OF_TYPE < peak / dtype_max(value.dtype) <= 1:
            return f"rounding {value.name!r} could overflow {value.dtype.name}"
    return None


def _loses_bias(node: rt.Node, plan: Plan, profile: Profile, options: Options) -> str | None:
    """Say if the steps of a product's sums are too coarse for its bias, or too fine."""
    layer, histogram = as_layer(node), profile.histograms.get(node.inputs[0].name)
    if layer is None or histogram is None or len(node.inputs) < 3:
        return None
    if layer.bias is None:
        # Where levels follow, onnxruntime turns a float bias into integers by itself.
        is_rounded = any(user in plan.nodes or is_limit(user) for user in node.results[0].users)
        return "its bias is not finite" if is_rounded else None
    is_zero = histogram.low == histogram.high == 0
    if options.per_channel and not is_zero:
        return None
    weights, bias = (np.abs(np.asarray(payload(value))) for value in node.inputs[1:])
    rows = weights.reshape(len(bias), -1) if isinstance(node, ops.ConvolutionNode) else weights.T
    peaks = rows.max(1) if options.per_channel else rows.max()
    step = activation_levels(histogram, options).scale * peaks / 127
    if is_zero and ((bias > 0) & (bias < _LEAST_BIAS * step)).any():
        return "on the samples its input is all zeros, and its bias is too small for its weights"
    if not options.per_channel and bias.max() > LARGEST_BIAS * step > 0:
        return "its bias is too large for one scale of all its weights"
    return None
