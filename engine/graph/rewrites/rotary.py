"""RotaryEmbedding, spelled out so that it becomes a formula written straight into place."""

import numpy as np

from engine.dims import Dim
from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, rule


@rule("RotaryEmbedding")
def spell_out_rotation(g: Rewriter, node: Node) -> Value | None:
    x, cos, sin, *positions = node.reads()
    if not node.has_proven_shapes or any(each.dtype != np.float32 for each in (x, cos, sin)):
        return None
    if positions:
        cos, sin = g.Gather(cos, *positions), g.Gather(sin, *positions)
    shape, pairs = x.operand.shape, cos.operand.shape[-1]
    if len(shape) == 3:
        count = node.attributes["num_heads"]
        x = g.reshape(x, (*shape[:2], count, shape[2] // count))
    cos, sin = (g.Unsqueeze(each, g.sizes([2 if len(shape) == 3 else 1])) for each in (cos, sin))

    def part(start: Dim, end: Dim, step: int = 1) -> Value:
        return g.Slice(x, *(g.sizes([bound]) for bound in (start, end, -1, step)))

    *rows, width = x.operand.shape
    if node.attributes["interleaved"]:
        real, imaginary = part(0, 2 * pairs, 2), part(1, 2 * pairs, 2)
    else:
        real, imaginary = part(0, pairs), part(pairs, 2 * pairs)
    parts = [
        g.Sub(g.Mul(real, cos), g.Mul(imaginary, sin)),
        g.Add(g.Mul(real, sin), g.Mul(imaginary, cos)),
    ]
    if node.attributes["interleaved"]:
        paired = g.Concat(*(g.Unsqueeze(each, g.sizes([-1])) for each in parts), axis=-1)
        parts = [g.reshape(paired, (*rows, 2 * pairs))]
    if width != 2 * pairs:
        parts.append(part(2 * pairs, width))
    return g.reshape(g.Concat(*parts, axis=-1), shape)
