import numpy as np
import pytest

from engine import EngineError
from tests.engine.ops.one_node import apply, f32, ramp
from tests.engine.ops.oracle import agree, seeds


@seeds(40)
def test_grid_sample(draw):
    mode = draw.one("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else draw.one(2, 3)
    agree(
        "GridSample",
        draw.normal(2, 3, *draw.ints(2, 6, rank)),
        draw.uniform(-2.5, 2.5, 2, *draw.ints(1, 4, rank), rank),
        mode=mode,
        padding_mode=draw.one("zeros", "border", "reflection"),
        align_corners=draw.one(0, 1),
        atol=1e-4,
    )


def test_grid_points_at_infinity_read_zero():
    grid = f32([[[[np.inf, 0], [0, -1e30], [0, 0]]]])
    assert apply("GridSample", ramp(1, 1, 3, 3), grid).tolist() == [[[[0, 0, 4]]]]


@seeds(8)
def test_deform_conv(draw):
    group, offset_group, stride, dilation = draw.ints(1, 2, 4)
    places = [(size + 1 - dilation * (k - 1) - 1) // stride + 1 for size, k in ((6, 2), (7, 3))]
    agree(
        "DeformConv",
        draw.normal(2, 4, 6, 7),
        draw.normal(6, 4 // group, 2, 3),
        2 * draw.normal(2, offset_group * 12, *places),
        draw.normal(6),
        draw.one(None, draw.normal(2, offset_group * 6, *places)),
        group=group,
        offset_group=offset_group,
        strides=[stride] * 2,
        dilations=[dilation] * 2,
        pads=[1, 0, 0, 1],
    )


@seeds(4)
def test_affine_grid_and_center_crop_pad(draw):
    size = np.array([2, 1, *draw.ints(2, 5, 2)])
    agree("AffineGrid", draw.normal(2, 2, 3), size, align_corners=draw.one(0, 1))
    agree("CenterCropPad", draw.normal(4, 3, 5), np.array(draw.ints(1, 8, 2)), axes=[0, -1])


def test_a_grid_of_the_wrong_rank_is_named():
    with pytest.raises(EngineError, match="does not fit"):
        apply("GridSample", ramp(1, 1, 3, 3), ramp(1, 2, 2, 3), any_rank=True)
