"""MatMul, alone or as the end of an attention block."""

from engine.cpu.kernels import tiles
from engine.cpu.kernels.attention import MOST_QUERIES, Attention, RaggedAttention
from engine.cpu.kernels.matmul import MatMul, Pack
from engine.cpu.lowering.context import CpuContext, gives_float32, lowers
from engine.cpu.lowering.panels import packed, panel_shape
from engine.dims import ceil_divide
from engine.graph.ir import Node, Value
from engine.lowering.products import as_matrices, attention_parts, heads
from engine.ops.tokens import without_nan
from engine.runtime.formula import Formula
from engine.runtime.view import View


@lowers("MatMul", when=gives_float32)
def matmul(c: CpuContext, node: Node) -> None:
    if c.group.feeders:
        c.launch(Attention.of(c.target, *attention_parts(c, node)))
        return
    left, right = node.reads()
    multiply(c, node, c.view(left), _panels(c, right))


def multiply(c: CpuContext, node: Node, a: View, panels: View) -> None:
    epilogue, a = as_matrices(c, node, c.dense_along(a, -1))
    if panels.ndim > 3:  # otherwise the batch is only more rows
        panels = panels.broadcast((*a.shape[:-2], *panels.shape[-3:]))
    c.launch(MatMul.of(epilogue, a, panels))


def _panels(c: CpuContext, b: Value) -> View:
    if (constant := b.constant) is not None:
        matrices = constant if constant.ndim > 1 else constant[:, None]
        return packed(c, b, matrices.shape, lambda: matrices)
    source = c.view(b)
    source = source if source.ndim > 1 else source.insert_axes(1, (1,))
    panels = c.allocate(panel_shape(source.shape, tiles.panel_width(c.target, source.shape[-1])))
    c.launch(Pack.of(panels, source))
    return panels


@lowers("inferd.RaggedAttention", when=gives_float32)
def ragged_attention(c: CpuContext, node: Node) -> None:
    epilogue, matrices = heads(c, node.inputs[:3])
    query_starts, key_starts = (c.dense_along(c.view(x), 0) for x in node.inputs[3:])
    sequences = key_starts.shape[0] - 1
    parts = ceil_divide(epilogue.out.shape[-2], sequences * MOST_QUERIES)
    score = Formula.trace(lambda _, x: x * node.attributes["scale"], [matrices[0].dtype])
    after = (
        Formula.trace(without_nan, [matrices[0].dtype]) if node.attributes["repairs_nan"] else None
    )
    layout = query_starts.start, key_starts.start, sequences, parts
    c.launch(RaggedAttention.of(c.target, epilogue, matrices, score, after, *layout))
