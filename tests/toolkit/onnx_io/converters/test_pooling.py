from single_op import agrees, floats

IMAGE = floats(2, 3, 7, 10)


def test_lp_pool():
    how = {"kernel_shape": [3, 2], "strides": [2, 3], "p": 3}
    agrees("LpPool", [IMAGE], 11, pads=[1, 0, 0, 1], **how)
    agrees("LpPool", [floats(1, 2, 8, 9)], 18, ceil_mode=1, **how)
