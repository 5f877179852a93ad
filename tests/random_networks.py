"""Seeded random networks for the quantizer, with the weights and ops that are hard for it.

Each is built twice. The second form is in float64, and rounds tensors by the textbook's recipe to
steps of a random width. Several of its runs tell how large an error 8 bits must cause in each
output channel, and `check` allows `TOLERANCE` times that. To run many:

    python tests/random_networks.py COUNT [--first SEED] [--engines interpreter c onnxruntime]

Under `valgrind --tool=none`, with `--engines onnxruntime`, they run on an x86 without VNNI.
"""

import argparse
import math
import random
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import nodegen_runtime as rt
from helpers import kinds, new_builder
from nodegen_ops.onnx import export, load
from nodegen_toolkit.quantization import Report, quantize
from onnx_text import peer

ENGINES = ("interpreter", "c", "onnxruntime")
ROWS, DRAWS = 32, 12
TOLERANCE = 6
"""An error is a sum of many small ones. So few lie this many standard deviations out."""
GENTLE_ERROR = 0.03
"""The part of its spread that a curve may lose by being a table, as the manual says."""
FLOAT_PRODUCTS = {"MatMul", "FullyConnected", "Convolution", "PackedConvolution"}


class Network:
    """Each step takes and gives a matrix of `ROWS` rows. `is_model` builds the second form."""

    def __init__(self, seed, is_model=False, engine=None):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        pick = self.random.choice
        self.dtype = pick([np.float32] * 3 + [np.float16])
        self.options = pick([{}] * 10 + [{"weights_only": 8}, {"weights_only": 4}]) | pick(
            [{}] * 8
            + [{"scheme": "symmetric"}, {"scheme": "power_of_two"}]
            + [{"per_channel": False}, {"equalize": False}]
        )
        self.g, self.is_model, self.feeds = new_builder(), is_model, {}
        # Where only weights are quantized, onnxruntime rounds what they meet to 8 bits.
        self.rounds_activations = "weights_only" not in self.options or engine == "onnxruntime"
        self.widths, self.weight_bytes, self.other_bytes = [], 0, 0
        x = self.first()
        steps = [
            self.STEPS[seed % len(self.STEPS)],
            *self.random.sample(self.STEPS, pick([0, 1, 2])),
        ]
        self.random.shuffle(steps)
        for step in steps:
            x = step(self, x)
        self.steps = [step.__name__ for step in steps]
        self.g.save("y", self.last(x))

    # Tensors, and how the second form rounds them

    def chance(self, share):
        return self.random.random() < share

    def typed(self, array):
        array = np.asarray(array).astype(self.dtype)
        return array.astype(float) if self.is_model else array

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array = self.typed(array) if array.dtype.kind == "f" else array
        return self.g.placeholder(name, array.dtype, array.shape)

    def floats(self, array):
        """A constant that is not a product's operand. As a bias, it has a scale too."""
        self.other_bytes += 8 * np.size(array)
        return self.g.constant("floats", self.typed(array))

    def rounded(self, value, span, levels):
        """In the second form, the value in steps that are a little wider than it needs."""
        g, scheme = self.g, self.options.get("scheme")
        self.widths.append(f"width{len(self.widths)}")
        width = g.placeholder(self.widths[-1], "float64", [])
        step = g.mul(
            g.maximum(span, 1e-30), g.mul(width, (1 + (scheme == "power_of_two")) / levels)
        )
        return g.mul(g.round(g.div(value, step)), step)

    def soft(self, x):
        """An activation that may be quantized, with one range."""
        if not self.is_model or not self.rounds_activations:
            return x
        g = self.g
        peak = g.amax(g.where(g.lt(g.abs(x), math.inf), g.abs(x), 0), range(x.ndim))
        return self.rounded(x, peak, 127)

    def weights(self, shape, summed, size=1):
        """A product's operand. Its channels may be dead, of unlike sizes, or of one sign."""
        kept = [1 if axis in summed else n for axis, n in enumerate(shape)]
        terms = math.prod(shape) // math.prod(kept)
        array = self.numbers.standard_normal(shape) / terms**0.5
        if self.chance(0.2):
            array = (1 + self.numbers.random(shape) / 4) / terms
        if self.chance(0.3):
            array *= 10 ** self.numbers.uniform(-2, 0, kept)
        if self.chance(0.3):
            array *= self.numbers.random(kept) < 0.7
        array, bits = self.typed(array * size), self.options.get("weights_only", 8)
        self.weight_bytes += array.size * bits // 8
        self.other_bytes += 5 * math.prod(kept) * (1 if bits == 8 else -(-terms // 32))
        value = self.g.constant("weights", array)
        if not self.is_model:
            return value
        axes = tuple(summed) if self.options.get("per_channel", True) else None
        peaks = self.g.constant("peaks", np.abs(array).max(axes, keepdims=True))
        # A pair of weights may have to share the levels of one.
        return self.rounded(value, peaks, 64 if bits == 8 else 7)

    def bias(self, count):
        return self.floats(self.numbers.standard_normal(count) / 2) if self.chance(0.7) else None

    def columns(self):
        return self.random.choice([8, 12, 16, 32])

    # The ends

    def first(self):
        shape, kind = (ROWS, self.columns()), self.random.choice([*range(6)])
        x = self.numbers.standard_normal(shape)
        if kind == 0:
            return self.dense(self.feed(self.numbers.uniform(0, 255, shape)), size=1 / 100)
        if kind == 1:
            x[:, 0] *= 30
        if kind == 2:
            is_live = self.numbers.random((ROWS, 1)) < 0.7
            padded = np.where(is_live, x, self.random.choice([math.nan, math.inf]))
            hidden = self.dense(self.g.tanh(self.soft(self.dense(self.feed(padded)))))
            return self.g.where(self.feed(is_live), hidden, 0)
        return self.feed(x)

    def last(self, x):
        g = self.g
        if self.chance(0.1):
            x = g.compress(x, self.feed(self.numbers.random(ROWS) < 0.7), rt.Dim("kept"))
            return self.dense(x)
        return x if self.steps[-1] == "upsampling" else self.dense(x)

    # The steps

    def dense(self, x, count=None, size=1):
        g, x, depth, count = self.g, self.soft(x), x.shape[-1], count or self.columns()
        if self.chance(0.3):
            product = g.matmul(x, self.weights((count, depth), [1], size), transpose_rhs=True)
        else:
            product = g.matmul(x, self.weights((depth, count), [0], size))
        bias = self.bias(count) if size > 1e-3 else None
        return product if bias is None else g.add(product, bias)

    def curve(self, x):
        name = self.random.choice(["relu", "relu", "tanh", "sigmoid", "silu", "gelu", "abs"])
        return getattr(self.g, name)(self.soft(x))

    def layer(self, x):
        return self.curve(self.dense(x))

    def tiny_weights(self, x):
        return self.g.mul(self.soft(self.dense(x, size=1e-4)), 1e4)

    def joined(self, x):
        g, parts = self.g, [self.layer(x), self.dense(x)]
        parts[1] = self.dense(parts[1], parts[0].shape[1])
        parts = [self.soft(each) for each in parts]
        return self.random.choice([g.add, g.mul, lambda *both: g.concat(both, 1)])(*parts)

    def zero_range(self, x):
        """A tensor that is zero throughout, and a bias that is all of the next one."""
        g, count = self.g, self.columns()
        dead = g.relu(g.add(self.dense(g.tanh(self.soft(x)), count), self.floats([-99.0] * count)))
        return g.add(
            self.soft(self.dense(dead, x.shape[1], self.random.choice([1, 100]))), self.soft(x)
        )

    def as_images(self, x):
        return self.g.transpose(self.g.reshape(self.soft(x), [2, 4, 4, x.shape[1]]), [0, 3, 1, 2])

    def as_rows(self, images):
        return self.g.reshape(self.g.transpose(images, [0, 2, 3, 1]), [ROWS, images.shape[1]])

    def convolution(self, x):
        g, images = self.g, self.as_images(x)
        for _ in range(self.random.choice([1, 2])):
            depth, side = images.shape[1], self.random.choice([1, 3])
            group = self.random.choice([1, 1, 2, 4, depth])
            count = depth * self.random.choice([1, 2]) if group == depth < 64 else self.columns()
            group = group if count % group == 0 else 1
            filter = self.weights((count, depth // group, side, side), [1, 2, 3])
            how, images = {"pads": [side // 2] * 4, "group": group}, self.soft(images)
            if self.chance(0.3):
                images, filter = (g.transpose(each, [0, 2, 3, 1]) for each in (images, filter))
                images = g.convolution(images, filter, self.bias(count), layout="NHWC", **how)
                images = g.transpose(images, [0, 3, 1, 2])
            else:
                images = g.convolution(images, filter, self.bias(count), **how)
            images, pool = self.curve(images), self.random.choice(["max", "average", None])
            if pool == "max":
                images = g.max_pool(self.soft(images), [3, 3], pads=[1] * 4).result
            elif pool == "average":
                images = g.avg_pool(self.soft(images), [3, 3], pads=[1] * 4)
        return self.as_rows(images)

    def upsampling(self, x):
        group, each = self.random.choice([1, 2, 4]), self.random.choice([2, 4])
        filter = self.weights((group, x.shape[1] // group, each, 3, 3), [1, 3, 4])
        self.other_bytes += 5 * 9 * group * each
        filter = self.g.reshape(filter, [x.shape[1], each, 3, 3])
        bias, images = self.bias(group * each), self.as_images(x)
        images = self.g.conv_transpose(images, filter, bias, pads=[1] * 4, group=group)
        return self.as_rows(images) if group * each % 4 == 0 else self.dense(self.as_rows(images))

    def batched(self, x):
        g, depth, count, form = self.g, x.shape[1], self.columns(), self.random.randrange(5)
        batch = self.random.choice([1, 4])
        x = g.reshape(self.soft(x), [batch, ROWS // batch, depth])
        if form == 0:
            y = g.matmul(x, self.weights((batch, depth, count), [1]))
        elif form == 1:
            y = g.einsum([x, self.weights((batch, count, depth), [2])], "bik,bjk->bij")
        elif form == 2:
            y = g.einsum([x, self.weights((depth, count), [0])], "bik,kj->bij")
        else:
            shape = (batch, count, depth)[form - 3 :]
            y = g.matmul(self.weights(shape, [len(shape) - 1]), x, transpose_rhs=True)
            y = g.transpose(y, [0, 2, 1])
        return g.reshape(y, [ROWS, count])

    def shared(self, x):
        """A recurrence, whose steps all read one matrix."""
        g, count, is_transposed = self.g, 32, self.chance(0.5)
        matrix, bias = self.weights((count, count), [int(is_transposed)], 0.7), self.bias(count)
        state = share = self.dense(x, count)
        for _ in range(self.random.randrange(2, 7)):
            total = g.matmul(self.soft(state), matrix, transpose_rhs=is_transposed)
            total = total if bias is None else g.add(total, bias)
            state = g.tanh(self.soft(g.add(self.soft(total), self.soft(share))))
            self.other_bytes += 16 * count
        return state

    def shared_filter(self, x):
        """Two convolutions with one filter, or two products with one batch of matrices."""
        g, depth, form = self.g, x.shape[1], self.random.choice(["NCHW", "NHWC", "batch"])
        shapes = {
            "NCHW": (depth, depth, 3, 3),
            "NHWC": (depth, 3, 3, depth),
            "batch": (2, depth, depth),
        }
        filter = self.weights(shapes[form], [1] if form == "batch" else [1, 2, 3])
        for _ in range(2):
            if form == "batch":
                x = g.matmul(g.reshape(self.soft(x), [2, ROWS // 2, depth]), filter)
            elif form == "NHWC":
                x = g.reshape(self.soft(x), [2, 4, 4, depth])
                x = g.convolution(x, filter, self.bias(depth), pads=[1] * 4, layout=form)
            else:
                x = g.convolution(self.as_images(x), filter, self.bias(depth), pads=[1] * 4)
                x = self.as_rows(x)
            x = self.curve(g.reshape(x, [ROWS, depth]))
            self.other_bytes += 16 * depth
        return x

    def tied(self, x):
        """A table of embeddings that is a product's weights too."""
        g, table = self.g, self.weights((48, 32), [1])
        rows = g.gather(table, self.feed(self.numbers.integers(48, size=ROWS)))
        hidden = g.add(self.dense(x, 32), rows)
        # Equalizing the product's side makes it another matrix.
        self.other_bytes += 48 * 5 + table.size * self.options.get("equalize", True)
        return g.matmul(self.soft(hidden), table, transpose_rhs=True)

    def masked(self, x):
        """Attention, with a table of masks or a bias of masks, whose keys have two readers."""
        g, keys = self.g, self.soft(self.dense(x))
        mask = self.random.choice([-100, -1e4, -math.inf, float(np.finfo(self.dtype).min) / 2])
        table = self.numbers.standard_normal((ROWS, ROWS)) * self.random.choice([0, 1])
        table[np.triu_indices(ROWS, 1)] = mask
        if is_bias := self.chance(0.3):
            weights = self.weights((keys.shape[1], ROWS), [0])
            scores = g.add(g.matmul(keys, weights), self.floats(table[ROWS // 2]))
        else:
            scores = g.matmul(self.soft(self.dense(x, keys.shape[1], 0.3)), keys, False, True)
            rows = g.gather(self.floats(table), self.feed(self.numbers.permutation(ROWS)))
            scores = g.add(scores, rows)
        gate = g.relu if is_bias and self.chance(0.5) else g.softmax
        return g.matmul(self.soft(gate(scores)), keys)

    def steep(self, x):
        """A curve that is steep near zero, on a tensor that a product may read too."""
        g, count = self.g, self.columns()
        h, j = (self.dense(x, count, 0.5) for _ in range(2))
        power = g.add(g.mul(h, h), g.mul(j, j))
        least = self.random.choice([1e-6, 1e-4]) if self.dtype is np.float32 else 1e-3
        name = self.random.choice(["log", "sqrt", "ratio"])
        floored = g.add(power, least)
        y = g.div(h, g.sqrt(floored)) if name == "ratio" else getattr(g, name)(floored)
        if self.is_model and self.rounds_activations:
            centred = g.sub(y, g.mean(y, [0, 1]))
            spread = g.sqrt(g.mean(g.mul(centred, centred), [0, 1]))
            y = self.rounded(y, spread, 1 / GENTLE_ERROR / 12**0.5)
        y = self.dense(y, count, 0.3)
        return g.add(self.soft(y), self.soft(self.dense(power, count))) if self.chance(0.4) else y

    STEPS = (
        *(layer, tiny_weights, joined, zero_range, convolution, upsampling),
        *(batched, shared, shared_filter, tied, masked, steep),
    )


def expected(seed, exact, engine):
    """The root mean square of the error that rounding has to cause, in each output channel."""
    model, numbers = Network(seed, True, engine), np.random.default_rng(seed)
    program, squares = rt.compile(model.g.function, optimize=False), []
    for _ in range(DRAWS):
        widths = {name: np.array(numbers.uniform(1, 1.5)) for name in model.widths}
        squares.append((program.run(model.feeds | widths)["y"] - exact) ** 2)
    # The float function rounds too, and a bias has 16 bits at least.
    floor = max(np.finfo(model.dtype).eps, 2**-16) * np.sqrt(np.mean(exact**2, 0)) + 1e-7
    noise = np.sqrt(np.mean(squares, (0, 1))) + floor
    # With one scale for all, a dead channel's bias is rounded to the steps of the live ones' sums.
    return noise if model.options.get("per_channel", True) else noise + noise.max() / 127


def in_onnxruntime(path, feeds):
    """Run a file with the default options."""
    return onnxruntime.InferenceSession(path).run(None, feeds)[0]


def saturating_kernels(path):
    """The kernels of onnxruntime for a file whose 16-bit sums could saturate on x86 without VNNI.

    They multiply unsigned bytes by signed ones, and add each two neighbouring products.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    onnxruntime.InferenceSession(path, options)
    graph = onnx.load(options.optimized_model_filepath).graph
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    places = dict.fromkeys(["QLinearMatMul", "QLinearConv", "QGemm"], (2, 3, 5))
    places["MatMulIntegerToFloat"] = 4, 1, 5
    found = []
    for node in (node for node in graph.node if node.op_type in places):
        left_zero, right, right_zero = (arrays.get(node.input[i]) for i in places[node.op_type])
        members = {each.name: each.i for each in node.attribute}
        if (left_zero.dtype, right_zero.dtype) != (np.uint8, np.int8):
            continue
        if right is None:
            right = np.full((2, 1), 127)
        if node.op_type != "QLinearConv":
            rows = right if members.get("transB") else right.swapaxes(-1, -2)
        elif right.shape[:2] == (members.get("group", 1), 1):
            continue
        else:
            rows = np.moveaxis(right, 1, -1).reshape(len(right), -1)
        if 255 * np.abs(rows[..., :-1:2].astype(int) + rows[..., 1::2]).max(initial=0) > 2**15:
            found.append(node.op_type)
    return found


def check(seed, folder, engines=ENGINES):
    """Quantize a network and run it. Returns the network, and its error over the expected one."""
    network, path, report = Network(seed), folder / "quantized.onnx", Report()
    function, feeds = network.g.function, network.feeds
    samples = {name: array[None] for name, array in feeds.items()}
    quantized = quantize(function, samples, report=report, **network.options)
    export(quantized, path)
    assert math.isfinite(report.outputs["y"]), report
    assert not saturating_kernels(path)

    # Nothing but masks and odd biases may keep a product or a table in floats.
    unusual = [each for each in report.floats.values() if "table has masks" not in each]
    assert all("its bias" in each for each in unusual), report
    graph = onnx.load(path).graph
    # A bias that fills int32 has widened the steps of its weights, which others then cannot share.
    biases = [each for each in graph.initializer if each.data_type == onnx.TensorProto.INT32]
    is_full = any(np.abs(onnx.numpy_helper.to_array(each)).max() > 2**28 for each in biases)
    most = (4 if unusual else 1 + is_full) * network.weight_bytes + network.other_bytes
    assert path.stat().st_size < most + 120 * (len(graph.node) + len(graph.initializer))
    assert sum(len(each.raw_data) for each in graph.initializer) < most + 40 * len(graph.node)
    programs = {"interpreter": rt.compile(quantized)}
    programs["reloaded"] = rt.compile(load(path).functions["main"])
    if network.dtype is np.float32 and "weights_only" not in network.options and not unusual:
        assert all(FLOAT_PRODUCTS.isdisjoint(kinds(each)) for each in programs.values())

    exact = rt.compile(function, optimize=False).run(feeds)["y"].astype(float)
    noise, found = expected(seed, exact, None), {}
    if "interpreter" in engines:
        found |= {name: each.run(feeds)["y"] for name, each in programs.items()}
    if "c" in engines:
        found["c"] = rt.compile(quantized, "c").run(feeds)["y"]
    if "onnxruntime" in engines:
        found["onnxruntime"] = in_onnxruntime(path, feeds)
        found["onnxruntime with unsigned weights"] = peer(path, feeds)["y"]
    ratios = {}
    for name, y in found.items():
        is_coarser = "onnxruntime" in name and not network.rounds_activations
        errors = np.sqrt(np.mean((y - exact) ** 2, 0))
        ratios[name] = float(
            (errors / (expected(seed, exact, "onnxruntime") if is_coarser else noise)).max()
        )
    assert all(each < TOLERANCE for each in ratios.values()), ratios
    return network, max(ratios.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    args = parser.parse_args()
    warnings.simplefilter("error")
    ratios, steps, failures = [], Counter(), 0
    for seed in range(args.first, args.first + args.count):
        try:
            with tempfile.TemporaryDirectory() as folder:
                network, ratio = check(seed, Path(folder), args.engines)
        except Exception as error:
            failures, network = failures + 1, Network(seed)
            how = f"{network.dtype.__name__} {network.options} {network.steps}"
            print(f"seed {seed}, {how}: {error!r}", flush=True)
        else:
            ratios.append(ratio)
            steps.update(network.steps)
    print(f"{args.count} networks, {failures} failures; steps: {dict(steps)}")
    print(f"error over expected: median {np.median(ratios):.2f}, largest {max(ratios):.2f}")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    main()
