"""Pretrained models as bundles, against the interpreter."""

import pytest

import nodegen_runtime as rt
from built_bundles import Built

pytestmark = pytest.mark.models


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("model", "tolerance"),
    # In int8, a float that differs in its last bit may round to the next integer.
    [("resnet50", 1e-4), ("minilm", 1e-4), ("resnet50_int8", 0.02), ("minilm_int8", 0.05)],
)
def test_a_model_builds_without_warnings_and_matches(tmp_path, model, tolerance, compiler):
    from models import feeds_for, load
    from quantized import relative_error
    from zoo import model_path

    function, feeds = load(model, model_path(model)), feeds_for(model)
    (expected,) = rt.compile(function).run(feeds).values()
    (found,) = Built(function, tmp_path, compiler=compiler).run(feeds).values()
    assert relative_error(found, expected) < tolerance
