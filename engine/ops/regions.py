"""What detectors do with boxes: pool the features under them, and drop those that overlap."""

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from engine.ops.choices import check_choice, check_range, choose
from engine.ops.interpolation import Sampler, Tap, linear_taps
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import widen
from engine.ops.table import op

VALUES_PER_PASS = 1 << 20
"""Regions are pooled a few at a time, so that the temporaries stay small."""

LARGEST_REGION = 4
"""In image sides. The work for a region grows with its area, even outside the image."""

SMALL_SIDE = 64
"""A smaller image counts as this large, since no region of that size is much work."""

_BOXES_AT_ONCE = 128  # which are compared with each other in one go


@op("RoiAlign", host=["rois", "batch_indices"])
def roi_align(
    xp: Namespace,
    x: Array,
    rois: HostArray,
    batch_indices: HostArray,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    check_choice("mode", mode, ("avg", "max"))
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    _check_regions(x, rois, batch_indices)
    corners = widen(rois)[:, [1, 0, 3, 2]] * spatial_scale - shift
    starts, extents = corners[:, :2], corners[:, 2:] - corners[:, :2]
    bins = (output_height, output_width)
    bin_sizes = (extents if shift else np.maximum(extents, 1)) / np.array(bins, extents.dtype)
    if sampling_ratio > 0:
        grids = np.full(bin_sizes.shape, sampling_ratio)
    elif (extents > LARGEST_REGION * max(*x.shape[2:], SMALL_SIDE)).any():
        raise ValueError(f"a region is over {LARGEST_REGION} times as large as the image")
    else:
        grids = np.ceil(bin_sizes).clip(0).astype(np.int64)

    sampler = Sampler(xp, widen(x))
    y = xp.zeros((len(rois), *bins, x.shape[1]), x.dtype)
    for rows, columns in np.unique(grids[grids.all(axis=1)], axis=0).tolist():
        alike = np.flatnonzero((grids == (rows, columns)).all(axis=1))
        step = max(1, VALUES_PER_PASS // max(1, y[0].size * rows * columns))
        for chosen in np.split(alike, range(step, len(alike), step)):
            # Samples are laid out as [region, row in bin, column in bin, bin row, bin column].
            down = _sample_points(starts[chosen, 0], bin_sizes[chosen, 0], rows, bins[0])
            across = _sample_points(starts[chosen, 1], bin_sizes[chosen, 1], columns, bins[1])
            taps = [
                _edge_taps(xp, xp.asarray(down[:, :, None, :, None]), x.shape[2]),
                _edge_taps(xp, xp.asarray(across[:, None, :, None, :]), x.shape[3]),
            ]
            terms = sampler.terms(xp.asarray(batch_indices[chosen]).reshape(-1, 1, 1, 1, 1), taps)
            if mode == "avg":
                y[chosen] = reduce(xp.add, terms).mean(axis=(1, 2))
            else:  # ONNX takes the largest weighted neighbour, not the largest interpolated value.
                y[chosen] = reduce(xp.maximum, terms).max(axis=(1, 2))
    return xp.moveaxis(y, -1, 1)


def _sample_points(start: HostArray, bin_size: HostArray, samples: int, bins: int) -> HostArray:
    steps = (np.arange(samples)[:, None] + 0.5) / samples + np.arange(bins)
    return np.asarray(start[:, None, None] + bin_size[:, None, None] * steps, start.dtype)


def _edge_taps(xp: Namespace, coordinates: Array, size: int) -> list[Tap]:
    """Samples within one pixel of the image read its edge, and those farther out read zero."""
    near = (coordinates >= -1) & (coordinates <= size)
    taps = linear_taps(xp, xp.clip(coordinates, 0, size - 1))
    return [Tap(position, weight * near) for position, weight in taps]


@op("MaxRoiPool", host=["rois"])
def max_roi_pool(
    xp: Namespace,
    x: Array,
    rois: HostArray,
    *,
    pooled_shape: Sequence[int],
    spatial_scale: float = 1.0,
) -> Array:
    images, boxes = widen(rois[:, 0]).astype(np.int64), widen(rois[:, 1:])
    _check_regions(x, boxes, images)
    left, top, right, bottom = np.trunc(boxes * spatial_scale + np.copysign(0.5, boxes)).T
    row_start, row_stop = _bin_edges(top, bottom, pooled_shape[0], x.shape[2])
    column_start, column_stop = _bin_edges(left, right, pooled_shape[1], x.shape[3])
    heights, widths = row_stop - row_start, column_stop - column_start

    pixels = xp.moveaxis(x, 1, -1)
    y = xp.full((len(rois), *pooled_shape, x.shape[1]), -np.inf, x.dtype)
    for i, j in itertools.product(range(heights.max(initial=0)), range(widths.max(initial=0))):
        region, row, column = np.nonzero((i < heights)[:, :, None] & (j < widths)[:, None, :])
        cells = pixels[images[region], row_start[region, row] + i, column_start[region, column] + j]
        y[region, row, column] = xp.maximum(y[region, row, column], cells)
    is_empty = xp.asarray((heights <= 0)[:, None, :, None] | (widths <= 0)[:, None, None, :])
    return xp.where(is_empty, xp.zeros((), y.dtype), xp.moveaxis(y, -1, 1))


def _bin_edges(first: HostArray, last: HostArray, bins: int, size: int) -> list[HostArray]:
    edges = (np.maximum(last - first + 1, 1) / bins)[:, None] * np.arange(
        bins + 1, dtype=last.dtype
    )
    bounds = np.floor(edges[:, :-1]), np.ceil(edges[:, 1:])
    return [(bound + first[:, None]).clip(0, size).astype(np.int64) for bound in bounds]


def _check_regions(x: Array, boxes: HostArray, images: HostArray) -> None:
    if x.ndim != 4 or images.ndim != 1 or boxes.shape != (len(images), 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit an input of shape {x.shape}")
    if not np.isfinite(boxes).all():
        raise ValueError("a region has a corner that is not finite")
    check_range("batch index", images, len(x))


@op("NonMaxSuppression", on_host=True)
def non_max_suppression(
    xp: Namespace,
    boxes: HostArray,
    scores: HostArray,
    limit: HostArray | None = None,
    iou_threshold: HostArray | None = None,
    score_threshold: HostArray | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    most = 0 if limit is None else limit.item()
    overlap = 0.0 if iou_threshold is None else iou_threshold.item()
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold {overlap} is outside [0, 1]")
    a, b = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        a, b = a - b / 2, a + b / 2
    corners = np.concatenate([np.minimum(a, b), np.maximum(a, b)], axis=-1)

    eligible = ~np.isnan(scores) if score_threshold is None else scores > score_threshold.item()
    selected = [np.empty((0, 3), np.int64)]
    for image, label in np.argwhere(eligible.any(axis=2)):
        ranked = best_first(scores[image, label], eligible[image, label])
        kept = suppress(corners[image], ranked, overlap, most)
        selected.append(np.full((len(kept), 3), (image, label, 0), np.int64))
        selected[-1][:, 2] = kept
    return xp.asarray(np.concatenate(selected))


def best_first(scores: HostArray, eligible: HostArray) -> HostArray:
    candidates = np.flatnonzero(eligible)
    return candidates[np.argsort(-scores[candidates], kind="stable")]


def suppress(corners: HostArray, ranked: HostArray, overlap: float, most: int) -> HostArray:
    """Up to `most` of the `ranked` boxes, less those that a better kept one overlaps too much."""
    kept = ranked[:0]
    for start in range(0, len(ranked), _BOXES_AT_ONCE):
        if len(kept) >= most:
            break
        block = ranked[start : start + _BOXES_AT_ONCE]
        if len(kept):
            block = block[~_overlapping(corners[kept], corners[block], overlap).any(axis=0)]
        survivors = _greedy(_overlapping(corners[block], corners[block], overlap))
        kept = np.concatenate([kept, block[survivors[: most - len(kept)]]])
    return kept


def _overlapping(some: HostArray, others: HostArray, overlap: float) -> HostArray:
    """For each pair of boxes, whether their intersection over union is above `overlap`."""
    a, b = some.T[:, :, None], np.ascontiguousarray(others.T)[:, None, :]
    sides = np.minimum(a[2:], b[2:])
    sides -= np.maximum(a[:2], b[:2])
    shared = np.multiply(*np.maximum(sides, np.zeros_like(b[:2]), out=sides))
    union = np.add(*((x[2:] - x[:2]).clip(0).prod(axis=0) for x in (a, b)))
    union -= shared
    return np.asarray(np.divide(shared, union, out=shared) > overlap)


def _greedy(overlapping: HostArray) -> list[int]:
    """The boxes that no earlier survivor overlaps. Python's integers serve as sets of bits."""
    rows = np.packbits(overlapping, axis=1, bitorder="little")
    packed, width = rows.tobytes(), rows.shape[1]
    survivors, dead = [], 0
    for box in range(len(rows)):
        if not dead >> box & 1:
            survivors.append(box)
            dead |= int.from_bytes(packed[box * width : (box + 1) * width], "little")
    return survivors
