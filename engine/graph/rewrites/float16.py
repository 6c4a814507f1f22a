"""float16 arithmetic reaches the float32 kernels, and is rounded only where used as it is.

That is at the model's own casts, comparisons and outputs. In between nothing overflows or loses
bits, as in onnxruntime on a CPU, and patterns such as LayerNorm are seen without casts in the way.
"""

import numpy as np
from onnx import TensorProto

from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, rule

_ARITHMETIC = (
    *("MatMul", "Conv", "ConvTranspose", "Attention", "MaxPool", "AveragePool", "Resize"),
    *("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"),
    *("Add", "Sub", "Mul", "Div", "Neg", "Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Tanh"),
    *("Relu", "LeakyRelu", "Clip", "Gelu", "Sigmoid", "HardSigmoid", "HardSwish"),
)
_MOVES = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Split", "Slice", "Concat", "Where")


@rule(*_ARITHMETIC, *_MOVES)
def compute_in_float32(g: Rewriter, node: Node) -> list[Value] | None:
    narrow = [x for x in node.reads() if x.dtype == np.float16]
    if not (narrow and node.has_proven_shapes):
        return None
    if node.name in _MOVES and not any(x in g.unrounded for x in narrow):
        return None
    wide = {x: g.unrounded.get(x) or g.Cast(x, to=TensorProto.FLOAT) for x in narrow}
    like = [Value(np.dtype(np.float32) if x.dtype == np.float16 else x.dtype) for x in node.outputs]
    results = g.add(
        node.operator, [x and wide.get(x, x) for x in node.inputs], node.attributes, like
    )
    return [
        g.rounded(result) if output.dtype == np.float16 else result
        for result, output in zip(results, node.outputs, strict=True)
    ]
