import numpy as np
import pytest

from single_op import ours


@pytest.mark.parametrize("alpha", [-2.0, 0.5, 1.0])
def test_celu_follows_its_formula_for_any_alpha(alpha):
    x = np.float32([-2, -1e-6, 0, 2])
    exact = np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x.astype(float) / alpha))
    np.testing.assert_allclose(ours("Celu", [x], 12, alpha=alpha)[0], exact, 1e-6)
