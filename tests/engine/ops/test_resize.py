import numpy as np
import pytest

from engine import EngineError
from engine.dims import new_symbol
from engine.ops.resize import resize_shape
from engine.ops.shapes import Assumptions, Operand
from tests.engine.models import run
from tests.engine.ops.one_node import apply, f32, ramp
from tests.engine.ops.oracle import agree, seeds, single

TRANSFORMATIONS = "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"


@seeds(80)
def test_resize_matches_onnxruntime(draw):
    x = draw.normal(2, 2, *draw.ints(3, 9, 2))
    mode = draw.one("nearest", "linear", "cubic")
    if mode == "nearest" or draw.one(True, False):
        scales = [draw.one(0.5, 0.6, 0.75, 1, 1.7, 2, 2.5, 3) for _ in range(2)]
        target = [f32([1, 1, scales[0], draw.one(0.5, 2, 2.5)])]
    else:
        target = [None, np.array([2, 2, *draw.ints(2, 14, 2)])]
    agree(
        "Resize",
        *(x, None, *target),
        mode=mode,
        coordinate_transformation_mode=draw.one(*TRANSFORMATIONS),
        nearest_mode=draw.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=draw.one(-0.5, -0.75),
        exclude_outside=draw.one(0, 1) if mode == "cubic" else 0,
    )


@seeds(16)
def test_antialiasing_and_aspect_ratio_policies(draw):
    agree(
        "Resize",
        *(draw.normal(1, 2, *draw.ints(8, 20, 2)), None, None, np.array(draw.ints(3, 12, 2))),
        axes=[2, 3],
        mode=draw.one("linear", "cubic"),
        antialias=1,
        exclude_outside=draw.one(0, 1),
        keep_aspect_ratio_policy=draw.one("stretch", "not_larger", "not_smaller"),
    )


@seeds(8)
def test_crop_and_resize(draw):
    roi = f32([0, 0, *draw.uniform(-0.3, 0.4, 2), 1, 1, *draw.uniform(0.6, 1.3, 2)])
    agree(
        "Resize",
        *(draw.normal(1, 2, 6, 7), roi, None, np.array([1, 2, *draw.ints(1, 5, 2)])),
        mode=draw.one("nearest", "linear"),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_versions(mode):
    x = ramp(1, 2, 5, 6)
    agree("Upsample", x, opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode=mode)
    agree("Upsample", x, f32([1, 1, 3, 2]), opset=9, mode=mode)
    agree("Resize", x, f32([1, 1, 0.6, 2.5]), opset=10, mode=mode)


def test_first_upsample_names_its_two_scales():
    y = apply("Upsample", ramp(1, 1, 1, 2), opset=1, height_scale=2.0, width_scale=2.0)
    assert y.tolist() == [[[[0, 0, 1, 1], [0, 0, 1, 1]]]]


def test_sizes_pick_pixels_by_exact_arithmetic():
    floor = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for old, new in (14, 46), (26, 22), (49, 7), (3, 49):
        y = apply("Resize", ramp(old), None, None, np.array([new]), **floor)
        np.testing.assert_array_equal(y, np.arange(new) * old // new)


def test_integers_are_rounded_and_saturate():
    y = apply("Resize", np.array([0, 0, 255, 255], np.uint8), None, f32([2]), mode="cubic")
    assert y.dtype == np.uint8
    assert y.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_empty_tensors(mode):
    assert apply("Resize", ramp(0, 3), None, f32([2, 2]), mode=mode).shape == (0, 6)
    assert (
        apply("Resize", ramp(2, 3), None, np.array([], "f"), np.array([2, 0]), mode=mode).size == 0
    )


def test_shape_rule_keeps_sizes_symbolic():
    n, h, w = (new_symbol() for _ in range(3))
    x, scales = Operand(np.dtype("f"), (n, 3, h, w)), f32([1, 1, 2, 0.5])
    shape = resize_shape(Assumptions(), x, None, Operand(scales.dtype, (4,), scales))
    assert shape == (n, 3, 2 * h, w // 2)
    sizes = Operand(np.dtype("i8"), (2,), np.array([w, h + 1], object))
    assert resize_shape(Assumptions(), x, None, None, sizes, axes=[2, 3]) == (n, 3, w, h + 1)


@pytest.mark.parametrize(
    ("scales", "sizes", "message"),
    [
        (f32([2]), None, "scales has 1 values where 2"),
        (f32([1, -2]), None, "scale -2"),
        (f32([1, np.nan]), None, "scale nan"),
        (None, np.array([2, -1]), "cannot resize"),
        (f32([1, 1]), np.array([2, 2]), "exactly one"),
    ],
)
@pytest.mark.parametrize("constants", [(), (2, 3)])
def test_bad_targets_are_named(scales, sizes, message, constants):
    with pytest.raises(EngineError, match=message):
        run(*single("Resize", ramp(2, 2), None, scales, sizes, constants=constants))
