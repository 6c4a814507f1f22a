"""Normalize and FakeQuantize."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from engine.ops.choices import choose
from engine.ops.claims import CHECK, require_at_least, require_equal
from engine.ops.openvino import OPENVINO
from engine.ops.spelling import as_type_of, per_channel, spatial_axes, widened
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("Normalize", domain=OPENVINO)
def normalize(
    g: Builder,
    x: Value,
    scale: Value,
    *,
    across_spatial: int = 0,
    channel_shared: int = 0,
    eps: float = 0.0,
    eps_mode: str = "add",
) -> Any:
    guard = choose("eps_mode", eps_mode, {"add": g.Add, "max": g.Max})
    axes = g.Concat([1], spatial_axes(g, x), axis=0) if across_spatial else [1]
    wide = widened(g, x)
    unit = g.Div(wide, g.Sqrt(guard(g.ReduceSumSquare(wide, axes), eps)))
    if channel_shared:
        if scale.constant is not None:
            require_equal(CHECK, scale.constant.size, 1, "with channel_shared, the size of scale")
        factor = g.Reshape(scale, np.empty(0, np.int64))
    else:
        factor = per_channel(g, g.Reshape(scale, [-1]), x, "scale")
    return as_type_of(g, g.Mul(unit, as_type_of(g, factor, unit)), x)


@lowering("FakeQuantize", domain=OPENVINO)
def fake_quantize(
    g: Builder,
    x: Value,
    low: Value,
    high: Value,
    output_low: Value,
    output_high: Value,
    *,
    levels: int,
) -> Any:
    """Snap to one of `levels` evenly spaced values, and map those onto the output range."""
    require_at_least(CHECK, levels, 2, "levels")
    level = g.Round(g.Mul(g.Div(g.Sub(x, low), g.Sub(high, low)), levels - 1))
    snapped = g.Add(g.Mul(g.Div(level, levels - 1), g.Sub(output_high, output_low)), output_low)
    capped = g.Where(g.Greater(x, g.Max(low, high)), output_high, snapped)
    return g.Where(g.LessOrEqual(x, g.Min(low, high)), output_low, capped)
