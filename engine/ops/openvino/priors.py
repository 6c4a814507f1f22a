"""The default boxes of SSD detectors: the same few, around each cell of a feature map."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.ops.choices import check_choice
from engine.ops.openvino import OPENVINO
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, relative to the centre of a cell."""

MAX_DENSITY = 64


@lowering("PriorBox", domain=OPENVINO)
def prior_box(
    g: Builder,
    features: Value,
    image: Value,
    *,
    min_size: Sequence[float] = (),
    max_size: Sequence[float] = (),
    aspect_ratio: Sequence[float] = (),
    fixed_size: Sequence[float] = (),
    fixed_ratio: Sequence[float] = (),
    density: Sequence[float] = (),
    flip: int = 0,
    clip: int = 0,
    step: float = 0.0,
    offset: float = 0.0,
    variance: Sequence[float] = (),
    scale_all_sizes: int = 1,
    min_max_aspect_ratios_order: int = 1,
) -> Any:
    ratios = _other_ratios(aspect_ratio, flip)
    dense = list(_dense_boxes(fixed_size, density, fixed_ratio or [1, *ratios]))
    plain = []
    for i, size in enumerate(min_size):
        larger = [_box(math.sqrt(size * most)) for most in max_size[i : i + 1]]
        if scale_all_sizes:
            oblong = [_box(size, ratio) for ratio in ratios]
        else:
            oblong = [_box(min_size[0], ratio) for ratio in ratios if i == len(min_size) - 1]
        plain += [
            _box(size),
            *(larger + oblong if min_max_aspect_ratios_order else oblong + larger),
        ]

    cells, pixels = _extent(g, features), _extent(g, image)
    stride, plain_boxes = g.constant([step, step], np.float32), _constant(g, plain)
    if step == 0:
        stride, offset = g.Div(pixels, cells), 0.5
    if not scale_all_sizes:  # MXNet gives sizes and steps as fractions of the image's height.
        height = g.Gather(pixels, [1, 1])
        plain_boxes = g.Mul(plain_boxes, g.Gather(pixels, 1))
        if step:
            stride = g.Div(height, g.Gather(cells, 1)) if step == -1 else g.Mul(height, step)
    boxes = _tile(g, plain_boxes, cells, pixels, stride, offset)
    if dense:
        inside = _tile(g, _constant(g, dense), cells, pixels, stride, offset)
        inside = g.Min(g.Max(inside, [0, 0, -np.inf, -np.inf]), [np.inf, np.inf, 1, 1])
        boxes = g.Concat(inside, boxes, axis=2)
    return _with_variances(g, boxes, variance, clip)


@lowering("PriorBoxClustered", domain=OPENVINO)
def prior_box_clustered(
    g: Builder,
    features: Value,
    image: Value,
    *,
    width: Sequence[float],
    height: Sequence[float],
    clip: int = 0,
    offset: float = 0.0,
    step: float = 0.0,
    step_h: float = 0.0,
    step_w: float = 0.0,
    variance: Sequence[float] = (),
) -> Any:
    shapes = [(-w / 2, -h / 2, w / 2, h / 2) for w, h in zip(width, height, strict=True)]
    cells, pixels = _extent(g, features), _extent(g, image)
    steps = [step_w or step, step_h or step]
    stride = g.constant(steps, np.float32) if any(steps) else g.Div(pixels, cells)
    boxes = _tile(g, _constant(g, shapes), cells, pixels, stride, offset)
    return _with_variances(g, boxes, variance, clip)


def _other_ratios(listed: Sequence[float], flip: int) -> list[float]:
    """The distinct aspect ratios but 1."""
    ratios = [1.0]
    for ratio in listed:
        if ratio <= 0:
            raise ValueError(f"aspect ratio {ratio} is not positive")
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios[1:]


def _box(size: float, ratio: float = 1, x: float = 0, y: float = 0) -> Box:
    half_width, half_height = size / 2 * math.sqrt(ratio), size / 2 / math.sqrt(ratio)
    return x - half_width, y - half_height, x + half_width, y + half_height


def _dense_boxes(
    sizes: Sequence[float], densities: Sequence[float], ratios: Sequence[float]
) -> Iterator[Box]:
    """A grid of `density` by `density` boxes of each size, at whole-pixel spacings."""
    if len(sizes) != len(densities) or not all(1 <= d <= MAX_DENSITY for d in densities):
        raise ValueError(f"each fixed_size needs a density from 1 to {MAX_DENSITY}")
    for size, density in zip(sizes, map(int, densities), strict=True):
        places = [(i + 0.5) * (size // density) - size // 2 for i in range(density)]
        for ratio, y, x in itertools.product(ratios, places, places):
            yield _box(size, ratio, x, y)


def _constant(g: Builder, boxes: Sequence[Box]) -> Any:
    return g.constant(np.array(boxes, np.float32).reshape(-1, 4))


def _extent(g: Builder, x: Value) -> Any:
    """The width and the height."""
    return g.Cast(g.Gather(g.Shape(x), [3, 2]), to=np.float32)


def _tile(
    g: Builder, boxes: Value, cells: Value, pixels: Value, stride: Value, offset: float
) -> Any:
    """The boxes around every cell, in fractions of the image, as [row, column, box, 4]."""

    def centres(axis: int) -> Any:
        numbers = g.Range(0, g.Gather(cells, axis), 1)
        return g.Unsqueeze(g.Mul(g.Add(numbers, offset), g.Gather(stride, axis)), [1, 2])

    across = g.Mul(centres(0), [1, 0, 1, 0])
    down = g.Unsqueeze(g.Mul(centres(1), [0, 1, 0, 1]), [1])
    return g.Div(g.Add(g.Add(down, across), boxes), g.Gather(pixels, [0, 1, 0, 1]))


def _with_variances(g: Builder, boxes: Value, variance: Sequence[float], clip: int) -> Any:
    check_choice("the number of variances", len(variance), (0, 1, 4))
    variances = g.Expand(g.constant(variance or [0.1], np.float32), g.Shape(boxes))
    both = g.Concat(g.Clip(boxes, 0, 1) if clip else boxes, variances, axis=0)
    return g.Reshape(both, [1, 2, -1])
