import numpy as np
import pytest

import nodegen_runtime as rt
from single_op import agrees, floats, integers, ours

f32 = np.float32
IMAGE = floats(2, 3, 7, 10)
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
COORDINATES += ["asymmetric"]
TARGETS = [
    [f32([1, 1, 2, 1.5])],
    [f32([1, 1, 0.6, 0.7])],
    [None, [2, 3, 11, 4]],
    [None, [2, 3, 16, 1]],
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize(
    "how",
    [
        {"mode": "nearest"},
        {"mode": "nearest", "nearest_mode": "floor"},
        {"mode": "linear"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
        {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    ],
    ids=str,
)
def test_resize(how, coordinates, target):
    agrees("Resize", [IMAGE, None, *target], 19, coordinate_transformation_mode=coordinates, **how)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_in_older_opsets(mode):
    agrees("Upsample", [IMAGE], 7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    agrees("Upsample", [IMAGE, f32([1, 1, 3, 2.5])], 9, mode=mode)
    agrees("Resize", [IMAGE, f32([1, 1, 0.6, 0.75])], 10, mode=mode)
    agrees("Resize", [IMAGE, f32([]), f32([]), [2, 3, 9, 9]], 11, mode=mode)


def test_resize_for_tensorflow():
    how = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    agrees("Resize", [IMAGE, f32([]), f32([1, 1, 2, 0.75])], 11, **how)
    how = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    roi = f32([0, 0, -0.2, 0.1, 1, 1, 0.9, 1.3])
    for mode in ("nearest", "linear", "cubic"):
        agrees("Resize", [IMAGE, roi, None, [2, 3, 5, 6]], 13, mode=mode, **how)
        agrees("Resize", [IMAGE, roi, f32([1, 1, 2, 2])], 13, mode=mode, **how)


def test_resize_integers():
    inputs = [integers("uint8", 1, 2, 4, 5), None, f32([1, 1, 2, 2])]
    agrees("Resize", inputs, 13)
    agrees("Resize", inputs, 13, mode="linear", tolerance=1)


@pytest.mark.parametrize(
    ("inputs", "how", "message"),
    [
        ([None, f32([1, 1, 2, 2]), [2, 3, 4, 4]], {}, "either scales or sizes"),
        ([None, f32([2, 2])], {}, "4 scales or sizes"),
        ([None, f32([1, 1, 0, 2])], {}, "positive scales"),
        ([None, f32([1, 1, 2, 2])], {"coordinate_transformation_mode": "corner"}, "corner"),
    ],
)
def test_a_bad_resize_is_refused(inputs, how, message):
    with pytest.raises(rt.ModelError, match=message):
        ours("Resize", [IMAGE, *inputs], 19, **how)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_nearest_resize_by_a_scale_that_float32_rounds(coordinates, rounding):
    how = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    for scale in (0.6, 0.3, 1.2, 2 / 3):
        agrees("Resize", [np.arange(30, dtype=f32), None, f32([scale])], 19, **how)


@pytest.mark.parametrize("size", [18, 22, 44])
def test_nearest_resize_to_a_size_is_exact(size):
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    (found,) = ours("Resize", [np.arange(30), None, None, [size]], 13, **how)
    assert found.tolist() == [index * 30 // size for index in range(size)]


def test_a_long_axis_keeps_its_fractions():
    x = np.arange(2_000_000.0)
    how = {"coordinate_transformation_mode": "asymmetric", "mode": "linear"}
    (found,) = ours("Resize", [x, None, None, [7]], 13, **how)
    np.testing.assert_allclose(found, np.arange(7) * x.size / 7, 1e-12)
