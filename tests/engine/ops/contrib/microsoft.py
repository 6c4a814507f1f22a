"""Running one com.microsoft node."""

import numpy as np
from onnx import helper

from tests.engine.models import assert_same, node_model, run, run_onnxruntime


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def ours(operator, inputs, **attributes):
    return run(*node_model(operator, inputs, domain="com.microsoft", **attributes))


def both(operator, inputs, *, domain="com.microsoft", omit=(), **attributes):
    """Our outputs and onnxruntime's, without those whose index is in `omit`."""
    proto, feeds = node_model(operator, inputs, domain=domain, **attributes)
    for index in sorted(omit, reverse=True):
        proto.graph.node[0].output[index] = ""
        del proto.graph.output[index]
    actual = run(proto, feeds)
    for info, array in zip(proto.graph.output, actual, strict=True):
        # onnxruntime cannot infer the types of all these operators' outputs.
        info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return actual, run_onnxruntime(proto, feeds)


def check(operator, inputs, **attributes):
    assert_same(*both(operator, inputs, **attributes))
