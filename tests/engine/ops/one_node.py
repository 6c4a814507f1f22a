"""Running operator functions as the loader binds them, with nothing rewritten or compiled."""

import numpy as np

from engine.graph.load import load, read
from engine.ops.namespace import NUMPY
from engine.runtime.plan import Plan
from tests.engine.models import node_model

NEWEST = 29


def run_functions(proto, feeds):
    model = load(*read(proto.SerializeToString(), None))
    return Plan(model.graph, NUMPY).run(model.signature.bind(feeds))


def call_operator(node, arrays):
    return node.operator.apply(NUMPY, arrays, node.attributes, len(node.outputs))


def apply(operator, *inputs, opset=NEWEST, outputs=1, any_rank=False, **attributes):
    """The node's result, or a list if it has several. `any_rank` hides shapes from the loader."""
    named = {f"x{index}": array for index, array in enumerate(inputs)}
    proto, feeds = node_model(operator, named, opset=opset, outputs=outputs, **attributes)
    if any_rank:
        for info in proto.graph.input:
            info.type.tensor_type.ClearField("shape")
    results = run_functions(proto, feeds)
    return results[0] if outputs == 1 else results


def f32(values):
    return np.array(values, np.float32)


def text(values):
    return np.array(values, object)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
