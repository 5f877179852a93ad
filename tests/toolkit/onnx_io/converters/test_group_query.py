import numpy as np
import pytest

import nodegen_runtime as rt
from onnx_text import peer
from single_op import agrees, floats, model_of, ours

OP, HEADS = "com.microsoft.GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2}
TABLES = [floats(9, 8), floats(9, 8, seed=1)]


def operands(lengths, queries, past, total, depth=16):
    """For sequences that have these lengths once the queries are added."""
    batch = len(lengths)
    new = [floats(batch, queries, n * depth, seed=seed) for seed, n in enumerate((4, 2, 2))]
    cache = [None if past is None else floats(batch, 2, past, depth, seed=s) for s in range(2)]
    return [*new, *cache, np.int32(lengths) - 1, np.int32(total)]


@pytest.mark.parametrize(
    "sizes",
    [([3, 1], 3, None, 3), ([2, 3], 3, 5, 3), ([4, 2], 1, 3, 4), ([2, 4], 1, 6, 4), ([5], 2, 3, 5)],
    ids=["padded prompt", "prompt in a buffer", "growing cache", "step in a buffer", "chunk"],
)
def test_each_sequence_has_its_own_place_in_the_cache(sizes):
    agrees(OP, [*operands(*sizes), *TABLES], 21, 3, **HEADS, do_rotary=1)


@pytest.mark.parametrize("sizes", [([4, 3], 1, 3, 4), ([5], 3, 2, 5)], ids=["step", "chunk"])
def test_a_window(sizes):
    agrees(OP, operands(*sizes), 21, 3, **HEADS, local_window_size=2)


def test_packed_operands_and_partly_turned_heads():
    query, key, value, *rest = operands([3, 2], 3, 0, 3, depth=32)
    inputs = [np.concatenate([query, key, value], -1), None, None, *rest, *TABLES]
    agrees(OP, inputs, 21, 3, **HEADS, do_rotary=1, rotary_interleaved=1, scale=0.1)


@pytest.mark.parametrize("sizes", [([2, 2], 2, 0, 2), ([4, 2], 1, 5, 4)], ids=["prompt", "step"])
def test_positions_bias_and_sinks(sizes):
    _, queries, _, total = sizes
    positions = np.int64([[5, 1], [2, 7]])[:, :queries]
    inputs = [*operands(*sizes), *TABLES, positions, floats(2, 1, queries, total), floats(4)]
    agrees(OP, inputs, 21, 3, **HEADS, do_rotary=1, softcap=1.5)


def test_a_smooth_softmax_that_is_not_causal():
    agrees(OP, operands([3, 2], 3, 0, 3), 21, 3, **HEADS, smooth_softmax=1, causal=0)


def test_queries_and_keys_are_normalized_before_they_are_turned():
    """onnxruntime has this form only on a GPU."""

    def normalized(x, weights, epsilon):
        heads = x.reshape(-1, 16)
        sizes = np.sqrt((heads * heads).mean(1, keepdims=True) + epsilon)
        return (heads / sizes * weights).reshape(x.shape)

    query, key, *rest = *operands([3], 1, 2, 3), *TABLES
    weights, how = [floats(16), floats(16, seed=1)], {**HEADS, "do_rotary": 1}
    inputs = [normalized(query, weights[0], 0.5), normalized(key, weights[1], 2), *rest]
    expected = peer(model_of(OP, inputs, 21, 3, **how), {"in0": inputs[0]})["out0"]
    inputs = [query, key, *rest, *[None] * 5, *weights]
    (found,) = ours(OP, inputs, 21, **how, qk_norm_epsilon=0.5, k_norm_epsilon=2.0)
    np.testing.assert_allclose(found, expected, 2e-5, 2e-5)


@pytest.mark.parametrize(
    ("total", "more", "how", "message"),
    [
        (3, [], {"k_quant_type": "PER_TENSOR"}, "k_quant_type='PER_TENSOR' is not supported"),
        (3, [], {"sliding_window_cache": 1}, "sliding_window_cache=1 is not supported"),
        (3, [*[None] * 9, np.int32([1])], {}, "query_seqlens"),
        (4, [], {}, "total_sequence_length"),
    ],
)
def test_other_forms_are_refused(total, more, how, message):
    with pytest.raises(rt.ModelError, match=message):
        ours(OP, [*operands([3], 1, 2, total), *more], 21, 3, **HEADS, **how)


@pytest.mark.parametrize("length", [0, 4])
def test_a_length_outside_the_cache_is_an_error(length):
    with pytest.raises(rt.RunError, match="Gather"):
        ours(OP, operands([length], 1, 2, 3), 21, 3, **HEADS)
