"""A depthwise convolution, together with the 1x1 convolution that alone feeds it."""

import math
from collections.abc import Hashable

import numpy as np

from engine.cpu.kernel import Blocks
from engine.cpu.kernels import tiles
from engine.cpu.kernels.epilogue import Epilogue
from engine.cpu.kernels.matmul import pack_into
from engine.cpu.kernels.separable import Separable
from engine.cpu.lowering.context import Context
from engine.cpu.lowering.windows import CHANNELS
from engine.dims import ceil_divide, maximum
from engine.graph.ir import Node
from engine.ops.namespace import HostArray
from engine.ops.windows import Window
from engine.runtime.formula import Formula
from engine.runtime.view import View

_BAND_CELLS = 2048  # of the input, so that a panel of them stays in the second-level cache


def separable(c: Context, node: Node, window: Window, epilogue: Epilogue) -> None:
    (feeder,) = c.group.feeders
    assert feeder.anchor is not None
    image, matrix, bias = feeder.anchor.inputs
    x = c.dense_along(c.view(image), CHANNELS).move_axis(CHANNELS, -1)
    weights: HostArray = feeder.anchor.operands()[1].contents[:, :, 0, 0]
    channels, depth = weights.shape
    width = math.gcd(channels, tiles.panel_width(c.target, channels))
    panels = c.prepared(
        (matrix, "separable"), (channels * depth,), lambda out: pack_into(out, weights.T, width)
    )

    def per_channel(view: View) -> View:
        return c.dense_along(view.broadcast((1, channels, 1, 1)).transpose([CHANNELS]), 0)

    activation = formula = feeder.formula(feeder.operands)
    parameters = [per_channel(c.view(value)) for value in feeder.operands]
    if bias:
        parameters.append(c.dense_along(c.view(bias), 0))
        dtypes = [x.dtype, *(view.dtype for view in parameters)]
        formula = Formula.trace(
            lambda xp, y, *rest: activation(xp, y + rest[-1], *rest[:-1]), dtypes
        )

    epilogue = epilogue.map(lambda view: view.move_axis(CHANNELS, -1))
    # Bands overlap in their input, so none is much thinner than the window.
    most = maximum(
        _BAND_CELLS // (maximum(x.shape[2], 1) * window.strides[0]), 2 * window.extents[0]
    )
    height = window.output[0]
    kernel = Separable(
        epilogue.store(),
        tuple(view.strides[:3] for view in epilogue.views),
        x.start,
        x.strides[:3],
        x.shape[1:3],
        depth,
        panels.start,
        formula,
        tuple(view.start for view in parameters),
        depthwise_taps(c, node.inputs[1], node.operands()[1].contents).start,
        window,
        Blocks(x.shape[0], 1),
        Blocks(height, ceil_divide(height, ceil_divide(height, most))),
        Blocks(channels, width),
        width,
    )
    c.launch(kernel)


def depthwise_taps(c: Context, key: Hashable, weights: HostArray) -> View:
    """`[*kernel, channel]`."""
    by_tap = np.moveaxis(weights[:, 0], 0, -1)
    return c.prepared(key, by_tap.shape, lambda out: np.copyto(out, by_tap.ravel()))
