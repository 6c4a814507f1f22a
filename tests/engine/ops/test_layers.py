"""Reductions, products, windows, normalisations and attention, where engines tend to differ."""

import math

import numpy as np
import pytest

from engine.dims import new_symbol
from engine.ops.windows import TransposedWindow, Window
from tests.engine.models import assert_same
from tests.engine.ops.one_node import apply, f32, ramp


@pytest.mark.parametrize(
    ("name", "neutral"),
    [("Sum", 0), ("Prod", 1), ("Max", -np.inf), ("Min", np.inf), ("L2", 0), ("LogSumExp", -np.inf)],
)
def test_reducing_nothing_gives_the_neutral_value(name, neutral):
    assert_same(apply(f"Reduce{name}", ramp(0, 2), [0], keepdims=0), f32([neutral] * 2))


def test_integer_mean_is_exact_and_truncates():
    x = np.array([[2**60 + 1, 2**60 + 1], [-1, -2]])
    assert_same(apply("ReduceMean", x, [1], keepdims=0), np.array([2**60 + 1, -1]))


def test_half_precision_sums_are_taken_in_single():
    ones = np.ones((4096, 2), np.float16)
    assert_same(apply("ReduceSum", ones, [0]), np.float16([[4096, 4096]]))
    assert apply("CumSum", ones, 0)[-1, 0] == 4096
    assert_same(apply("ReduceL2", np.float16([300, 400])), np.float16([500]))


def test_log_softmax_resolves_a_near_certainty():
    assert_same(apply("LogSoftmax", f32([0, -30])), f32([-math.exp(-30), -30]), atol=0)


def test_a_zero_beta_hides_c_from_gemm():
    assert_same(apply("Gemm", ramp(1, 2), ramp(2, 1), f32(np.nan), beta=0.0), f32([[1]]))


def test_ceil_mode_averages_over_pads_but_not_the_overhang():
    x = np.ones((1, 1, 5), np.float32)
    options = {"kernel_shape": [3], "strides": [3], "pads": [1, 1], "ceil_mode": 1}
    assert_same(apply("AveragePool", x, count_include_pad=1, **options), f32([[[2 / 3, 1]]]))
    x = np.ones((1, 1, 6), np.float32)
    assert_same(apply("AveragePool", x, count_include_pad=1, **options), f32([[[2 / 3, 1, 0.5]]]))


def test_max_pool_never_points_at_padding():
    x = np.zeros((1, 1, 2), np.uint8)
    _, indices = apply("MaxPool", x, kernel_shape=[2], pads=[1, 1], outputs=2)
    assert indices.tolist() == [[[0, 0, 1]]]


def test_same_padding_allows_for_dilation():
    y = apply("Conv", ramp(1, 1, 4), np.ones((1, 1, 3), "f"), dilations=[2], auto_pad="SAME_UPPER")
    assert_same(y, f32([[[2, 4, 2, 4]]]))


def test_windows_over_symbolic_sizes_stay_simple():
    n = new_symbol()
    same = Window.of([n], [3], auto_pad="SAME_LOWER")
    assert (same.pads_before, same.pads_after, same.overhang, same.output) == (
        (1,),
        (1,),
        (0,),
        (n,),
    )
    assert Window.of([2 * n], [3], pads=[1, 1], strides=[2]).output == (n,)
    assert TransposedWindow.of([n], [4], pads=[1, 1], strides=[2]).output == (2 * n,)


@pytest.mark.parametrize(
    ("operator", "parameters", "attributes"),
    [
        ("LayerNormalization", [np.ones(4, "f")], {}),
        ("InstanceNormalization", [f32([1]), f32([0])], {}),
        ("GroupNormalization", [f32([1]), f32([0])], {"num_groups": 1}),
        ("MeanVarianceNormalization", [], {"axes": [2]}),
    ],
)
def test_a_large_mean_does_not_spoil_the_variance(operator, parameters, attributes):
    unit = f32([[[-1, 1, -1, 1]]])
    assert_same(apply(operator, unit + 8190, *parameters, **attributes), unit)


@pytest.mark.parametrize(
    ("operator", "parameters", "attributes"),
    [
        ("BatchNormalization", [ramp(4) + 1] * 4, {}),
        ("BatchNormalization", [ramp(4) + 1] * 4, {"training_mode": 1, "outputs": 3}),
        ("InstanceNormalization", [ramp(4)] * 2, {}),
        ("GroupNormalization", [ramp(4)] * 2, {"num_groups": 2}),
        ("GroupNormalization", [ramp(2)] * 2, {"num_groups": 2, "opset": 18}),
        ("Softmax", [], {"axis": 3, "opset": 11}),
        ("Gemm", [ramp(2, 3)], {"transA": 1}),
        ("SpaceToDepth", [], {"blocksize": 2}),
    ],
)
def test_lowerings_need_not_know_the_rank(operator, parameters, attributes):
    x = np.sin(ramp(3, 4, 2, 6))
    expected = apply(operator, x, *parameters, **attributes)
    assert_same(apply(operator, x, *parameters, any_rank=True, **attributes), expected)


def test_group_normalization_once_scaled_each_group():
    x, scale, bias = np.sin(ramp(2, 4, 3)), f32([2, 3]), f32([-1, 1])
    expected = apply("GroupNormalization", x, scale.repeat(2), bias.repeat(2), num_groups=2)
    assert_same(apply("GroupNormalization", x, scale, bias, num_groups=2, opset=18), expected)


@pytest.mark.parametrize(
    "mask", [[[True, False], [False, False]], f32([[0, -np.inf], [-np.inf] * 2])]
)
def test_a_query_that_sees_no_key_gives_zeros(mask):
    x = ramp(1, 1, 2, 2) + 1
    assert_same(apply("Attention", x, x, x, mask), f32([[[[1, 2], [0, 0]]]]))


def test_attention_takes_an_empty_past():
    x, past = np.sin(ramp(1, 2, 3, 4)), ramp(1, 2, 0, 4)
    expected = [apply("Attention", x, x, x, is_causal=1), x, x]
    assert_same(apply("Attention", x, x, x, None, past, past, is_causal=1, outputs=3), expected)
