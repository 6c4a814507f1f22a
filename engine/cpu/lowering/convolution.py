"""The ways in which a CPU convolves: directly, by Winograd, or fused with a neighbour."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from engine.cpu.kernels.reductions import Reduce
from engine.cpu.kernels.winograd import Transform, Winograd, transform_weights
from engine.cpu.lowering.context import CpuContext, lowers
from engine.cpu.lowering.integer_panels import is_centered
from engine.cpu.lowering.panels import packed
from engine.cpu.lowering.separable import separable
from engine.dims import product, typical
from engine.graph.ir import Node
from engine.lowering.context import Room, innermost
from engine.lowering.convolution import correlate, has_constant_weights, window_of, with_bias
from engine.lowering.movement import padded
from engine.lowering.windows import CHANNELS, image_room, surrounded, windows
from engine.ops.convolution import conv_window
from engine.ops.namespace import HostArray
from engine.ops.shapes import Assumptions
from engine.ops.windows import Window
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View

_FEWEST_WINOGRAD_CHANNELS = 16
_TILE_OUTPUTS: dict[tuple[int, ...], tuple[int, int]] = {
    (3, 3): (4, 4),
    (5, 5): (2, 2),
    (1, 3): (1, 6),
    (1, 5): (1, 6),
    (1, 7): (1, 4),
}
"""By kernel shape. Larger tiles would lose more than a digit of accuracy."""
_FEW_FILTERS = 4


def _conv_room(node: Node) -> Room | None:
    window = window_of(node)
    pads_itself = _winograd_transforms(node, window)
    return None if pads_itself else image_room(node, window.pads_before, window.pads_after)


@lowers("Conv", when=has_constant_weights, room=_conv_room)
def conv(c: CpuContext, node: Node) -> None:
    key, groups = node.inputs[1], node.attributes["group"]
    weights, window, epilogue = node.operands()[1].contents, window_of(node), with_bias(c, node)
    if c.group.feeders:
        separable(c, node, window, epilogue)
        return
    x = c.view(node.inputs[0])
    if transforms := _winograd_transforms(node, window):
        known_channels = c.dense_along(x, CHANNELS).slice(CHANNELS, 0, weights.shape[1])
        _winograd(c, epilogue, known_channels, window, key, weights, transforms)
        return
    image = surrounded(c, x, window.pads_before, window.pads_after, 0)
    filters, channels, *_, last_taps = weights.shape
    if groups == 1 and filters <= _FEW_FILTERS < channels and last_taps > 1 == window.strides[-1]:
        _correlate_by_tap(c, epilogue, image, window, key, weights)
    else:
        correlate(c, epilogue, windows(image, window), key, weights, groups)


def _correlate_by_tap(
    c: CpuContext,
    epilogue: Epilogue,
    image: View,
    window: Window,
    key: Hashable,
    weights: HostArray,
) -> None:
    """Too few filters to fill a vector: each tap of the last axis is one, summed afterwards."""
    filters, *_, taps = weights.shape
    columns = replace(
        window, kernel=(*window.kernel[:-1], 1), output=(*window.output[:-1], image.shape[-1])
    )
    parts = c.allocate(
        (image.shape[0], taps * filters, *columns.output), order=innermost(CHANNELS, image.ndim)
    )
    by_tap = np.moveaxis(weights, -1, 0).reshape(taps * filters, *weights.shape[1:-1], 1)
    correlate(c, Epilogue.into(parts), windows(image, columns), (key, "by tap"), by_tap, groups=1)
    diagonal = parts.strides[-1] * window.dilations[-1] + filters
    first_taps = parts.slice(CHANNELS, 0, filters).slice(-1, 0, window.output[-1])
    c.launch(Reduce.of(epilogue, "sum", [first_taps.insert_axes(parts.ndim, (taps,), (diagonal,))]))


def _sums_channel_pairs(node: Node) -> bool:
    weights = node.operands()[1].contents
    if weights is None or not is_centered(node):
        return False
    return bool(node.attributes["group"] == 1 or weights.shape[CHANNELS] % 2 == 0)


@lowers("ConvInteger", when=_sums_channel_pairs)
def conv_integer(c: CpuContext, node: Node) -> None:
    x, weights = c.view(node.inputs[0]), node.operands()[1].contents
    window = conv_window(Assumptions(), *node.operands()[:2], **node.attributes)
    if weights.shape[CHANNELS] % 2:  # a channel of zeros completes the last pair
        widths = [(0, 0), (0, 1), *zip(window.pads_before, window.pads_after, strict=True)]
        image = padded(c, x, widths, 0, innermost(CHANNELS, x.ndim))
        weights = np.insert(weights, weights.shape[CHANNELS], 0, CHANNELS)
    else:
        image = surrounded(c, x, window.pads_before, window.pads_after, 0)
    epilogue, groups = c.epilogue(innermost(CHANNELS, x.ndim)), node.attributes["group"]
    correlate(c, epilogue, windows(image, window), node.inputs[1], weights, groups)


def _winograd_transforms(node: Node, window: Window) -> tuple[Transform, Transform] | None:
    """For the convolutions that gain from it. A sequence is an image of one row."""
    weights = node.operands()[1].contents
    if node.attributes["group"] != 1 or set(window.strides) != {1} or len(window.kernel) > 2:
        return None
    if min(weights.shape[:2]) < _FEWEST_WINOGRAD_CHANNELS or not np.isfinite(weights).all():
        return None
    # Dilation leaves tiles part empty, and larger tiles more weights, which few cells cannot repay.
    cells = typical(product(window.output)) // math.prod(window.dilations)
    outputs = _TILE_OUTPUTS.get((1, *window.kernel)[-2:])
    if outputs is None or cells < 16:
        return None
    if cells < 100:
        outputs = (2, 2) if window.kernel == (3, 3) else outputs
    down, across = map(Transform, outputs, (1, *window.kernel)[-2:], (1, *window.dilations)[-2:])
    return down, across


def _winograd(
    c: CpuContext,
    epilogue: Epilogue,
    x: View,
    window: Window,
    key: Hashable,
    weights: HostArray,
    transforms: tuple[Transform, Transform],
) -> None:
    filters, channels, *_ = weights.shape
    shape = transforms[0].points * transforms[1].points * channels, filters
    panels = packed(c, (key, transforms), shape, lambda: transform_weights(weights, *transforms))

    def as_image(view: View) -> View:
        return view.move_axis(CHANNELS, -1).insert_axes(1, (1,) * (4 - view.ndim))

    pads = (0, *window.pads_before)[-2:]
    c.launch(Winograd.of(epilogue.map(as_image), as_image(x), pads, panels, transforms))
