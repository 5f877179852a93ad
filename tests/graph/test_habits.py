"""What people who know NumPy or PyTorch will try."""

import ctypes

import ml_dtypes
import numpy as np
import onnx
import pytest

import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder

X = np.arange(1, 13, dtype="float32").reshape(3, 4)
ROWS = np.array([2, 0])


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, rows: -(1 - x * 2 + x) / 4,
        lambda x, rows: abs(2 / x - 1) ** 2 + 2 ** (x % 5) + 7 % x,
        lambda x, rows: np.float32(3) * x[:, :3] @ x,
        lambda x, rows: x[-1, ::-2, None],
        lambda x, rows: x[rows][..., 1],
    ],
)
def test_operators_build_what_they_mean_in_numpy(formula):
    g = new_builder()
    g.save("y", formula(g.placeholder("x", "float32", X.shape), g.constant("rows", ROWS)))
    np.testing.assert_allclose(rt.compile(g.function).run({"x": X})["y"], formula(X, ROWS), 1e-6)


def test_what_operators_cannot_mean_is_refused():
    g = new_builder()
    x = g.placeholder("x", "float32", (3,))
    for key in ([0, 1], True, (x, 0), 1.0):
        with pytest.raises(rt.GraphError, match="a value is indexed by integers, slices"):
            x[key]
    with pytest.raises(rt.GraphError, match="wrap it in `constant`"):
        np.ones(3) + x
    with pytest.raises(TypeError):
        list(x)
    doubled = x * 2
    g.function.module.create_function("other")
    assert (x + doubled).node.parent is g.function
    with pytest.raises(rt.GraphError, match="could belong to any of 'main', 'other'"):
        x + 1


def test_errors_name_what_was_called():
    g = new_builder()
    x = g.placeholder("x", "float32", (3,))
    with pytest.raises(AttributeError, match="no method 'soft_max'; did you mean 'softmax'"):
        g.soft_max(x)
    with pytest.raises(rt.GraphError, match=r"^where\(\) builds Select: input 'condition'"):
        g.where(x, x, x)
    with pytest.raises(TypeError, match=r"^sum\(\) got an unexpected keyword argument 'axis'"):
        g.sum(x, axis=0)


def test_reprs_say_what_things_hold():
    g = new_builder()
    g.save("y", g.relu(g.placeholder("x", "float32", (3,))))
    program = rt.compile(g.function)
    assert list(map(repr, [g, g.function.module, program, program.ir, rt.Bindings({"w": X})])) == [
        "<GraphBuilder of nodegen_ops for <function 'main' of 2 nodes>>",
        "<module of the functions ['main'], with 2 placeholders and 0 constants>",
        "<program 'main' from {'x': float32[3]} to {'y': float32[3]}>",
        "<IR function 'main' of 1 instructions>",
        "Bindings({'w': float32[3, 4]})",
    ]


def test_onnx_loads_a_proto_or_its_bytes(tmp_path):
    g = new_builder()
    g.save("y", g.placeholder("x", "float32", (4,)) + g.constant("w", X))
    nodegen_ops.onnx.export(g.function, tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    content = model.SerializeToString()
    for given in (model, content):
        program = rt.compile(nodegen_ops.onnx.load(given).functions["main"])
        assert np.array_equal(program.run({"x": X[0]})["y"], X + X[0])
    assert model.SerializeToString() == content
    with pytest.raises(rt.ModelError, match="the model: not an ONNX model"):
        nodegen_ops.onnx.load(content[:-3])


class Foreign:
    """A tensor of another library. DLPack's code for bfloat16 is 4, at byte 52 of its struct."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        if self.array.dtype != ml_dtypes.bfloat16:
            return self.array.__dlpack__(**options)
        capsule = self.array.view("uint16").__dlpack__(max_version=(1, 0))
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        start = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(
            capsule, b"dltensor_versioned"
        )
        ctypes.c_uint8.from_address(start + 52).value = 4
        return capsule


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_tensors_of_other_libraries_are_shared(dtype):
    g, bindings, state, step = new_builder(), rt.Bindings(), X.astype(dtype), X.astype(dtype)
    constant = g.constant("step", Foreign(step), copy=False)
    w, x = (g.placeholder(name, dtype, X.shape) for name in "wx")
    g.save(w, w + constant * x)
    bindings.share("w", Foreign(state))
    rt.compile(g.function).run({"x": Foreign(np.full((4, 3), 2, dtype).T)}, bindings)
    assert np.array_equal(state, 3 * X) and np.shares_memory(constant.node.payload, step)

    assert not np.shares_memory(g.constant("copy", Foreign(step)).node.payload, step)
    bindings["w"] = Foreign(step)
    assert np.array_equal(state, 3 * X) and np.array_equal(bindings["w"], X)
    with pytest.raises(rt.RunError, match="'w': only a contiguous, writable tensor can be shared"):
        bindings.share("w", Foreign(state.T))
