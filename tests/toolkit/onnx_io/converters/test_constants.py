import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from onnx_text import needs_pinned_onnx
from single_op import agrees, model_of, ours


@needs_pinned_onnx
@pytest.mark.parametrize("bounds", [(0, 1, 0.01), (0, 1, 0.1), (0, 0.9, 0.3), (5, -1, -0.03)])
def test_float32_range(bounds):
    inputs = [np.array(each, np.float32) for each in bounds]
    agrees("Range", inputs, 11)
    (expected,) = ReferenceEvaluator(model_of("Range", inputs, 11)).run(None, {"in0": inputs[0]})
    np.testing.assert_allclose(ours("Range", inputs, 11)[0], expected, 0, 1e-9, strict=True)
