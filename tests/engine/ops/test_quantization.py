"""Integer results must equal onnxruntime's exactly."""

import ml_dtypes
import numpy as np
import pytest

from engine import EngineError
from tests.engine.ops.one_node import apply, f32, ramp
from tests.engine.ops.oracle import agree, seeds

# Without VNNI, onnxruntime's uint8 by int8 kernels saturate, so they are no oracle.
SAME_SIGNS = np.uint8, np.int8


@seeds(24)
def test_quantize_and_dequantize(draw):
    dtype, axis = draw.one(np.uint8, np.int8, np.uint16, np.int16), draw.ints(-3, 2)
    x, block_size = 20 * draw.normal(4, 5, 7), draw.one(0, 0, 2, 3)
    shape = list(x.shape)
    if block_size:
        shape[axis] = -(-shape[axis] // block_size)
    else:
        shape = draw.one([], [shape[axis]])
    parameters = draw.uniform(0.05, 0.5, *shape), draw.codes(dtype, *shape)
    options = {"axis": axis, "block_size": block_size, "rtol": 0, "atol": 0}
    (codes,) = agree("QuantizeLinear", x, *parameters, **options)
    agree("DequantizeLinear", codes, *parameters, **options)


@seeds(8)
def test_dynamic_quantize(draw):
    x = draw.normal(9, 50) * draw.one(0, 1e-3, 1, 100) + draw.one(0, 0, 5, -5)
    agree("DynamicQuantizeLinear", x, outputs=3, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (np.int8, [-128, -2, 0, 2, 2, 127, -128]),
        (ml_dtypes.int4, [-8, -2, 0, 2, 2, 7, -8]),
        (ml_dtypes.uint2, [0, 0, 0, 2, 2, 3, 0]),
    ],
)
def test_ties_go_to_even_and_the_rest_saturates(dtype, expected):
    x = f32([-np.inf, -2.5, 0.5, 1.5, 2.5, 1e20, np.nan])
    codes = apply("QuantizeLinear", x, f32(1), np.zeros((), dtype))
    assert (codes.dtype, codes.tolist()) == (dtype, expected)


def test_scalars_stay_scalars():
    codes = apply("QuantizeLinear", f32(3), f32(0.5), np.uint8(1))
    assert (codes.shape, codes.item()) == ((), 7)
    assert apply("DequantizeLinear", codes, f32(0.5), np.uint8(1)).tolist() == 3


@seeds(16)
def test_matmul(draw):
    dtype, depth = draw.one(*SAME_SIGNS), draw.one(1, 30, 258, 259, 1000)
    a, b = draw.codes(dtype, 2, 3, depth), draw.codes(dtype, *draw.one([], [2]), depth, 5)
    columns = draw.one([], [5]) if b.ndim == 2 else []
    a_zero, b_zero = draw.codes(dtype), draw.codes(dtype, *columns)
    agree("MatMulInteger", a, b, a_zero, b_zero)
    a_scale, b_scale = draw.uniform(0.01, 0.02), draw.uniform(0.01, 0.02, *columns)
    output = f32(0.03 * depth), draw.codes(dtype)
    agree("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, *output)


@seeds(6)
def test_mixed_signs_and_zero_points_by_row(draw):
    a, b = draw.codes(np.uint8, 3, 700), draw.codes(np.int8, 700, 3)
    a_zero, b_zero = draw.codes(np.uint8, 3), draw.codes(np.int8, 3)
    expected = (a.astype(int) - a_zero[:, None]) @ (b.astype(int) - b_zero)
    np.testing.assert_array_equal(apply("MatMulInteger", a, b, a_zero, b_zero), expected)


def test_sums_past_the_precision_of_float32_are_exact():
    a = np.full((1, 30_001), 255, np.uint8)
    assert apply("MatMulInteger", a, a.T).item() == 30_001 * 255 * 255
    image = a.reshape(1, -1, 1, 1)
    assert apply("ConvInteger", image, image).item() == 30_001 * 255 * 255


@seeds(16)
def test_convolution(draw):
    group, rank, channels = draw.one(1, 2), draw.one(1, 2), draw.one(2, 90)
    x = draw.codes(np.uint8, 2, channels, *draw.ints(5, 8, rank))
    w = draw.codes(np.uint8, 4, channels // group, *draw.ints(1, 3, rank))
    layout = {name: draw.ints(1, 2, rank) for name in ("strides", "dilations")}
    layout |= {"pads": draw.ints(0, 2, 2 * rank), "group": group}
    x_zero, w_zero = draw.codes(np.uint8), draw.codes(np.uint8)
    agree("ConvInteger", x, w, x_zero, w_zero, **layout)
    weights = w, draw.uniform(0.01, 0.02, *draw.one([], [4])), w_zero
    output, bias = (
        (f32(0.05 * channels), draw.codes(np.uint8)),
        np.array(draw.ints(-9999, 9999, 4), "i4"),
    )
    agree("QLinearConv", x, f32(0.02), x_zero, *weights, *output, bias, **layout)


def test_a_scale_of_the_wrong_length_is_named():
    with pytest.raises(EngineError, match=r"has shape \[2\], but must have \[3\]"):
        apply("QuantizeLinear", ramp(2, 3), f32([1, 2]))
