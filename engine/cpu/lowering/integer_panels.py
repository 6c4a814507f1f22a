"""Laying integer weights out for the tile, whose lanes may each sum 2 or 4 along the depth."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import numpy as np

from engine.cpu.codegen.values import DType
from engine.cpu.kernels import tiles
from engine.cpu.kernels.matmul import pack_into
from engine.cpu.kernels.multipliers import INT16, terms_per_lane
from engine.dims import Dim, Shape, ceil_divide
from engine.graph.ir import Node
from engine.lowering.movement import padded
from engine.ops.namespace import HostArray
from engine.runtime.view import View

if TYPE_CHECKING:
    from engine.cpu.lowering.context import CpuContext


def is_centered(node: Node) -> bool:
    """Whether a rewrite has taken the zero points out of an integer product."""
    return node.operands()[0].dtype == INT16 and not any(node.inputs[2:])


def missing_from_pairs(depth: Dim) -> Dim:
    """How many zeros make a depth even."""
    return 2 * ceil_divide(depth, 2) - depth


def packed_integers(
    c: CpuContext,
    key: Hashable,
    shape: Shape,
    matrices: Callable[[], HostArray],
    rows: DType = INT16,
) -> View:
    """Constant `[..., depth, columns]` as panels. They stay bytes if their values allow."""
    weights, terms = matrices(), terms_per_lane(c.target, rows)
    dtype = np.int8 if weights.min() >= -128 and weights.max() <= 127 else INT16
    panel_shape = _panel_shape(c, shape)
    width = _panel_width(c, shape[-1])

    def fill(out: HostArray) -> None:
        source = matrices()
        whole = np.pad(source, [*[(0, 0)] * (source.ndim - 2), (0, source.shape[-2] % 2), (0, 0)])
        for term in range(terms):
            pack_into(out[term::terms], whole[..., term::terms, :], width)

    return c.prepared((key, terms), panel_shape, fill, dtype)


def pack_integers(c: CpuContext, matrices: View) -> View:
    """The same layout, for int16 matrices that are not known until the run."""
    panels, terms = (
        c.allocate(_panel_shape(c, matrices.shape), INT16),
        terms_per_lane(c.target, INT16),
    )
    *batch, count, depth, width = panels.shape
    spare = depth - matrices.shape[-2], count * width - matrices.shape[-1]
    if spare != (0, 0):
        matrices = padded(c, matrices, [*[(0, 0)] * len(batch), *((0, n) for n in spare)], 0)
    source = matrices.split_axis(len(batch) + 1, (count, width)).move_axis(-2, -3)
    lines = ceil_divide(depth, terms)
    for term in range(terms):
        # Lines of `terms * width` elements, of which this term has every `terms`th.
        strides = *panels.strides[:-2], terms * width, terms
        place = View(panels.buffer, (*batch, count, lines, width), strides, term)
        c.assign(place, source.slice(len(batch) + 1, term, lines, terms))
    return panels


def _panel_width(c: CpuContext, columns: Dim) -> int:
    """A power of two, or LLVM would not see the pairs."""
    return 1 << tiles.panel_width(c.target, columns).bit_length() - 1


def _panel_shape(c: CpuContext, shape: Shape) -> Shape:
    *batch, depth, columns = shape
    width = _panel_width(c, columns)
    return *batch, ceil_divide(columns, width), depth + missing_from_pairs(depth), width
