import numpy as np
import pytest

from engine import ModelError
from tests.engine.models import assert_same
from tests.engine.ops.contrib.microsoft import check, noise, ours

BATCH, LENGTH, HEADS, HIDDEN = 2, 3, 2, 8


def masks(keys):
    ends = np.int32([keys, keys - 1])
    rows = (np.arange(keys) < ends[:, None]).astype(np.int32)
    square = np.int32(noise(BATCH, LENGTH, keys) > 0) | (np.arange(keys) == 0)
    return {"none": None, "ends": ends, "rows": rows, "square": square}


def attention_inputs(width=3 * HIDDEN, **others):
    return {"x": noise(BATCH, LENGTH, 6), "w": noise(6, width) / 2, "b": noise(width), **others}


@pytest.mark.parametrize("mask", masks(LENGTH))
@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention(mask, past, unidirectional):
    inputs = attention_inputs(
        mask=masks(past + LENGTH)[mask], past=noise(2, BATCH, HEADS, past, 4) if past else None
    )
    check("Attention", inputs, num_heads=HEADS, unidirectional=unidirectional, outputs=2)


def test_attention_with_left_padding():
    check("Attention", attention_inputs(mask=np.int32([3, 2, 1, 0])), num_heads=HEADS)


def test_attention_with_wider_values_a_bias_and_a_scale():
    inputs = attention_inputs(20, mask=None, past=None, extra=noise(1, HEADS, LENGTH, LENGTH))
    check("Attention", inputs, num_heads=HEADS, qkv_hidden_sizes=[4, 4, 12], scale=0.3)


def test_a_mask_is_a_penalty_of_the_given_size():
    inputs = attention_inputs(mask=np.int32([[1, 0, 1], [0, 0, 0]]))
    check("Attention", inputs, num_heads=HEADS, mask_filter_value=-2.0)


def test_a_feature_that_is_lacking_is_refused_by_name():
    with pytest.raises(ModelError, match=r"com.microsoft.Attention-1.*do_rotary"):
        ours("Attention", attention_inputs(), num_heads=HEADS, do_rotary=1)


@pytest.mark.parametrize("mask", masks(LENGTH))
@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_self_attention(mask, past, unidirectional):
    inputs = {
        **dict(zip("qkv", noise(3, BATCH, LENGTH, HIDDEN), strict=True)),
        "bias": noise(3 * HIDDEN),
        "mask": masks(past + LENGTH)[mask],
        "extra": noise(BATCH, 1, LENGTH, past + LENGTH),
        "past_key": noise(BATCH, HEADS, past, 4) if past else None,
        "past_value": noise(BATCH, HEADS, past, 4, seed=1) if past else None,
    }
    check("MultiHeadAttention", inputs, num_heads=HEADS, unidirectional=unidirectional, outputs=3)


@pytest.mark.parametrize("shape", [(BATCH, 5, HIDDEN), (BATCH, HEADS, 5, 4)], ids=["new", "cached"])
@pytest.mark.parametrize("bias", [None, noise(3 * HIDDEN)], ids=["plain", "biased"])
def test_multi_head_cross_attention(shape, bias):
    key, value = noise(2, *shape)
    inputs = {"q": noise(BATCH, LENGTH, HIDDEN), "k": key, "v": value, "bias": bias}
    check("MultiHeadAttention", {**inputs, "mask": masks(5)["rows"]}, num_heads=HEADS, scale=0.4)


def test_multi_head_attention_gives_its_scores():
    inputs = dict(zip("qkv", noise(3, BATCH, LENGTH, HIDDEN), strict=True))
    inputs |= {"bias": None, "mask": None, "extra": noise(1, 1, LENGTH, LENGTH)}
    check("MultiHeadAttention", inputs, num_heads=HEADS, outputs=4)


def test_packed_inputs_mean_the_same_as_separate_ones():
    packed = noise(BATCH, LENGTH, HEADS, 3, 4)
    q, k, v = (packed[:, :, :, i].reshape(BATCH, LENGTH, HIDDEN) for i in range(3))
    expected = ours("MultiHeadAttention", {"q": q, "k": k, "v": v}, num_heads=HEADS)
    for inputs in ({"qkv": packed}, {"q": q, "kv": packed[:, :, :, 1:]}):
        assert_same(ours("MultiHeadAttention", inputs, num_heads=HEADS), expected)
