"""Trading channels for square blocks of pixels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from engine.ops.choices import choose
from engine.ops.claims import CHECK, require_at_least
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value


@lowering("DepthToSpace")
def depth_to_space(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Any:
    order = choose("mode", mode, {"DCR": (0, 3, 4, 1, 5, 2), "CRD": (0, 1, 4, 2, 5, 3)})
    batch, depth, height, width = _sizes(g, x, blocksize)
    block, channels = [blocksize, blocksize], g.Div(depth, [blocksize**2])
    parts = (block, channels) if mode == "DCR" else (channels, block)
    cells = g.Transpose(_reshape(g, x, batch, *parts, height, width), perm=order)
    return _reshape(
        g, cells, batch, channels, g.Mul(height, [blocksize]), g.Mul(width, [blocksize])
    )


@lowering("SpaceToDepth")
def space_to_depth(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Any:
    order = choose("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    batch, channels, height, width = _sizes(g, x, blocksize)
    side = [blocksize]
    rows, columns = g.Div(height, side), g.Div(width, side)
    cells = g.Transpose(_reshape(g, x, batch, channels, rows, side, columns, side), perm=order)
    return _reshape(g, cells, batch, g.Mul(channels, [blocksize**2]), rows, columns)


def _sizes(g: Builder, x: Value, blocksize: int) -> Any:
    require_at_least(CHECK, blocksize, 1, "blocksize")
    return g.Split(g.Shape(x), [1, 1, 1, 1], outputs=4)


def _reshape(g: Builder, x: Value, *sizes: Any) -> Any:
    return g.Reshape(x, g.Concat(*sizes, axis=0), allowzero=1)
