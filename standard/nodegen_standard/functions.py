"""Arithmetic and building blocks of the standard ops, for packs, importers and backends.

The `functions` of the standard specs are named through here, so a pack that inherits one does not
depend on where it is written.
"""

from nodegen_standard.kernels.control import open_branch_types, open_loop_types
from nodegen_standard.kernels.convolution import convolution_scratch
from nodegen_standard.kernels.gather_scatter import verify_elements
from nodegen_standard.kernels.local_response import response_scale
from nodegen_standard.kernels.pooling import pooled, resized
from nodegen_standard.kernels.ranking import topk_scratch
from nodegen_standard.kernels.reduction import reduced, reduced_count
from nodegen_standard.kernels.resize import ResizedAxis
from nodegen_standard.kernels.shape import (
    axis_index,
    broadcasts_to,
    holds_number,
    inverse_perm,
    lifted,
    moves_no_data,
    permuted,
    reshaped,
)
from nodegen_standard.kernels.subtensors import sliced
from nodegen_standard.kernels.upsampling import spread_sizes
from nodegen_standard.kernels.windows import Window, to_first, to_last, window, window_of
from nodegen_standard.rewrites.convolution import convolution_gradients
from nodegen_standard.rewrites.fusion import (
    are_last_axes,
    has_known_range,
    is_per_channel,
    swaps_last_two,
)
from nodegen_standard.rewrites.integer import (
    are_equal,
    channels_fit,
    clears_low_bits,
    fitted_bias,
    is_fixed_point,
    is_in_steps_of,
    is_positive,
    may_fit_bias,
    sums_fit,
    tabulate,
    varies_along,
)
from nodegen_standard.rewrites.nodes import is_unused
from nodegen_standard.rewrites.sampling import sample

__all__ = [
    "ResizedAxis",
    "Window",
    "are_equal",
    "are_last_axes",
    "axis_index",
    "broadcasts_to",
    "channels_fit",
    "clears_low_bits",
    "convolution_gradients",
    "convolution_scratch",
    "fitted_bias",
    "has_known_range",
    "holds_number",
    "inverse_perm",
    "is_fixed_point",
    "is_in_steps_of",
    "is_per_channel",
    "is_positive",
    "is_unused",
    "lifted",
    "may_fit_bias",
    "moves_no_data",
    "open_branch_types",
    "open_loop_types",
    "permuted",
    "pooled",
    "reduced",
    "reduced_count",
    "reshaped",
    "resized",
    "response_scale",
    "sample",
    "sliced",
    "spread_sizes",
    "sums_fit",
    "swaps_last_two",
    "tabulate",
    "to_first",
    "to_last",
    "topk_scratch",
    "varies_along",
    "verify_elements",
    "window",
    "window_of",
]
