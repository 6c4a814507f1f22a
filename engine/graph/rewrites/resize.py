"""Resize as Gather, with a weighted sum where it interpolates, so that it needs no kernel."""

from typing import Any

import numpy as np

from engine.dims import Dim
from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, rule
from engine.ops import table
from engine.ops.axes import normalize_axes
from engine.ops.private import PRIVATE
from engine.ops.resize import TAPS


@rule("Resize", "Upsample")
def resize_by_gathering(g: Rewriter, node: Node) -> Value | None:
    if not node.has_proven_shapes or node.output.dtype != np.float32:
        return None
    options = {**node.attributes}
    if "coordinate_transformation_mode" not in options:
        return _as_newest_resize(g, node)
    crops = options["coordinate_transformation_mode"] == "tf_crop_and_resize"
    if crops or options["antialias"] or options["mode"] not in TAPS:
        return None
    x, (operand, _, scales, _) = next(node.reads()), node.operands()
    rank, shape = operand.ndim, node.output.operand.shape
    axes = normalize_axes(range(rank) if options["axes"] is None else options["axes"], rank)
    factors = dict(zip(axes, scales.dims() if scales else (), strict=False))
    for axis in sorted(axes, reverse=True):
        if shape[axis] != operand.shape[axis] or factors.get(axis, 1) != 1:
            x = _resize_axis(g, x, axis, shape[axis], options | {"scale": factors.get(axis)})
    return x


def _resize_axis(g: Rewriter, x: Value, axis: int, length: Dim, options: dict[str, Any]) -> Value:
    operator, taps = table.find("ResizeTaps", PRIVATE), TAPS[options["mode"]]
    assert operator is not None
    positions, weights = g.add(
        operator,
        [g.sizes([x.operand.shape[axis], length])],
        {name: options[name] for name in operator.attribute_defaults},
        like=[Value(np.dtype(np.int64)), Value(np.dtype(np.float32))],
    )

    def row(matrix: Value, tap: int, *trailing: int) -> Value:
        return g.reshape(g.Slice(matrix, g.sizes([tap]), g.sizes([tap + 1])), (length, *trailing))

    terms = [g.Gather(x, row(positions, tap), axis=axis) for tap in range(taps)]
    if taps == 1:
        return terms[0]
    trailing = (1,) * (x.operand.ndim - axis - 1)
    return g.Sum(*(g.Mul(term, row(weights, tap, *trailing)) for tap, term in enumerate(terms)))


def _as_newest_resize(g: Rewriter, node: Node) -> Value | None:
    x, scales = node.reads()
    mode = node.attributes["mode"]
    if mode == "nearest" and np.any(np.array(scales.operand.dims()) < 1):
        return None
    return g.Resize(
        x,
        Value.of(np.zeros(0, np.float32)),
        scales,
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
