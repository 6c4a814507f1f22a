"""Pools, and the view of an image's windows that serves them and convolutions as im2col."""

import math
import operator

import numpy as np

from engine.dims import Shape
from engine.graph.ir import Node, Value
from engine.lowering.context import Context, Room, gives_floats, innermost, lowers
from engine.lowering.movement import padded, padding_room
from engine.ops.pooling import counted_region, pool_window
from engine.ops.shapes import Assumptions
from engine.ops.windows import Geometry, Window
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View

CHANNELS = 1


def image_room(node: Node, before: Shape, after: Shape) -> Room | None:
    return padding_room(node, [(0, 0), (0, 0), *zip(before, after, strict=True)])


def surrounded(c: Context, x: View, before: Shape, after: Shape, border: float) -> View:
    """The image, channels last, with padding on its spatial axes."""
    if all(width == 0 for width in (*before, *after)):
        return c.dense_along(x, CHANNELS)
    widths = [(0, 0), (0, 0), *zip(before, after, strict=True)]
    return padded(c, x, widths, border, innermost(CHANNELS, x.ndim))


def windows(image: View, window: Geometry) -> View:
    """`[batch, channels, *output, *kernel]`."""
    tap_strides = tuple(map(operator.mul, image.strides[2:], window.dilations))
    for i, (count, stride) in enumerate(zip(window.output, window.strides, strict=True)):
        image = image.slice(2 + i, 0, count, stride)
    return image.insert_axes(image.ndim, window.kernel, tap_strides)


def _window(node: Node) -> Window:
    return pool_window(Assumptions(), node.operands()[0], **node.attributes)


def _margins(window: Window) -> tuple[Shape, Shape]:
    return window.pads_before, tuple(map(operator.add, window.pads_after, window.overhang))


def _pool_room(node: Node) -> Room | None:
    return image_room(node, *_margins(_window(node)))


@lowers("MaxPool", "AveragePool", when=gives_floats, room=_pool_room)
def pool(c: Context, node: Node) -> None:
    x, window = c.view(node.inputs[0]), _window(node)
    epilogue = c.epilogue(innermost(CHANNELS, x.ndim))
    border = -math.inf if node.name == "MaxPool" else 0
    patches = windows(surrounded(c, x, *_margins(window), border), window)
    if node.name == "MaxPool":
        c.reduce(epilogue, "max", [patches])
    else:
        region = counted_region(x.shape[2:], window, node.attributes["count_include_pad"])
        averaging = epilogue.preceded_by(operator.truediv, _cell_counts(c, *region))
        c.reduce(averaging, "sum", [patches])


def _cell_counts(c: Context, sizes: Shape, window: Window) -> View:
    """How many of each window's cells lie in a region of that size."""
    before, after = _margins(window)
    if all(width == 0 for width in (*before, *after)):
        return c.view(Value.of(np.array(math.prod(window.kernel), np.float32)))
    ones = c.view(Value.of(np.ones((), np.float32))).broadcast((1, 1, *sizes))
    patches = windows(surrounded(c, ones, before, after, 0), window)
    counts = c.allocate((1, 1, *window.output))
    c.reduce(Epilogue.into(counts), "sum", [patches])
    return counts
