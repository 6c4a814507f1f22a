"""Operators that read an image at coordinates which are themselves data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from engine.dims import Shape
from engine.ops.choices import choose
from engine.ops.claims import CHECK, require_multiple, require_shape
from engine.ops.convolution import conv_window
from engine.ops.interpolation import Sampler, Tap, cubic_taps, linear_taps
from engine.ops.namespace import Array, Namespace
from engine.ops.precision import widen
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of


def _nearest_taps(xp: Namespace, coordinates: Array) -> list[Tap]:
    return [Tap(xp.rint(coordinates), xp.ones_like(coordinates))]


TAPS = {
    "nearest": _nearest_taps,
    "linear": linear_taps,
    "bilinear": linear_taps,
    "cubic": cubic_taps,
    "bicubic": cubic_taps,
}


@op("GridSample")
@op("GridSample", domain="com.microsoft")
def grid_sample(
    xp: Namespace,
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Array:
    if grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), x.ndim - 2):
        raise ValueError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    find_taps = choose("mode", mode, TAPS)
    margin = 0 if align_corners else 0.5
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        span = size - 1 + 2 * margin
        coordinates = (widen(grid[..., -1 - axis]) + 1) * (span / 2) - margin
        confine = _padding(xp, padding_mode, size, margin)
        if find_taps is cubic_taps:
            neighbours = [Tap(confine(at), weight) for at, weight in cubic_taps(xp, coordinates)]
        else:
            neighbours = find_taps(xp, confine(coordinates))
        taps.append(neighbours)
    image = xp.arange(len(x)).reshape(len(x), *[1] * (x.ndim - 2))
    return xp.moveaxis(Sampler(xp, x).sample(image, taps), -1, 1).astype(x.dtype)


@shape_of(grid_sample)
def grid_sample_shape(assume: Assumptions, x: Operand, grid: Operand, **_: Any) -> Shape:
    assume.equal(grid.ndim, x.ndim)
    assume.equal(grid.shape[-1], x.ndim - 2)
    return (assume.equal(x.shape[0], grid.shape[0]), x.shape[1], *grid.shape[1:-1])


def _padding(xp: Namespace, mode: str, size: int, margin: float) -> Callable[[Array], Array]:
    """Where coordinates outside an axis read from. Its edges lie `margin` past the end pixels."""
    span = size - 1 + 2 * margin

    def border(at: Array) -> Array:
        return xp.clip(at, 0, size - 1)

    def reflection(at: Array) -> Array:
        return border(span - xp.abs((at + margin) % (2 * span or 1) - span) - margin)

    def zeros(at: Array) -> Array:
        return xp.clip(at, -1, size)

    return choose(
        "padding_mode", mode, {"zeros": zeros, "border": border, "reflection": reflection}
    )


@op("DeformConv")
def deform_conv(
    xp: Namespace,
    x: Array,
    w: Array,
    offset: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Array:
    layout: Any = {"dilations": dilations, "pads": pads, "strides": strides}
    window = conv_window(CHECK, x, w, group=group, kernel_shape=kernel_shape, **layout)
    rank, kernel, places = x.ndim - 2, window.kernel, offset.shape[2:]
    batch, channels = x.shape[:2]
    cells, place_count = math.prod(kernel), math.prod(places)
    require_multiple(CHECK, channels, offset_group, "the number of channels")
    require_shape(
        CHECK, offset.shape, (batch, offset_group * cells * rank, *window.output), "offset"
    )

    # Each offset group becomes an image of its own, sampled at [kernel cell, output place].
    images = batch * offset_group
    shifts = widen(offset).reshape(images, cells, rank, place_count)
    cell = xp.indices(kernel, dtype=shifts.dtype).reshape(rank, cells, 1)
    place = xp.indices(places, dtype=shifts.dtype).reshape(rank, 1, place_count)
    regular = (
        cell[axis] * window.dilations[axis] + place[axis] * window.strides[axis] - before
        for axis, before in enumerate(window.pads_before)
    )
    taps = [linear_taps(xp, at + shifts[:, :, axis]) for axis, at in enumerate(regular)]
    sampler = Sampler(xp, widen(x).reshape(images, channels // offset_group, *x.shape[2:]))
    patches = sampler.sample(xp.arange(images)[:, None, None], taps)
    if mask is not None:
        patches *= widen(mask).reshape(images, cells, place_count, 1)

    depth = w.shape[1] * cells
    columns = xp.moveaxis(patches, -1, 1).reshape(batch, group, depth, place_count)
    y = xp.matmul(widen(w).reshape(group, len(w) // group, depth), columns)
    y = y.reshape(batch, len(w), *places)
    if bias is not None:
        y += widen(bias).reshape(len(w), *[1] * rank)
    return y.astype(x.dtype, copy=False)
