"""Positions and causal masks. Kernels work them out from their indices, with nothing to load."""

from engine.cuda.codegen.function import FLOAT32, INT32
from engine.cuda.kernel import Counting
from engine.cuda.lowering.context import CudaContext, lowers
from engine.dims import is_nonnegative, maximum
from engine.graph.ir import Node
from engine.runtime.epilogue import Epilogue
from engine.runtime.formula import Formula, Traced, Tracer
from engine.runtime.view import View


def _counts_up(node: Node) -> bool:
    start, _, step = (operand.dims()[0] for operand in node.operands())
    return is_nonnegative(start) and is_nonnegative(step)


@lowers("Range", role="copy", when=_counts_up)
def range_(c: CudaContext, node: Node) -> View:
    start, limit, step = (operand.dims()[0] for operand in node.operands())
    # It goes on past the range, which is therefore never taken for an array that can be reused.
    numbers = Counting(node.output.operand.dtype, maximum(limit, start) + step)
    return View(numbers, (), (), start).insert_axes(0, node.output.operand.shape, (step,))


def _has_known_diagonal(node: Node) -> bool:
    return node.inputs[1] is None or node.inputs[1].contents is not None


@lowers("Trilu", role="copy", when=_has_known_diagonal)
def trilu(c: CudaContext, node: Node) -> View:
    x, k = c.view(node.inputs[0]), node.operands()[1]
    sign, diagonal = 1 if node.attributes["upper"] else -1, k.dims()[0] if k else 0
    rows, columns = x.shape[-2:]
    numbers = Counting(INT32, rows + columns + maximum(diagonal, -diagonal))
    margins = View(numbers, (rows, columns), (-sign, sign), -sign * diagonal).broadcast(x.shape)

    def keep(xp: Tracer, _: Traced, value: Traced, margin: Traced) -> Traced:
        return xp.where(margin >= 0, value, xp.asarray(0, value.dtype))

    out = c.allocate(x.shape, x.dtype)
    c.elementwise(Epilogue((out, x, margins), Formula.trace(keep, [FLOAT32, x.dtype, INT32])))
    return out
