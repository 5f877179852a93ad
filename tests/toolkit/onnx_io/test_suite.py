"""ONNX's own backend tests. Each case passes, or is refused for one of the reasons below."""

import re
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx.backend.test
import pytest

import nodegen_runtime as rt
from nodegen_ops.onnx import backend
from onnx_text import needs_pinned_onnx, peer, random_feeds

pytestmark = needs_pinned_onnx

REFUSED = {
    "strings": r"string|strnorm|regex|tfidf",
    "sequences as inputs or outputs": r"(?<!reverse)sequence(?!_model)|_seq$",
    "optionals": r"optional_|_seq_none$|_opt$",
    "Scan of opset 8": r"^test_scan_sum$",
    "image files": r"image_decoder",
    "the ML and training domains": r"ai_onnx_ml|adagrad|adam|momentum|gradient_of",
    "a packed format that has no decoder here": r"dequantizepacked_empty",
    "ONNX and onnxruntime disagree": r"dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}
DIFFERENT = {
    "the random numbers are expected to be NumPy's": (
        r"bernoulli|^test_training_dropout(?!_zero_ratio)"
    ),
    "log(sum(exp(x))) is spelled out, but the fused op's accuracy is expected": (
        r"logsoftmax_small_log_probability.*_expanded(_ver18)?$"
    ),
    "a float16 Softmax is expected to round after each of its steps": (
        r"attention_4d_causal_fp16_expanded$"
    ),
}
LIGHT = Path(onnx.backend.test.__file__).parent / "data" / "light"


class Strict(backend):
    @classmethod
    def is_compatible(cls, model, device="CPU", **kwargs):
        """The runner would skip a refused model in silence."""
        return True


with warnings.catch_warnings(), np.errstate(all="ignore"):
    warnings.simplefilter("ignore")
    GROUPS = onnx.backend.test.BackendTest(Strict, __name__).test_cases.copy().items()
CASES = {
    name.removesuffix("_cpu"): (group, getattr(cls, name))
    for group, cls in GROUPS
    for name in vars(cls)
    if name.endswith("_cpu")
}
LARGE = [name for name, (group, _) in CASES.items() if group == "OnnxBackendRealModelTest"]
del GROUPS


@pytest.mark.parametrize("name", [name for name in CASES if name not in LARGE])
def test_case(name):
    if any(re.search(pattern, name) for pattern in REFUSED.values()):
        expectation = pytest.raises(rt.ModelError, match=r"not supported|opset 9 or later")
    elif any(re.search(pattern, name) for pattern in DIFFERENT.values()):
        expectation = pytest.raises(AssertionError, match="Not equal to tolerance")
    else:
        expectation = nullcontext()
    with expectation:
        CASES[name][1](None)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if re.search("squeeze|shuffle", name) else pytest.mark.models)
        for name in LARGE
    ],
)
def test_light_model(name):
    """Their logits are equal and huge, so the stored softmax holds only if all round alike."""
    model = onnx.load(LIGHT / f"light_{name.removeprefix('test_')}.onnx")
    (scores,) = model.graph.output
    if (last := model.graph.node[-1]).op_type == "Softmax":
        model.graph.output.add(name=last.input[0], type=scores.type)
    feeds = random_feeds(model)
    *probabilities, logits = backend.prepare(model).run(feeds)
    *_, expected = peer(model, feeds).values()
    np.testing.assert_allclose(logits, expected, rtol=1e-3, strict=True)
    for each in probabilities:
        assert each.sum() == pytest.approx(1, rel=1e-5)


def test_the_suite_is_there_and_each_reason_applies_to_some_case():
    assert len(CASES) > 2200 and len(LARGE) == 9
    for reason, pattern in (REFUSED | DIFFERENT).items():
        assert any(re.search(pattern, name) for name in CASES), reason
