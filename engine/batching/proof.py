"""From a graph, where each input and output holds the rows of a request."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from engine.batching.tracing import MixedError, Shortcut, Trace, free_lengths
from engine.dims import Dim
from engine.graph.ir import Graph, Node, Value
from engine.graph.rewrites.independence import Source
from engine.graph.rewrites.masks import Attentions, as_masked, pooled_rows, unless_blind
from engine.graph.rewrites.rewriter import made_by
from engine.graph.rewrites.rows import single_row
from engine.signature import Signature


class Cuts(NamedTuple):
    """The axis of each input and output along which it can be joined and cut, if it has one."""

    inputs: tuple[int | None, ...]
    outputs: tuple[int | None, ...]


def find_rows(graph: Graph, signature: Signature) -> Cuts:
    """Any free axis will do. Raises MixedError with what is wrong with the first."""
    for spec, x in zip(signature.inputs, graph.inputs, strict=True):
        if spec.kind != "tensor" or spec.optional or x.shape is None:
            raise MixedError(f"input {spec.name!r} is not a tensor of known rank")
    errors = []
    for length in free_lengths(graph):
        try:
            cuts = _cuts(graph, signature, length, _counts_words)
        except MixedError as error:
            errors.append(str(error))
            continue
        if any(axis is not None for axis in cuts.outputs):
            return cuts
        errors.append("no output has the rows of an input")
    raise MixedError(errors[0] if errors else "no input has an axis of free length")


def find_tokens(graph: Graph, signature: Signature, attentions: Attentions) -> Cuts | None:
    """Where sequences can be lengthened under a mask of 0, with no effect on what was there."""
    length = attentions.mask.operand.shape[1]
    if length not in free_lengths(graph):
        return None
    try:
        cuts = _cuts(graph, signature, length, partial(_ignores_padding, attentions))
    except MixedError:
        return None
    sizes = [
        y.operand.shape[a]
        for y, a in zip(graph.outputs, cuts.outputs, strict=True)
        if a is not None
    ]
    return cuts if set(sizes) <= set(free_lengths(graph)) else None


def _cuts(graph: Graph, signature: Signature, length: Dim, shortcut: Shortcut) -> Cuts:
    trace = Trace(graph, length, shortcut)
    inputs = zip(graph.inputs, signature.inputs, strict=True)
    outputs = zip(graph.outputs, signature.outputs, strict=True)
    return Cuts(
        tuple(trace.axis_of(x, f"input {spec.name!r}") for x, spec in inputs),
        tuple(trace.axis_of(y, f"output {spec.name!r}") for y, spec in outputs),
    )


def _counts_words(node: Node) -> Sequence[Source] | None:
    """Texts are padded to the longest of them, with a token that is in no n-gram."""
    numbering = node.name == "inferd.CountNgrams" and made_by(node.inputs[0], "inferd.NumberTokens")
    if not numbering:
        return None
    (texts,) = numbering.reads()
    shape = texts.operand.shape
    axes = [axis for axis in range(-len(shape), 0) if shape[axis] != 1]
    return [Source(texts, axes[0])] if len(axes) == 1 else None


def _ignores_padding(attentions: Attentions, node: Node) -> Sequence[Source] | None:
    """For nodes that mix or number tokens, but to which masked ones at the end mean nothing."""
    if block := attentions.blocks.get(node):
        q, k, v = block.operands
        return [Source(q, -2), Source(k, -1), Source(v, -2)]
    if not (node.has_proven_shapes and node.inputs):
        return None
    if y := unless_blind(node, attentions.mask):
        return [Source(y, -2)]
    x, *others = node.reads()
    length = attentions.mask.operand.shape[1]
    along = [axis - len(x.shape or ()) for axis, dim in enumerate(x.shape or ()) if dim == length]
    match node.name, along:
        case "Range", []:
            return [Source(x, None), Source(others[1], None)]
        case "Slice", [] if x.constant is not None:  # the first rows of a table of positions
            starts, _, *rest = others
            return [Source(value, None) for value in (x, starts, *rest)]
        case "Gather" | "Slice", [axis] if single_row(node) == (axis, 0):
            return [Source(x, axis), *(Source(other, None) for other in others)]
        case "CumSum", [axis] if not node.attributes["reverse"]:
            return [Source(x, axis), Source(others[0], None)]
        case "ReduceSum", [axis] if _is_zero_for_padding(x, axis, attentions.mask):
            return [Source(x, axis), *(Source(other, None) for other in others)]
    return None


def _is_zero_for_padding(x: Value, axis: int, mask: Value) -> bool:
    if masked := as_masked(x):
        return masked.mask is mask and masked.axes[1] == axis and masked.outcomes[0] == 0
    rows = pooled_rows(x.producer, mask) if x.producer else None
    return bool(rows and rows.axes and rows.axes[1] == axis)
