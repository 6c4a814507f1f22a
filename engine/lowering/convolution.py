"""Convolutions as products of patches and filters, on channels-last images."""

import itertools
import math
import operator
from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from engine.dims import ceil_divide
from engine.graph.ir import Node
from engine.lowering.context import Context, gives_floats, innermost, lowers
from engine.lowering.windows import CHANNELS, surrounded
from engine.ops.claims import is_static
from engine.ops.convolution import conv_transpose_window, conv_window
from engine.ops.namespace import HostArray
from engine.ops.shapes import Assumptions, static
from engine.ops.windows import TransposedWindow, Window
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View

_MOST_PHASES = 64


def has_constant_weights(node: Node) -> bool:
    return gives_floats(node) and node.inputs[1] is not None and node.inputs[1].constant is not None


def window_of(node: Node) -> Window:
    return conv_window(Assumptions(), *node.operands(), **node.attributes)


def _transposed_window(node: Node) -> TransposedWindow:
    return conv_transpose_window(Assumptions(), *node.operands(), **node.attributes)


def _splits_into_phases(node: Node) -> bool:
    window = _transposed_window(node)
    return (
        has_constant_weights(node)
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
    image, whole = surrounded(c, c.view(node.inputs[0]), before, after, 0), with_bias(c, node)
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
            correlate(c, epilogue, patches, (node.inputs[1], node, phase), taps, groups)


def with_bias(c: Context, node: Node) -> Epilogue:
    rank = node.output.operand.ndim
    epilogue = c.epilogue(innermost(CHANNELS, rank))
    if node.inputs[2] is None:
        return epilogue
    return epilogue.preceded_by(
        operator.add, c.view(node.inputs[2]).insert_axes(1, (1,) * (rank - 2))
    )


def correlate(
    c: Context, epilogue: Epilogue, patches: View, key: Hashable, weights: HostArray, groups: int
) -> None:
    """Sum each of `patches`, which are as `windows` gives them, under every filter."""
    if is_depthwise(weights, groups):
        taps = depthwise_taps(c, key, weights).move_axis(-1, 0)
        taps = taps.insert_axes(1, patches.shape[2 : weights.ndim])
        c.reduce(epilogue, "sum", [patches, taps.broadcast(patches.shape)])
    else:
        grouped = partial(by_group, groups=groups)
        filters = filters_by_group(weights, groups)
        c.multiply_patches(epilogue.map(grouped), grouped(patches), key, filters)


def is_depthwise(weights: HostArray, groups: int) -> bool:
    return weights.shape[:2] == (groups, 1)


def by_group(view: View, groups: int) -> View:
    """From `[batch, channels, ...]` to `[group, batch, ..., channels of the group]`."""
    split = view.split_axis(CHANNELS, (groups, view.shape[CHANNELS] // groups))
    return split.move_axis(2, -1).move_axis(1, 0)


def filters_by_group(weights: HostArray, groups: int) -> HostArray:
    """`[group, filter, *kernel, channel]`."""
    return np.moveaxis(weights.reshape(groups, -1, *weights.shape[1:]), 2, -1)


def depthwise_taps(c: Context, key: Hashable, weights: HostArray) -> View:
    """`[*kernel, channel]`."""
    by_tap = np.moveaxis(weights[:, 0], 0, -1)
    return c.prepared((key, "taps"), by_tap.shape, lambda out: np.copyto(out, by_tap.ravel()))
