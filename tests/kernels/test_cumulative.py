import pytest

from op_checks import check_gradients, normal


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("method", ["cumsum", "cumprod"])
def test_gradients_with_zeros(method, exclusive, reverse):
    x = normal(5, 3)
    x[2, 0] = x[1, 1] = x[3, 1] = 0
    check_gradients(lambda g, x: getattr(g, method)(x, 0, exclusive, reverse), x)
