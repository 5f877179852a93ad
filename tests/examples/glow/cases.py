"""Calls of each op of the Glow pack. An array is an input, and the rest are members."""

import numpy as np

_random = np.random.default_rng(0)


def normal(*shape):
    return _random.standard_normal(shape, np.float32)


def uniform(low, high, *shape):
    return np.float32(_random.uniform(low, high, shape))


def whole(dtype, low, high, *shape):
    return _random.integers(low, high, shape, dtype)


def either(flag, **given):
    return [given | {flag: value} for value in (False, True)]


def split_table(format, columns, rows=4):
    """The bytes of a table, whose rows are filled up to a multiple of 16."""
    if format < 2:
        content = normal(rows, columns).astype(["<f4", "<f2"][format]).view(np.uint8)
    else:
        packed = whole(np.uint8, 0, 256, rows, -(-columns // 2 ** (format - 2)))
        content = np.hstack([uniform(0.1, 1, rows, 2).astype("<f2").view(np.uint8), packed])
    return np.pad(content, [(0, 0), (0, -content.shape[1] % 16)]).ravel()


LENGTHS = np.int32([2, 0, 3, 1])
PICKED = {"indices": whole(np.int64, 0, 5, 6), "lengths": LENGTHS}
FUSED = np.hstack([whole(np.uint8, 0, 256, 5, 19), normal(5, 2).astype("<f4").view(np.uint8)])
_tables = [split_table(format, columns) for format, columns in enumerate([5, 3, 13, 7, 6])]
SPLIT = {
    "dev_weights": np.concatenate(_tables[:3]),
    "uvm_weights": np.concatenate(_tables[3:]),
    "placements": np.int32([0, 3, 0, 1, 2]),
    "table_starts": np.int64([0, 128, 192, 0, 64]),
    "formats": np.uint8([0, 1, 2, 3, 4]),
    "first_columns": np.int64([0, 5, 8, 21, 28, 34]),
    "indices": whole(np.int64, 0, 4, 16),
    "offsets": np.int64([0, 2, 3, 3, 6, 7, 9, 11, 12, 15, 16]),
    "total_dims": 34,
}
# Scales that are powers of two leave no doubt about how a result rounds.
SCALED = {"input_scale": 0.5, "input_offset": 3, "scale": 4, "offset": -5}
DYNAMIC = [
    {"input": normal(3, 7), "weights": whole(np.int8, -128, 128, 7, 4), "bias": normal(4)} | flags
    for each in (False, True)
    for flags in either("is_symmetric", is_per_batch_element=each)
]

CASES = {
    "floor_div": [
        *either("truncate", lhs=whole(np.int32, -50, 50, 20), rhs=np.int32([-7, 3] * 10)),
        *either("truncate", lhs=9 * normal(20), rhs=np.float32([-0.5, 3] * 10)),
    ],
    "modulo": either("sign_follow_divisor", input=whole(np.int64, -50, 50, 20), divisor=-7),
    "logit": [{"input": uniform(-0.2, 1.2, 20), "epsilon": 0.05}],
    "replace_nan": [{"input": np.float32([1, np.nan, -np.inf]), "value": 2}],
    "threshold_grad": [{"input": normal(20), "grad": normal(20), "threshold": 0.3}],
    "batch_box_cox": [
        {"input": uniform(-1, 4, 9, 4), "lambda1": np.float32([0, 1e-3, -0.5, 2])}
        | {"lambda2": uniform(0, 1, 4)}
    ],
    "bucketize": [{"input": np.float32(whole(np.int8, -3, 4, 4, 5)), "boundaries": [-1, 0.5, 2]}],
    "lookup_table": [
        {"input": normal(33, 2), "table": normal(count, 2), "starts": np.sort(normal(count))}
        for count in (2, 5)
    ],
    "gaussian_fill": [{"input": normal(3, 5), "mean": 1, "scale": 2, "seed": 7}],
    "gemm": [
        {"a": normal(3, 3), "b": normal(3, 3), "c": normal(3), "alpha": 0.5, "beta": 2.0} | flags
        for each in (False, True)
        for flags in either("transpose_a", transpose_b=each)
    ],
    "vector_norm": [{"input": normal(2, 5, 3), "axis": p - 1, "p": p} for p in (1, 2, 3)],
    "batched_reduce_sum_square": [{"input": normal(2, 5, 3), "axis": 1}],
    "mean_var_normalization": [
        {"input": normal(2, 3, 4), "mean": normal(3), "variance": normal(3) ** 2}
        | {"axis": 1, "momentum": 0.8}
    ],
    "regression": [{"input": normal(2, 3), "expected": normal(2, 3)}],
    "lstm_unit": [{"gates": normal(2, 12), "cell": normal(2, 3)}],
    "channel_shuffle": [{"input": normal(2, 12, 3), "group": 3, "axis": 1}],
    "resize_nearest": [{"input": normal(1, 2, 6, 5), "scale": [1, 1, 0.5, 2.5]}],
    "resize_bilinear": [{"input": normal(2, 4, 8, 3), "scale": [1, 2.5, 0.75, 1]}],
    "non_zero": [{"condition": normal(12) > 0, "count": count} for count in (2, 12)],
    "lengths_sum": [{"data": normal(6, 3), "lengths": LENGTHS}],
    "lengths_to_ranges": [{"lengths": LENGTHS}],
    "lengths_range_fill": [{"lengths": LENGTHS, "count": count} for count in (4, 8)],
    "batch_sparse_to_dense": [
        {"lengths": LENGTHS, "indices": np.int32([3, 0, 1, 4, 2, 0]), "values": normal(6)}
        | {"dense_last_dim": 5, "default_value": -1}
    ],
    "sparse_to_dense_mask": [
        {"lengths": LENGTHS, "indices": np.int32([9, 4, 4, 7, 4, 2]), "values": normal(6, 2)}
        | {"default_value": normal(2), "mask": [4, 9, 2]}
    ],
    "sparse_label_split": [
        {"lengths": LENGTHS, "labels": np.int32([2, 0, 0, 1, 2, 1]), "values": normal(6)}
        | {"num_labels": 3}
    ],
    "batch_one_hot": [
        {"data": whole(np.int32, 0, 3, 5, 4), "lengths": LENGTHS}
        | {"values": np.int32([0, 1, 0, 1, 2, 2])}
    ],
    "gather_ranges": [
        {"data": normal(9), "ranges": np.int32([[[4, 3], [0, 0]], [[7, 2], [1, 2]]]), "count": 9}
    ],
    "fill_examples_with_indicator": [
        {"data": normal(3, 2), "indicator": np.int32([0, 1, 1, 0, 0, 1])}
    ],
    "index_add": [
        {"input": normal(2, 4, 3), "index": np.int64([3, 0, 3]), "source": normal(2, 3, 3)}
        | {"dim": -2, "alpha": 0.5}
    ],
    "embedding": [
        {"weights": normal(4, 3), "indices": whole(np.int64, 0, 4, 3, 5), "pad_index": 2}
    ],
    "batched_unary_embeddings_bags": [
        {"weights": normal(2, 9, 1), "table_offsets": np.int32([0, 4, 9])}
        | {"offsets": np.int32([0, 2, 2, 3, 6, 7, 9]), "indices": whole(np.int32, 0, 4, 9)}
    ],
    "permute_pooled_embeddings": [
        {"pooled": normal(2, 9), "starts": np.int32([0, 2, 6, 9]), "order": np.int32([2, 0, 1])}
        | {"new_starts": np.int32([0, 3, 5, 9])}
    ],
    "rowwise_quantized_sparse_lengths_weighted_sum": [
        {"data": FUSED, "weights": normal(6), "scales": normal(5), "offsets": normal(5), **PICKED}
    ],
    "fused_rowwise_quantized_sparse_lengths_weighted_sum": [
        {"data": FUSED, "weights": normal(6), **PICKED}
    ],
    "fused_rowwise_quantized_sparse_lengths_sum": [{"data": FUSED, **PICKED}],
    "embedding_bag_byte_rowwise_offsets": either(
        "has_end_offset",
        data=FUSED,
        weights=normal(6),
        indices=PICKED["indices"],
        offsets=np.int32([0, 2, 2, 5]),
    ),
    "int_n_bit_split_embedding_bags": [SPLIT | {"mode": mode} for mode in ("sum", "mean")],
    "int_n_bit_split_embedding_weighted_bags": [SPLIT | {"weights": normal(16), "mode": "sum"}],
    "quantize": [
        {"input": np.arange(-40, 70, 1.125, np.float32), "scale": 0.25, "offset": 9, "dtype": dtype}
        for dtype in ("int8", "uint8")
    ],
    "dequantize": [{"input": whole(np.int8, -128, 128, 20), "scale": 0.3, "offset": -100}],
    "rescale_quantized": [{"input": whole(np.int8, -128, 128, 20), **SCALED}],
    "int_lookup_table": [{"input": whole(np.int8, -128, 128, 20), "mapping": normal(256)}],
    "rowwise_quantized_fully_connected": [
        {"input": whole(np.int8, -20, 20, 3, 9), "weights": whole(np.int8, -128, 128, 4, 9)}
        | {"scales": np.float32([1, 0.5, 0.25, 0.125]), "offsets": whole(np.int32, -9, 9, 4)}
        | {"bias": whole(np.int32, -99, 99, 4), "bias_scale": 0.25, "bias_offset": 2, **SCALED}
    ],
    "channelwise_quantized_convolution": [
        {
            "input": whole(np.int8, -20, 20, 2, 6, 7, 4),
            "filter": whole(np.int8, -20, 20, 6, 3, 2, 2),
        }
        | {"bias": whole(np.int32, -99, 99, 6), "filter_scales": np.float32([1, 0.5, 0.25] * 2)}
        | {"filter_offsets": whole(np.int32, -9, 9, 6), "bias_scales": np.float32([2, 0.5] * 3)}
        | {"bias_offsets": whole(np.int32, -9, 9, 6), "strides": [2, 1], "pads": [1, 0, 2, 1]}
        | {"dilations": [1, 2], "group": 2, **SCALED}
    ],
    "dynamic_quantized_fully_connected": [each | {"scale": 0.1, "offset": 4} for each in DYNAMIC],
    "dynamic_rowwise_quantized_fully_connected": [
        each | {"scales": uniform(0.1, 1, 4), "offsets": whole(np.int32, -9, 9, 4)}
        for each in DYNAMIC
    ],
    "audio_spectrogram": either(
        "magnitude_squared", input=normal(30), window=np.float32(np.hanning(12)), stride=5
    ),
    "mfcc": [
        {"spectrogram": uniform(0.1, 9, 3, 65), "sample_rate": 16000, "lower_frequency": 200}
        | {"upper_frequency": 7000, "filter_bank_count": 10, "num_coefficients": 6}
    ],
    "bbox_transform": [
        {"rois": np.float32([[0, 4, 6, 30, 20], [1, 0, 2, 9, 9], [1, 20, 8, 44, 30]])}
        | {"deltas": 2 * normal(3, 8), "images": np.float32([[40, 50, 2], [32, 48, 1.5]])}
        | {"weights": [10, 10, 5, 5], **flags}
        for each in (False, True)
        for flags in either("apply_scale", legacy_plus_one=each)
    ],
    "non_max_suppression": either(
        "center_point_box",
        boxes=uniform(1, 4, 2, 12, 4),
        scores=uniform(0, 1, 2, 3, 12),
        max_per_class=6,
        iou_threshold=0.2,
        score_threshold=0.3,
    ),
    "tflite_detection_post_process": either(
        "regular_nms",
        encodings=normal(2, 12, 4),
        scores=uniform(0, 1, 2, 12, 4),
        anchors=uniform(0.3, 1, 12, 4),
        num_classes=3,
        max_detections=8,
        max_per_class=3,
        iou_threshold=0.2,
        score_threshold=0.4,
        scales=[10, 10, 5, 5],
    ),
}
