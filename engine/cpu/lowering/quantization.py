"""Integer matrix products, and the range that dynamic quantisation measures."""

from engine.cpu.kernel import Blocks
from engine.cpu.kernels.extremes import BLOCK, Extremes
from engine.cpu.kernels.reductions import Reduce
from engine.cpu.lowering.context import CpuContext, lowers
from engine.cpu.lowering.integer_panels import (
    is_centered,
    missing_from_pairs,
    pack_integers,
    packed_integers,
)
from engine.cpu.lowering.products import multiply
from engine.dims import maximum, product
from engine.graph.ir import Node
from engine.graph.rewrites.quantization import is_byte_product
from engine.lowering.movement import padded
from engine.ops.private import PRIVATE
from engine.runtime.epilogue import Epilogue
from engine.runtime.view import View


@lowers("MatMulInteger", when=lambda node: is_centered(node) or is_byte_product(node))
def matmul_integer(c: CpuContext, node: Node) -> None:
    left, right = node.reads()
    a = c.view(left)
    if (spare := missing_from_pairs(a.shape[-1])) != 0:
        a = padded(c, a, [*[(0, 0)] * (a.ndim - 1), (0, spare)], 0, range(a.ndim))
    if (constant := right.constant) is not None:
        matrices = constant if constant.ndim > 1 else constant[:, None]
        panels = packed_integers(c, right, matrices.shape, lambda: matrices, a.dtype)
    else:
        b = c.view(right)
        panels = pack_integers(c, b if b.ndim > 1 else b.insert_axes(1, (1,)))
    multiply(c, node, a, panels)


@lowers(f"{PRIVATE}.RangeWithZero", role="copy", when=lambda node: node.output.dtype == "float32")
def range_with_zero(c: CpuContext, node: Node) -> list[View]:
    """Threads share the blocks, and then one reduces their results."""
    x = c.view(node.inputs[0])
    flat = c.dense_along(c.reshape(x.transpose(x.order), (product(x.shape),)), 0)
    blocks = Blocks(flat.shape[0], BLOCK)
    lows, highs = (c.allocate((maximum(blocks.count, 1),)) for _ in range(2))
    low, high = c.allocate(()), c.allocate(())
    c.launch(Extremes(lows.start, highs.start, flat.start, blocks))
    c.launch(Reduce.of(Epilogue.into(low), "min", [lows]))
    c.launch(Reduce.of(Epilogue.into(high), "max", [highs]))
    return [low, high]
