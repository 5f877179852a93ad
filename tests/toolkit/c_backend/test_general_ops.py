"""The ops that reach C through their formula or a scalar template."""

from itertools import product

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import new_builder, run
from nodegen_runtime.tensor import DTYPES, is_real
from nodegen_toolkit.c_backend import CBackend

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-11}
N = rt.Dim("n", example=20)


class Graph:
    """Collects the results of ops on placeholders, which get new elements for each size."""

    def __init__(self):
        self.g, self._makers = new_builder(), {}

    def given(self, dtype, shape, make):
        name = f"in{len(self._makers)}"
        self._makers[name] = DTYPES[dtype], shape, make
        return self.g.placeholder(name, dtype, shape)

    def numbers(self, dtype, *shape, nans=0.0):
        """Floats are multiples of 1/8, so that some are equal."""

        def make(rng, shape):
            whole = rng.integers(-20, 20, shape)
            is_nan = rng.random(shape) < nans
            return np.where(is_nan, np.nan, whole / 8) if is_real(DTYPES[dtype]) else whole

        return self.given(dtype, shape, make)

    def indices(self, low, high, *shape, dtype="int64"):
        return self.given(dtype, shape, lambda rng, shape: rng.integers(low, high, shape))

    def save(self, *values):
        for value in values:
            self.g.save(f"{value.node.kind}{len(self.g.function.nodes)}", value)

    def gradient(self, result, input):
        weights = self.numbers(result.dtype.name, *result.shape)
        total = self.g.sum(self.g.mul(result, weights), range(result.ndim))
        self.save(*self.g.gradients(total, [input]))

    def feeds(self, size):
        rng, feeds = np.random.default_rng(size), {}
        for name, (dtype, shape, make) in self._makers.items():
            sized = [each.at({"n": size}) if isinstance(each, rt.Size) else each for each in shape]
            feeds[name] = np.asarray(make(rng, sized)).astype(dtype)
        return feeds

    def check(self, kinds, sizes=(20, 5, 64), optimize=False):
        program = rt.compile(self.g.function, CBackend(threads=3), optimize=optimize)
        reference = rt.compile(self.g.function, optimize=False)
        for feeds in map(self.feeds, sizes):
            found = program.run(feeds)
            for name, expected in reference.run(feeds).items():
                if tolerance := TOLERANCES.get(expected.dtype.name):
                    pair = (each.astype(np.float64) for each in (found[name], expected))
                    np.testing.assert_allclose(*pair, tolerance, tolerance, err_msg=name)
                else:
                    assert found[name].tobytes() == expected.tobytes(), name
        engines = {(inst.kind, program.executor.engine(inst)) for inst in program.ir.body}
        assert {pair for pair in engines if pair[0] in kinds.split()} == set(
            product(kinds.split(), ["c"])
        )
        assert program.compilations == 1


@pytest.fixture
def graph():
    return Graph()


def test_fills(graph):
    g = graph.g
    graph.save(g.splat([N, 3], N, "float16"), g.splat([], 2**63 + 1, "uint64"))
    graph.save(g.splat([5], -3, "int4"), g.splat([2, 2], -np.inf), g.splat([N], 1, "bool"))
    graph.save(g.sizes([N, -1, 2 * N]), g.sizes([4, 2**40]))
    graph.save(g.broadcast(graph.numbers("bfloat16", N, 1, 3), [2, N, N, 3]))
    graph.save(g.broadcast(graph.numbers("int8"), [N, 2]))
    graph.check("Splat Sizes Broadcast")


def test_reductions_and_running_totals(graph):
    g = graph.g
    for dtype, axis, flag in [("float32", 1, False), ("float16", -1, True), ("int8", 0, True)]:
        x = graph.numbers(dtype, 3, N, 70, nans=0.02)
        graph.save(g.argmax(x, axis, flag, flag), g.argmin(x, axis, flag, not flag))
        graph.save(g.cumsum(x, axis, flag, not flag), g.cumprod(x, 0, not flag, flag))
        graph.save(g.prod(graph.numbers(dtype, 2, N, 3), [-1, 0], flag))
    graph.save(g.prod(x, []), g.prod(x, [1]), g.argmax(graph.numbers("uint64", N), 0))
    graph.check("ArgMax ArgMin CumSum CumProd BatchedReduceProd")


def test_rankings(graph):
    g = graph.g
    for dtype, largest in [("float32", True), ("bfloat16", False), ("uint64", True)]:
        x = graph.numbers(dtype, 4, N, 30, nans=0.1)
        graph.save(*g.topk(x, 3, 1, largest), *g.topk(x, 30, -1, largest))
    x = graph.numbers("float32", 2, N, 3)
    graph.save(*g.topk(x, N, 1))
    graph.gradient(g.topk(x, 2, 1).values, x)
    graph.check("TopK TopKGrad")


def test_scatters(graph):
    g = graph.g
    for dtype, cumulative in [("float16", True), ("int64", False), ("bool", True)]:
        data, slices = graph.numbers(dtype, N, 4, 300), graph.numbers(dtype, N, 2, 300)
        graph.save(g.scatter_data(data, graph.indices(-4, 4, N, 2, 2), slices, cumulative))
    picks = graph.indices(-5, 5, 9, dtype="int32")
    for dtype, reduction in product(["float32", "int64"], ["prod", "amax", "amin", "mean"]):
        data, updates = (graph.numbers(dtype, rows, 3, nans=0.1) for rows in (N, 9))
        graph.save(g.index_reduce(data, picks, updates, reduction))
    x = graph.numbers("float32", 3, N, 2)
    graph.gradient(g.gather(x, graph.indices(-5, 5, N, 4), 1), x)
    graph.check("ScatterData IndexReduce GatherGrad")


def test_losses_normalization_and_transforms(graph):
    g = graph.g
    for dtype in ("float32", "float16"):
        p = graph.given(dtype, (N, 7), lambda rng, shape: rng.uniform(0.1, 1, shape))
        loss = g.cross_entropy_loss(p, graph.indices(0, 7, N))
        x = graph.numbers(dtype, 2, N, 5)
        normalized = g.local_response_norm(x, 2, alpha=0.5, axis=1 if dtype == "float32" else -1)
        graph.save(loss, normalized, g.fft(graph.numbers(dtype, 30, N, 2), dtype == "float16"))
        graph.gradient(loss, p)
        graph.gradient(normalized, x)
    graph.save(*(g.fft(graph.numbers("float64", n, 2)) for n in (1, 2, 1009)))
    graph.check(
        "CrossEntropyLoss CrossEntropyLossGrad DFT "
        "LocalResponseNormalization LocalResponseNormalizationGrad"
    )


def test_products_of_other_types(graph):
    g = graph.g
    for dtype, flag in [("float64", False), ("int32", True), ("uint8", False)]:
        lhs = graph.numbers(dtype, 2, 1, *((9, N) if flag else (N, 9)))
        rhs = graph.numbers(dtype, 3, *((70, 9) if flag else (9, 70)))
        graph.save(g.matmul(lhs, rhs, flag, flag))
    x, w, b = (graph.numbers("float64", *shape) for shape in [(2, N, 9), (9, 5), (5,)])
    graph.save(g.fully_connected(x, w, b), g.fully_connected(graph.numbers("float64", 9), w))
    graph.check("MatMul FullyConnected")


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_windows_of_other_types(graph, layout):
    def image(dtype, batch, channels, *sizes, **options):
        shape = (channels, *sizes) if layout == "NCHW" else (*sizes, channels)
        return graph.numbers(dtype, batch, *shape, **options)

    g, x = graph.g, image("float64", 2, 4, N, 7, nans=0.01)
    steps = {"strides": [2, 1], "pads": [1, 3, 2, 0], "dilations": [1, 2], "layout": layout}
    w, b = image("float64", 6, 2, 3, 2), graph.numbers("float64", 6)
    clip = {"fused_activation": "clip", "fused_activation_args": [-1, 2]}
    graph.save(g.convolution(x, w, b, group=2, **steps, **clip))
    graph.save(g.convolution(image("float64", 1, 2, N), image("float64", 3, 2, 2), layout=layout))
    graph.save(
        *g.max_pool(x, [3, 2], **steps), *g.max_pool(image("int8", 2, 3, N, 7), [3, 2], **steps)
    )
    graph.save(g.max_pool(image("uint8", 2, 3, N), [2], layout=layout).result)
    for flag in (False, True):
        graph.save(g.avg_pool(x, [3, 2], **steps, ceil_mode=flag, count_include_pads=flag))
    graph.save(g.adaptive_avg_pool(image("float32", 2, 3, N, 7), [7, 3], layout))
    graph.check("Convolution MaxPool AvgPool AdaptiveAvgPool", optimize=layout == "NHWC")


def test_a_formula_runs_in_c_without_its_optional_output(graph):
    graph.save(graph.g.max_pool(graph.numbers("float64", 2, 3, N), [2]).result)
    graph.check("MaxPool", optimize=True)


def test_folds_and_boxes(graph):
    g = graph.g
    graph.save(g.fold(graph.numbers("float32", 2, 48, N), [8 * N], [16], [8], [4, 4]))
    columns = graph.numbers("int16", 1, 12, 3 * N)
    graph.save(g.fold(columns, [N + 2, 8], [3, 2], [1, 2], [1, 0, 1, 0], [2, 3]))
    x, images = graph.numbers("float32", 2, 3, 9, 11), graph.indices(0, 2, N)
    boxes = graph.given("float32", (N, 4), lambda rng, shape: rng.uniform(-6, 26, shape))
    for mode, ratio in product(["avg", "max"], [0, 2]):
        graph.save(g.roi_align(x, boxes, images, 2, 3, mode, ratio, 0.5, mode == "avg"))
    graph.check("Col2Im ROIAlign")


def test_taps_of_a_resize(graph):
    g = graph.g
    graph.save(graph.numbers("float32", N))
    for coordinates, rounding in [
        ("half_pixel", "round_prefer_floor"),
        ("half_pixel_symmetric", "round_prefer_ceil"),
        ("pytorch_half_pixel", "ceil"),
        ("align_corners", "round_prefer_floor"),
        ("asymmetric", "floor"),
        ("tf_half_pixel_for_nn", "floor"),
    ]:
        graph.save(
            *g.resize_taps(N, 3 * N // 5, float(np.float32(0.6)), "nearest", coordinates, rounding)
        )
        graph.save(*g.resize_taps(N, 2 * N + 1, 0, "linear", coordinates))
    for flag in (False, True):
        graph.save(*g.resize_taps(N, 3 * N, 3, "cubic", exclude_outside=flag))
    graph.check("ResizeTaps")


def test_bad_indices_give_the_interpreters_errors(graph):
    g, x = graph.g, graph.numbers("float32", 3, 4)
    image = graph.numbers("float32", 3, 1, 2, 2)
    picks = [graph.indices(0, 3, 3) for _ in range(6)]
    graph.save(g.scatter_data(x, g.reshape(picks[0], [3, 1]), x, True))
    graph.save(g.index_reduce(x, picks[1], x, "amax"), g.cross_entropy_loss(x, picks[2]))
    graph.save(*g.gradients(g.cross_entropy_loss(x, picks[3]), [x]))
    graph.save(*g.gradients(g.sum(g.gather(x, picks[4]), [0, 1]), [x]))
    graph.save(
        g.roi_align(image, graph.given("float32", (3, 4), lambda _, s: np.zeros(s)), picks[5], 1, 1)
    )
    programs, feeds = [rt.compile(g.function, each) for each in ("c", "interpreter")], graph.feeds(
        0
    )
    changes = [{f"in{n}": np.array([0, bad, 1])} for n in range(2, 8) for bad in (4, -(2**63))]
    changes += [{"in8": np.float32([[0, 0, end, 1]] * 3)} for end in (1e30, np.nan)]
    for change in changes:
        messages = []
        for program in programs:
            with pytest.raises(rt.RunError) as raised:
                program.run(feeds | change)
            messages.append(str(raised.value))
        assert messages[0] == messages[1]


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_a_mean_of_integers_at_their_ends_is_exact(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    columns = [[high] * 3, [low] * 3, [high, high, high - 1], [low, low + 1, 1], [low, high, 0]]
    rows = np.array(columns, dtype).T
    g = new_builder()
    data, updates = g.placeholder("data", dtype, (1, 5)), g.constant("updates", rows[1:])
    g.save("y", g.index_reduce(data, g.constant("picks", np.int64([0, 0])), updates, "mean"))
    found = rt.compile(g.function, "c").run({"data": rows[:1]})["y"]
    assert found.tolist() == [[sum(column) // 3 for column in columns]]


def test_a_small_pool_skips_its_pads():
    """GCC 12 mixes up the channels, if it may vectorize the loop over the positions."""
    x = np.uint64([[[[2, 0, 0, 4], [0, 1, 4, 4]], [[3, 0, 3, 2], [4, 0, 1, 4]]]])
    windows = np.pad(x, [(0, 0), (2, 2), (3, 3), (0, 0)]).reshape(1, 3, 2, 4, 2, 4)

    def build(g, x):
        return g.max_pool(x, [2, 2], [2, 2], [2, 3, 3, 3], layout="NHWC")

    largest, places = run(build, x, backend="c")
    np.testing.assert_equal(largest, windows.max(axis=(2, 4)))
    np.testing.assert_equal(np.where(places < 0, 0, x.ravel()[places]), largest)
