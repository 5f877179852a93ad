"""Models in which each branch suits shapes of its own, as in Silero's voice activity detector."""

import numpy as np
import onnx
import pytest

import nodegen_runtime as rt
from built_bundles import Built
from nodegen_ops import GraphBuilder
from nodegen_ops.onnx import backend, load, save
from onnx_text import parse, peer, write

RANDOM = np.random.default_rng(0)
WINDOWS = {16000: 32, 8000: 16}
HIDDEN = 4


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def branch(rate):
    """Its convolution makes one frame of a window. As PyTorch exports it, an If squeezes that."""
    return f"""rate{rate} () => (float[?,1] chance{rate}, float[2,?,{HIDDEN}] next{rate}) {{
        signal = Unsqueeze(audio, one) frames = Conv<strides=[16]>(signal, filter{rate})
        count = Shape<start=2>(frames) is_one = Equal(count, one)
        features = If(is_one) <
            then_branch = squeeze () => (float[] a) {{ a = Squeeze(frames, two) }},
            else_branch = keep () => (float[] b) {{ b = Identity(frames) }}
        >
        steps = Unsqueeze(features, zero) h, c = Split<num_outputs=2>(state)
        all, last_h, last_c = LSTM<hidden_size={HIDDEN}>(steps, w{rate}, r{rate}, , , h, c)
        next{rate} = Concat<axis=0>(last_h, last_c) hidden = Squeeze(last_h, zero)
        score = ReduceMean(hidden, one) chance{rate} = Sigmoid(score)
    }}"""


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    model = parse(f"""g (float[batch,samples] audio, float[2,batch,{HIDDEN}] state, int64 rate)
    => (float[batch,1] chance, float[2,batch,{HIDDEN}] next)
    <int64 high = {{16000}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}> {{
        is_high = Equal(rate, high)
        chance, next = If(is_high) <then_branch = {branch(16000)}, else_branch = {branch(8000)}>
    }}""")
    for rate, window in WINDOWS.items():
        shapes = {"filter": (3, 1, window), "w": (1, 4 * HIDDEN, 3), "r": (1, 4 * HIDDEN, HIDDEN)}
        for name, shape in shapes.items():
            tensor = onnx.numpy_helper.from_array(floats(*shape) / 2, f"{name}{rate}")
            model.graph.initializer.append(tensor)
    return write(tmp_path_factory.mktemp("detector"), model)


def feeds_for(rate, samples, batch=1):
    return {
        "audio": floats(batch, samples),
        "state": floats(2, batch, HIDDEN),
        "rate": np.array(rate),
    }


def check(program, path, feeds):
    found = program.run(feeds)
    for name, expected in peer(path, feeds).items():
        np.testing.assert_allclose(found[name], expected, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize(("rate", "engine"), [(16000, "c"), (8000, "interpreter")])
def test_with_fixed_shapes_only_the_unsuitable_branch_fails(detector, rate, engine):
    (other,) = WINDOWS.keys() - {rate}
    module = load(detector, {"batch": 1, "samples": WINDOWS[rate]})
    program = rt.compile(module.functions["main"], engine)
    with pytest.raises(rt.SizeError, match=r"_branch does not suit these shapes: \w+ in If node"):
        program.run(feeds_for(other, WINDOWS[rate]))
    check(program, detector, feeds_for(rate, WINDOWS[rate]))


@pytest.mark.parametrize("example", [None, 32])
def test_with_dims_each_branch_takes_its_own_sizes(detector, tmp_path, example):
    shapes = {"batch": rt.Dim("batch"), "samples": rt.Dim("samples", example=example)}
    save(load(detector, shapes), tmp_path / "saved.onnx")
    program = rt.compile(load(tmp_path / "saved.onnx").functions["main"])
    for runner in (program, backend.prepare(detector)):
        for rate, samples in WINDOWS.items():
            check(runner, detector, feeds_for(rate, samples, batch=2))
    with pytest.raises(rt.SizeError, match="samples = 32"):
        program.run(feeds_for(8000, 32))


@pytest.mark.parametrize("samples", [32, rt.Dim("samples", 40)], ids=["fixed", "varying"])
def test_a_bundle_gives_a_status_for_the_unsuitable_branch(detector, tmp_path, samples):
    function = load(detector, {"batch": 1, "samples": samples}).functions["main"]
    built = Built(function, tmp_path, "-O0", plain=True)
    for rate in WINDOWS if isinstance(samples, rt.Dim) else [16000]:
        check(built, detector, feeds_for(rate, WINDOWS[rate]))
    with pytest.raises(rt.RunError, match="does not take it"):
        built.run(feeds_for(8000, 32))


PRODUCTS = """g (float[1,n] x, int64 rate, float[8,2] wide, float[4,2] narrow) => (float[1,2] y)
<int64 high = {16000}> {
    is_high = Equal(rate, high)
    y = If(is_high) <
        then_branch = first () => (float[1,2] a) { a = MatMul(x, wide) },
        else_branch = second () => (float[1,2] b) { b = OP(x, narrow) }
    >
}"""


def test_the_gradient_of_the_unsuitable_branch_fails_too(tmp_path):
    module = load(write(tmp_path, PRODUCTS.replace("OP", "MatMul")), {"n": 8})
    g = GraphBuilder(module.functions["main"])
    loss = g.sum(g.function.output_values["y"], [0, 1])
    g.save("slope", *g.gradients(loss, [module.placeholders["x"].result]))
    g.function.erase_output("y")
    program, feeds = rt.compile(g.function), {"x": floats(1, 8), "wide": floats(8, 2)}
    found = program.run(feeds | {"rate": np.array(16000)})["slope"]
    np.testing.assert_allclose(found, [feeds["wide"].sum(1)], 1e-6)
    with pytest.raises(rt.SizeError, match="MatMul in If node 'y'"):
        program.run(feeds | {"rate": np.array(8000)})


@pytest.mark.parametrize(
    ("op", "n", "message"),
    [("MatMul", 5, r"(?s)float32\[8, 2\].*float32\[4, 2\]"), ("Nothing", 8, "not supported")],
)
def test_an_unsupported_op_or_two_unsuitable_branches_are_refused(tmp_path, op, n, message):
    with pytest.raises(rt.ModelError, match=message):
        load(write(tmp_path, PRODUCTS.replace("OP", op)), {"n": n})
