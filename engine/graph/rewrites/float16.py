"""On a CPU, float16 arithmetic reaches the float32 kernels, and is rounded only where it must be.

That is at the model's own casts, comparisons and outputs. In between nothing overflows or loses
bits, as in onnxruntime on a CPU, and patterns such as LayerNorm are seen without casts in the way.
A GPU keeps float16, and its kernels widen what they load.
"""

import numpy as np
from onnx import TensorProto

from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, made_by, rule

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
    if g.keeps_float16 or not (narrow and node.has_proven_shapes):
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


@rule("Cast")
def multiply_in_float16(g: Rewriter, node: Node) -> Value | None:
    """Gemm is spelled out in float32, so as to round once. So does a GPU's float16 product."""
    addition = made_by(node.inputs[0], "Add")
    product = made_by(addition.inputs[0] if addition else node.inputs[0], "MatMul")
    if not (g.keeps_float16 and product and node.output.dtype == np.float16):
        return None
    a, b, *bias = map(_narrowed, [*product.inputs, *(addition.inputs[1:] if addition else ())])
    if not (a and b and all(bias)):
        return None
    return g.Add(g.MatMul(a, b), *bias) if bias else g.MatMul(a, b)


def _narrowed(wide: Value | None) -> Value | None:
    """The same numbers in float16."""
    if wide and wide.constant is not None and wide.dtype == np.float32:
        with np.errstate(over="ignore"):
            narrow = wide.constant.astype(np.float16)
        return Value.of(narrow) if np.array_equal(narrow, wide.constant) else None
    cast = made_by(wide, "Cast")
    is_widening = (
        cast and cast.operands()[0].dtype == np.float16 and cast.output.dtype == np.float32
    )
    return cast.inputs[0] if cast and is_widening else None
