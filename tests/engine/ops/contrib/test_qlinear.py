"""onnxruntime rounds these in its own order, so a code may differ by one."""

from functools import partial

import numpy as np

from tests.engine.ops import oracle
from tests.engine.ops.one_node import apply, f32
from tests.engine.ops.oracle import seeds

agree = partial(oracle.agree, domain="com.microsoft")
nearly = partial(agree, codes_within=1)


def parameters(draw, dtype):
    return draw.uniform(0.02, 0.05), draw.codes(dtype)


def tensor(draw, dtype, *shape):
    return draw.codes(dtype, *shape), *parameters(draw, dtype)


@seeds(4)
def test_elementwise(draw):
    dtype = draw.one(np.uint8, np.int8)
    a, b, output = tensor(draw, dtype, 4, 9), tensor(draw, dtype, 9), parameters(draw, dtype)
    nearly("QLinearAdd", *a, *b, *output)
    nearly("QLinearMul", *a, *b, *output)
    nearly("QLinearSigmoid", *a, *output)
    nearly("QLinearLeakyRelu", *a, *output, alpha=0.2)
    nearly("QLinearWhere", draw.normal(4, 9) > 0, *a, *b, *output)
    nearly("QLinearConcat", *output, *a, *tensor(draw, dtype, 2, 9), axis=0)
    agree("QuantizeLinear", draw.normal(3, 4), *output)
    agree("DequantizeLinear", *a)


def test_omitted_zero_points_are_zeros_of_the_input_type():
    a = np.array([-6, 100], np.int8)
    y = apply("QLinearAdd", a, f32(1), None, a, f32(2), None, f32(2), domain="com.microsoft")
    assert (y.dtype, y.tolist()) == (np.int8, [-9, 127])


@seeds(6)
def test_pools(draw):
    dtype, last = draw.one(np.uint8, np.int8), draw.one(0, 1)
    x, output = tensor(draw, dtype, 2, 5, 6, 7), parameters(draw, dtype)
    nearly("QLinearGlobalAveragePool", *x, *output, channels_last=last)
    window = {"kernel_shape": [2, 3], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    window["count_include_pad"] = draw.one(0, 1)
    nearly("QLinearAveragePool", *x, *output, channels_last=last, **window)


@seeds(2)
def test_channels_last_convolution_and_max_pool(draw):
    x, w = tensor(draw, np.uint8, 2, 6, 7, 3), tensor(draw, np.uint8, 4, 3, 2, 3)
    agree("QLinearConv", *x, *w, f32(0.7), np.uint8(99), channels_last=1, pads=[1, 0, 0, 1])
    agree("NhwcMaxPool", x[0], kernel_shape=[2, 3], strides=[2, 2])


@seeds(4)
def test_softmax(draw):
    x, output = tensor(draw, np.uint8, 2, 3, 4), (f32(1 / 256), np.uint8(0))
    for version in 11, 13:
        nearly("QLinearSoftmax", *x, *output, attributes={"opset": version}, axis=draw.ints(1, 2))


@seeds(8)
def test_gemm_is_exact(draw):
    flip_a, flip_b, columns = draw.one(0, 1), draw.one(0, 1), draw.one([], [5])
    a = tensor(draw, np.uint8, *[3, 40][:: -1 if flip_a else 1])
    b = draw.codes(np.uint8, *[40, 5][:: -1 if flip_b else 1])
    weights = b, draw.uniform(0.01, 0.02, *columns), draw.codes(np.uint8, *columns)
    bias = draw.one(None, np.array(draw.ints(-9999, 9999, 5), np.int32))
    output = draw.one([], [f32(2), np.uint8(120)])
    agree("QGemm", *a, *weights, bias, *output, alpha=0.7, transA=flip_a, transB=flip_b, rtol=1e-6)
