import numpy as np
import pytest

from tests.engine.models import assert_same
from tests.engine.ops.contrib.microsoft import both, check, noise, ours

HEADS, KV_HEADS, SIZE = 4, 2, 32


def tables(width):
    angles = noise(12, width // 2)
    return {"cos": np.cos(angles), "sin": np.sin(angles)}


@pytest.mark.parametrize("shape", [(2, 3, 16), (2, 2, 3, 8)], ids=["3d", "4d"])
@pytest.mark.parametrize("ids", [[2], [[0, 1, 2], [7, 3, 3]]], ids=["offset", "each"])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("partial", [{}, {"rotary_embedding_dim": 4, "num_heads": 2}], ids=len)
def test_rotary_embedding(shape, ids, interleaved, partial):
    inputs = {"x": noise(*shape), "ids": np.int64(ids), **tables(4 if partial else 8)}
    check("RotaryEmbedding", inputs, interleaved=interleaved, **partial)


# The new tokens of each sequence, the rows of the cache that comes in, and the resulting lengths.
STEPS = {
    "prompt": (4, 0, [4, 4]),
    "prompt without a cache": (4, None, [4, 4]),
    "padded prompt": (4, 0, [4, 2]),
    "token": (1, 5, [6, 6]),
    "tokens at different positions": (1, 5, [6, 3]),
    "token into a roomy cache": (1, 10, [6, 3]),
    "second chunk": (3, 4, [7]),
}


def step_inputs(step):
    length, past, ends = STEPS[step]
    batch = len(ends)
    key, value = noise(2, batch, length, KV_HEADS * SIZE)
    past_key, past_value = (None, None) if past is None else noise(2, batch, KV_HEADS, past, SIZE)
    return {
        "query": noise(batch, length, HEADS * SIZE),
        "key": key,
        "value": value,
        "past_key": past_key,
        "past_value": past_value,
        "seqlens_k": np.int32(ends) - 1,
        "total": np.int32(max(ends)),
        **dict.fromkeys(["cos", "sin", "position_ids", "bias", "sink"]),
    }


def check_step(inputs, **attributes):
    """Compares all but the padding, whose contents are unspecified."""
    heads = {"num_heads": HEADS, "kv_num_heads": KV_HEADS}
    results = both("GroupQueryAttention", inputs, outputs=3, **heads, **attributes)
    for y, *caches in results:
        for item, end in enumerate(inputs["seqlens_k"] + 1):
            y[item, end:] = 0
            for cache in caches:
                cache[item, :, end:] = 0
    assert_same(*results)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"local_window_size": 2},
        {"softcap": 1.5, "scale": 0.3},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_group_query_attention(step, attributes):
    check_step(step_inputs(step), **attributes)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(("width", "interleaved"), [(SIZE, 0), (SIZE // 2, 1)])
def test_packed_projections_with_rotation(step, width, interleaved):
    inputs = step_inputs(step)
    packed = np.concatenate([inputs[name] for name in ("query", "key", "value")], axis=-1)
    inputs |= {"query": packed, "key": None, "value": None, **tables(width)}
    check_step(inputs, do_rotary=1, rotary_interleaved=interleaved)


@pytest.mark.parametrize("step", STEPS)
def test_bias_and_sinks(step):
    length, _, ends = STEPS[step]
    bias = noise(len(ends), 1, length, max(ends))
    check_step(step_inputs(step) | {"bias": bias, "sink": noise(HEADS)})


def test_given_positions():
    inputs = step_inputs("token") | tables(SIZE) | {"position_ids": np.int64([[9], [2]])}
    check_step(inputs, do_rotary=1)


def test_heads_are_normalised_before_they_turn():
    """onnxruntime does this only on a GPU, so its inputs are normalised here."""
    inputs, weights = step_inputs("prompt") | tables(SIZE), noise(2, SIZE)
    attributes = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1, "outputs": 3}
    fused = inputs | {"k_scale": None, "v_scale": None, "q_norm": weights[0], "k_norm": weights[1]}
    for name, weight in zip(["query", "key"], weights, strict=True):
        heads = inputs[name].reshape(-1, SIZE)
        normalised = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.25) * weight
        inputs[name] = normalised.reshape(inputs[name].shape)
    _, expected = both("GroupQueryAttention", inputs, **attributes)
    assert_same(ours("GroupQueryAttention", fused, qk_norm_epsilon=0.25, **attributes), expected)
