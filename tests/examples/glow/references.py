"""What the ops of the Glow pack compute, by plain loops and onnxruntime. Each has its op's name."""

import bisect
import cmath
import math
import struct
from itertools import accumulate, pairwise

import numpy as np
import onnxruntime

from single_op import model_of


def in_onnxruntime(op, inputs, opset=17, **attributes):
    model = model_of(op, [np.asarray(each) for each in inputs], opset, **attributes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"in0": inputs[0]})[0]


def each(function, *arrays):
    values = [function(*items) for items in zip(*(a.ravel().tolist() for a in arrays), strict=True)]
    return np.reshape(values, arrays[0].shape)


def segments(lengths):
    return [range(*ends) for ends in pairwise([0, *accumulate(lengths)])]


def limited(number, dtype="int8"):
    return min(max(number, np.iinfo(dtype).min), np.iinfo(dtype).max)


# Arithmetic


def floor_div(lhs, rhs, truncate):
    return each(lambda a, b: (math.trunc if truncate else math.floor)(a / b), lhs, rhs)


def modulo(input, divisor, sign_follow_divisor):
    return each(lambda x: x % divisor if sign_follow_divisor else math.fmod(x, divisor), input)


def logit(input, epsilon):
    return each(lambda p: -math.log(1 / min(max(p, epsilon), 1 - epsilon) - 1), input)


def replace_nan(input, value):
    return each(lambda x: value if math.isnan(x) else x, input)


def threshold_grad(input, grad, threshold):
    return each(lambda x, slope: slope if x > threshold else 0, input, grad)


def batch_box_cox(input, lambda1, lambda2):
    def transformed(x, power, shift):
        base = max(x + shift, 1e-6)
        return (base**power - 1) / power if power else math.log(base)

    return [each(transformed, row, lambda1, lambda2) for row in input]


def bucketize(input, boundaries):
    return each(lambda x: bisect.bisect_left(boundaries, x), input)


def lookup_table(input, table, starts):
    def line(x):
        intercept, slope = table[max(bisect.bisect_right(starts, x) - 1, 0)]
        return intercept + slope * x

    return each(line, input)


def gaussian_fill(input, mean, scale, seed):
    def mixed(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    state, numbers = mixed(seed), []
    for _ in range(input.size):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        high, low = divmod(mixed(state), 2**32)
        radius = math.sqrt(-2 * math.log((high + 0.5) / 2**32))
        numbers.append(mean + scale * radius * math.cos(math.tau * low / 2**32))
    return np.reshape(numbers, input.shape)


# Layers and images


def gemm(a, b, c, alpha, beta, transpose_a, transpose_b):
    flags = {"transA": int(transpose_a), "transB": int(transpose_b)}
    return in_onnxruntime("Gemm", [a, b, c], alpha=alpha, beta=beta, **flags)


def vector_norm(input, axis, p):
    return np.apply_along_axis(lambda row: sum(abs(x) ** p for x in row) ** (1 / p), axis, input)


def batched_reduce_sum_square(input, axis):
    return in_onnxruntime("ReduceSumSquare", [input], axes=[axis], keepdims=0)


def mean_var_normalization(input, mean, variance, axis, momentum):
    means, variances = [], []
    for channel, elements in enumerate(np.moveaxis(input, axis, 0)):
        centre = sum(elements.flat) / elements.size
        spread = sum((x - centre) ** 2 for x in elements.flat) / elements.size
        means.append(mean[channel] + momentum * (centre - mean[channel]))
        variances.append(variance[channel] + momentum * (spread - variance[channel]))
    return means, variances


def regression(input, expected):
    return input


def lstm_unit(gates, cell):
    def sigmoid(x):
        return 1 / (1 + math.exp(-x))

    entry, forget, candidate, output = np.split(gates, 4, axis=1)
    kept = each(lambda gate, old: sigmoid(gate) * old, forget, cell)
    new_cell = kept + each(lambda gate, new: sigmoid(gate) * math.tanh(new), entry, candidate)
    return new_cell, each(lambda gate, new: sigmoid(gate) * math.tanh(new), output, new_cell)


def channel_shuffle(input, group, axis):
    size = input.shape[axis] // group
    return input.take([g * size + place for place in range(size) for g in range(group)], axis)


def resized(input, scale, **attributes):
    inputs = [input, np.float32([]), np.float32(scale)]
    return in_onnxruntime(
        "Resize", inputs, coordinate_transformation_mode="asymmetric", **attributes
    )


def resize_nearest(input, scale):
    return resized(input, scale, nearest_mode="floor")


def resize_bilinear(input, scale):
    return resized(input, scale, mode="linear")


# Segments


def non_zero(condition, count):
    found = [[place] for place, holds in enumerate(condition) if holds]
    return (found + [[0]] * count)[:count]


def lengths_sum(data, lengths):
    return [sum((data[k] for k in part), 0 * data[0]) for part in segments(lengths)]


def lengths_to_ranges(lengths):
    return [[part.start, len(part)] for part in segments(lengths)]


def lengths_range_fill(lengths, count):
    return ([place for length in lengths for place in range(length)] + [0] * count)[:count]


def batch_sparse_to_dense(lengths, indices, values, dense_last_dim, default_value):
    rows = [{indices[k]: values[k] for k in part} for part in segments(lengths)]
    return [[row.get(column, default_value) for column in range(dense_last_dim)] for row in rows]


def sparse_to_dense_mask(lengths, indices, values, default_value, mask):
    rows = [{indices[k]: values[k] for k in part} for part in segments(lengths)]
    return [[row.get(wanted, default_value) for wanted in mask] for row in rows]


def sparse_label_split(lengths, labels, values, num_labels):
    sorted_values, examples = [[] for _ in range(num_labels)], [[] for _ in range(num_labels)]
    ranks = []
    for example, part in enumerate(segments(lengths)):
        for k in part:
            ranks.append(len(examples[labels[k]]))
            sorted_values[labels[k]].append(values[k])
            examples[labels[k]].append(example)
    return sorted_values, examples, ranks


def batch_one_hot(data, lengths, values):
    parts = list(enumerate(segments(lengths)))
    return [[row[column] == values[k] for column, part in parts for k in part] for row in data]


def gather_ranges(data, ranges, count):
    joined = [x for example in ranges for start, size in example for x in data[start:][:size]]
    return (joined + [0] * count)[:count], [sum(size for _, size in each) for each in ranges]


def fill_examples_with_indicator(data, indicator):
    rows = iter(data)
    return [next(rows) if is_given else 0 * data[0] for is_given in indicator]


def index_add(input, index, source, dim, alpha):
    result = input.copy()
    for place, target in enumerate(index):
        np.moveaxis(result, dim, 0)[target] += alpha * source.take(place, dim)
    return result


# Embeddings


def embedding(weights, indices, pad_index):
    return [[weights[index] * (index != pad_index) for index in row] for row in indices]


def batched_unary_embeddings_bags(weights, table_offsets, offsets, indices):
    tables = len(table_offsets) - 1
    batch = (len(offsets) - 1) // tables
    result = np.zeros((len(weights), batch, tables))
    for bag, (start, end) in enumerate(pairwise(offsets)):
        table, example = divmod(bag, batch)
        for index in indices[start:end]:
            result[:, example, table] += weights[:, table_offsets[table] + index, 0]
    return result


def permute_pooled_embeddings(pooled, starts, order, new_starts):
    return np.hstack([pooled[:, starts[group] : starts[group + 1]] for group in order])


def weighted_sums(rows, weights, indices, parts):
    return [sum((weights[k] * rows[indices[k]] for k in part), 0 * rows[0]) for part in parts]


def unfused(data):
    factors = [struct.unpack("<2f", bytes(row[-8:])) for row in data]
    return [row[:-8] * scale + offset for row, (scale, offset) in zip(data, factors, strict=True)]


def rowwise_quantized_sparse_lengths_weighted_sum(data, weights, indices, lengths, scales, offsets):
    rows = [row * scale + offset for row, scale, offset in zip(data, scales, offsets, strict=True)]
    return weighted_sums(rows, weights, indices, segments(lengths))


def fused_rowwise_quantized_sparse_lengths_weighted_sum(data, weights, indices, lengths):
    return weighted_sums(unfused(data), weights, indices, segments(lengths))


def fused_rowwise_quantized_sparse_lengths_sum(data, indices, lengths):
    return weighted_sums(unfused(data), [1] * len(indices), indices, segments(lengths))


def embedding_bag_byte_rowwise_offsets(data, weights, indices, offsets, has_end_offset):
    ends = offsets if has_end_offset else [*offsets, len(indices)]
    return weighted_sums(unfused(data), weights, indices, [range(*two) for two in pairwise(ends)])


def decoded_row(memory, start, index, format, columns):
    bits = [32, 16, 8, 4, 2][format]
    size = math.ceil(columns * bits / 8) + (4 if bits <= 8 else 0)
    row = bytes(memory[start + index * 16 * math.ceil(size / 16) :][:size])
    if bits > 8:
        return struct.unpack(f"<{columns}{'f' if bits == 32 else 'e'}", row)
    scale, offset = struct.unpack("<2e", row[:4])
    packed = int.from_bytes(row[4:], "little")
    return [(packed >> bits * column) % 2**bits * scale + offset for column in range(columns)]


def int_n_bit_split_embedding_weighted_bags(*, weights, offsets, indices, mode, **tables):
    count = len(tables["formats"])
    batch = (len(offsets) - 1) // count
    result = np.zeros((batch, tables["total_dims"]))
    for bag, (start, end) in enumerate(pairwise(offsets)):
        table, example = divmod(bag, batch)
        left, right = tables["first_columns"][table : table + 2]
        memory = tables["uvm_weights" if tables["placements"][table] in (1, 2) else "dev_weights"]
        first, format = tables["table_starts"][table], tables["formats"][table]
        for k in range(start, end):
            row = np.array(decoded_row(memory, first, indices[k], format, int(right - left)))
            result[example, left:right] += weights[k] * row / (end - start if mode == "mean" else 1)
    return result


def int_n_bit_split_embedding_bags(**given):
    return int_n_bit_split_embedding_weighted_bags(weights=[1] * len(given["indices"]), **given)


# Quantized ops


def quantize(input, scale, offset, dtype):
    return in_onnxruntime("QuantizeLinear", [input, np.float32(scale), np.array(offset, dtype)])


def dequantize(input, scale, offset):
    zero = np.array(offset, input.dtype)
    return in_onnxruntime("DequantizeLinear", [input, np.float32(scale), zero])


def rescale_quantized(input, input_scale, input_offset, scale, offset):
    return quantize(dequantize(input, input_scale, input_offset), scale, offset, input.dtype)


def int_lookup_table(input, mapping):
    return each(lambda x: mapping[x - np.iinfo(input.dtype).min], input)


def rowwise_quantized_fully_connected(input, weights, scales, offsets, bias, **members):
    result = np.zeros((len(input), len(weights)))
    for example, column in np.ndindex(result.shape):
        unit = members["input_scale"] * scales[column]
        total = round((bias[column] - members["bias_offset"]) * members["bias_scale"] / unit)
        for x, weight in zip(input[example].tolist(), weights[column].tolist(), strict=True):
            total += (x - members["input_offset"]) * (weight - offsets[column])
        result[example, column] = limited(
            round(total * unit / members["scale"]) + members["offset"]
        )
    return result


def channelwise_quantized_convolution(input, filter, bias, **given):
    """Sums of small integers are exact in floats."""
    centred = np.float32(input) - given["input_offset"]
    taps = np.float32(filter) - np.float32(given["filter_offsets"])[:, None, None, None]
    window = {name: given[name] for name in ("strides", "pads", "dilations", "group")}
    channels_first = [np.moveaxis(array, 3, 1).copy() for array in (centred, taps)]
    totals = np.moveaxis(in_onnxruntime("Conv", channels_first, **window), 1, 3)
    units = given["input_scale"] * given["filter_scales"]
    totals = totals + np.round((bias - given["bias_offsets"]) * given["bias_scales"] / units)
    return each(lambda x: limited(round(x / given["scale"]) + given["offset"]), totals * units)


def dynamic_rowwise_quantized_fully_connected(input, weights, bias, scales, offsets, **flags):
    result = []
    for row in input:
        measured = row if flags["is_per_batch_element"] else input.ravel()
        low, high = min(0, *measured), max(0, *measured)
        if flags["is_symmetric"]:
            step, zero = max(-low, high) / 127, 0
        else:
            step = (high - low) / 255
            zero = -128 - round(low / step)
        rounded = [step * (limited(round(x / step) + zero) - zero) for x in row]
        terms = (x * (line - offsets) * scales for x, line in zip(rounded, weights, strict=True))
        result.append(sum(terms, bias))
    return result


def dynamic_quantized_fully_connected(scale, offset, **given):
    return dynamic_rowwise_quantized_fully_connected(
        scales=scale, offsets=np.int32(offset), **given
    )


# Audio


def audio_spectrogram(input, window, stride, magnitude_squared):
    length = 2 ** math.ceil(math.log2(len(window)))
    result = []
    for start in range(0, len(input) - len(window) + 1, stride):
        frame = list(enumerate(input[start:][: len(window)] * window))
        turns = [-1j * math.tau * k / length for k in range(length // 2 + 1)]
        sizes = [abs(sum(float(x) * cmath.exp(turn * t) for t, x in frame)) for turn in turns]
        result.append([size**2 if magnitude_squared else size for size in sizes])
    return result


def mfcc(spectrogram, sample_rate, lower_frequency, upper_frequency, **counts):
    """Each bin is split between the two triangles whose peaks lie on either side of it."""
    banks, hertz = counts["filter_bank_count"], sample_rate / 2 / (spectrogram.shape[1] - 1)

    def mel(frequency):
        return 1127 * math.log1p(frequency / 700)

    peaks = np.linspace(mel(lower_frequency), mel(upper_frequency), banks + 2)
    result = []
    for frame in spectrogram:
        energies = [0.0] * (banks + 2)
        for k in range(int(1.5 + lower_frequency / hertz), int(upper_frequency / hertz) + 1):
            below = min(bisect.bisect(peaks, mel(k * hertz)) - 1, banks)
            share = (mel(k * hertz) - peaks[below]) / (peaks[below + 1] - peaks[below])
            energies[below] += (1 - share) * math.sqrt(frame[k])
            energies[below + 1] += share * math.sqrt(frame[k])
        logs = [(b + 0.5, math.log(max(energy, 1e-12))) for b, energy in enumerate(energies[1:-1])]
        waves = [math.pi * c / banks for c in range(counts["num_coefficients"])]
        result.append([sum(log * math.cos(wave * b) for b, log in logs) for wave in waves])
    return np.array(result) * math.sqrt(2 / banks)


# Detection


def bbox_transform(rois, deltas, images, weights, apply_scale, legacy_plus_one):
    boxes, counts, one = [], [0] * len(images), int(legacy_plus_one)
    for (image, *corners), moves in zip(rois, deltas, strict=True):
        counts[int(image)] += 1
        height, width, scale = images[int(image)]
        x1, y1, x2, y2 = (corner / scale for corner in corners)
        w, h = x2 - x1 + one, y2 - y1 + one
        limits = [int(width / scale + 0.5) - one, int(height / scale + 0.5) - one] * 2
        boxes.append([])
        for dx, dy, dw, dh in moves.reshape(-1, 4) / weights:
            x, y = x1 + w / 2 + dx * w, y1 + h / 2 + dy * h
            new_w, new_h = w * min(math.exp(dw), 62.5), h * min(math.exp(dh), 62.5)
            edges = [x - new_w / 2, y - new_h / 2, x + new_w / 2 - one, y + new_h / 2 - one]
            boxes[-1] += list(np.clip(edges, 0, limits) * (scale if apply_scale else 1))
    return boxes, counts


def suppressed(boxes, scores, most, overlap, least, center_point_box=False):
    limits = [np.int64([most]), np.float32([overlap]), np.float32([least])]
    inputs = [np.float32(boxes), np.float32(scores), *limits]
    return in_onnxruntime("NonMaxSuppression", inputs, center_point_box=int(center_point_box))


def non_max_suppression(boxes, scores, max_per_class, iou_threshold, score_threshold, **form):
    kept = suppressed(boxes, scores, max_per_class, iou_threshold, score_threshold, **form)
    room = len(scores) * scores.shape[1] * max_per_class
    return [*kept, *[[-1] * 3] * (room - len(kept))], len(kept)


def tflite_detection_post_process(encodings, scores, anchors, **members):
    most, results = members["max_detections"], []
    for moves, table in zip(encodings, scores[..., -members["num_classes"] :], strict=True):
        corners = []
        for (dy, dx, dh, dw), (y, x, h, w) in zip(moves / members["scales"], anchors, strict=True):
            y, x, h, w = y + dy * h, x + dx * w, math.exp(dh) * h, math.exp(dw) * w
            corners.append([y - h / 2, x - w / 2, y + h / 2, x + w / 2])
        is_regular = members["regular_nms"]
        rows = table.T if is_regular else table.max(axis=1)[None]
        limits = members["iou_threshold"], members["score_threshold"]
        kept = suppressed(
            [corners], [rows], members["max_per_class"] if is_regular else most, *limits
        )
        labelled = [(box, label if is_regular else table[box].argmax()) for _, label, box in kept]
        best = sorted(labelled, key=lambda place: -table[place])[:most]
        found = [(corners[box], label, table[box, label]) for box, label in best]
        results.append(
            [*zip(*found, *[([0] * 4, 0, 0)] * (most - len(best)), strict=True), len(best)]
        )
    return tuple(zip(*results, strict=True))
