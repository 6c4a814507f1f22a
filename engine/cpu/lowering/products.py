"""MatMul, alone or as the end of an attention block."""

from collections.abc import Callable, Hashable, Sequence

from engine.cpu.kernels import tiles
from engine.cpu.kernels.attention import MOST_QUERIES, Attention, RaggedAttention
from engine.cpu.kernels.epilogue import Epilogue
from engine.cpu.kernels.matmul import MatMul, Pack, pack_into
from engine.cpu.lowering.context import Context, gives_float32, lowers
from engine.dims import Shape, ceil_divide
from engine.graph.ir import Node, Value
from engine.ops.namespace import HostArray
from engine.runtime.formula import Formula
from engine.runtime.view import View


@lowers("MatMul", when=gives_float32)
def matmul(c: Context, node: Node) -> None:
    if c.group.feeders:
        _attention(c, node)
        return
    left, right = node.reads()
    multiply(c, node, c.view(left), _panels(c, right))


def multiply(c: Context, node: Node, a: View, panels: View) -> None:
    a, epilogue = c.dense_along(a, -1), c.epilogue()
    if node.operands()[1].ndim == 1:
        epilogue = epilogue.map(lambda view: view.insert_axes(view.ndim, (1,)))
    if a.ndim == 1:
        a = a.insert_axes(0, (1,))
        epilogue = epilogue.map(lambda view: view.insert_axes(view.ndim - 1, (1,)))
    *batch, rows, _ = epilogue.out.shape
    if panels.ndim > 3:  # otherwise the batch is only more rows
        panels = panels.broadcast((*batch, *panels.shape[-3:]))
    c.launch(MatMul.of(epilogue, a.broadcast((*batch, rows, a.shape[-1])), panels))


def packed(c: Context, key: Hashable, shape: Shape, matrices: Callable[[], HostArray]) -> View:
    """Constant `[..., depth, columns]` as panels."""
    width = tiles.panel_width(c.target, shape[-1])
    return c.prepared(
        key, _panel_shape(shape, width), lambda out: pack_into(out, matrices(), width)
    )


def _panel_shape(shape: Shape, width: int) -> Shape:
    *batch, depth, columns = shape
    return *batch, ceil_divide(columns, width), depth, width


def _panels(c: Context, b: Value) -> View:
    if (constant := b.constant) is not None:
        matrices = constant if constant.ndim > 1 else constant[:, None]
        return packed(c, b, matrices.shape, lambda: matrices)
    source = c.view(b)
    source = source if source.ndim > 1 else source.insert_axes(1, (1,))
    panels = c.allocate(_panel_shape(source.shape, tiles.panel_width(c.target, source.shape[-1])))
    c.launch(Pack.of(panels, source))
    return panels


def _attention(c: Context, node: Node) -> None:
    scores, softmax = c.group.feeders
    assert scores.anchor is not None
    operands = list(dict.fromkeys(scores.operands + softmax.operands))
    epilogue, (q, k, v) = _heads(c, [*scores.anchor.inputs, node.inputs[1]])
    masks = [c.view(x).broadcast((*q.shape[:-1], k.shape[-1])) for x in operands]
    formulas = scores.formula(operands), softmax.formula(operands) if softmax.chain else None
    c.launch(Attention.of(c.target, epilogue, [q, k, v, *masks], *formulas))


@lowers("inferd.RaggedAttention", when=gives_float32)
def ragged_attention(c: Context, node: Node) -> None:
    epilogue, matrices = _heads(c, node.inputs[:3])
    query_starts, key_starts = (c.dense_along(c.view(x), 0) for x in node.inputs[3:])
    sequences = key_starts.shape[0] - 1
    parts = ceil_divide(epilogue.out.shape[-2], sequences * MOST_QUERIES)
    score = Formula.trace(lambda _, x: x * node.attributes["scale"], [matrices[0].dtype])
    layout = query_starts.start, key_starts.start, sequences, parts
    c.launch(RaggedAttention.of(c.target, epilogue, matrices, score, None, *layout))


def _heads(c: Context, inputs: Sequence[Value | None]) -> tuple[Epilogue, list[View]]:
    """The output, and the queries, keys and values with all its batch axes."""
    batch = c.group.outputs[0].operand.shape[:-2]
    matrices = [view.broadcast((*batch, *view.shape[-2:])) for view in map(c.view, inputs)]
    # Laid out like the queries, the heads need no copy to be merged again.
    order = [*(axis for axis in matrices[0].order if axis <= len(batch)), len(batch) + 1]
    return c.epilogue(order), matrices
