"""Building larger tensors from smaller ones: Concat, Tile and Pad."""

from collections.abc import Sequence
from typing import Any

from engine.dims import Dim, Shape, maximum, minimum
from engine.ops.axes import normalize_axes, normalize_axis
from engine.ops.choices import check_choice
from engine.ops.claims import (
    CHECK,
    require_at_least,
    require_equal,
    require_scalar,
    require_shape,
)
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.reshaping import as_shape
from engine.ops.shapes import Assumptions, Operand
from engine.ops.table import op, shape_of


@op("Concat")
def concat(xp: Namespace, *parts: Array, axis: int = 1) -> Array:
    concat_shape(CHECK, *parts, axis=axis)
    return xp.concatenate(parts, axis)


@shape_of(concat)
def concat_shape(assume: Assumptions, *parts: Operand, axis: int = 1) -> Shape:
    shape = parts[0].shape
    axis = normalize_axis(axis, len(shape))
    for number, part in enumerate(parts[1:], start=1):
        require_equal(assume, part.ndim, len(shape), f"the rank of input {number}")
        expected = (*shape[:axis], part.shape[axis], *shape[axis + 1 :])
        shape = require_shape(assume, part.shape, expected, f"input {number}")
    return (*shape[:axis], sum(part.shape[axis] for part in parts), *shape[axis + 1 :])


@op("Tile", since=6, host=["repeats"])
def tile(xp: Namespace, x: Array, repeats: HostArray) -> Array:
    counts = repeats.ravel().tolist()
    _tiled(CHECK, x.shape, counts)
    return xp.tile(x, counts)


@shape_of(tile)
def tile_shape(assume: Assumptions, x: Operand, repeats: Operand) -> Shape:
    return _tiled(assume, x.shape, repeats.dims())


def _tiled(assume: Assumptions, shape: Shape, repeats: Sequence[Dim]) -> Shape:
    require_equal(assume, len(repeats), len(shape), "the length of repeats")
    return tuple(dim * count for dim, count in zip(shape, as_shape(assume, repeats), strict=True))


@op("Pad", since=2, host=["pads", "value", "axes"])
def pad(
    xp: Namespace,
    data: Array,
    pads: HostArray,
    value: HostArray | None = None,
    axes: HostArray | None = None,
    *,
    mode: str = "constant",
) -> Array:
    listed = None if axes is None else axes.ravel().tolist()
    widths: list[Any] = pad_widths(data.ndim, pads.ravel().tolist(), listed)
    shape = _padded(CHECK, data.shape, widths, mode)
    crops = (slice(max(-before, 0), after if after < 0 else None) for before, after in widths)
    kept = data[(*crops, ...)]
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":
        return xp.pad(kept, widths, mode) if kept.size and kept.ndim else kept.reshape(shape)
    fill = "" if data.dtype == object else 0
    if value is not None and value.size:
        require_scalar(value, "the constant value")
        fill = value.item()
    return pad_with(xp, kept, widths, fill) if kept.size else xp.full(shape, fill, data.dtype)


def pad_with(xp: Namespace, x: Array, widths: Sequence[tuple[Any, Any]], fill: Any) -> Array:
    """`x` with a border of `fill`, as wide as `widths` says before and after each axis."""
    if not any(map(any, widths)):
        return x
    spans = list(zip(x.shape, widths, strict=True))
    padded = xp.full([before + dim + after for dim, (before, after) in spans], fill, x.dtype)
    padded[tuple(slice(before, before + dim) for dim, (before, _) in spans)] = x
    return padded


@shape_of(pad)
def pad_shape(
    assume: Assumptions,
    data: Operand,
    pads: Operand,
    value: Operand | None = None,
    axes: Operand | None = None,
    *,
    mode: str = "constant",
) -> Shape:
    """Also claims that cropping stays within the data, and that no border repeats it twice."""
    if value is not None:
        for dim in value.shape:
            assume.equal(dim, 1)
        require_scalar(Operand(value.dtype, (1,) * value.ndim), "the constant value")
    widths = pad_widths(data.ndim, pads.dims(), None if axes is None else axes.ints())
    shape = _padded(assume, data.shape, widths, mode)
    for dim, (before, after) in zip(data.shape, widths, strict=True):
        kept = _kept(dim, before, after)
        assume.at_least(kept, 0)
        if mode in ("reflect", "wrap") and (before, after) != (0, 0):
            assume.at_least(kept - (mode == "reflect"), maximum(before, after))
    return shape


def pad_widths(rank: int, pads: Sequence[Dim], axes: Sequence[int] | None) -> list[tuple[Dim, Dim]]:
    """What Pad adds before and after each axis. A negative width removes cells first."""
    axes = range(rank) if axes is None else normalize_axes(axes, rank)
    require_equal(CHECK, len(pads), 2 * len(axes), "the length of pads")
    widths = {axis: (pads[i], pads[i + len(axes)]) for i, axis in enumerate(axes)}
    return [widths.get(axis, (0, 0)) for axis in range(rank)]


def _padded(
    assume: Assumptions, shape: Shape, widths: Sequence[tuple[Dim, Dim]], mode: str
) -> Shape:
    check_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    for axis, (dim, (before, after)) in enumerate(zip(shape, widths, strict=True)):
        require_at_least(assume, dim + before + after, 0, f"the padded length of axis {axis}")
        if mode != "constant":
            needed = minimum(maximum(before, after), 1)
            what = f"the length of axis {axis} that is left to repeat"
            require_at_least(assume, _kept(dim, before, after), needed, what)
    return tuple(dim + before + after for dim, (before, after) in zip(shape, widths, strict=True))


def _kept(length: Dim, before: Dim, after: Dim) -> Dim:
    return length + minimum(before, 0) + minimum(after, 0)
