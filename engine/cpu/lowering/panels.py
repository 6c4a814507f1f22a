"""Laying float weights out for the tile."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

from engine.cpu.kernels import tiles
from engine.cpu.kernels.matmul import pack_into
from engine.dims import Shape, ceil_divide
from engine.ops.namespace import HostArray
from engine.runtime.view import View

if TYPE_CHECKING:
    from engine.cpu.lowering.context import CpuContext


def packed(c: CpuContext, key: Hashable, shape: Shape, matrices: Callable[[], HostArray]) -> View:
    """Constant `[..., depth, columns]` as panels."""
    width = tiles.panel_width(c.target, shape[-1])
    return c.prepared(key, panel_shape(shape, width), lambda out: pack_into(out, matrices(), width))


def panel_shape(shape: Shape, width: int) -> Shape:
    *batch, depth, columns = shape
    return *batch, ceil_divide(columns, width), depth, width
