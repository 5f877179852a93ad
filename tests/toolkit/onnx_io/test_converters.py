"""What ONNX's suite leaves out, older opsets above all, against onnxruntime."""

import numpy as np
import pytest

from nodegen_ops.onnx import backend
from onnx_text import parse, peer, random_feeds

BIG = 2**63 - 1
STATS = "float[3] s, float[3] b, float[3] m, float[3] r"
# The opsets, the inputs besides `float[2,3,4,5] x`, and the nodes that give `y`.
CASES = [
    ((7, 13, 21), "", "y = Transpose(x)"),
    ((7, 11, 13), "", "y = Softmax(x)"),
    ((7, 11, 13), "", "y = Softmax<axis=2>(x)"),
    ((7, 11, 13), "", "y = LogSoftmax(x)"),
    ((11, 13), "", "y = LogSoftmax<axis=-3>(x)"),
    *(
        ((7, 12), "", f"a = Abs(x) y = Reduce{op}{attributes}(a)")
        for op in "L1 L2 LogSum LogSumExp Max Mean Min Sum SumSquare".split()  # noqa: SIM905
        for attributes in ("", "<axes=[1, 3], keepdims=0>")
    ),
    ((7, 17), "", "y = ReduceProd<axes=[2]>(x)"),
    ((13, 18), "", "y = ReduceSum<noop_with_empty_axes=1>(x)"),
    ((13,), "int32[3,4] i", "k = ReduceMean<axes=[1]>(i) y = Cast<to=1>(k)"),
    ((7, 11), "", "i = ArgMax(x) y = Cast<to=1>(i)"),
    ((7, 11), "", "i = ArgMin<axis=2, keepdims=0>(x) y = Cast<to=1>(i)"),
    ((7, 10), "", "y = Clip<min=-1.0>(x)"),
    ((7, 10), "", "y = Clip<min=-1.0, max=2.0>(x)"),
    ((11, 13), "float top", "y = Clip(x, , top)"),
    ((7, 10), "", "y = Pad<pads=[0,0,1,2,0,1,0,3], value=1.5>(x)"),
    ((7, 10), "", 'y = Pad<pads=[0,0,1,2,0,0,2,3], mode="reflect">(x)'),
    ((7, 10), "", "y = Pad<pads=[0,-1,1,2,0,1,-2,-3]>(x)"),
    ((7, 10), "", 'y = Pad<pads=[0,0,-1,2,0,0,2,-3], mode="edge">(x)'),
    ((7, 9), "", f"y = Slice<starts=[1,-3], ends=[{BIG},-1], axes=[1,3]>(x)"),
    ((7, 9), "", "y = Slice<starts=[1,2], ends=[2,1]>(x)"),
    *(
        (
            (13,),
            "",
            f"s = Constant<value_ints=[{start}]>() e = Constant<value_ints=[{end}]>() "
            f"a = Constant<value_ints=[3]>() t = Constant<value_ints=[{step}]>() "
            "y = Slice(x, s, e, a, t)",
        )
        for start, end, step in [(-1, -BIG, -1), (9, 0, -2), (-9, -9, -1), (0, 9, BIG), (1, 9, 3)]
    ),
    ((7, 12), "", "a, y = Split<axis=3, split=[2,3]>(x)"),
    ((7, 13), "", "a, y = Split(x)"),
    ((7, 12), "", "a = Unsqueeze<axes=[4,0]>(x) y = Squeeze<axes=[4]>(a)"),
    ((11,), "", "a = Unsqueeze<axes=[-1,1]>(x) y = Squeeze(a)"),
    ((7, 13), "", "y = Flatten<axis=4>(x)"),
    ((7, 13), "", "s = Constant<value=int64[3] {0,-1,0}>() y = Reshape(x, s)"),
    ((7, 13), "", "r = Constant<value=int64[4] {2,1,3,2}>() y = Tile(x, r)"),
    ((7, 9), "", "y, i = TopK<k=2, axis=2>(x)"),
    ((10,), "", "k = Constant<value=int64[1] {3}>() y, i = TopK(x, k)"),
    ((7, 10, 12), "", "y = Dropout(x)"),
    *(((7, 17), "", f"y = {op}(x)") for op in ("Selu", "Elu", "HardSigmoid", "Softsign")),
    ((7, 16), "", "y = LeakyRelu(x)"),
    ((9,), "", "y = Shrink<bias=0.5, lambd=2.0>(x)"),
    ((10,), "", "y = ThresholdedRelu(x)"),
    ((12,), "", "y = Celu<alpha=2.0>(x)"),
    ((9, 13), "", "y = MeanVarianceNormalization(x)"),
    ((7, 9), "float[3,1,1] s", "y = PRelu(x, s)"),
    ((7, 9, 15), STATS, "v = Abs(r) y = BatchNormalization(x, s, b, m, v)"),
    (
        (7,),
        STATS.replace("[3]", "[3,4,5]"),
        "v = Abs(r) y = BatchNormalization<spatial=0>(x, s, b, m, v)",
    ),
    ((7,), "float[3] s, float[3] b", "y = InstanceNormalization(x, s, b)"),
    ((17,), "float[5] s", "y = LayerNormalization<axis=2>(x, s)"),
    ((7,), "", "y = LpNormalization<p=1, axis=1>(x)"),
    ((7,), "", "y = LRN<size=3, alpha=0.5>(x)"),
    ((7, 11), "float[4,3] a, float[5,4] b, float[5] c", "y = Gemm<transA=1, transB=1>(a, b, c)"),
    ((7, 13), "float[5] v", "y = MatMul(x, v)"),
    ((7, 13), "float[4] v", "y = MatMul(v, x)"),
    ((7, 11), "float[6,1,2,2] w", 'y = Conv<group=3, auto_pad="SAME_LOWER", strides=[2,1]>(x, w)'),
    ((7, 11), "float[2,3,2,2] w", 'y = Conv<auto_pad="VALID", dilations=[2,1]>(x, w)'),
    ((7, 12), "", 'y = MaxPool<kernel_shape=[2,3], auto_pad="SAME_UPPER", strides=[2,2]>(x)'),
    ((12,), "", "a, i = MaxPool<kernel_shape=[2,2], storage_order=1>(x) y = Cast<to=1>(i)"),
    ((7, 11), "", "y = AveragePool<kernel_shape=[2,3], pads=[1,1,0,1]>(x)"),
    (
        (19,),
        "",
        "y = AveragePool<kernel_shape=[3,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)",
    ),
    ((7, 11), "float[1,8,2,3] d", "y = DepthToSpace<blocksize=2>(d)"),
    ((7, 13), "float[1,2,4,6] d", "y = SpaceToDepth<blocksize=2>(d)"),
    ((8, 13), "float[5] v", "y = Mean(x, v, x)"),
    ((15,), "int64[5] e", "y = Pow(x, e)"),
    (
        (16,),
        "float[2,4,5] s",
        """t, y = Scan<
            num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1], scan_output_directions=[1],
            body = step (float[2,4,5] a, float[2,4,5] b) => (float[2,4,5] c, float[2,4,5] d) {
                c = Add(a, b) d = Mul(c, s)
            }>(s, x)""",
    ),
]


@pytest.mark.parametrize(
    ("opset", "inputs", "nodes"), [(v, *rest) for opsets, *rest in CASES for v in opsets]
)
def test_agrees_with_onnxruntime(opset, inputs, nodes):
    declared = ", ".join(filter(None, ["float[2,3,4,5] x", inputs]))
    model = parse(f"g ({declared}) => (float[] y) {{ {nodes} }}", opset)
    feeds = random_feeds(model)
    (found,) = backend.prepare(model).run(feeds)
    np.testing.assert_allclose(found, peer(model, feeds)["y"], 1e-4, 1e-4, strict=True)


def test_an_even_lrn_window_reaches_further_forwards():
    model = parse("g (float[1,5,2] x) => (float[] y) { y = LRN<size=4, alpha=0.5>(x) }")
    x = random_feeds(model)["x"]
    sums = np.stack([(x[:, max(c - 1, 0) : c + 3] ** 2).sum(1) for c in range(5)], 1)
    (found,) = backend.run_model(model, [x])
    np.testing.assert_allclose(found, x / (1 + 0.5 / 4 * sums) ** 0.75, 1e-5)
