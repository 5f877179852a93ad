import numpy as np
import pytest

import nodegen_runtime as rt
from single_op import agrees, floats, ours

DATA = floats(3, 4, 5)
PICKS = np.random.default_rng(0).integers(-4, 4, (2, 6, 3))


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatters_with_repeated_indices(reduction):
    agrees("ScatterElements", [DATA, PICKS, floats(2, 6, 3)], 18, axis=-2, reduction=reduction)
    indices = [[[0, -1]], [[2, 1]], [[0, 3]]]
    agrees("ScatterND", [DATA, indices, floats(3, 1, 5)], 18, reduction=reduction)


def test_scatter_of_bools():
    data, updates = np.array([True, False, True]), np.array([True, False, False])
    for reduction, expected in [("add", [True, True, True]), ("mul", [True, False, False])]:
        (found,) = ours("ScatterND", [data, [[1], [1], [2]], updates], 18, reduction=reduction)
        assert found.tolist() == expected


def test_an_index_does_not_spill_into_the_next_row():
    with pytest.raises(rt.NodegenError, match="index 5 is out of range"):
        ours("ScatterND", [DATA, [[0, 0, 5]], floats(1)], 18)


def test_older_opsets():
    agrees("Hardmax", [DATA], 11, axis=1)
    agrees("Hardmax", [DATA], 13, axis=1)
    agrees("OneHot", [np.array([[0, 7], [2, 1]]), np.int64(3), np.float32([2, 5])], 9, axis=1)
    agrees("Scatter", [DATA, PICKS[:, :1], floats(2, 1, 3)], 9, axis=1)
    agrees("GatherND", [DATA, [[0, -1], [2, 1]]], 11)


def test_others():
    agrees("ReverseSequence", [DATA, [3, 1, 2, 2]], 10)
    agrees("ReverseSequence", [DATA, [4, 0, 2]], 10, batch_axis=0, time_axis=1)
    agrees("Trilu", [DATA > 0, np.int64(-1)], 14, upper=0)
    agrees("Compress", [DATA, [False, True, True]], 11, axis=-1)
    agrees("NonZero", [DATA.clip(0)], 13)
    how = {"kernel_shape": [3], "strides": [2], "pads": [1, 1]}
    agrees("MaxUnpool", [floats(1, 2, 2), [[[0, 2], [4, 5]]]], 11, **how)
