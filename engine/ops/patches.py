"""Moving between images, [batch, channels, *spatial], and their windows."""

from typing import Any

import numpy as np

from engine.meter import checked
from engine.ops.joining import pad_with
from engine.ops.namespace import Array, Namespace
from engine.ops.shapes import static
from engine.ops.windows import Geometry, Window


def surround(xp: Namespace, image: Array, window: Window, fill: Any) -> Array:
    """`image` with as wide a border of `fill` as the windows reach."""
    after = (pad + extra for pad, extra in zip(window.pads_after, window.overhang, strict=True))
    return pad_with(xp, image, [(0, 0), (0, 0), *zip(window.pads_before, after, strict=True)], fill)


def unfold(xp: Namespace, image: Array, window: Window, fill: Any) -> Array:
    """A view of every window, [batch, channels, *kernel, *output]."""
    rank = len(window.kernel)
    spatial, taps = range(2, 2 + rank), range(2 + rank, 2 + 2 * rank)
    padded = surround(xp, image, window, fill)
    every = xp.sliding_windows(padded, window.extents, spatial)
    starts = (spaced(0, n, step) for n, step in zip(window.output, window.strides, strict=True))
    chosen = every[:, :, *starts, *(slice(None, None, gap) for gap in window.dilations)]
    return chosen.transpose(0, 1, *taps, *spatial)


def fold(xp: Namespace, patches: Array, geometry: Geometry, sizes: Any) -> Array:
    """Add up [batch, channels, *kernel, *windows] into an image with spatial `sizes`."""
    counts = patches.shape[2 + len(sizes) :]
    before = [static(pad) for pad in geometry.pads_before]
    canvas_sizes = [
        max((counts[i] - 1) * geometry.strides[i] + geometry.extents[i], before[i] + size)
        for i, size in enumerate(sizes)
    ]
    canvas = xp.zeros((*patches.shape[:2], *canvas_sizes), patches.dtype)
    for tap in checked(np.ndindex(*geometry.kernel) if patches.size else ()):
        cells = (
            spaced(k * geometry.dilations[i], counts[i], geometry.strides[i])
            for i, k in enumerate(tap)
        )
        canvas[:, :, *cells] += patches[:, :, *tap]
    return canvas[:, :, *(spaced(pad, size, 1) for pad, size in zip(before, sizes, strict=True))]


def spaced(first: int, count: Any, step: int) -> slice:
    return slice(first, first + count * step, step)
