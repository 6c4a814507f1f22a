"""onnxruntime's normalisations, with the additions and look-ups that it fuses into them."""

from typing import Any

import numpy as np

from engine.graph.builder import Builder
from engine.graph.ir import Value
from engine.ops.contrib.spelling import MICROSOFT, add, count_to, rank_of, refuse, size
from engine.ops.table import lowering


@lowering("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Any:
    y = g.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if outputs < 2:
        return y
    axes = range(axis, 0 if axis < 0 else rank_of(x, "the input"))
    return y, _inverse_rms(g, x, list(axes), epsilon)


@lowering("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    g: Builder,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-12,
) -> Any:
    total = add(g, x, bias, skip)
    # A node of their own for the statistics, which nearly always goes unread and is dropped.
    _, mean, inverse_deviation = g.LayerNormalization(total, gamma, epsilon=epsilon, outputs=3)
    return g.LayerNormalization(total, gamma, beta, epsilon=epsilon), mean, inverse_deviation, total


@lowering("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    g: Builder, x: Value, skip: Value, gamma: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> Any:
    total = add(g, x, bias, skip)
    inverse_rms = _inverse_rms(g, total, [-1], epsilon)
    mean = g.ConstantOfShape(g.Shape(inverse_rms))
    return g.RMSNormalization(total, gamma, epsilon=epsilon), mean, inverse_rms, total


@lowering("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    g: Builder,
    input_ids: Value,
    segment_ids: Value | None,
    word_embedding: Value,
    position_embedding: Value,
    segment_embedding: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> Any:
    total = add(
        g,
        g.Gather(word_embedding, input_ids),
        g.Gather(position_embedding, position_ids or count_to(g, size(g, input_ids, 1))),
        segment_ids and g.Gather(segment_embedding, segment_ids),
    )
    if mask is None:
        lengths = g.ConstantOfShape(size(g, input_ids, 0), value=np.zeros(1, np.int32))
    else:
        lengths = g.ReduceSum(g.Cast(g.Equal(mask, 1), to=np.int32), [1], keepdims=0)
    return g.LayerNormalization(total, gamma, beta, epsilon=epsilon), lengths, total


@lowering("GroupNorm", domain=MICROSOFT)
def group_norm(
    g: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
    groups: int,
) -> Any:
    if channels_last:
        x = g.Transpose(x, perm=[0, 3, 1, 2])
    gamma, beta = g.CastLike(gamma, x), g.CastLike(beta, x)
    y = g.GroupNormalization(x, gamma, beta, epsilon=epsilon, num_groups=groups)
    if activation:
        y = g.Mul(y, g.Sigmoid(y))
    return g.Transpose(y, perm=[0, 2, 3, 1]) if channels_last else y


@lowering("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(
    g: Builder,
    x: Value,
    gamma: Value,
    beta: Value,
    skip: Value,
    bias: Value | None,
    *,
    activation: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
    groups: int,
) -> Any:
    refuse(channels_first=not channels_last)
    if rank_of(skip, "skip") == 2:
        skip = g.Unsqueeze(skip, [1, 2])
    total = add(g, x, bias, skip)
    return group_norm(
        g, total, gamma, beta, activation=activation, epsilon=epsilon, groups=groups
    ), total


def _inverse_rms(g: Builder, x: Value, axes: list[int], epsilon: float) -> Any:
    wide = g.Cast(x, to=np.float32)
    return g.Reciprocal(g.Sqrt(g.Add(g.ReduceMean(g.Mul(wide, wide), axes), epsilon)))
