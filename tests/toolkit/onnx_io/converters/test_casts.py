import numpy as np
import pytest

from single_op import ours

FLOAT8_E8M0 = 24


@pytest.mark.parametrize("rounding", ["up", "down", "nearest"])
def test_a_number_outside_the_powers_of_two_saturates_or_is_nan(rounding):
    least, most = 2.0**-127, 2.0**127
    x = np.float32([0.9 * least, least, most, 1.2 * most, np.inf])
    expected = [[np.nan, least, most, np.nan, np.nan], [least, least, most, most, most]]
    for saturate in (0, 1):
        (found,) = ours("Cast", [x], 24, to=FLOAT8_E8M0, saturate=saturate, round_mode=rounding)
        np.testing.assert_array_equal(found.astype(float), expected[saturate])
