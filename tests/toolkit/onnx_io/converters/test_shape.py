import numpy as np

from single_op import agrees, floats, ours


def test_squeeze_with_empty_axes():
    x = floats(1, 3, 1)
    agrees("Squeeze", [x], 11, axes=[])
    assert ours("Squeeze", [x], 11, axes=[])[0].shape == (3,)
    assert ours("Squeeze", [x, np.int64([])], 13)[0].shape == (1, 3, 1)
