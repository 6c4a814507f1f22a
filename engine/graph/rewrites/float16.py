"""Narrow floats reach the float32 kernels by being widened, as the operator functions do anyway."""

import numpy as np
from onnx import TensorProto, helper

from engine.graph.ir import Node, Value
from engine.graph.rewrites.rewriter import Rewriter, rule


@rule(
    *("MatMul", "Conv", "ConvTranspose", "Attention", "MaxPool", "AveragePool"),
    *("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"),
)
def compute_in_float32(g: Rewriter, node: Node) -> list[Value] | None:
    """Each result is still rounded to float16, so overflow happens where the model has it."""
    if not node.has_proven_shapes or not any(x.dtype == np.float16 for x in node.reads()):
        return None
    inputs = [
        g.Cast(x, to=TensorProto.FLOAT) if x and x.dtype == np.float16 else x for x in node.inputs
    ]
    wide = [Value(np.dtype(np.float32) if x.dtype == np.float16 else x.dtype) for x in node.outputs]
    results = g.add(node.operator, inputs, node.attributes, like=wide)
    return [
        g.Cast(result, to=helper.np_dtype_to_tensor_dtype(output.operand.dtype))
        for result, output in zip(results, node.outputs, strict=True)
    ]
