"""Initializers as trainable placeholders, and bindings as an export's weights."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_ops.onnx import export, load, save
from onnx_text import parse, peer, write

LAYERS = """
layers (float[batch, 2] x) => (float[batch, 4] y)
<float[2, 2] tied = {1, 2, 3, 4}, float[2] first_bias = {5, 6}, float[1] last_bias = {7},
 float[2, 2] anonymous = {1, 0, 2, 1}, float half = {0.5}, float[2] scales = {1, 2},
 int64[2] order = {1, 0}, float[2] unread = {1, 2}> {
    product = MatMul(x, tied)
    shifted = Add(product, first_bias)
    flipped = Transpose(tied)
    back = MatMul(shifted, flipped)
    mixed = MatMul(back, anonymous)
    halved = Mul(mixed, half)
    swapped = Gather<axis = 1>(halved, order)
    lifted = Add(swapped, last_bias)
    y = Resize(lifted, , scales)
}
"""
WEIGHTS = ["tied", "first_bias", "last_bias", "anonymous"]
X = np.float32([[1, -2], [0.5, 3]])


def layers():
    model = parse(LAYERS)
    model.graph.node[4].name = "/last/MatMul"
    return model


def loaded(path, trainable=True, shapes=None):
    bindings = rt.Bindings()
    module = load(path, shapes, trainable=trainable, bindings=bindings)
    return module.functions["main"], bindings


def step_of(function, rate, **options):
    g = GraphBuilder(function.clone("fit"))
    y = g.function.output_values["y"]
    return g.differentiate(g.sum(y, range(y.ndim)), rate, **options)


@pytest.mark.parametrize(
    ("trainable", "expected"),
    [
        (True, WEIGHTS),
        ("tied", ["tied"]),
        (("*_bias", "first_bias"), ["first_bias", "last_bias"]),
        ("*last*", ["last_bias", "anonymous"]),
        (["*", "!*last*", "half"], ["tied", "first_bias", "half"]),
    ],
)
def test_choosing(tmp_path, trainable, expected):
    function, bindings = loaded(write(tmp_path, layers()), trainable, {"batch": 2})
    assert list(bindings) == expected
    assert [n for n, node in function.module.placeholders.items() if node.trainable] == expected
    found = rt.compile(function).run({"x": X}, bindings)["y"]
    np.testing.assert_allclose(found, peer(layers(), {"x": X})["y"])


@pytest.mark.parametrize(
    ("trainable", "message"),
    [
        (["tied", "frist_bias"], "no initializer like 'frist_bias'; did you mean 'first_bias'"),
        (["*", "!layer9.*"], r"no initializer like 'layer9.\*'"),
        ("unread", "reads no initializer like 'unread'"),
        ("order", r"'order', which is int64\[2\]; only floats"),
        ("ha*", "finds no weight, but 'half'.* by its name"),
        ("scales", "must be known at import, so 'scales' cannot be trainable"),
        ("!tied", "leaves nothing"),
        ([], "expected True, or names and patterns"),
        (3, "expected True, or names and patterns"),
        (False, "give both"),
    ],
)
def test_a_bad_choice_leaves_the_bindings_alone(tmp_path, trainable, message):
    bindings = rt.Bindings()
    with pytest.raises(rt.ModelError, match=f"(?s)model.onnx: .*{message}"):
        load(write(tmp_path, layers()), {"batch": 2}, trainable=trainable, bindings=bindings)
    assert not bindings


def test_trainable_needs_bindings_and_a_standard_model(tmp_path):
    path = write(tmp_path, layers())
    with pytest.raises(rt.ModelError, match="needs `bindings`"):
        load(path, {"batch": 2}, trainable=True)
    save(load(path, {"batch": 2}), path)
    with pytest.raises(rt.ModelError, match="a saved module has its trainable placeholders"):
        loaded(path)


def peer_slopes(model, tensor, feeds):
    """By finite differences of onnxruntime's outputs, which are exact up to squares."""
    start = numpy_helper.to_array(tensor)
    slopes = np.zeros(start.size)
    for index, nudge in enumerate(np.eye(start.size, dtype=start.dtype)):
        for sign in (1, -1):
            nudged = start + sign * nudge.reshape(start.shape)
            tensor.CopyFrom(numpy_helper.from_array(nudged, tensor.name))
            slopes[index] += sign * peer(model, feeds)["y"].sum() / 2
    tensor.CopyFrom(numpy_helper.from_array(start, tensor.name))
    return slopes.reshape(start.shape)


def check_a_step(model, tensors, function, bindings, feeds):
    """`tensors` has the model's initializer for each binding."""
    assert sorted(bindings) == sorted(tensors)
    expected = {n: bindings[n] - 0.5 * peer_slopes(model, t, feeds) for n, t in tensors.items()}
    rt.compile(step_of(function, 0.5)).run(feeds, bindings)
    for name, array in expected.items():
        np.testing.assert_allclose(bindings[name], array, 1e-6)


def test_tied_and_transposed_weights_in_external_data_train_and_export(tmp_path):
    model, path = layers(), tmp_path / "model.onnx"
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    function, bindings = loaded(path, shapes={"batch": rt.Dim("batch", min=1)})
    model = layers()
    tensors = {each.name: each for each in model.graph.initializer if each.name in WEIGHTS}
    check_a_step(model, tensors, function, bindings, {"x": X})

    export(function, path, bindings)
    for name, tensor in tensors.items():
        tensor.CopyFrom(numpy_helper.from_array(bindings[name], name))
    feeds = {"x": X[:1]}
    np.testing.assert_allclose(peer(path, feeds)["y"], peer(model, feeds)["y"], 1e-6)
    np.testing.assert_equal(dict(loaded(path, shapes={"batch": 2})[1]), dict(bindings))


@pytest.mark.parametrize("choice", [False, True])
def test_the_weights_of_branches(tmp_path, choice):
    model = parse("""
    branches (float[2] x, bool choice) => (float[2] y) <float[2] outer = {1, 2}> {
        y = If(choice) <
            then_branch = body () => (float[2] a) <float[2] w = {3, 4}> {
                scaled = Mul(x, outer)
                a = Mul(scaled, w)
            },
            else_branch = body () => (float[2] b) <float[2] w = {5, 6}> { b = Mul(x, w) }
        >
    }
    """)
    first, second = (each.g.initializer[0] for each in model.graph.node[0].attribute)
    tensors = {"outer": model.graph.initializer[0], "w": first, "w_1": second}
    function, bindings = loaded(write(tmp_path, model))
    feeds = {"x": X[0], "choice": np.array(choice)}
    check_a_step(model, tensors, function, bindings, feeds)
    export(function, tmp_path / "tuned.onnx", bindings)
    expected = X[0] * (bindings["outer"] * bindings["w"] if choice else bindings["w_1"])
    np.testing.assert_allclose(peer(tmp_path / "tuned.onnx", feeds)["y"], expected)


@pytest.mark.parametrize("length", [2, 40])
def test_all_steps_of_a_scan_share_a_weight(tmp_path, length):
    model = parse(f"""
    sums (float[2] start, float[{length}, 2] x) => (float[2] y) {{
        y = Scan(start, x) <num_scan_inputs = 1,
            body = step (float[2] total, float[2] row) => (float[2] next) <float[2] w = {{3, 4}}> {{
                scaled = Mul(row, w)
                next = Add(total, scaled)
            }}
        >
    }}
    """)
    (body,) = (each.g for each in model.graph.node[0].attribute if each.name == "body")
    feeds = {"start": X[0], "x": np.resize(X, (length, 2))}
    check_a_step(model, {"w": body.initializer[0]}, *loaded(write(tmp_path, model)), feeds)


def normalization(dtype="float32", variance="variance"):
    model = parse(f"""
    norm (float[2, 2] x) => (float[2, 2] y) {{
        y = BatchNormalization(x, scale, bias, mean, {variance})
    }}
    """)
    for name, numbers in {
        "scale": [2, 3],
        "bias": [0, 1],
        "mean": [1, 0],
        "variance": [4, 1],
    }.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array(numbers, dtype), name))
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.elem_type = model.graph.initializer[0].data_type
    return model


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_running_statistics_are_state_and_are_exported_for_inference(tmp_path, dtype):
    function, bindings = loaded(write(tmp_path, normalization(dtype)))
    trained = [name for name, node in function.module.placeholders.items() if node.trainable]
    assert trained == ["scale", "bias"]
    feeds = {"x": X.astype(dtype)}
    rt.compile(step_of(function, 0.25, statistics_momentum=0.5)).run(feeds, bindings)
    mean, variance = (X.mean(0) + np.array([1, 0])) / 2, (X.var(0, ddof=1) + np.array([4, 1])) / 2
    export(function, tmp_path / "tuned.onnx", bindings)
    expected = (X - mean) / np.sqrt(variance + 1e-5) * [2, 3] + [-0.5, 0.5]
    np.testing.assert_allclose(peer(tmp_path / "tuned.onnx", feeds)["y"], expected, 2e-3)


def test_a_statistic_in_a_branch_gets_no_gradient(tmp_path):
    model = parse("""
    norm (float[2, 2] x, bool choice) => (float[2, 2] y)
    <float[2] scale = {1, 2}, float[2] mean = {0, 1}, float[2] variance = {3, 4}> {
        y = If(choice) <
            then_branch = normed () => (float[2, 2] a) {
                a = BatchNormalization(x, scale, scale, mean, variance)
            },
            else_branch = plain () => (float[2, 2] b) { b = Neg(x) }
        >
    }
    """)
    placeholders = loaded(write(tmp_path, model))[0].module.placeholders
    assert [name for name, node in placeholders.items() if node.trainable] == ["scale"]


def test_a_statistic_that_is_also_a_weight(tmp_path):
    with pytest.raises(rt.ModelError, match="'scale' is both a weight and a running statistic"):
        loaded(write(tmp_path, normalization(variance="scale")))


def test_a_weight_that_is_also_an_input_or_an_output(tmp_path):
    model = parse("""
    old (float[2] x, float[2] w) => (float[2] y, float[2] v)
    <float[2] w = {1, 2}, float[2] v = {3, 4}> { y = Mul(x, w) }
    """)
    function, bindings = loaded(write(tmp_path, model))
    assert list(bindings) == ["w", "v_1"]
    outputs = rt.compile(function).run({"x": X[0]}, bindings)
    np.testing.assert_equal(outputs, {"y": [1, -4], "v": [3, 4]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tied": np.zeros((2, 2))}, r"'tied': expected float32\[2, 2\], found float64\[2, 2\]"),
        ({"tied": np.zeros(4, np.float32)}, r"expected float32\[2, 2\], found float32\[4\]"),
        ({"last_bias": [1.0]}, "found a list, not a NumPy array"),
        ({"x": X}, "'x': a weight has fixed sizes"),
        ({"tied": None}, "'tied': it is trainable, but the bindings lack it"),
    ],
)
def test_bad_bindings_leave_the_earlier_file(tmp_path, change, message):
    path = write(tmp_path, layers())
    before = path.read_bytes()
    function, bindings = loaded(path, shapes={"batch": rt.Dim("batch", min=1)})
    arrays = {name: array for name, array in {**bindings, **change}.items() if array is not None}
    with pytest.raises(rt.ModelError, match=message):
        export(function, path, arrays)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_step_is_not_exported_though_its_state_is_bound(tmp_path):
    function, bindings = loaded(write(tmp_path, layers()), "tied", {"batch": 2})
    with pytest.raises(rt.ModelError, match="'tied': a model cannot both read and write it"):
        export(step_of(function, 0.1), tmp_path / "step.onnx", bindings)
    with pytest.raises(rt.ModelError, match="expected Bindings, found str"):
        export(function, tmp_path / "step.onnx", "checkpoint.npz")
