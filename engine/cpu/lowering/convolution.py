"""Convolutions, on channels-last images."""

import itertools
import math
import operator
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from engine.cpu.kernels.epilogue import Epilogue
from engine.cpu.kernels.matmul import MatMul
from engine.cpu.kernels.reductions import Reduce
from engine.cpu.kernels.winograd import Transform, Winograd, transform_weights
from engine.cpu.lowering.context import Context, Room, gives_float32, innermost, lowers
from engine.cpu.lowering.integer_panels import is_centered, packed_integers
from engine.cpu.lowering.movement import padded
from engine.cpu.lowering.products import packed
from engine.cpu.lowering.separable import depthwise_taps, separable
from engine.cpu.lowering.windows import CHANNELS, image_room, surrounded, windows
from engine.dims import ceil_divide, product, typical
from engine.graph.ir import Node
from engine.ops.claims import is_static
from engine.ops.convolution import conv_transpose_window, conv_window
from engine.ops.namespace import HostArray
from engine.ops.shapes import Assumptions, static
from engine.ops.windows import TransposedWindow, Window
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
_MOST_PHASES = 64


def _has_constant_weights(node: Node) -> bool:
    return (
        gives_float32(node) and node.inputs[1] is not None and node.inputs[1].constant is not None
    )


def _window(node: Node) -> Window:
    return conv_window(Assumptions(), *node.operands(), **node.attributes)


def _conv_room(node: Node) -> Room | None:
    window = _window(node)
    pads_itself = _winograd_transforms(node, window)
    return None if pads_itself else image_room(node, window.pads_before, window.pads_after)


@lowers("Conv", when=_has_constant_weights, room=_conv_room)
def conv(c: Context, node: Node) -> None:
    key, groups = node.inputs[1], node.attributes["group"]
    weights, window, epilogue = node.operands()[1].contents, _window(node), _with_bias(c, node)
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
        _correlate(c, epilogue, windows(image, window), key, weights, groups)


def _correlate_by_tap(
    c: Context, epilogue: Epilogue, image: View, window: Window, key: Hashable, weights: HostArray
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
    _correlate(c, Epilogue.into(parts), windows(image, columns), (key, "by tap"), by_tap, groups=1)
    diagonal = parts.strides[-1] * window.dilations[-1] + filters
    first_taps = parts.slice(CHANNELS, 0, filters).slice(-1, 0, window.output[-1])
    c.launch(Reduce.of(epilogue, "sum", [first_taps.insert_axes(parts.ndim, (taps,), (diagonal,))]))


def _sums_channel_pairs(node: Node) -> bool:
    weights = node.operands()[1].contents
    if weights is None or not is_centered(node):
        return False
    return bool(node.attributes["group"] == 1 or weights.shape[CHANNELS] % 2 == 0)


@lowers("ConvInteger", when=_sums_channel_pairs)
def conv_integer(c: Context, node: Node) -> None:
    x, weights = c.view(node.inputs[0]), node.operands()[1].contents
    window = conv_window(Assumptions(), *node.operands()[:2], **node.attributes)
    if weights.shape[CHANNELS] % 2:  # a channel of zeros completes the last pair
        widths = [(0, 0), (0, 1), *zip(window.pads_before, window.pads_after, strict=True)]
        image = padded(c, x, widths, 0, innermost(CHANNELS, x.ndim))
        weights = np.insert(weights, weights.shape[CHANNELS], 0, CHANNELS)
    else:
        image = surrounded(c, x, window.pads_before, window.pads_after, 0)
    epilogue, groups = c.epilogue(innermost(CHANNELS, x.ndim)), node.attributes["group"]
    _correlate(c, epilogue, windows(image, window), node.inputs[1], weights, groups)


def _transposed_window(node: Node) -> TransposedWindow:
    return conv_transpose_window(Assumptions(), *node.operands(), **node.attributes)


def _splits_into_phases(node: Node) -> bool:
    window = _transposed_window(node)
    return (
        _has_constant_weights(node)
        and is_static((*window.pads_before, *window.pads_after))
        and set(window.dilations) == {1}
        and all(map(operator.ge, window.kernel, window.strides))
        and math.prod(window.strides) <= _MOST_PHASES
    )


@lowers("ConvTranspose", when=_splits_into_phases)
def conv_transpose(c: Context, node: Node) -> None:
    """The outputs at each remainder of the stride are a plain convolution with some of the taps."""
    window, groups = _transposed_window(node), node.attributes["group"]
    weights = node.operands()[1].contents
    by_group = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    weights = by_group.reshape(-1, *by_group.shape[2:])
    before, after = (
        tuple(
            max((k - 1 - static(pad)) // s, 0)
            for k, s, pad in zip(window.kernel, window.strides, pads, strict=True)
        )
        for pads in (window.pads_before, window.pads_after)
    )
    image, whole = surrounded(c, c.view(node.inputs[0]), before, after, 0), _with_bias(c, node)
    for phase in itertools.product(*map(range, window.strides)):
        x, taps, epilogue = image, weights, whole
        for i, (first, stride) in enumerate(zip(phase, window.strides, strict=True)):
            axis, count = 2 + i, ceil_divide(window.output[i] - first, stride)
            newest, first_tap = divmod(first + static(window.pads_before[i]), stride)
            used = range(first_tap, window.kernel[i], stride)
            taps = taps.take(used[::-1], axis)
            x = x.slice(axis, before[i] + newest - len(used) + 1, count)
            views = (view.slice(axis, first, count, stride) for view in epilogue.views)
            epilogue = replace(epilogue, views=tuple(views))
        if 0 not in epilogue.out.shape:
            patches = x.insert_axes(x.ndim, taps.shape[2:], image.strides[2:])
            _correlate(c, epilogue, patches, (node.inputs[1], node, phase), taps, groups)


def _with_bias(c: Context, node: Node) -> Epilogue:
    rank = node.output.operand.ndim
    epilogue = c.epilogue(innermost(CHANNELS, rank))
    if node.inputs[2] is None:
        return epilogue
    return epilogue.preceded_by(
        operator.add, c.view(node.inputs[2]).insert_axes(1, (1,) * (rank - 2))
    )


def _correlate(
    c: Context, epilogue: Epilogue, patches: View, key: Hashable, weights: HostArray, groups: int
) -> None:
    filters, channels, *kernel = weights.shape
    if filters == groups and channels == 1:
        taps = depthwise_taps(c, key, weights).move_axis(-1, 0)
        taps = taps.insert_axes(1, patches.shape[2 : 2 + len(kernel)])
        c.launch(Reduce.of(epilogue, "sum", [patches, taps.broadcast(patches.shape)]))
        return

    def by_group(view: View) -> View:
        """From `[batch, channels, ...]` to `[group, batch, ..., channels of the group]`."""
        split = view.split_axis(CHANNELS, (groups, view.shape[CHANNELS] // groups))
        return split.move_axis(2, -1).move_axis(1, 0)

    def matrices() -> HostArray:
        return np.moveaxis(weights, 1, -1).reshape(groups, filters // groups, -1).swapaxes(1, 2)

    shape = groups, channels * math.prod(kernel), filters // groups
    pack = packed if weights.dtype.kind == "f" else packed_integers
    c.launch(MatMul.of(epilogue.map(by_group), by_group(patches), pack(c, key, shape, matrices)))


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
    c: Context,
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
