"""Turns an input into a constant."""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper
from pydantic import JsonValue

from engine import ValueSpec
from service.codecs.json_reading import read_value
from service.errors import BadInputError, quote
from service.surgery.conversion import ConversionError
from service.surgery.graphs import keep_only, name_maker, prepend
from service.surgery.shapes import tensor_input
from service.surgery.value_types import Shape, shape_of


def freeze(graph: GraphProto, values: Mapping[str, JsonValue]) -> None:
    frozen = [tensor_input(graph, name) for name in values]
    keep_only(graph.input, lambda each: each.name not in values)
    keep_only(graph.initializer, lambda each: each.name not in values)
    for each in frozen:
        _define(graph, each, values[each.name])


def _define(graph: GraphProto, frozen: ValueInfoProto, value: JsonValue) -> None:
    name, shape = frozen.name, shape_of(frozen.type)
    dtype = helper.tensor_dtype_to_np_dtype(frozen.type.tensor_type.elem_type)
    spec = ValueSpec(name, dtype, None if shape is None else tuple(shape))
    try:
        array: np.ndarray = read_value(value, spec)
    except BadInputError as error:
        raise ConversionError(f"to be frozen, {error}") from None
    if spec.accepts_shape(array.shape):
        graph.initializer.append(numpy_helper.from_array(array, name))
        return
    if array.ndim or shape is None:
        raise ConversionError(
            f"input {quote(name)} has the shape {shape}, and its value has {list(array.shape)}"
        )
    new_name = name_maker(graph)
    scalar, extent = new_name(f"{name}_value"), new_name(f"{name}_shape")
    graph.initializer.append(numpy_helper.from_array(array, scalar))
    prepend(graph, [helper.make_node("Expand", [scalar, extent], [name])])
    if all(isinstance(size, int) for size in shape):
        graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), extent))
    else:
        prepend(graph, [helper.make_node("Shape", [_twin(graph, name, shape)], [extent])])


def _twin(graph: GraphProto, name: str, shape: Shape) -> str:
    """Another input whose shape is declared to be the same, as token ids' is to token types'."""
    for other in graph.input:
        if None not in shape and shape_of(other.type) == shape:
            return other.name
    raise ConversionError(
        f"a scalar cannot fill input {quote(name)}, since no other input has its free shape "
        f"{shape}; give the whole value, or fix the shape"
    )
