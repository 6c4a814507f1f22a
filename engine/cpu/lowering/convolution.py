"""Convolutions and pools, on channels-last images. A view of the windows stands in for im2col."""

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
from engine.cpu.lowering.context import Context, gives_float32, innermost, lowers
from engine.cpu.lowering.integer_panels import is_centered, packed_integers
from engine.cpu.lowering.movement import padded
from engine.cpu.lowering.products import packed
from engine.dims import Shape, ceil_divide, product, typical
from engine.graph.ir import Node, Value
from engine.ops.claims import is_static
from engine.ops.convolution import conv_transpose_window, conv_window
from engine.ops.namespace import HostArray
from engine.ops.pooling import pool_window
from engine.ops.shapes import Assumptions, static
from engine.ops.windows import Geometry, TransposedWindow, Window
from engine.runtime.view import View

_CHANNELS = 1
_FEWEST_WINOGRAD_CHANNELS = 16
_MOST_PHASES = 64


def _has_constant_weights(node: Node) -> bool:
    return (
        gives_float32(node) and node.inputs[1] is not None and node.inputs[1].constant is not None
    )


@lowers("Conv", when=_has_constant_weights)
def conv(c: Context, node: Node) -> None:
    x, key, groups = c.view(node.inputs[0]), node.inputs[1], node.attributes["group"]
    weights = node.operands()[1].contents
    window = conv_window(Assumptions(), *node.operands(), **node.attributes)
    epilogue = _with_bias(c, node)
    if groups == 1 and (transforms := _winograd_transforms(window, weights)):
        _winograd(c, epilogue, c.dense_along(x, _CHANNELS), window, key, weights, transforms)
    else:
        image = _surrounded(c, x, window.pads_before, window.pads_after, 0)
        _correlate(c, epilogue, _windows(image, window), key, weights, groups)


def _sums_channel_pairs(node: Node) -> bool:
    weights = node.operands()[1].contents
    if weights is None or not is_centered(node):
        return False
    return bool(node.attributes["group"] == 1 or weights.shape[_CHANNELS] % 2 == 0)


@lowers("ConvInteger", when=_sums_channel_pairs)
def conv_integer(c: Context, node: Node) -> None:
    x, weights = c.view(node.inputs[0]), node.operands()[1].contents
    window = conv_window(Assumptions(), *node.operands()[:2], **node.attributes)
    if weights.shape[_CHANNELS] % 2:  # a channel of zeros completes the last pair
        widths = [(0, 0), (0, 1), *zip(window.pads_before, window.pads_after, strict=True)]
        image = padded(c, x, widths, 0, innermost(_CHANNELS, x.ndim))
        weights = np.insert(weights, weights.shape[_CHANNELS], 0, _CHANNELS)
    else:
        image = _surrounded(c, x, window.pads_before, window.pads_after, 0)
    epilogue, groups = c.epilogue(innermost(_CHANNELS, x.ndim)), node.attributes["group"]
    _correlate(c, epilogue, _windows(image, window), node.inputs[1], weights, groups)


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
    window, groups, weights = (
        _transposed_window(node),
        node.attributes["group"],
        node.operands()[1].contents,
    )
    by_group = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    weights = by_group.reshape(-1, *by_group.shape[2:])
    before, after = (
        tuple(
            max((k - 1 - static(pad)) // s, 0)
            for k, s, pad in zip(window.kernel, window.strides, pads, strict=True)
        )
        for pads in (window.pads_before, window.pads_after)
    )
    image, whole = _surrounded(c, c.view(node.inputs[0]), before, after, 0), _with_bias(c, node)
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


@lowers("MaxPool", "AveragePool", when=gives_float32)
def pool(c: Context, node: Node) -> None:
    x = c.view(node.inputs[0])
    window = pool_window(Assumptions(), node.operands()[0], **node.attributes)
    epilogue = c.epilogue(innermost(_CHANNELS, x.ndim))
    after = tuple(map(operator.add, window.pads_after, window.overhang))
    border = -math.inf if node.name == "MaxPool" else 0
    patches = _windows(_surrounded(c, x, window.pads_before, after, border), window)
    if node.name == "MaxPool":
        c.launch(Reduce.of(epilogue, "max", [patches]))
    else:
        counts = _cell_counts(c, x.shape[2:], window, node.attributes["count_include_pad"])
        c.launch(Reduce.of(epilogue.preceded_by(operator.truediv, counts), "sum", [patches]))


def _cell_counts(c: Context, sizes: Shape, window: Window, includes_pads: int) -> View:
    """What each window's sum is divided by. Padding counts if asked, but the overhang never does."""
    before, after = window.pads_before, tuple(map(operator.add, window.pads_after, window.overhang))
    if includes_pads:
        sizes = tuple(map(sum, zip(sizes, window.pads_before, window.pads_after, strict=True)))
        before, after = (0,) * len(sizes), window.overhang
    if all(width == 0 for width in (*before, *after)):
        return c.view(Value.of(np.array(math.prod(window.kernel), np.float32)))
    ones = c.view(Value.of(np.ones((), np.float32))).broadcast((1, 1, *sizes))
    counts = c.allocate((1, 1, *window.output))
    c.launch(
        Reduce.of(
            Epilogue.into(counts), "sum", [_windows(_surrounded(c, ones, before, after, 0), window)]
        )
    )
    return counts


def _with_bias(c: Context, node: Node) -> Epilogue:
    rank = node.output.operand.ndim
    epilogue = c.epilogue(innermost(_CHANNELS, rank))
    if node.inputs[2] is None:
        return epilogue
    return epilogue.preceded_by(
        operator.add, c.view(node.inputs[2]).insert_axes(1, (1,) * (rank - 2))
    )


def _surrounded(c: Context, x: View, before: Shape, after: Shape, border: float) -> View:
    """The image, channels last, with padding on its spatial axes."""
    if all(width == 0 for width in (*before, *after)):
        return c.dense_along(x, _CHANNELS)
    widths = [(0, 0), (0, 0), *zip(before, after, strict=True)]
    return padded(c, x, widths, border, innermost(_CHANNELS, x.ndim))


def _windows(image: View, window: Geometry) -> View:
    """`[batch, channels, *output, *kernel]`."""
    tap_strides = tuple(map(operator.mul, image.strides[2:], window.dilations))
    for axis, (count, stride) in enumerate(
        zip(window.output, window.strides, strict=True), start=2
    ):
        image = image.slice(axis, 0, count, stride)
    return image.insert_axes(image.ndim, window.kernel, tap_strides)


def _correlate(
    c: Context, epilogue: Epilogue, patches: View, key: Hashable, weights: HostArray, groups: int
) -> None:
    filters, channels, *kernel = weights.shape
    if filters == groups and channels == 1:
        by_tap = np.moveaxis(weights[:, 0], 0, -1)
        taps = c.prepared(key, by_tap.shape, lambda out: np.copyto(out, by_tap.ravel()))
        taps = taps.move_axis(-1, 0).insert_axes(1, patches.shape[2 : 2 + len(kernel)])
        c.launch(Reduce.of(epilogue, "sum", [patches, taps.broadcast(patches.shape)]))
        return

    def by_group(view: View) -> View:
        """From `[batch, channels, ...]` to `[group, batch, ..., channels of the group]`."""
        split = view.split_axis(_CHANNELS, (groups, view.shape[_CHANNELS] // groups))
        return split.move_axis(2, -1).move_axis(1, 0)

    shape = groups, channels * math.prod(kernel), filters // groups
    matrices = lambda: np.moveaxis(weights, 1, -1).reshape(groups, shape[2], -1).swapaxes(1, 2)  # noqa: E731
    pack = packed if weights.dtype.kind == "f" else packed_integers
    c.launch(MatMul.of(epilogue.map(by_group), by_group(patches), pack(c, key, shape, matrices)))


def _winograd_transforms(window: Window, weights: HostArray) -> tuple[Transform, Transform] | None:
    if window.kernel != (3, 3) or {*window.strides, *window.dilations} != {1}:
        return None
    if min(weights.shape[:2]) < _FEWEST_WINOGRAD_CHANNELS or not np.isfinite(weights).all():
        return None
    # Larger tiles quadruple the weights, which a small image cannot repay.
    is_small = is_static(window.output) and typical(product(window.output)) < 100
    return (Transform(2 if is_small else 4, 3),) * 2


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
    panels = packed(c, key, shape, lambda: transform_weights(weights, *transforms))
    epilogue = epilogue.map(lambda view: view.move_axis(_CHANNELS, -1))
    c.launch(
        Winograd.of(epilogue, x.move_axis(_CHANNELS, -1), window.pads_before, panels, transforms)
    )
