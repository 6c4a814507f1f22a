"""Stores weights as float16. A Cast widens each again, so the arithmetic does not change."""

import math
from collections.abc import Callable

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from service.surgery.files import SMALL_TENSOR, Files, read_array
from service.surgery.graphs import STANDARD_DOMAINS, all_graphs, name_maker, prepend

_HALF = np.finfo(np.float16)


def store_as_float16(main: GraphProto, files: Files) -> None:
    new_name = name_maker(main)
    for graph in list(all_graphs(main)):
        _narrow_constants(graph, files, new_name)
        _narrow_initializers(graph, files, new_name)


def _narrow_initializers(graph: GraphProto, files: Files, new_name: Callable[[str], str]) -> None:
    defaults, casts = {each.name for each in graph.input}, []
    for tensor in graph.initializer:
        if (name := tensor.name) not in defaults and _narrow(tensor, files):
            tensor.name = new_name(f"{name}_float16")
            casts.append(helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    prepend(graph, casts)


def _narrow_constants(graph: GraphProto, files: Files, new_name: Callable[[str], str]) -> None:
    for position, node in reversed(list(enumerate(graph.node))):
        is_constant = node.op_type == "Constant" and node.domain in STANDARD_DOMAINS
        if is_constant and any(_narrow(attribute.t, files) for attribute in node.attribute):
            name = node.output[0]
            node.output[0] = new_name(f"{name}_float16")
            cast = helper.make_node("Cast", node.output, [name], to=TensorProto.FLOAT)
            graph.node.insert(position + 1, cast)


def _narrow(tensor: TensorProto, files: Files) -> bool:
    """Vectors are left alone: they take little room, and a variance or a scale needs its digits."""
    is_matrix = sum(size > 1 for size in tensor.dims) > 1 and math.prod(tensor.dims) >= SMALL_TENSOR
    if tensor.data_type != TensorProto.FLOAT or not is_matrix:
        return False
    array = read_array(tensor, files)
    largest = np.abs(array).max(where=np.isfinite(array), initial=0)
    if largest > _HALF.max or 0 < largest < _HALF.smallest_normal:
        return False
    tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float16), tensor.name))
    return True
