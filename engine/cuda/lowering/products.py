"""MatMul, alone or as the end of an attention block."""

from collections.abc import Sequence
from typing import NoReturn

from engine.cuda.kernels.attention import LARGEST_HEAD, attention
from engine.cuda.lowering.context import CudaContext, lowers
from engine.cuda.lowering.matrices import multiply, weights
from engine.graph.ir import Node, Value
from engine.lowering.context import gives_floats
from engine.lowering.products import as_matrices, attention_parts
from engine.runtime.fusion import Feeder, Group
from engine.runtime.joins import attention_feeders
from engine.runtime.sizes import GuardError
from engine.runtime.view import View


def small_head_attention(group: Group, feeder: Feeder) -> Sequence[Group]:
    """The kernel keeps a query and its result in registers, and takes one element type."""
    feeders = attention_feeders(group, feeder)
    if not (feeders and feeders[0].anchor and group.anchor):
        return ()
    q, values = feeders[0].anchor.operands()[0], group.anchor.operands()[1]
    sizes = q.shape[-1], values.shape[-1]
    fits = all(isinstance(size, int) and size <= LARGEST_HEAD for size in sizes)
    return feeders if fits and q.dtype == values.dtype else ()


@lowers("MatMul", when=gives_floats)
def matmul(c: CudaContext, node: Node) -> None:
    if c.group.feeders:
        epilogue, views, before, after = attention_parts(c, node)
        for kernel in attention(epilogue, views, before, after, c.failure(_run_again)):
            c.launch(kernel, nonzero=views[1].shape[-1])
        return
    left, right = node.reads()
    (epilogue, a), b = as_matrices(c, node, c.view(left)), _right_operand(c, right)
    if b.ndim > 2:  # otherwise the batch is only more rows
        b = b.broadcast((*a.shape[:-2], *b.shape[-2:]))
    # Attention's scores may overflow float16 until they are scaled.
    multiply(c, epilogue, a, b, wide=right.constant is None)


def _run_again(*_: object) -> NoReturn:
    """Operator functions tell the infinities from the true NaNs."""
    raise GuardError


def _right_operand(c: CudaContext, b: Value) -> View:
    if b.operand.ndim == 1:
        return c.view(b).insert_axes(1, (1,))
    if b.constant is None:
        return c.view(b)
    return weights(c, b, b.constant, b.constant.dtype, b.constant.shape[-2])
