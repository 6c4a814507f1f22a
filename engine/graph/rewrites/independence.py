"""Which axes an operator keeps apart. One that has no rule here mixes them all.

An axis of a node's result is independent if each position on it is computed, in the same way as
every other, from that position on one axis of some inputs and from the whole of the others.
"""

from collections.abc import Callable
from typing import NamedTuple

from engine.graph.ir import Node, Value
from engine.graph.rewrites.simplify import axes_of
from engine.ops.joining import pad_widths
from engine.ops.reductions import reduced_axes
from engine.ops.shapes import Assumptions, UnknowableError
from engine.ops.slicing import Range, slice_ranges


class Source(NamedTuple):
    value: Value
    axis: int | None
    """Counted from the back. None if every position needs all of the value."""


InputAxes = dict[int, int | None]
"""By the position of an input. Those left out are needed whole."""
Rule = Callable[[Node, int], InputAxes | None]

_RULES: dict[str, Rule] = {}
_SIZING_INPUT = {"Expand": 1, "Tile": 1, "Slice": 2, "Resize": 3}


def sources(node: Node, axis: int) -> list[Source] | None:
    """Where that axis of the first output comes from, or None if it is not independent.

    Axes count from the back. Inputs that only give the result its shape are not listed.
    """
    rule = _broadcasts if node.operator.elementwise else _RULES.get(node.name)
    try:
        axes = rule(node, axis) if rule and node.has_proven_shapes else None
    except UnknowableError:
        return None
    if axes is None:
        return None
    return [
        Source(x, axes.get(index))
        for index, x in enumerate(node.inputs)
        if x and not (x.is_symbolic and index == _SIZING_INPUT.get(node.name))
    ]


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def declare(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return declare


def _rank(node: Node, index: int = 0) -> int:
    value = node.inputs[index] if index < len(node.inputs) else None
    return value.operand.ndim if value else 0


def _named_axis(node: Node) -> int:
    """The node's `axis` attribute, counted from the back of its first input."""
    axis: int = node.attributes["axis"]
    return axis if axis < 0 else axis - _rank(node)


def _position(node: Node, axis: int) -> int:
    """Counted from the front of the result."""
    return axis + node.output.operand.ndim


def _unless_stretched(value: Value | None, axis: int) -> int | None:
    shape = value.operand.shape if value else ()
    return axis if -axis <= len(shape) and shape[axis] != 1 else None


@_rule("StringNormalizer", "RegexFullMatch", "inferd.Probit")
def _broadcasts(node: Node, axis: int) -> InputAxes:
    return {index: _unless_stretched(x, axis) for index, x in enumerate(node.inputs)}


@_rule("Expand", "inferd.RequireKnown")
def _follows_first_input(node: Node, axis: int) -> InputAxes:
    return {0: _unless_stretched(node.inputs[0], axis)}


@_rule("inferd.Lookup", "inferd.LookupText", "inferd.Hash")
def _follows_last_input(node: Node, axis: int) -> InputAxes:
    return {len(node.inputs) - 1: axis}


@_rule("Tile")
def _tile(node: Node, axis: int) -> InputAxes | None:
    x, repeats = node.operands()
    is_whole = x.shape[axis] == 1 or repeats.dims()[axis] == 1
    return _follows_first_input(node, axis) if is_whole else None


@_rule("Transpose")
def _transpose(node: Node, axis: int) -> InputAxes:
    return {0: axes_of(node)[axis] - _rank(node)}


@_rule("Softmax", "LogSoftmax", "Hardmax", "Split", "TopK")
def _works_along_axis(node: Node, axis: int) -> InputAxes | None:
    return None if axis == _named_axis(node) else {0: axis}


@_rule("Concat", "GatherElements", "ScatterElements")
def _pairs_along_axis(node: Node, axis: int) -> InputAxes | None:
    lengths = {x.shape[axis] for x in node.operands()}
    if axis == _named_axis(node) or (len(lengths) > 1 and node.name != "Concat"):
        return None
    return dict.fromkeys(range(len(node.inputs)), axis)


@_rule("CumSum", "CumProd")
def _accumulates(node: Node, axis: int) -> InputAxes | None:
    x, along = node.operands()
    return None if along.ints()[0] % x.ndim == axis % x.ndim else {0: axis}


@_rule("LayerNormalization", "RMSNormalization")
def _normalizes(node: Node, axis: int) -> InputAxes | None:
    return _broadcasts(node, axis) if axis < _named_axis(node) else None


@_rule("Trilu")
def _works_on_matrices(node: Node, axis: int) -> InputAxes | None:
    return {0: axis} if axis < -2 else None


@_rule("ai.onnx.ml.ArrayFeatureExtractor")
def _works_on_last_axis(node: Node, axis: int) -> InputAxes | None:
    if axis == -1:  # how classifiers look up the label of each row
        return {1: -1} if _rank(node, 1) == 1 else None
    return {0: axis}


@_rule("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceLogSumExp")
@_rule("ArgMax", "ArgMin")
def _reduces(node: Node, axis: int) -> InputAxes | None:
    rank, reduced = _rank(node), axes_reduced_by(node)
    kept = [a for a in range(rank) if node.attributes["keepdims"] or a not in reduced]
    return None if kept[axis] in reduced else {0: kept[axis] - rank}


def axes_reduced_by(node: Node) -> tuple[int, ...]:
    if "axis" in node.attributes:
        return (_named_axis(node) + _rank(node),)
    x, axes = node.operands()
    return reduced_axes(x.ndim, axes and axes.ints(), node.attributes["noop_with_empty_axes"])


@_rule("inferd.Variance")
def _variance(node: Node, axis: int) -> InputAxes | None:
    return None if _position(node, axis) in node.attributes["axes"] else _broadcasts(node, axis)


@_rule("MatMul", "MatMulInteger")
def _product(node: Node, axis: int) -> InputAxes | None:
    if _rank(node, 1) == 1:
        return {0: axis - 1}
    if _rank(node, 0) == 1:
        return {1: axis if axis == -1 else axis - 1}
    if axis >= -2:
        return {axis + 2: axis}
    return {index: _unless_stretched(node.inputs[index], axis) for index in (0, 1)}


@_rule("Einsum")
def _einsum(node: Node, axis: int) -> InputAxes:
    """Its shapes are proved only with a named result, and no ellipsis or diagonal."""
    operands, _, result = node.attributes["equation"].replace(" ", "").partition("->")
    label, terms = result[axis], operands.split(",")
    return {
        index: _unless_stretched(node.inputs[index], term.index(label) - len(term))
        for index, term in enumerate(terms)
        if label in term
    }


@_rule("Gather")
def _gather(node: Node, axis: int) -> InputAxes:
    after, indexed = -_named_axis(node) - 1, _rank(node, 1)
    if -axis <= after:
        return {0: axis}
    return {1: axis + after} if -axis <= after + indexed else {0: axis + indexed - 1}


@_rule("GatherND")
def _gather_nd(node: Node, axis: int) -> InputAxes | None:
    position = _position(node, axis)
    if position < node.attributes["batch_dims"]:
        return {index: position - _rank(node, index) for index in (0, 1)}
    return {1: position - _rank(node, 1)} if position < _rank(node, 1) - 1 else {0: axis}


@_rule("OneHot")
def _one_hot(node: Node, axis: int) -> InputAxes | None:
    rank = node.output.operand.ndim
    added = node.attributes["axis"] % rank - rank
    return None if axis == added else {0: axis + (axis < added)}


@_rule("Slice")
def _slice(node: Node, axis: int) -> InputAxes | None:
    x, *bounds = node.operands()
    ranges, whole = slice_ranges(Assumptions(), x, *bounds), Range(0, 1, x.shape[axis])
    return {0: axis} if ranges.get(axis + x.ndim, whole) == whole else None


@_rule("Pad")
def _pad(node: Node, axis: int) -> InputAxes | None:
    x, pads, _, axes = node.operands()
    widths = pad_widths(x.ndim, pads.dims(), axes and axes.ints())
    return {0: axis} if widths[axis] == (0, 0) else None


@_rule("Resize", "Upsample")
def _resize(node: Node, axis: int) -> InputAxes | None:
    is_shifted = node.attributes.get("coordinate_transformation_mode", "").startswith("tf_")
    is_stretched = node.attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    is_kept = node.operands()[0].shape[axis] == node.output.operand.shape[axis]
    return {0: axis} if is_kept and is_stretched and not is_shifted else None


def _leading(*indices: int) -> Rule:
    """For operators whose result has the same first axis as those inputs."""

    def rule(node: Node, axis: int) -> InputAxes | None:
        # MaxPool's second output counts positions through the whole tensor.
        if _position(node, axis) or len(node.outputs) > 1:
            return None
        return {index: -_rank(node, index) for index in indices}

    return rule


_rule("Conv", "ConvInteger", "ConvTranspose", "MaxPool", "AveragePool", "STFT")(_leading(0))
_rule("inferd.CoupleProbabilities")(_leading(0))
_rule("GridSample", "com.microsoft.GridSample")(_leading(0, 1))
_rule("inferd.Forest")(_leading(2))


@_rule("inferd.CountNgrams")
def _count_ngrams(node: Node, axis: int) -> InputAxes | None:
    return {0: axis} if axis == -2 else None


@_rule("LSTM", "GRU", "RNN")
def _recurrence(node: Node, axis: int) -> InputAxes | None:
    result, sequence = (-4, -3) if node.attributes["layout"] else (-2, -2)
    return {0: sequence, 4: -1, 5: sequence, 6: sequence} if axis == result else None


@_rule("Attention")
def _attention(node: Node, axis: int) -> InputAxes | None:
    if _position(node, axis):
        return None
    axes: InputAxes = {index: -_rank(node, index) for index in range(len(node.inputs))}
    return axes | {3: _unless_stretched(node.inputs[3], -4)}


@_rule("RotaryEmbedding")
def _rotary_embedding(node: Node, axis: int) -> InputAxes | None:
    if _position(node, axis):
        return None
    by_token = {3: -2} if node.inputs[3] else {1: -3, 2: -3}
    return {0: axis} | {i: _unless_stretched(node.inputs[i], a) for i, a in by_token.items()}
