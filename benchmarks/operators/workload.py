"""A model of one node, with its inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper, shape_inference

from benchmarks.tensors import Array, Feed

_IR_VERSION = 11
ML = "ai.onnx.ml"


@dataclass(frozen=True)
class Workload:
    label: str
    model: bytes
    feed: Feed


@dataclass(frozen=True)
class Fed:
    """An input that comes with the request. The first always does, and by default no other."""

    array: Array


def node(
    operator: str,
    data: Array,
    *operands: Fed | Array | list[int] | None,
    note: str = "",
    domain: str = "",
    opset: int = 23,
    outputs: int = 1,
    **attributes: Any,
) -> Workload:
    """Operands are stored in the model unless `Fed`; None omits one."""
    inputs = {f"x{i}": x for i, x in enumerate([Fed(data), *operands])}
    feed = {name: x.array for name, x in inputs.items() if isinstance(x, Fed)}
    stored = [
        numpy_helper.from_array(np.asarray(x), name)
        for name, x in inputs.items()
        if x is not None and not isinstance(x, Fed)
    ]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    names = ["" if x is None else name for name, x in inputs.items()]
    results = [f"y{i}" for i in range(outputs)]
    only_node = helper.make_node(operator, names, results, domain=domain, **attributes)
    untyped = [helper.make_empty_tensor_value_info(name) for name in results]
    model = helper.make_model(
        helper.make_graph([only_node], operator, declared, untyped, stored),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", opset), helper.make_opsetid(ML, 3)],
    )
    typed = shape_inference.infer_shapes(model, strict_mode=True)
    for result in typed.graph.output:
        # onnx has no rule for Scaler and Normalizer, whose output is like their input.
        if not result.type.HasField("tensor_type"):
            result.type.CopyFrom(declared[0].type)
    label = " ".join(filter(None, [operator, note, "x".join(map(str, data.shape))]))
    return Workload(label, typed.SerializeToString(), feed)
