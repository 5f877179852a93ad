"""A share of ONNX's node cases, and of the checks that the specs imply, on the C backend."""

import re
import warnings

import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

from nodegen.testing import check
from nodegen_ops.onnx import backend
from onnx_text import needs_pinned_onnx

SHARE = re.compile(
    r"test_(attention_4d_(gqa|causal)|conv_with_strides_padding|gemm_all_attributes|mish|celu"
    r"|sce_small_loss_float32_none|layer_normalization_3d_axis1_epsilon|where_example)"
)


@needs_pinned_onnx
def test_onnx_node_cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        cases = [case for case in load_model_tests(kind="node") if SHARE.fullmatch(case.name)]
    assert len(cases) == 9
    for case in cases:
        for inputs, expected in case.data_sets:
            found = backend.prepare(case.model, backend="c").run(inputs)
            for pair in zip(found, expected, strict=True):
                np.testing.assert_allclose(*pair, case.rtol, case.atol, err_msg=case.name)


@pytest.mark.parametrize("name", ["Gelu", "Select", "MatMul"])
def test_from_spec(name):
    check("nodegen_ops", name, draws=2, backend="c")
