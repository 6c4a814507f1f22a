"""Conv, as one product for all the images and groups."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from engine.cuda.codegen.function import INT32
from engine.cuda.kernel import Counting
from engine.cuda.kernels.patches import Bound
from engine.cuda.lowering.context import CudaContext, lowers
from engine.graph.ir import Node
from engine.lowering.context import Room
from engine.lowering.convolution import (
    by_group,
    correlate,
    filters_by_group,
    has_constant_weights,
    is_depthwise,
    window_of,
    with_bias,
)
from engine.lowering.windows import image_room, surrounded, windows
from engine.ops.windows import Window
from engine.runtime.view import View


def _is_depthwise(node: Node) -> bool:
    return is_depthwise(node.operands()[1].contents, node.attributes["group"])


def _conv_room(node: Node) -> Room | None:
    window = window_of(node)
    return image_room(node, window.pads_before, window.pads_after) if _is_depthwise(node) else None


@lowers("Conv", when=has_constant_weights, room=_conv_room)
def conv(c: CudaContext, node: Node) -> None:
    x, key, groups = c.view(node.inputs[0]), node.inputs[1], node.attributes["group"]
    weights, window, epilogue = node.operands()[1].contents, window_of(node), with_bias(c, node)
    if _is_depthwise(node):
        image = surrounded(c, x, window.pads_before, window.pads_after, 0)
        correlate(c, epilogue, windows(image, window), key, weights, groups)
        return
    grouped = partial(by_group, groups=groups)
    bounds = [Bound(grouped(view), length) for view, length in _bounds(x, window)]
    patches, filters = grouped(_overhanging(x, window)), filters_by_group(weights, groups)
    c.multiply_patches(epilogue.map(grouped), patches, key, filters, bounds)


def _overhanging(x: View, window: Window) -> View:
    """The windows of an image that is not really padded, so those at its edges reach outside."""
    for axis, before in enumerate(window.pads_before, start=2):
        x = replace(x, offset=x.offset - before * x.strides[axis])
    return windows(x, window)


def _bounds(x: View, window: Window) -> Iterator[Bound]:
    for axis, pads in enumerate(zip(window.pads_before, window.pads_after, strict=True), start=2):
        if pads != (0, 0):
            # With its padding, since a view forgets the stride of an axis that has one cell.
            length = x.shape[axis] + sum(pads)
            shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
            counting = tuple(int(other == axis) for other in range(x.ndim))
            coordinates = View(Counting(INT32, length), shape, counting)
            yield Bound(_overhanging(coordinates, window), x.shape[axis])
