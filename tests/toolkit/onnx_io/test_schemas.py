import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import nodegen_runtime as rt
from nodegen_toolkit.onnx.converters import CONVERTERS
from single_op import floats, ours


def test_an_input_past_those_of_onnxruntimes_schema_is_refused():
    schemas = {f"{each.domain}.{each.name}": each for each in get_all_operator_schema()}
    ops = [op for op in CONVERTERS if op.startswith("com.microsoft.")]
    ops.remove("com.microsoft.QLinearConcat")  # It takes any number.
    for op in ops:
        count = len(schemas[op].inputs)
        with pytest.raises(rt.ModelError, match=rf"at most \d+ inputs, found {count + 1}"):
            ours(op, [floats(2)] * (count + 1), 17)
