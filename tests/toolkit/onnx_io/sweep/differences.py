"""Where a peer is known to be wrong, and what we refuse. docs/reference/onnx.md lists both."""

import numpy as np

from toolkit.onnx_io.sweep.peers import PEERS

REFUSALS = "|".join(
    [
        "ConvTranspose .* negative pads",
        "AveragePool .* overhangs the pads",
        "GridSample .* (floats to interpolate|integers that a float64 holds)",
        "BitCast .* fewer than 8 bits",
        "Col2Im .* found bool",
    ]
)
SINGLE_CONSTANTS = set(
    """Attention DeformConv Erf Gelu GridSample GroupNormalization HammingWindow HardSwish LRN
    LayerNormalization MeanVarianceNormalization RMSNormalization Resize""".split()  # noqa: SIM905
)
"""For float64 too, the peers have float32 constants or steps in these ops."""


def _has_large_integers(case):
    operands = case.arrays[: 2 if case.op == "Pow" else 1]
    is_large = case.style in ("large", "offset", "special")
    return is_large and any(each.dtype.kind in "iu" for each in operands)


def _is_narrow_float(array):
    return array is not None and array.dtype.name.startswith(("float8", "float4"))


def _has_integers(case):
    return case.arrays[0].dtype.kind in "iu"


def _scaled_sizes(case, dtype):
    scales = case.inputs.get("scales", case.attributes.get("scales", []))
    sizes = case.arrays[0].shape[4 - len(scales) :]
    return sizes, tuple((np.array(sizes, dtype) * np.array(scales, dtype)).astype(int))


def _keeps_its_size(case):
    old, new = _scaled_sizes(case, np.float32)
    return bool(old) and old == new


def _has(*names):
    return lambda case: any(case.attributes.get(name) or name in case.inputs for name in names)


def _is_same_padded(case):
    return case.attributes.get("auto_pad", "").startswith("SAME")


def _has_inexact_ratios(case):
    sizes = case.inputs["sizes"][-2:] if "sizes" in case.inputs else 0
    return np.any(sizes / np.array(case.arrays[0].shape[2:]) * 64 % 1)


def _is_nearest(case):
    return case.attributes.get("mode", "nearest") == "nearest"


def _may_tie(case):
    scales = case.inputs.get("scales", np.float32([]))
    return _has_inexact_ratios(case) or (_is_nearest(case) and (scales * 2 % 1).any())


def _crops_an_unscaled_axis(case):
    if case.attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        return False
    if "sizes" in case.inputs:
        return (case.inputs["sizes"][-2:] == case.arrays[0].shape[2:]).any()
    return (case.inputs["scales"][-2:] == 1).any()


def _needs_negative_pads(case):
    if not _is_same_padded(case):
        return False
    kernels = (
        case.attributes.get("kernel_shape")
        or case.arrays[1 + 2 * ("w_scale" in case.inputs)].shape[2:]
    )
    last_starts = (np.array(case.arrays[0].shape[2:]) - 1) % case.attributes.get("strides", 1)
    return (last_starts >= kernels).any()


# The ops, the peer, when it is wrong, and how.
FAULTS = [
    (
        "DequantizeLinear",
        "reference",
        lambda case: any(
            _is_narrow_float(each) and each.astype(float).any() for each in case.arrays[2:]
        ),
        "it ignores a float's zero point",
    ),
    (
        "QLinearMatMul",
        "reference",
        lambda case: any(map(_is_narrow_float, case.arrays)),
        "it multiplies 8-bit floats as integers",
    ),
    (
        "Cast CastLike",
        "reference",
        lambda case: _has_large_integers(case) and case.types["T2"].name == "float8_e8m0fnu",
        "it rounds an integer to float32 first",
    ),
    (
        "Gemm Pow QuantizeLinear ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean "
        "ReduceProd ReduceSumSquare Shrink",
        "reference onnxruntime",
        _has_large_integers,
        "integers overflow on the way, or pass through floats",
    ),
    (
        "Hardmax LogSoftmax Softmax",
        "reference",
        lambda case: case.opset < 13,
        "it has the meaning of opset 13 in all opsets",
    ),
    (
        "LogSoftmax Softmax",
        "onnxruntime",
        lambda case: case.style == "special",
        "it gives numbers for a row with a NaN",
    ),
    (
        "GRU LSTM RNN",
        "reference",
        _has("clip", "sequence_lens", "input_forget"),
        "it ignores these",
    ),
    ("MaxPool", "reference", _is_same_padded, "it moves the windows, and loses the last"),
    ("MaxPool", "reference", lambda case: any(case.attributes.get("pads", [])), "it mixes up pads"),
    ("AveragePool LpPool", "reference", _has("ceil_mode"), "it moves the windows"),
    (
        "AveragePool Conv ConvInteger LpPool MaxPool QLinearConv",
        "onnxruntime",
        _needs_negative_pads,
        "it moves the windows, where ONNX's inference and TensorFlow pad by nothing",
    ),
    (
        "GridSample",
        "reference",
        lambda case: "cubic" in case.attributes.get("mode", "")
        and case.attributes.get("padding_mode") == "border",
        "unlike PyTorch, it moves a point that lies outside before it interpolates",
    ),
    (
        "GRU LSTM RNN",
        "onnxruntime",
        lambda case: case.style == "tiny",
        "its tanh of a tiny number is 0",
    ),
    (
        "ReduceLogSumExp",
        "onnxruntime",
        lambda case: case.arrays[0].size == 1,
        "it overflows for a single number",
    ),
    ("MaxPool", "reference", lambda case: case.outputs == 2, "indices start anew in each channel"),
    ("ReduceLogSumExp", "onnxruntime", _has_integers, "it truncates on the way"),
    (
        "Pow",
        "onnxruntime",
        lambda case: _has_integers(case) and (case.arrays[0] == 0).any(),
        "zero to a negative power is an infinity that it converts",
    ),
    (
        "GroupNormalization LayerNormalization",
        "reference",
        lambda case: case.style in ("offset", "large"),
        "its variance cancels, in float32",
    ),
    (
        "GroupNormalization",
        "onnxruntime",
        lambda case: case.style in ("offset", "large"),
        "its variance cancels",
    ),
    (
        "PRelu",
        "reference",
        lambda case: case.style == "special" and (case.arrays[0] == 0).any(),
        "it multiplies zero by the slope too",
    ),
    ("QuantizeLinear", "reference", lambda case: case.style == "large", "it wraps past int32"),
    (
        "Resize Upsample",
        "reference",
        lambda case: _scaled_sizes(case, np.float32) != _scaled_sizes(case, np.float64),
        "10 elements times 0.7 are 6",
    ),
    (
        "Resize",
        "reference",
        lambda case: _has_large_integers(case)
        and case.arrays[0].itemsize > (4 if _is_nearest(case) else 2),
        "integers pass through float64, with weights of float32",
    ),
    (
        "Resize Upsample",
        "onnxruntime",
        lambda case: _has_large_integers(case) and not _is_nearest(case),
        "integers pass through float32",
    ),
    (
        "Resize",
        "reference",
        _may_tie,
        "its rounding errors, or the float32 scale's, decide which elements are the nearest",
    ),
    (
        "Resize",
        "onnxruntime",
        lambda case: _is_nearest(case) and _has_inexact_ratios(case),
        "it rounds the ratio of two sizes to float32, which decides ties",
    ),
    ("Resize", "onnxruntime", _crops_an_unscaled_axis, "it does not crop that axis"),
    (
        "Resize",
        "onnxruntime",
        lambda case: "keep_aspect_ratio_policy" in case.attributes
        and case.attributes["axes"][0] < 0,
        "it ignores sizes for negative axes",
    ),
    (
        "Resize",
        "onnxruntime",
        lambda case: _has_integers(case) and case.attributes.get("antialias"),
        "integers come out far from what it gives for floats",
    ),
    (
        "Resize",
        "reference",
        lambda case: case.style == "special" and not _has_integers(case),
        "nearest is a weighted sum too, so an infinity spreads",
    ),
    ("Resize Upsample", "onnxruntime", _keeps_its_size, "it ignores scales that change no size"),
    (
        "Slice",
        "reference",
        lambda case: np.min(case.inputs.get("steps", 1)) < 0 and case.inputs["starts"].min() < 0,
        "going backwards from before the front gives nothing, not the first element",
    ),
]


def trusted_peers(case):
    wrong = " ".join(
        peers for ops, peers, when, _ in FAULTS if case.op in ops.split() and when(case)
    )
    return [name for name in PEERS if name not in wrong]
