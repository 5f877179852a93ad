"""What onnxruntime and ONNX's reference evaluator make of a case."""

import warnings

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from nodegen_runtime.tensor import FLOAT
from nodegen_toolkit.onnx.tensors import dtype_of
from single_op import model_of, with_all_inputs_fed

TYPE_IS_MEANING = {"BitCast", "Cast", "CastLike", "QuantizeLinear", "DynamicQuantizeLinear"}


def model_and_feeds(case, least_float=None):
    """With `least_float`, floats are that wide at least, where the op's definition has a choice."""
    arrays, formals = case.arrays, case.schema.inputs
    if least_float and case.op not in TYPE_IS_MEANING:
        wide = np.dtype(least_float)
        for index, array in enumerate(arrays):
            is_free = formals[min(index, len(formals) - 1)].type_str in case.types
            if is_free and array is not None and array.dtype in FLOAT:
                arrays[index] = array.astype(wide) if array.itemsize < wide.itemsize else array
    model = model_of(case.op, arrays, case.opset, case.outputs, **case.attributes)
    if not case.feeds_all:
        return model, {"in0": arrays[0]}
    feeds = {f"in{index}": array for index, array in enumerate(arrays) if array is not None}
    return with_all_inputs_fed(model), feeds


def output_types(model):
    """By ONNX's inference, with None where that gives up."""
    outputs = onnx.shape_inference.infer_shapes(model).graph.output
    codes = [info.type.tensor_type.elem_type for info in outputs]
    return [dtype_of(code) if code else None for code in codes]


def _onnxruntime(case):
    onnxruntime.set_default_logger_severity(4)
    model, feeds = model_and_feeds(case, "float32")
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    # Without this, some processors saturate the sums of 8-bit products.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def _reference(case):
    model, feeds = model_and_feeds(case, "float64")
    return ReferenceEvaluator(model).run(None, {name: each.copy() for name, each in feeds.items()})


PEERS = {"onnxruntime": _onnxruntime, "reference": _reference}


def answers(case, names):
    """The outputs of those peers that run the case. Neither is left to round in 16 bits."""
    found = {}
    for name in names:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                found[name] = [np.asarray(each) for each in PEERS[name](case)]
            except Exception:
                # Each lacks many combinations of type, opset and attribute.
                continue
    return found
