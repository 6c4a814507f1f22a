"""Normalisations. All take the variance from centred values, which a large mean cannot spoil."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from engine.dims import Shape
from engine.ops import spelling
from engine.ops.axes import normalize_axis
from engine.ops.choices import check_choice
from engine.ops.claims import (
    CHECK,
    is_static,
    require_at_least,
    require_rank,
    require_shape,
    require_stretch,
)
from engine.ops.joining import pad_with
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import dtype_of, widen, widened
from engine.ops.private import PRIVATE
from engine.ops.reductions import mean_over
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import lowering, op, shape_of

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@op("LayerNormalization")
def layer_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    axes = _normalized_axes(CHECK, x, scale, bias, axis)
    wide = widen(x)
    mean = mean_over(xp, wide, axes)
    centred = wide - mean
    inverse_deviation = 1.0 / xp.sqrt(mean_over(xp, centred * centred, axes) + epsilon)
    y = centred * inverse_deviation * widen(scale)
    if bias is not None:
        y += widen(bias)
    statistics = (s.astype(dtype_of(stash_type), copy=False) for s in (mean, inverse_deviation))
    return (y.astype(x.dtype, copy=False), *statistics)


@shape_of(layer_normalization)
def layer_normalization_shapes(
    assume: Assumptions,
    x: Operand,
    scale: Operand,
    bias: Operand | None = None,
    *,
    axis: int = -1,
    stash_type: int = 1,
    **_: Any,
) -> list[Shape]:
    dtype_of(stash_type)
    axes = _normalized_axes(assume, x, scale, bias, axis)
    statistics = (*x.shape[: axes[0]], *[1] * len(axes))
    return [x.shape, statistics, statistics]


@op("RMSNormalization")
def rms_normalization(
    xp: Namespace,
    x: Array,
    scale: Array,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    axes = _normalized_axes(CHECK, x, scale, None, axis)
    x = widen(x)
    y = x / xp.sqrt(mean_over(xp, x * x, axes) + epsilon) * widen(scale)
    return y.astype(scale.dtype, copy=False)


@shape_of(rms_normalization)
def rms_normalization_shape(
    assume: Assumptions, x: Operand, scale: Operand, *, axis: int = -1, **_: Any
) -> Shape:
    _normalized_axes(assume, x, scale, None, axis)
    return x.shape


def _normalized_axes(
    assume: Assumptions, x: Operand, scale: Operand, bias: Operand | None, axis: int
) -> tuple[int, ...]:
    require_stretch(assume, scale.shape, x.shape, "the scale")
    if bias is not None:
        require_stretch(assume, bias.shape, x.shape, "the bias")
    return tuple(range(normalize_axis(axis, x.ndim), x.ndim))


@op("Variance", domain=PRIVATE)
def variance_about(xp: Namespace, x: Array, mean: Array, *, axes: tuple[int, ...]) -> Array:
    return mean_over(xp, xp.square(x - mean), axes)


@shape_of(variance_about)
def variance_shape(
    assume: Assumptions, x: Operand, mean: Operand, *, axes: tuple[int, ...]
) -> Shape:
    require_stretch(assume, mean.shape, x.shape, "the mean")
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(x.shape))


@op("LRN")
@widened
def local_response_normalization(
    xp: Namespace,
    x: Array,
    *,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
) -> Array:
    require_rank(x, "the input", 2)
    require_at_least(CHECK, size, 1, "size")
    channels = x.shape[1]
    before, after = min((size - 1) // 2, channels), min(size // 2, channels)
    squares = pad_with(xp, x * x, [(0, 0), (before, after), *[(0, 0)] * (x.ndim - 2)], 0)
    nearby = sum(squares[:, first : first + channels] for first in range(before + after + 1))
    return x / (bias + alpha / size * nearby) ** beta


def _moments(g: Builder, x: Value, axes: Any) -> tuple[Any, Any, Any]:
    """The mean, the values less the mean, and the variance."""
    mean = g.ReduceMean(x, axes, noop_with_empty_axes=1)
    centred = g.Sub(x, mean)
    return mean, centred, g.ReduceMean(g.Mul(centred, centred), axes, noop_with_empty_axes=1)


def _deviation(g: Builder, variance: Value, epsilon: float) -> Any:
    return g.Sqrt(g.Add(variance, epsilon))


def _channel_parameter(g: Builder, parameter: Value, x: Value, what: str) -> Any:
    return spelling.per_channel(g, spelling.as_type_of(g, parameter, x), x, what)


@lowering("BatchNormalization")
def batch_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    wide = spelling.widened(g, x)
    given = {"the scale": scale, "the bias": bias, "the mean": mean, "the variance": variance}
    gain, shift, centre, spread = (
        _channel_parameter(g, value, wide, what) if spatial else spelling.as_type_of(g, value, wide)
        for what, value in given.items()
    )
    running = []
    if training_mode:
        axes = g.Concat([0], spelling.spatial_axes(g, x), axis=0)
        batch_mean, _, batch_variance = _moments(g, wide, axes)
        for old, new in ((centre, batch_mean), (spread, batch_variance)):
            blend = g.Add(g.Mul(old, momentum), g.Mul(new, 1 - momentum))
            running.append(spelling.as_type_of(g, g.Reshape(blend, [-1]), mean))
        centre, spread = batch_mean, batch_variance

    factor = g.Div(gain, _deviation(g, spread, epsilon))
    offset = g.Sub(shift, g.Mul(centre, factor))
    return (spelling.as_type_of(g, g.Add(g.Mul(wide, factor), offset), x), *running)


@lowering("InstanceNormalization")
def instance_normalization(
    g: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Any:
    wide = spelling.widened(g, x)
    _, centred, variance = _moments(g, wide, spelling.spatial_axes(g, x))
    factor = g.Div(
        _channel_parameter(g, scale, wide, "the scale"), _deviation(g, variance, epsilon)
    )
    if scale.shape and bias.shape and is_static((*scale.shape, *bias.shape)):
        require_shape(CHECK, bias.shape, scale.shape, "the bias, which goes with the scale,")
    y = g.Add(g.Mul(centred, factor), _channel_parameter(g, bias, wide, "the bias"))
    return spelling.as_type_of(g, y, x)


@lowering("GroupNormalization")
def group_normalization_by_group(
    g: Builder, x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Any:
    """Before opset 21, the scale and the bias hold one value for each group."""
    y = instance_normalization(g, _grouped(g, x, num_groups), scale, bias, epsilon=epsilon)
    return g.Reshape(y, g.Shape(x), allowzero=1)


@lowering("GroupNormalization", since=21)
def group_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Any:
    wide = spelling.widened(g, x)
    _, centred, variance = _moments(g, _grouped(g, wide, num_groups), [2, 3])
    unit = g.Reshape(g.Div(centred, _deviation(g, variance, epsilon)), g.Shape(x), allowzero=1)
    scaled = g.Mul(unit, _channel_parameter(g, scale, wide, "the scale"))
    y = g.Add(scaled, _channel_parameter(g, bias, wide, "the bias"))
    return spelling.as_type_of(g, y, x)


def _grouped(g: Builder, x: Value, groups: int) -> Any:
    """[batch, groups, channels of a group, all the rest]."""
    require_at_least(CHECK, groups, 1, "num_groups")
    members = g.Div(g.Shape(x, start=1, end=2), [groups])
    return g.Reshape(x, g.Concat([0, groups], members, [-1], axis=0))


@lowering("MeanVarianceNormalization")
def mean_variance_normalization(
    g: Builder, x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Any:
    over = list(axes) or g.Range(0, g.Size(g.Shape(x)), 1)
    _, centred, variance = _moments(g, spelling.widened(g, x), over)
    deviation = g.Add(g.Sqrt(variance), epsilon)
    return spelling.as_type_of(g, g.Div(centred, deviation), x)


@lowering("LpNormalization")
def lp_normalization(g: Builder, x: Value, *, axis: int = -1, p: int = 2) -> Any:
    check_choice("p", p, (1, 2))
    wide = spelling.widened(g, x)
    norm = g.ReduceL1(wide, [axis]) if p == 1 else g.ReduceL2(wide, [axis])
    return spelling.as_type_of(g, g.Div(wide, g.Where(g.Equal(norm, 0), 1, norm)), x)
