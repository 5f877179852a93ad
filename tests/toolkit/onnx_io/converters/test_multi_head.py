import numpy as np
import pytest
from onnx import TensorProto

import nodegen_runtime as rt
from nodegen_ops.onnx import backend
from onnx_text import peer
from single_op import agrees, floats, model_of, ours

ATTENTION, MULTI_HEAD = "com.microsoft.Attention", "com.microsoft.MultiHeadAttention"
i32 = np.int32
PROJECTION = [floats(2, 3, 5), floats(5, 12), floats(12)]
QKV = [floats(2, 3, 4, seed=seed) for seed in range(3)]
PAST = [floats(2, 2, 1, 2, seed=seed) for seed in range(2)]
PADDED = i32([[1, 1, 1, 0], [0, 0, 1, 1]])


@pytest.mark.parametrize(
    "mask",
    [
        None,
        i32([3, 1]),
        i32([3, 2, 1, 0]),
        i32([2, 1, 0, 3, 6, 0, 3, 6]),
        PADDED[:, 1:],
        i32([[0], [1]]),
        i32(floats(2, 3, 3) > -0.5),
    ],
    ids=["none", "ends", "ends and starts", "offsets", "keys", "one column", "queries and keys"],
)
def test_each_kind_of_mask(mask):
    agrees(ATTENTION, [*PROJECTION, mask], 17, num_heads=2, mask_filter_value=-3.0)


def test_attention_with_a_past():
    inputs = [*PROJECTION, PADDED, np.stack(PAST)]
    lowest = float(np.finfo(np.float32).min)
    agrees(ATTENTION, inputs, 17, 2, num_heads=2, unidirectional=1, mask_filter_value=lowest)


def test_attention_with_wider_values_and_a_bias_for_the_scores():
    inputs = [*PROJECTION[:2], None, None, None, floats(1, 2, 3, 3)]
    agrees(ATTENTION, inputs, 17, num_heads=2, qkv_hidden_sizes=[2, 2, 8], scale=0.3)


def test_multi_head_attention_with_a_past():
    inputs = [*QKV, floats(12), PADDED, floats(2, 1, 3, 4), *PAST]
    agrees(MULTI_HEAD, inputs, 17, 3, tolerance=2e-3, num_heads=2, unidirectional=1)


def test_the_scores_are_given_before_the_softmax():
    model = model_of(MULTI_HEAD, [*QKV, None, PADDED[:, 1:]], 17, 4, num_heads=2)
    # onnxruntime cannot infer this type.
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT
    found, expected = backend.prepare(model).run(QKV[:1]), peer(model, {"in0": QKV[0]})
    np.testing.assert_allclose(found[3], expected["out3"], 2e-5, 2e-5, strict=True)


def test_cross_attention():
    agrees(MULTI_HEAD, [QKV[0], floats(2, 5, 4), floats(2, 5, 6), floats(14)], 17, num_heads=2)
    cached = [floats(2, 2, 5, 2, seed=seed) for seed in range(2)]
    agrees(MULTI_HEAD, [QKV[0], *cached, floats(12), i32([5, 2])], 17, num_heads=2)


def test_packed_operands_give_the_same_as_separate_ones():
    """onnxruntime has these forms only on a GPU."""
    (expected,) = ours(MULTI_HEAD, QKV, 17, num_heads=2)
    packed = np.stack([each.reshape(2, 3, 2, 2) for each in QKV], 3)
    for inputs in ([packed], [QKV[0], packed[:, :, :, 1:]]):
        np.testing.assert_allclose(ours(MULTI_HEAD, inputs, 17, num_heads=2)[0], expected, 1e-5)


@pytest.mark.parametrize(
    ("op", "inputs", "how", "message"),
    [
        (ATTENTION, PROJECTION, {"do_rotary": 1}, "do_rotary=1 is not supported"),
        (ATTENTION, PROJECTION, {"past_present_share_buffer": 1}, "share_buffer=1 is not"),
        (ATTENTION, [*PROJECTION, np.ones((2, 1, 3, 3), i32)], {}, "a mask of int32"),
        (MULTI_HEAD, [*QKV, None, None, None, *PAST], {}, "present_key"),
        (MULTI_HEAD, [*QKV, None, None, None, *PAST, i32(1)], {}, "past_sequence_length"),
        (MULTI_HEAD, [floats(2, 2, 4), *QKV[1:]], {"unidirectional": 1}, "a new key for each"),
    ],
)
def test_other_forms_are_refused(op, inputs, how, message):
    with pytest.raises(rt.ModelError, match=message):
        ours(op, inputs, 17, num_heads=2, **how)
