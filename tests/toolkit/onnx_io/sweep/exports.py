"""Imports a case, exports it again, and runs that in onnxruntime with its default options."""

import tempfile
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
from exported_graphs import Uncompared, compare, exported, is_foreign, opened
from nodegen_ops.onnx import load
from onnx_text import write
from toolkit.onnx_io.sweep.peers import model_and_feeds

CRASH_WHEN_EMPTY = ("InstanceNormalization", "RoiAlign")
"""These kernels of onnxruntime end the process if an image has no pixels."""


def export_verdict(case):
    """Says how the exports of a case pass, or raises AssertionError.

    One has fixed sizes. In the other some sizes of the first input vary, and it is run at several.
    """
    case.feeds_all = False
    model, feeds = model_and_feeds(case)
    x, dims = feeds["in0"], model.graph.input[0].type.tensor_type.shape.dim
    for dim in dims:
        dim.Clear()
    shape = [
        rt.Dim(f"n{axis}", example=size) if size > 1 and case.flip(0.7) else size
        for axis, size in enumerate(x.shape)
    ]
    if case.op == "RotaryEmbedding":
        # Its lowering asks for the size of a head.
        shape[-1] = x.shape[-1]
    sizes = [1, *range(case.op in CRASH_WHEN_EMPTY, 9)]
    others = [
        [case.choice([*sizes, n.example, n.example]) if isinstance(n, rt.Dim) else n for n in shape]
        for _ in range(3)
    ]
    said = "with fixed sizes"
    try:
        _check(model, x.shape, [x])
        said = "with sizes that vary"
        if any(isinstance(size, rt.Dim) for size in shape):
            _check(model, shape, [x, *(np.resize(x, each) for each in others)])
    except Uncompared as error:
        return f"the export {said}: {error}"
    except Exception as error:
        raise AssertionError(f"the export {said}, {shape}, {others}: {error}\n{case}") from error
    return "the exports agree"


def _check(model, shape, inputs):
    with tempfile.TemporaryDirectory() as folder:
        try:
            function = load(write(Path(folder), model), {"in0": shape}).functions["main"]
        except rt.ModelError:
            raise Uncompared("`load` refuses the model") from None
    model = exported(function)
    if any(is_foreign(type.dtype) for type in function.module.placeholder_types.values()):
        raise Uncompared("onnxruntime has no arrays of the type")
    run = opened(model)
    for x in inputs:
        compare(run, function, {"in0": x})
