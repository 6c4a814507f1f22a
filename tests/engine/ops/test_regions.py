import numpy as np
import pytest

from engine import EngineError
from tests.engine.ops.one_node import apply, f32, ramp
from tests.engine.ops.oracle import agree, seeds


def boxes(draw, count, low=-3, high=12):
    corner = draw.uniform(low, high, count, 2)
    return np.hstack([corner, corner + draw.uniform(0.2, 9, count, 2)])


@seeds(24)
def test_roi_align(draw):
    opset = draw.one(10, 16)
    transformation = draw.one("half_pixel", "output_half_pixel") if opset == 16 else None
    agree(
        "RoiAlign",
        *(draw.normal(2, 3, 9, 11), boxes(draw, 7), np.array(draw.ints(0, 1, 7))),
        opset=opset,
        mode=draw.one("avg", "max"),
        output_height=draw.ints(1, 4),
        output_width=draw.ints(1, 4),
        sampling_ratio=draw.ints(0, 2),
        spatial_scale=draw.one(0.5, 1.0),
        coordinate_transformation_mode=transformation,
    )


@seeds(12)
def test_max_roi_pool(draw):
    rois = np.column_stack([f32(draw.ints(0, 1, 6)), boxes(draw, 6)])
    x, shape = draw.normal(2, 3, 9, 11), draw.ints(1, 4, 2)
    agree("MaxRoiPool", x, rois, pooled_shape=shape, spatial_scale=draw.one(0.5, 1.0))


@seeds(16)
def test_non_max_suppression(draw):
    agree(
        "NonMaxSuppression",
        boxes(draw, 60, 0, 6).reshape(2, 30, 4),
        draw.uniform(0, 1, 2, 3, 30).round(1),
        np.array([draw.one(0, 3, 100, 2**62)]),
        draw.uniform(0, 0.7, 1),
        draw.one(None, f32([0.5])),
        center_point_box=draw.one(0, 1),
    )


@seeds(8)
def test_non_max_suppression_of_many_boxes(draw):
    agree(
        "NonMaxSuppression",
        boxes(draw, 700, 0, 6)[None],
        draw.uniform(0, 1, 1, 2, 700).round(2),
        np.array([draw.one(20, 130, 2**62)]),
        f32([draw.one(0, 0.3, 0.8)]),
    )


def test_no_regions_give_no_rows():
    x = ramp(1, 2, 3, 3)
    assert apply("RoiAlign", x, ramp(0, 4), np.array([], np.int64)).shape == (0, 2, 1, 1)
    assert apply("MaxRoiPool", x, ramp(0, 5), pooled_shape=[2, 2]).shape == (0, 2, 2, 2)
    assert apply("NonMaxSuppression", ramp(1, 0, 4), ramp(1, 2, 0), np.array([5])).shape == (0, 3)


@pytest.mark.parametrize(
    ("box", "image", "message"),
    [
        ([0, 0, 1, 1], -1, "batch index -1"),
        ([0, 0, np.nan, 1], 0, "not finite"),
        ([0, 0, 1e9, 1e9], 0, "times as large"),
    ],
)
def test_bad_regions_are_named(box, image, message):
    with pytest.raises(EngineError, match=message):
        apply("RoiAlign", ramp(1, 1, 3, 3), f32([box]), np.array([image]))
