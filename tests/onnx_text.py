"""Small ONNX models from text, and what onnxruntime makes of them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import backend, load
from nodegen_toolkit.onnx.inputs import fed_inputs

needs_pinned_onnx = pytest.mark.skipif(
    not onnx.__version__.startswith("1.24."),
    reason="it depends on the faults or cases of onnx 1.24",
)


def parse(text, opset=21, **domains):
    imports = ", ".join(f'"{name}": {version}' for name, version in {"": opset, **domains}.items())
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")


def write(folder, model, name="model.onnx"):
    onnx.save(parse(model) if isinstance(model, str) else model, folder / name)
    return folder / name


def random_feeds(model):
    random = np.random.default_rng(0)
    return {
        info.name: np.asarray(
            4 * random.standard_normal([dim.dim_value for dim in info.type.tensor_type.shape.dim])
        ).astype(onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
        for info in fed_inputs(model.graph)
    }


def peer(model, feeds):
    """The outputs of a model or its file, by name."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    # Without this, some processors saturate the sums of 8-bit products.
    options.add_session_config_entry("session.x64quantprecision", "1")
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def run_main(module, feeds):
    return rt.compile(module.functions["main"]).run(feeds)


def check_on_each_input(folder, model, inputs, shapes, engine="interpreter"):
    """One loaded program, and one of the Backend API's, match onnxruntime on all the inputs."""
    program = rt.compile(load(write(folder, model), shapes).functions["main"], engine)
    prepared = backend.prepare(model, backend=engine)
    for feeds in inputs:
        loaded, through_api = program.run(feeds), prepared.run(feeds)
        for name, expected in peer(model, feeds).items():
            for found in (loaded[name], through_api[name]):
                np.testing.assert_allclose(found, expected, 1e-5, 1e-5, strict=True)
    assert program.compilations == 1
    assert [each.program.compilations for each in prepared._imports] == [1]
