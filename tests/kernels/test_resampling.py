import numpy as np
import pytest

import nodegen_runtime as rt
from helpers import run
from op_checks import check_gradients, normal

IMAGE = normal(1, 2, 3, 4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_gradients(mode):
    check_gradients(lambda g, x: g.interpolate(x, [1, 2, 5, 2], mode, antialias=True), IMAGE)
    grid = normal(1, 3, 1, 2)
    check_gradients(lambda g, *xs: g.grid_sample(*xs, mode, "reflection"), IMAGE, grid)


def test_an_infinity_reaches_only_its_neighbours():
    x = np.array([0, 2, np.inf])
    found = run(lambda g, x: g.interpolate(x, [5], "linear", "align_corners"), x)
    assert found.tolist() == [0, 1, 2, np.inf, np.inf]


def test_a_grid_may_hold_any_number():
    grid = np.array([[[np.inf], [-1e300], [np.nan]]])
    found = run(lambda g, *xs: g.grid_sample(*xs, "linear", "border"), [[[1.0, 2]]], grid)
    np.testing.assert_array_equal(found, [[[2, 1, np.nan]]])


def test_conv_transpose_is_the_adjoint_of_convolution():
    how = {"strides": [2, 1], "pads": [1, 0, 0, 2], "dilations": [1, 2], "group": 2}
    x, filter = normal(1, 4, 5, 4), normal(2, 2, 3, 2)
    y = run(lambda g, x, w: g.convolution(x, w, **how), x, filter)
    probe = normal(*y.shape)

    def transposed(g, y, w):
        return g.conv_transpose(y, w, output_pads=[1, 0], **how)

    assert np.vdot(run(transposed, probe, filter), x) == pytest.approx(np.vdot(probe, y))
    check_gradients(transposed, probe, filter)


@pytest.mark.parametrize(
    ("box", "index", "message"),
    [([0, 0, 1, 1], 1, "out of range"), ([0, 0, np.nan, 1], 0, "box"), ([0, 0, 1e30, 1], 0, "box")],
)
def test_roi_align_checks_its_boxes(box, index, message):
    with pytest.raises(rt.RunError, match=message):
        run(lambda g, *xs: g.roi_align(*xs, 2, 2), IMAGE, np.array([box], float), [index])


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_gradient(mode):
    def build(g, x):
        boxes = g.constant("boxes", [[0.3, 0.1, 3.8, 2.6], [-3, 1, 2, 5], [1, 1, 1, 1]])
        return g.roi_align(x, boxes, g.constant("images", [1, 1, 0]), 2, 3, mode)

    check_gradients(build, normal(2, 2, 3, 4))
