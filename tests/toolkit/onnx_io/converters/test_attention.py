import numpy as np
import pytest

from single_op import floats, ours

QKV = [floats(2, 2, 3, 4, seed=seed) for seed in range(3)]


@pytest.mark.parametrize("mask", [floats(3, 1), np.ones((2, 1, 1, 1), bool)])
def test_a_mask_of_one_column_broadcasts_in_opset_23_and_is_padded_later(mask):
    query, key, value = QKV
    weights = np.exp(query @ key.mT / 2)
    unmasked = weights / weights.sum(-1, keepdims=True) @ value
    first_value = np.broadcast_to(value[:, :, :1], value.shape)
    np.testing.assert_allclose(ours("Attention", [*QKV, mask], 23)[0], unmasked, atol=1e-5)
    np.testing.assert_allclose(ours("Attention", [*QKV, mask], 24)[0], first_value, atol=1e-5)
