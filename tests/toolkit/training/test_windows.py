"""The gradients of convolutions and pools as forward ops, against their NumPy kernels."""

import random

import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import kinds, new_builder, run
from nodegen_runtime.graph.gradient import GradNode
from op_checks import check_gradients, normal

ACTIVATIONS = {
    "none": (),
    "relu": (),
    "clip": (-0.5, 1),
    "tanh": (),
    "sigmoid": (),
    "leaky_relu": (0.25,),
}
OPS = ["convolution", "max_pool", "avg_pool", "adaptive_avg_pool"]
TAPS = np.array([[[1, 3, 5]]])


class Lowering(rt.Backend):
    takes_varying_sizes = True

    def should_lower(self, node, has_case):
        return isinstance(node, GradNode) or not has_case


def drawn(op, seed, largest=7):
    """A builder of the op with random members, and the shapes of its inputs."""
    draw = random.Random(f"{op} {seed}")
    rank, layout = draw.choice([1, 1, 2, 2, 3]), draw.choice(["NCHW", "NHWC"])

    def each(low, high, count=rank):
        return [draw.randint(low, high) for _ in range(count)]

    def shape(first, channels, spatial):
        return (first, *spatial, channels) if layout == "NHWC" else (first, channels, *spatial)

    kernels, dilations, pads = each(1, 4 - rank // 2), each(1, 3), each(0, 4, 2 * rank)
    members = {"strides": each(1, 4 - rank // 2), "dilations": dilations, "layout": layout}
    if draw.random() < 0.3:
        pads, dilations[:] = [0] * 2 * rank, [1] * rank
        members["strides"] = draw.choice([kernels, [1] * rank])
    spans = [(k - 1) * d + 1 for k, d in zip(kernels, dilations, strict=True)]
    least = [span - pads[axis] - pads[rank + axis] for axis, span in enumerate(spans)]
    sizes = list(map(max, least, each(1, largest)))
    members["pads"] = pads
    group, depth, width = each(1, 3, 3)
    shapes = [shape(draw.randint(1, 2), group * depth, sizes)]
    if op == "convolution":
        name = draw.choice(list(ACTIVATIONS))
        members |= {"fused_activation": name, "fused_activation_args": ACTIVATIONS[name]}
        members["group"] = group
        shapes += [shape(group * width, depth, kernels), (group * width,)][: draw.randint(1, 2)]
    elif op == "adaptive_avg_pool":
        members = {"sizes": each(1, draw.choice([1, 3, 9])), "layout": layout}
    else:
        members |= {"kernels": kernels, "ceil_mode": draw.random() < 0.5}
        members |= {"count_include_pads": draw.random() < 0.5} if op == "avg_pool" else {}

    def build(g, *inputs):
        built = getattr(g, op)(*inputs, **members)
        # A window of pads alone gives -inf.
        return g.maximum(built.result, -9) if op == "max_pool" else built

    return build, shapes


def gradients_of(build):
    def differentiated(g, *inputs):
        waves = g.sin(build(g, *inputs))
        return g.gradients(g.sum(waves, range(waves.ndim)), inputs)

    return differentiated


def random_arrays(shapes, dtype):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def assert_close(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        scale = max(float(np.abs(theirs).max(initial=0)), 1)
        np.testing.assert_allclose(ours.astype(float), theirs, atol=tolerance * scale, rtol=0)


@pytest.mark.parametrize("op", OPS)
def test_a_lowering_agrees_with_the_kernel(op):
    for seed in range(30):
        build, shapes = drawn(op, seed)
        arrays = random_arrays(shapes, "float64")
        found = run(gradients_of(build), *arrays, backend=Lowering(), optimize=seed % 2 == 0)
        assert_close(found, run(gradients_of(build), *arrays, optimize=False), 1e-12)


@pytest.mark.parametrize("op", OPS)
def test_second_derivatives_agree_with_finite_differences(op):
    for seed in range(4):
        build, shapes = drawn(op, seed, largest=3)

        def penalty(g, *inputs, build=build):
            grads = gradients_of(build)(g, *inputs)
            return g.concat([g.reshape(grad, [-1]) for grad in grads])

        check_gradients(penalty, *random_arrays(shapes, "float64"))


@pytest.mark.parametrize("op", OPS)
def test_the_c_backend_agrees_with_the_kernel(op):
    def all_cases(g, *inputs):
        rest = iter(inputs)
        each = (gradients_of(build)(g, *(next(rest) for _ in shapes)) for build, shapes in cases)
        return [grad for grads in each for grad in grads]

    cases = [drawn(op, seed) for seed in range(3)]
    arrays = random_arrays([shape for _, shapes in cases for shape in shapes], "float32")
    assert_close(run(all_cases, *arrays, backend="c"), run(all_cases, *arrays), 2e-5)


@pytest.mark.parametrize(
    "shapes", [[(0, 2, 5), (4, 2, 3)], [(2, 0, 5), (4, 0, 3)], [(2, 2, 5), (0, 2, 3)]]
)
@pytest.mark.parametrize("backend", [Lowering(), "c"])
def test_empty_tensors(shapes, backend):
    def build(g, x, w):
        pooled = g.adaptive_avg_pool(g.avg_pool(g.max_pool(x, [2]).result, [2], [1], [1, 1]), [4])
        return g.convolution(pooled, w, strides=[2])

    found = run(gradients_of(build), *random_arrays(shapes, "float32"), backend=backend)
    assert_close(found, [np.zeros(shape, np.float32) for shape in shapes], 0)


@pytest.mark.parametrize(
    "pool, size",
    [
        (lambda g, x: g.adaptive_avg_pool(x, [1]), 70000),
        (lambda g, x: g.adaptive_avg_pool(x, [7]), 10),
        (lambda g, x: g.avg_pool(x, [7], [2], [3, 3], count_include_pads=False), 30),
        (lambda g, x: g.avg_pool(x, [7]), 30),
        (lambda g, x: g.max_pool(x, [7]).result, 30),
        (lambda g, x: g.convolution(x, g.constant("w", TAPS.astype(x.dtype)), None, [2]), 30),
    ],
)
def test_16_bit_floats_round_once(pool, size):
    def build(g, x, weights):
        result = pool(g, x)
        weighted = g.mul(result, g.slice(weights, [0], [result.size]))
        return g.gradients(g.sum(weighted, [0, 1, 2]), [x])

    x, weights = random_arrays([(1, 1, size), (30,)], "float16")
    weights *= 99
    (exact,) = run(build, x.astype("float64"), weights.astype("float64"))
    for backend in (Lowering(), rt.Backend()):
        (found,) = run(build, x, weights, backend=backend)
        assert found.dtype == np.float16
        # One rounding is off by half a step at most. The order of the float32 sum, which
        # depends on the CPU, decides which way a tie goes.
        steps = np.abs(found - exact) / np.abs(np.spacing(found))
        assert steps.max() <= 0.501


@pytest.mark.parametrize("backend", [Lowering(), "c"])
def test_one_program_serves_sizes_that_vary(backend):
    def function(shape):
        g = new_builder()
        x, w = g.placeholder("x", "float32", shape), g.placeholder("w", "float32", (2, 2, 3))
        y = g.convolution(g.convolution(x, w, pads=[1, 1]), w, strides=[2], pads=[1, 1])
        y = g.avg_pool(g.max_pool(y, [2]).result, [3], [2], [1, 1], count_include_pads=False)
        y = g.add(g.adaptive_avg_pool(y, [2]), g.adaptive_avg_pool(y, [1]))
        for name, grad in zip("ab", g.gradients(g.sum(g.sin(y), [0, 1, 2]), [x, w]), strict=True):
            g.save(name, grad)
        return g.function

    program = rt.compile(function((rt.Dim("n", example=3), 2, rt.Dim("length"))), backend)
    for shape in [(2, 2, 40), (3, 2, 41), (4, 2, 42), (2, 2, 43)]:
        feeds = dict(zip("xw", random_arrays([shape, (2, 2, 3)], "float32"), strict=True))
        expected = rt.compile(function(shape)).run(feeds)
        assert_close(program.run(feeds).values(), expected.values(), 1e-5)
    assert program.compilations == 1, program.ir.guards


@pytest.mark.parametrize("output_pads", [[0, 0], [1, 2], [2, 7]])
def test_a_transposed_convolution(output_pads):
    def build(g, x, w, b):
        return g.conv_transpose(x, w, b, [2, 3], [1, 0, 2, 1], [1, 2], 2, output_pads)

    arrays = normal(1, 2, 3, 2), normal(2, 2, 2, 2), normal(4)
    check_gradients(build, *arrays)
    check_gradients(lambda g, *inputs: gradients_of(build)(g, *inputs)[1], *arrays)


def test_the_interpreter_keeps_its_kernels():
    g = new_builder()
    x, w = g.placeholder("x", "float32", (1, 2, 9)), g.placeholder("w", "float32", (2, 2, 3))
    y = g.adaptive_avg_pool(g.avg_pool(g.max_pool(g.convolution(x, w), [2]).result, [2]), [2])
    g.save("slope", g.gradients(g.sum(g.sin(y), [0, 1, 2]), [w])[0])
    expected = {"ConvolutionGrad", "MaxPoolGrad", "AvgPoolGrad", "AdaptiveAvgPoolGrad"}
    assert expected <= set(kinds(rt.compile(g.function)))


@pytest.mark.parametrize(
    "starts, is_filled", [([1, 0], False), ([1], True), ([0, 0], True), ([1, 2], True)]
)
def test_inserts_that_cover_every_phase_need_no_fill(starts, is_filled):
    g = new_builder()
    total, expected = g.splat([2, 2001], 7, "float32"), np.full((2, 2001), 7, np.float32)
    feeds = {}
    for index, start in enumerate(starts):
        part = feeds[f"part{index}"] = np.float32(normal(*expected[:, start::2].shape))
        expected[:, start::2] = part
        small = g.placeholder(f"part{index}", "float32", part.shape)
        total = g.insert_tensor(total, small, [0, start], steps=[1, 2])
    g.save("y", total)
    program = rt.compile(g.function)
    assert ("Splat" in kinds(program)) == is_filled
    np.testing.assert_array_equal(program.run(feeds, debug=True)["y"], expected)
