"""How to draw a valid node of each op."""

import math

import ml_dtypes
import numpy as np
from onnx import TensorProto

from nodegen_runtime.tensor import FLOAT, NUMBER, is_real
from nodegen_toolkit.onnx.tensors import CODES
from single_op import tensor_of

RECIPES = {}
FAR = 2**31 - 1


def recipe(ops):
    def register(function):
        RECIPES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


# Element-wise ops


@recipe("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Dropout Elu Erf Exp
    Expm1 Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg NonZero
    Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Swish
    Tan Tanh ThresholdedRelu""")
def unary(case):
    case.tensor(0, case.shape(case.op == "NonZero", empty=True))
    for name in ("alpha", "beta", "gamma", "bias", "lambd"):
        case.option(name, -2.0, -0.5, 0.25, 1.0, 1.5, 3.0)
    case.option("approximate", "none", "tanh")
    case.option("detect_negative", 0, 1)
    case.option("detect_positive", 0, 1)


@recipe("""Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less
    LessOrEqual Mod Mul Or Pow Sub Xor""")
def binary(case):
    shape = case.shape(empty=True)
    lhs, rhs = case.tensor(0, case.part_of(shape)), case.tensor(1, case.part_of(shape))
    case.option("direction", "LEFT", "RIGHT")
    case.option("fmod", 0, 1)
    if case.op == "Mod" and lhs.dtype in FLOAT and case.opset < 28:
        case.give("fmod", 1)
    if case.op in ("Div", "Mod") and rhs.dtype not in FLOAT:
        # These two divisors can stop onnxruntime's process.
        rhs[(rhs == 0) | (rhs == -1)] = 3
    if case.op == "BitShift" and case.flip(0.8):
        rhs %= 8 * rhs.itemsize


@recipe("GeGLU SwiGLU")
def gate(case):
    case.tensor(1, case.tensor(0, case.shape(1)).shape)
    case.option("alpha", -0.5, 1.0, 1.702)
    case.option("approximate", "none", "tanh")


@recipe("Max Mean Min Sum")
def variadic(case):
    if case.op in ("Mean", "Sum"):
        case.tame("special")
    x = case.tensor(0, case.shape())
    shapes = [case.part_of(x.shape) if case.opset > 7 else x.shape for _ in range(3)]
    case.further = [case.values(x.dtype, shape) for shape in shapes[: case.randint(0, 3)]]


@recipe("PRelu")
def prelu(case):
    case.tensor(1, case.part_of(case.tensor(0, case.shape()).shape))


@recipe("Where")
def where(case):
    shape = case.shape(empty=True)
    for index in range(3):
        case.tensor(index, case.part_of(shape))


@recipe("Clip")
def clip(case):
    case.tensor(0, case.shape())
    for name in ("min", "max"):
        if case.opset < 11:
            case.option(name, -1.0, 0.1, 2.0)
        else:
            case.maybe(name, [], "large" if case.style == "special" else None)


@recipe("BitCast Cast CastLike")
def cast(case):
    x, target = case.tensor(0, case.shape(empty=True)), case.types["T2"]
    if case.op == "BitCast":
        whole_bytes = [t for t in CODES if t in NUMBER or t.name.startswith("float8")]
        target = case.choice([t for t in whole_bytes if t.itemsize == x.itemsize])
    elif target.name == "float8_e8m0fnu":
        # ONNX leaves a negative number undefined, and its reference does not follow its table.
        x[~((x.astype(float) > 1e-30) & (x.astype(float) < 1e30))] = 1
    elif is_real(x.dtype) and "int" in target.name:
        # ONNX leaves a float outside the integer's range undefined.
        limits, real = ml_dtypes.iinfo(target), x.astype(float)
        x[~((real >= limits.min) & (real < limits.max))] = 1
    case.give("to", CODES[target])
    case.types["T2"] = target
    case.option("saturate", 0, 1)
    case.option("round_mode", "up", "down", "nearest")
    if case.op == "CastLike":
        case.tensor(1, [1])


# Reductions and normalizations


@recipe("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""")
def reduction(case):
    if case.op in ("ReduceLogSum", "ReduceMean", "ReduceProd", "ReduceSum"):
        case.tame("special")
    x = case.tensor(0, case.shape(empty=case.op != "ReduceMean" and case.dtype("data") in FLOAT))
    if case.op == "ReduceLogSum":
        x[x <= 0] = 1
    case.option("axes", case.axes(x.ndim))
    case.option("keepdims", 0, 1)
    case.option("noop_with_empty_axes", 0, 1)


@recipe("ArgMax ArgMin CumProd CumSum Hardmax LogCumSumExp LogSoftmax LpNormalization Softmax TopK")
def along_an_axis(case):
    if case.op in ("CumProd", "CumSum"):
        case.tame("special", "large", "tiny")
    x = case.tensor(0, case.shape(2))
    axis = case.option("axis", case.axis(x.ndim), default=-1)
    for name in ("keepdims", "select_last_index", "exclusive", "reverse", "largest"):
        case.option(name, 0, 1)
    case.option("p", 1, 2)
    if case.op in ("ArgMax", "ArgMin", "Hardmax", "TopK"):
        # ONNX does not say where a NaN ranks.
        x[x != x] = 0
    if case.op in ("LogSoftmax", "Softmax"):
        # Nor how much of a row an infinity spoils.
        x[x == np.inf] = 0
    if case.op == "TopK":
        count, case.outputs = case.randint(1, x.shape[axis]), 2
        case.give("k", count)
        case.give("K", [count])


@recipe("LayerNormalization RMSNormalization")
def layer_normalization(case):
    case.tame("special")
    case.types["V"] = case.types["T"]
    x = case.tensor(0, case.shape(1))
    tail = x.shape[case.option("axis", case.axis(x.ndim), default=-1) :]
    case.tensor(1, case.choice([tail, tail, case.part_of(x.shape)]), "plain")
    case.maybe("B", case.choice([tail, case.part_of(x.shape)]), "plain")
    case.option("epsilon", 1e-12, 0.5)
    case.outputs = case.randint(1, len(case.schema.outputs))


@recipe("BatchNormalization GroupNormalization InstanceNormalization")
def channel_normalization(case):
    case.tame("special")
    case.tensor(0, [case.randint(1, 3), 4, *case.shape(1, 2)])
    groups = case.option("num_groups", 1, 2, 4, default=4)
    for index in range(1, len(case.formals)):
        last = case.tensor(index, [groups if case.opset < 21 else 4], "plain")
    if case.op == "BatchNormalization":
        np.abs(last, out=last)
    case.option("epsilon", 1e-3, 0.5)
    case.option("momentum", 0.25)
    case.outputs = 3 if case.option("training_mode", 0, 1) else 1


@recipe("MeanVarianceNormalization")
def mean_variance_normalization(case):
    case.tame("special")
    case.tensor(0, case.shape(4, 4))
    case.option("axes", case.axes(4))
    case.option("epsilon", 0.5)


@recipe("LRN")
def lrn(case):
    case.tame("special")
    case.tensor(0, case.shape(4, 4))
    case.option("size", 1, 2, 3, 4, 5)
    for name in ("alpha", "beta", "bias"):
        case.option(name, 0.5, 1.0)


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(case):
    case.tame("special")
    batch, classes, *rest = case.tensor(0, case.shape(2, 4)).shape
    labels = case.numbers.integers(0, classes, [batch, *rest])
    ignored = case.option("ignore_index", -100, 0)
    if ignored is not None:
        labels[case.numbers.random(labels.shape) < 0.3] = ignored
    names = list(case.formals)
    case.give(names[1], labels)
    case.option(names[2], case.numbers.uniform(0.5, 2, classes))
    case.option("reduction", "none", "sum", "mean")
    case.outputs = case.randint(1, len(case.schema.outputs))


# Products


@recipe("MatMul")
def matmul(case):
    case.tame("special")
    batch, (rows, inner, columns) = case.shape(0, 2), case.shape(3, 3, empty=True)
    case.tensor(0, case.choice([[inner], [*case.part_of(batch), rows, inner]]))
    case.tensor(1, case.choice([[inner], [*case.part_of(batch), inner, columns]]))


@recipe("Gemm")
def gemm(case):
    case.tame("special")
    rows, inner, columns = case.shape(3, 3)
    case.tensor(0, [inner, rows] if case.option("transA", 0, 1) else [rows, inner])
    case.tensor(1, [columns, inner] if case.option("transB", 0, 1) else [inner, columns])
    case.maybe("C", case.part_of([rows, columns]))
    for name in ("alpha", "beta"):
        case.option(name, 0.0, 1.0, 2.0, *[-0.3] * (case.dtype("A") in FLOAT))


@recipe("Einsum")
def einsum(case):
    case.tame("special", "large", "tiny")
    equations = ["ij,jk", "ij,jk,kl->li", "ii->i", "ij->", "...i,...i->...", "ijk,ik->j", "i,j"]
    equation = case.option("equation", *equations).replace("...", "kl")
    sizes = dict(zip("ijkl", case.shape(4, 4), strict=True))
    first, *rest = ([sizes[each] for each in term] for term in equation.split("->")[0].split(","))
    dtype = case.tensor(0, first).dtype
    case.further = [case.values(dtype, shape) for shape in rest]


@recipe("Det")
def det(case):
    case.tensor(0, case.shape(0, 2) + [case.randint(1, 3)] * 2, "plain")


@recipe("GroupedMatMul")
def grouped_matmul(case):
    case.tame("special")
    rows, inner, columns, groups = case.shape(4, 4)
    case.tensor(0, [rows, inner])
    is_flipped = case.option("transB", 0, 1)
    case.tensor(1, [groups, columns, inner] if is_flipped else [groups, inner, columns])
    case.give("group_indices", case.numbers.integers(0, groups, [rows, 2]))
    case.maybe("bias", [groups, columns])


@recipe("Attention")
def attention(case):
    case.tame("special", "large", "offset")
    case.types["T2"] = case.types["T1"]
    case.types["U"] = case.choice([case.types["T1"], np.dtype(bool)])
    (batch, queries, keys, depth), groups = case.shape(4, 4), case.randint(1, 2)
    heads, is_flat, past = groups * case.randint(1, 2), case.flip(), case.choice([0, 0, 2])
    for name, count, length in (("Q", heads, queries), ("K", groups, keys), ("V", groups, keys)):
        shape = [batch, length, count * depth] if is_flat else [batch, count, length, depth]
        case.tensor(name, shape)
    if is_flat:
        case.attributes.update(q_num_heads=heads, kv_num_heads=groups)
    if past:
        case.tensor("past_key", [batch, groups, past, depth])
        case.tensor("past_value", [batch, groups, past, depth])
        case.outputs = case.choice([3, 4])
    elif case.flip():
        case.option("nonpad_kv_seqlen", case.ints(batch, 1, keys))
    case.maybe("attn_mask", [*case.part_of([batch, heads]), queries, past + keys])
    case.option("is_causal", 0, 1)
    case.option("scale", 0.3, 2.0)
    case.option("softcap", 0.0, 1.5)
    case.option("qk_matmul_output_mode", 0, 1, 2, 3)
    case.option("left_window_size", -1, 0, 2)
    case.option("right_window_size", -1, 0)


@recipe("RotaryEmbedding")
def rotary_embedding(case):
    case.tame("special")
    batch, heads, length = case.shape(3, 3)
    if case.flip():
        case.tensor(0, [batch, heads, length, 8])
    else:
        case.tensor(0, [batch, length, heads * 8])
        case.give("num_heads", heads)
    half = (case.option("rotary_embedding_dim", 0, 4) or 8) // 2
    has_places = case.option("position_ids", case.numbers.integers(0, 6, [batch, length]))
    for index in (1, 2):
        case.tensor(index, [batch, length, half] if has_places is None else [6, half], "plain")
    case.option("interleaved", 0, 1)


@recipe("LinearAttention")
def linear_attention(case):
    case.tame("special", "large", "offset")
    (batch, length, depth), heads = case.shape(3, 3), case.randint(1, 2)
    case.attributes.update(q_num_heads=heads, kv_num_heads=heads)
    for index in range(3):
        case.tensor(index, [batch, length, heads * depth])
    case.maybe("past_state", [batch, heads, depth, depth])
    case.give("update_rule", rule := case.choice(["linear", "gated", "delta", "gated_delta"]))
    if "gated" in rule:
        case.give("decay", -case.numbers.random([batch, length, heads]))
    if "delta" in rule:
        case.give("beta", case.numbers.random([batch, length, heads]))
    case.outputs = 2


@recipe("GRU LSTM RNN")
def recurrent(case):
    case.tame("special", "large", "offset")
    steps, batch, width, size = case.shape(4, 4)
    count = 1 + (case.option("direction", "forward", "reverse", "bidirectional") == "bidirectional")
    rows, is_batch_first = {"RNN": 1, "GRU": 3, "LSTM": 4}[case.op] * size, case.option("layout", 1)
    case.give("hidden_size", size)
    case.tensor("X", [batch, steps, width] if is_batch_first else [steps, batch, width])
    case.tensor("W", [count, rows, width], "ties")
    case.tensor("R", [count, rows, size], "ties")
    case.maybe("B", [count, 2 * rows], "plain")
    case.maybe("P", [count, 3 * size], "ties")
    for name in ("initial_h", "initial_c"):
        case.maybe(name, [batch, count, size] if is_batch_first else [count, batch, size])
    case.option("linear_before_reset", 0, 1)
    if case.flip():
        case.option("sequence_lens", case.ints(batch, 0, steps))
        case.option("clip", 0.75)
        case.option("input_forget", 0, 1)
    case.outputs = len(case.schema.outputs)


# Windows and images


def _window(case, rank):
    kernels = case.ints(rank, 1, 3)
    case.option("strides", case.ints(rank, 1, 3))
    if case.option("auto_pad", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER") in (
        None,
        "NOTSET",
    ):
        case.option("pads", [case.randrange(kernel) for kernel in kernels * 2])
        case.option("dilations", case.ints(rank, 1, 2))
        case.option("ceil_mode", 0, 1)
    case.option("kernel_shape", kernels)
    return kernels


@recipe("AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool")
def pool(case):
    case.tame("special")
    rank = case.randint(1, 2)
    case.tensor(0, [*case.ints(2, 1, 2), *case.ints(rank, 5, 7)])
    _window(case, rank)
    case.option("count_include_pad", 0, 1)
    case.option("storage_order", 0, 1)
    case.option("p", 1, 2, 3)
    case.outputs = case.randint(1, len(case.schema.outputs))


@recipe("Conv ConvInteger ConvTranspose QLinearConv")
def convolution(case):
    case.tame("special")
    rank, groups = case.randint(1, 2), case.option("group", 1, 2, default=1)
    case.tensor(0, [case.randint(1, 2), 2 * groups, *case.ints(rank, 5, 6)])
    filters = [2 * groups, 3] if case.op == "ConvTranspose" else [3 * groups, 2]
    case.tensor("W" if "W" in case.formals else "w", filters + _window(case, rank))
    case.maybe("B", [3 * groups], "plain")
    strides = case.attributes.get("strides", [1] * rank)
    case.option("output_padding", [case.randrange(stride) for stride in strides])
    _quantization_parameters(case)


@recipe("DeformConv")
def deform_conv(case):
    case.tame("special")
    case.tensor("X", [1, 2, 4, 4])
    case.tensor("W", [3, 2, 2, 2])
    taps = 4 * case.option("offset_group", 1, 2, default=1)
    case.tensor("offset", [1, 2 * taps, 3, 3], case.choice(["plain", "ties"]))
    case.maybe("B", [3])
    case.maybe("mask", [1, taps, 3, 3], "plain")


@recipe("CausalConvWithState")
def causal_conv(case):
    case.tame("special")
    batch, channels, length, kernel = case.shape(4, 4)
    case.tensor(0, [batch, channels, length])
    case.tensor(1, [channels, 1, kernel], "plain")
    case.maybe("bias", [channels])
    dilation = case.option("dilation", 1, 2, default=1)
    case.maybe("past_state", [batch, channels, (kernel - 1) * dilation])
    case.option("activation", "none", "silu")
    case.outputs = 2


@recipe("Col2Im")
def col2im(case):
    case.tame("special")
    sizes, kernels, strides = case.ints(2, 3, 5), case.ints(2, 1, 3), case.ints(2, 1, 2)
    pads = case.option("pads", case.ints(4, 0, 1), default=[0] * 4)
    counts = (np.add(sizes, pads[:2]) + pads[2:] - kernels) // strides + 1
    case.tensor(0, [1, 2 * math.prod(kernels), math.prod(counts)])
    for name, value in (("image_shape", sizes), ("block_shape", kernels), ("strides", strides)):
        case.give(name, value)


@recipe("MaxUnpool")
def max_unpool(case):
    x = case.tensor(0, [1, 2, *case.ints(2, 1, 3)])
    case.attributes.update(kernel_shape=[2, 2], strides=[2, 2])
    case.give("I", np.reshape(case.sample(range(4 * x.size), x.size), x.shape))


@recipe("Resize Upsample")
def resize(case):
    modes = ["nearest", "nearest", "linear"] + ["cubic"] * (case.opset >= 11)
    mode = case.option("mode", *modes[: 1 if case.dtype("X").kind == "b" else None])
    if mode in ("linear", "cubic"):
        case.tame("special")
    x = case.tensor(0, [1, 1, case.randint(2, 4), case.choice([2, 5, 7, 10, 30])])
    growing, shrinking = [1, 1.1, 1.2, 1.5, 2, 2.4], [0.5, 0.6, 2 / 3, 0.7, 0.9, 1]
    scales = case.choices(growing if case.op == "Upsample" or case.flip() else shrinking, k=2)
    front = [] if case.option("axes", [2, 3], [-2, -1]) else [1, 1]
    if case.opset < 11 or case.flip():
        case.give("scales", [float(each) for each in front + scales])
    else:
        case.give("sizes", front + [case.randint(1, 2 * size) for size in x.shape[2:]])
        if not front:
            case.option("keep_aspect_ratio_policy", "stretch", "not_smaller")
    if case.opset in (11, 12):
        case.inputs.setdefault("scales", np.float32([]))
        case.give("roi", [])
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    coordinates += ["half_pixel_symmetric"] * (case.opset >= 19) + ["tf_crop_and_resize"]
    if case.option("coordinate_transformation_mode", *coordinates) == "tf_crop_and_resize":
        case.give("roi", [0] * len(front) + [0.125, -0.25] + front + [0.75, 1.125])
        case.option("extrapolation_value", 1.0)
    case.option("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if mode in ("linear", "cubic"):
        case.option("exclude_outside", 0, 1 if mode == "cubic" else 0)
        case.option("antialias", 0, 1)
        case.option("cubic_coeff_a", -0.5)


@recipe("GridSample")
def grid_sample(case):
    case.tame("special")
    case.tensor(0, [1, 2, *case.ints(2, 2, 4)])
    case.give("grid", case.numbers.uniform(-1.6, 1.6, [1, 2, 3, 2]))
    prefix = "bi" * (case.opset < 20)
    case.option("mode", "nearest", prefix + "linear", prefix + "cubic")
    case.option("padding_mode", "zeros", "border", "reflection")
    case.option("align_corners", 0, 1)


@recipe("AffineGrid")
def affine_grid(case):
    case.tame("special")
    rank = case.randint(2, 3)
    case.tensor(0, [2, rank, rank + 1])
    case.give("size", [2, 1, *case.ints(rank, 1, 7)])
    case.option("align_corners", 0, 1)


@recipe("RoiAlign")
def roi_align(case):
    case.tame("special")
    case.tensor(0, [2, 1, 5, 6])
    corners = case.numbers.uniform(-1, 4, [2, 2])
    case.give("rois", np.hstack([corners, corners + case.numbers.uniform(0.2, 4, [2, 2])]))
    case.give("batch_indices", case.ints(2, 0, 1))
    case.option("coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    case.option("mode", "avg", "max")
    case.option("spatial_scale", 0.5)
    for name in ("output_height", "output_width", "sampling_ratio"):
        case.option(name, 1, 2)


# Signals


@recipe("DFT")
def dft(case):
    case.tame("special")
    is_inverse, is_onesided = case.option("inverse", 0, 1), case.option("onesided", 0, 1)
    parts = (2 if is_inverse else 1) if is_onesided else case.randint(1, 2)
    case.tensor(0, [2, *case.ints(2, 2, 6), parts])
    case.option("axis", 1, 2, -2)
    case.option("dft_length", 2, 5, 8)


@recipe("STFT")
def stft(case):
    case.tame("special")
    length, is_onesided = case.randint(2, 6), case.option("onesided", 0, 1, default=1)
    case.tensor(0, [2, case.randint(6, 12), 1 if is_onesided else case.randint(1, 2)])
    case.give("frame_step", case.randint(1, 3))
    case.give("frame_length", length)
    case.maybe("window", [length], "plain")


@recipe("BlackmanWindow HammingWindow HannWindow")
def window_function(case):
    case.give("size", case.randint(2, 40))
    case.option("periodic", 0, 1)
    case.option("output_datatype", TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
    case.option("alpha", 0.6)


@recipe("MelWeightMatrix")
def mel_weight_matrix(case):
    values = case.randint(2, 8), case.choice([16, 64]), 8192, case.choice([0, 60]), 4000
    for name, value in zip(case.formals, values, strict=True):
        case.give(name, value)


# Quantization


def _quantization_parameters(case, shape=()):
    for name in case.formals:
        if name.endswith("_scale"):
            case.give(name, case.numbers.choice([0.02, 0.25, 0.3, 1, 3], shape))
        elif name.endswith("_zero_point"):
            case.maybe(name, shape)
            # The reference ignores the zero point of an 8-bit float, and onnxruntime demands 0.
            if name in case.inputs and case.dtype(name).name.startswith("float8"):
                case.inputs[name][...] = 0


@recipe("DequantizeLinear QuantizeLinear")
def linear_quantization(case):
    case.tame("special")
    if case.op == "QuantizeLinear" and case.opset >= 23:
        case.types["T2"] = case.types["T1"]
    x = case.tensor(0, case.shape(2))
    shape = []
    if case.opset >= 13 and case.flip():
        axis = case.option("axis", case.axis(x.ndim), default=1)
        shape = [x.shape[axis]]
        if case.option("block_size", 0, 2):
            shape = list(x.shape)
            shape[axis] = -(-shape[axis] // 2)
    _quantization_parameters(case, shape)
    if case.op == "DequantizeLinear" and x.itemsize == 4:
        case.inputs.pop("x_zero_point", None)
    if case.op == "DequantizeLinear" and case.dtype("x_scale") not in FLOAT:
        case.give("output_dtype", CODES[np.dtype(np.float32)])
    if case.op == "QuantizeLinear":
        case.inputs["y_scale"][case.inputs["y_scale"] == 0] = 2


@recipe("DynamicQuantizeLinear")
def dynamic_quantization(case):
    case.tame("special")
    case.tensor(0, case.shape(1))
    case.outputs = 3


@recipe("MatMulInteger QLinearMatMul")
def quantized_matmul(case):
    rows, inner, columns = case.shape(3, 3)
    case.tensor(0, [*case.shape(0, 1), rows, inner])
    case.tensor("B" if "B" in case.formals else "b", [inner, columns])
    _quantization_parameters(case)


# Shapes and positions


@recipe("Range")
def range_(case):
    dtype = case.dtype("start")
    if dtype in FLOAT:
        start, delta = case.choice([0, 1, -2.5, 100]), case.choice([0.01, 0.1, -0.3, 1 / 3, 2])
        limit = start + delta * case.choice([-2, 0, 3, 7.5, 10, 100])
    else:
        reach = np.iinfo(dtype).max // 8
        start, delta = case.choice([0, -7, 3 * reach]), case.choice([1, -2, 3, reach, -reach])
        limit = start + delta * case.randint(-1, 4) + case.randint(-1, 1)
    for name, value in (("start", start), ("limit", limit), ("delta", delta)):
        case.give(name, value)


@recipe("ConstantOfShape")
def constant_of_shape(case):
    case.give("input", case.shape(empty=True))
    case.option("value", tensor_of("value", case.values(case.types["T2"], [1])))


@recipe("EyeLike Trilu")
def diagonal(case):
    case.tensor(0, case.shape(2, 2 if case.op == "EyeLike" else 3, empty=True))
    case.option("k", -9, -1, 0, 1, 2, 9)
    case.option("upper", 0, 1)
    case.option("dtype", TensorProto.FLOAT, TensorProto.INT64)


@recipe("Flatten Shape Transpose")
def of_any_shape(case):
    rank = case.tensor(0, case.shape(1, 4, empty=True)).ndim
    case.option("axis", case.axis(rank), rank)
    case.option("perm", case.sample(range(rank), rank))
    case.option("start", *range(-5, 6))
    case.option("end", *range(-5, 6))


@recipe("Reshape")
def reshape(case):
    shape = list(case.tensor(0, case.shape(1)).shape)
    dims = case.sample(shape, len(shape)) + [1] * case.flip()
    dims[case.randrange(len(dims))] = -1
    case.give("shape", [0 if dims[0] == shape[0] else dims[0], *dims[1:]])


@recipe("Squeeze")
def squeeze(case):
    shape = case.choices([1, 1, 3], k=case.randint(0, 4))
    case.tensor(0, shape)
    case.option("axes", [axis for axis in case.axes(len(shape)) if shape[axis] == 1])


@recipe("Unsqueeze")
def unsqueeze(case):
    rank = case.randint(1, 4)
    case.give("axes", axes := case.axes(rank, 1))
    case.tensor(0, case.shape(rank - len(axes), rank - len(axes), empty=True))


@recipe("Expand")
def expand(case):
    shape = case.shape(empty=True)
    case.tensor(0, case.part_of(shape))
    case.give("shape", case.part_of(shape))


@recipe("Tile")
def tile(case):
    case.give("repeats", case.ints(case.tensor(0, case.shape(1, empty=True)).ndim, 0, 3))


@recipe("DepthToSpace SpaceToDepth")
def blocks(case):
    block = case.option("blocksize", 1, 2, 3)
    case.tensor(0, [1, 2 * block * block, block, 2 * block])
    case.option("mode", "DCR", "CRD")


@recipe("Concat")
def concat(case):
    x = case.tensor(0, shape := case.shape(1, empty=True))
    axis = case.option("axis", case.axis(x.ndim))
    for _ in range(case.randint(0, 2)):
        shape[axis] = case.randint(0, 3)
        case.further.append(case.values(x.dtype, shape))


@recipe("Split")
def split(case):
    shape, case.outputs = case.shape(1), case.randint(1, 3)
    axis = case.option("axis", case.axis(len(shape)), default=0)
    sizes = case.option("split", case.ints(case.outputs, 0, 3))
    shape[axis] = sum(sizes) if sizes else 3 * case.outputs - (case.opset >= 18 and case.flip())
    if not sizes:
        case.give("num_outputs", case.outputs)
    case.tensor(0, shape)


@recipe("Slice")
def slice_(case):
    rank = case.tensor(0, case.shape(1, empty=True)).ndim
    count = len(case.option("axes", case.axes(rank, 1), default=range(rank)))
    for name in ("starts", "ends"):
        case.give(name, case.choices([*range(-6, 7), FAR - 1, -FAR], k=count))
    case.option("steps", case.choices([1, 2, -1, -2, FAR, -FAR], k=count))


@recipe("Pad")
def pad(case):
    x = case.tensor(0, case.ints(case.randint(1, 3), 3, 5))
    modes = ["constant", "reflect", "edge"] + ["wrap"] * (case.opset >= 19)
    mode, axes = case.option("mode", *modes), case.option("axes", case.axes(x.ndim, 1))
    highest = 2 if mode == "reflect" and case.flip() else 6
    case.give("pads", case.ints(2 * len(axes or x.shape), -case.flip(0.3), highest))
    case.maybe("constant_value", [])
    case.option("value", 1.5)


@recipe("CenterCropPad")
def center_crop_pad(case):
    rank = case.tensor(0, case.shape(1)).ndim
    axes = case.option("axes", case.axes(rank, 1), default=range(rank))
    case.give("shape", case.ints(len(axes), 1, 7))


@recipe("Compress")
def compress(case):
    x = case.tensor(0, case.shape(1))
    axis = case.option("axis", case.axis(x.ndim))
    case.tensor(1, [case.randint(1, x.size if axis is None else x.shape[axis])])


@recipe("Gather")
def gather(case):
    x = case.tensor(0, case.shape(1))
    size = x.shape[case.option("axis", case.axis(x.ndim), default=0)]
    lowest = -size * (case.opset >= 11)
    case.give("indices", case.numbers.integers(lowest, size, case.shape(0, 2, empty=True)))


def _scatter_reduction(case):
    names = ["none", "add", "mul"] + ["max", "min"] * (case.opset >= 18)
    is_combining = case.option("reduction", *names) not in (None, "none")
    if is_combining:
        case.tame("special", "large", "tiny")
    return is_combining


@recipe("GatherElements Scatter ScatterElements")
def elements(case):
    may_repeat = _scatter_reduction(case) or case.op == "GatherElements"
    x = case.tensor(0, case.shape(1))
    axis = case.option("axis", case.axis(x.ndim), default=0)
    picks = case.numbers.random(x.shape).argsort(axis)
    if may_repeat:
        picks = case.numbers.integers(0, x.shape[axis], x.shape)
    case.give("indices", picks - x.shape[axis] * (case.opset >= 11 and case.flip()))
    case.maybe("updates", x.shape)


@recipe("GatherND ScatterND")
def slices(case):
    may_repeat = _scatter_reduction(case)
    x = case.tensor(0, case.shape(2))
    batch = case.option("batch_dims", 0, 1, default=0)
    indexed = x.shape[batch : case.randint(batch + 1, x.ndim)]
    count = x.shape[0] if batch else case.randint(1, math.prod(indexed))
    flat = case.numbers.choice(math.prod(indexed), count, may_repeat or bool(batch))
    indices = np.stack(np.unravel_index(flat, indexed), -1)
    case.give("indices", indices - np.multiply(indexed, case.flip()))
    case.maybe("updates", [count, *x.shape[len(indexed) :]])


@recipe("TensorScatter")
def tensor_scatter(case):
    batch, length, depth = case.shape(3, 3)
    case.tensor(0, [batch, 6, depth])
    case.tensor(1, [batch, length, depth])
    is_circular = case.option("mode", "linear", "circular") == "circular"
    case.option("write_indices", case.ints(batch, 0, 9 if is_circular else 6 - length))


@recipe("OneHot")
def one_hot(case):
    shape, depth = case.shape(1, 2), case.randint(1, 5)
    lowest = -7 * (case.opset >= 11 and case.dtype("indices").kind != "u")
    case.give("indices", case.numbers.integers(lowest, 7, shape))
    case.give("depth", depth)
    case.tensor("values", [2])
    case.option("axis", case.axis(len(shape) + 1))


@recipe("ReverseSequence")
def reverse_sequence(case):
    x, time = case.tensor(0, case.shape(2)), case.randint(0, 1)
    case.attributes.update(time_axis=time, batch_axis=1 - time)
    case.give("sequence_lens", case.ints(x.shape[1 - time], 1, x.shape[time]))
