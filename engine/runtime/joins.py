"""The runs of several anchors that one kernel can compute."""

from collections.abc import Sequence

from engine.dims import Dim, product
from engine.graph.ir import Node, Value
from engine.runtime.fusion import Feeder, Group, unit_axes

_SEPARABLE_CHANNELS = 16  # their number must fill the widest vector
_MOST_SEPARABLE_TAPS = 25


def attention_feeders(group: Group, feeder: Feeder) -> Sequence[Group]:
    """Of `softmax(f(Q K)) V`, for any elementwise `f`."""
    softmax = feeder(group, "Softmax")
    scores = feeder(softmax, "MatMul")
    if softmax and scores and not scores.feeders and _is_attention(scores, softmax, group):
        return scores, softmax
    return ()


def separable_feeders(group: Group, feeder: Feeder) -> Sequence[Group]:
    pointwise = feeder(group, "Conv")
    return (pointwise,) if pointwise and _is_separable(pointwise, group) else ()


def _is_attention(*groups: Group) -> bool:
    scores, softmax, weighted = (group.anchor for group in groups)
    if not (scores and softmax and weighted and weighted.name == "MatMul"):
        return False
    matrices = [*scores.reads(), *weighted.reads()]
    return (
        softmax.attributes["axis"] in (-1, softmax.output.operand.ndim - 1)
        and all(x.operand.ndim >= 2 and x.constant is None for x in matrices)
        and unit_axes(softmax.output)[:-1] == unit_axes(weighted.output)[:-1]
    )


def _is_separable(first: Group, second: Group) -> bool:
    """A plain 1x1 convolution with a per-channel activation, and then a small depthwise one."""
    if not (first.anchor and second.anchor and second.anchor.name == "Conv"):
        return False
    channels = first.anchor.output.operand.shape[1]
    return (
        _is_pointwise(first.anchor)
        and channels % _SEPARABLE_CHANNELS == 0
        and all(_is_per_channel(value, channels) for value in first.operands)
        and _is_small_depthwise(second.anchor, channels)
    )


def _is_pointwise(conv: Node) -> bool:
    """Whether each pixel of the result is one matrix times the same pixel of an image."""
    x, weights, _ = conv.operands()
    return (
        weights.shape[1:] == (x.shape[1], 1, 1)
        and conv.output.operand.shape[2:] == x.shape[2:]
        and not any(conv.attributes["pads"] or ())
    )


def _is_per_channel(value: Value, channels: Dim) -> bool:
    return value.operand.shape in ((channels, 1, 1), (1, channels, 1, 1))


def _is_small_depthwise(conv: Node, channels: Dim) -> bool:
    filters, _, *kernel = conv.operands()[1].shape
    is_depthwise = bool(conv.attributes["group"] == filters == channels)
    return is_depthwise and product(kernel) in range(2, _MOST_SEPARABLE_TAPS + 1)
