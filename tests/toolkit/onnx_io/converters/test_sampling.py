import numpy as np
import pytest

from single_op import agrees, floats, ours

f32 = np.float32
IMAGE = floats(2, 3, 7, 10)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sample(mode, padding_mode, align_corners):
    how = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    agrees("GridSample", [IMAGE, floats(2, 9, 8, 2) * 2], 20, **how)


def test_grid_sample_in_opset_16():
    agrees("GridSample", [IMAGE, floats(2, 4, 3, 2)], 16, mode="bicubic")


@pytest.mark.parametrize("ratio", [0, 3])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(opset, mode, ratio):
    boxes = f32([[1, 2, 17, 11], [-7, -5, 8, 9], [12, 6, 31, 25], [4, 4, 4.5, 4.2]])
    how = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    agrees("RoiAlign", [IMAGE, boxes, [1, 0, 1, 0]], opset, mode=mode, sampling_ratio=ratio, **how)


def test_an_affine_grid_of_one_row():
    (found,) = ours(
        "AffineGrid", [np.eye(2, 3, dtype=f32)[None], [1, 1, 1, 2]], 20, align_corners=1
    )
    assert found.tolist() == [[[[-1, -1], [1, -1]]]]
