"""A depthwise convolution, together with the 1x1 convolution that alone feeds it."""

import math

import numpy as np

from engine.cpu.kernel import Blocks
from engine.cpu.kernels import tiles
from engine.cpu.kernels.epilogue import Store
from engine.cpu.kernels.matmul import pack_into
from engine.cpu.kernels.separable import Separable
from engine.cpu.lowering.context import CpuContext
from engine.dims import Dim, ceil_divide, maximum
from engine.graph.ir import Node
from engine.lowering.convolution import depthwise_taps
from engine.lowering.windows import CHANNELS
from engine.ops.namespace import HostArray
from engine.ops.windows import Window
from engine.runtime.epilogue import Epilogue
from engine.runtime.formula import Formula
from engine.runtime.fusion import Group
from engine.runtime.view import View

_BAND_CELLS = 2048  # of the input, so that a panel of them stays in the second-level cache


def separable(c: CpuContext, node: Node, window: Window, epilogue: Epilogue) -> None:
    (feeder,) = c.group.feeders
    assert feeder.anchor is not None
    image, matrix, _ = feeder.anchor.inputs
    x = c.dense_along(c.view(image), CHANNELS).move_axis(CHANNELS, -1)
    weights: HostArray = feeder.anchor.operands()[1].contents[:, :, 0, 0]
    channels, depth = weights.shape
    width = math.gcd(channels, tiles.panel_width(c.target, channels))
    panels = c.prepared(
        (matrix, "separable"), (channels * depth,), lambda out: pack_into(out, weights.T, width)
    )
    activation, parameters = _activation(c, feeder, channels)
    epilogue = epilogue.map(lambda view: view.move_axis(CHANNELS, -1))
    kernel = Separable(
        store=Store.of(epilogue),
        store_strides=tuple(view.strides[:3] for view in epilogue.views),
        x=x.start,
        x_strides=x.strides[:3],
        x_size=x.shape[1:3],
        depth=depth,
        panels=panels.start,
        activation=activation,
        parameters=tuple(view.start for view in parameters),
        taps=depthwise_taps(c, node.inputs[1], node.operands()[1].contents).start,
        window=window,
        images=Blocks(x.shape[0], 1),
        bands=_bands(window, row_length=x.shape[2]),
        channels=Blocks(channels, width),
        width=width,
    )
    c.launch(kernel)


def _activation(c: CpuContext, pointwise: Group, channels: int) -> tuple[Formula, list[View]]:
    """The 1x1 convolution's bias and chain as one formula, and the vectors that it reads."""
    assert pointwise.anchor is not None
    chain, bias = pointwise.formula(pointwise.operands), pointwise.anchor.inputs[2]
    operands = (c.view(value).broadcast((1, channels, 1, 1)) for value in pointwise.operands)
    vectors = [c.dense_along(view.transpose([CHANNELS]), 0) for view in operands]
    if bias is None:
        return chain, vectors
    vectors.append(c.dense_along(c.view(bias), 0))
    dtypes = [np.dtype(np.float32), *(view.dtype for view in vectors)]
    return Formula.trace(lambda xp, y, *rest: chain(xp, y + rest[-1], *rest[:-1]), dtypes), vectors


def _bands(window: Window, row_length: Dim) -> Blocks:
    """Even runs of output rows. Their inputs overlap, so none is much thinner than the window."""
    cached_rows = _BAND_CELLS // (maximum(row_length, 1) * window.strides[0])
    height = window.output[0]
    count = ceil_divide(height, maximum(cached_rows, 2 * window.extents[0]))
    return Blocks(height, ceil_divide(height, count))
