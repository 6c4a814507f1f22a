"""The types of a node's outputs, from onnx's inference where it has an answer."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import TensorProto, TypeProto, checker, helper, numpy_helper, shape_inference

from engine.dims import Shape
from engine.graph.ir import Value
from engine.graph.loading.call import Call
from engine.graph.loading.schemas import Schema
from engine.graph.loading.types import Types, declared_shape, type_code, type_name, without_shapes
from engine.ops.namespace import HostArray

_LARGEST_STEERING_CONSTANT = 64
"""Shapes, axes, pads and the like have at most this many elements; weights need no copying."""

_FAILURES = (
    shape_inference.InferenceError,
    checker.ValidationError,
    # What the C++ library's standard exceptions become.
    IndexError,
    RuntimeError,
    ValueError,
)


def infer_outputs(call: Call, types: Types) -> list[TypeProto]:
    """A type for each output, empty if unknown.

    A failure refuses nothing: onnx rejects some valid nodes, and a branch that never runs may
    have shapes that do not fit. The operator's function has the last word.
    """
    schema = call.definition.schema
    if schema is None:
        first = next(filter(None, call.inputs), None)
        return [without_shapes(types.proto(first)) for _ in call.wanted]
    node = call.to_proto()
    inputs = {name: value for name, value in zip(node.input, call.inputs, strict=True) if value}
    input_types = {name: types.proto(value) for name, value in inputs.items()}
    if name := _endless_shape(call, node.input):
        input_types[name] = without_shapes(input_types[name])
    constants = {
        name: numpy_helper.from_array(value.constant)
        for name, value in inputs.items()
        if value.constant is not None and _can_steer(value.constant)
    }

    def attempt(known: dict[str, TypeProto], data: dict[str, TensorProto]) -> dict[str, TypeProto]:
        with suppress(*_FAILURES):
            return shape_inference.infer_node_outputs(schema.onnx, node, known, data)
        return {}

    inferred = attempt(input_types, constants) or attempt(
        {name: without_shapes(proto) for name, proto in input_types.items()}, {}
    )
    if call.definition.is_standard("Reshape") and "output0" in inferred:
        _add_rank(inferred["output0"], inputs.get("input1"))
    if _misjudges_spatial_sizes(call):
        for proto in inferred.values():
            for size in proto.tensor_type.shape.dim[2:]:
                size.Clear()
    return [
        inferred[name]
        if name in inferred and type_name(inferred[name])
        else _type_by_constraint(schema, index, call.inputs)
        for index, name in enumerate(node.output)
    ]


def guess_shapes(call: Call, inputs: Sequence[Value | None]) -> list[Shape | None]:
    """The outputs' shapes, if the call had these inputs. Any beyond its own were attributes."""
    types = Types()
    given = [new if old else None for old, new in zip(call.inputs, inputs, strict=False)]
    return [types.new_value(t).shape for t in infer_outputs(replace(call, inputs=given), types)]


def _endless_shape(call: Call, names: Sequence[str]) -> str | None:
    """An input of too many sizes. onnx would make an axis for each, even if there are 10**12."""
    if any(map(call.definition.is_standard, ("ConstantOfShape", "Expand", "Reshape"))):
        match (sizes := call.inputs[-1]) and sizes.shape:
            case (int(rank),) if rank > _LARGEST_STEERING_CONSTANT:
                return names[-1]
    return None


def _can_steer(constant: HostArray) -> bool:
    """Fractions are withheld: onnx rounds the sizes that they give differently from runtimes."""
    if constant.size > _LARGEST_STEERING_CONSTANT:
        return False
    return constant.dtype.kind != "f" or np.array_equal(constant, np.trunc(constant))


def _misjudges_spatial_sizes(call: Call) -> bool:
    """onnx counts pooling windows that begin past the input, and adds output_padding to SAME."""
    attributes = call.attributes
    rounds_up = "ceil_mode" in attributes and attributes["ceil_mode"].i != 0
    return rounds_up or {"auto_pad", "output_padding"} <= attributes.keys()


def _add_rank(reshaped: TypeProto, sizes: Value | None) -> None:
    """Before Reshape-14, onnx does not see that the number of sizes is the rank."""
    match sizes and sizes.shape:
        case (int(rank),) if rank <= _LARGEST_STEERING_CONSTANT and not declared_shape(reshaped):
            element_type = reshaped.tensor_type.elem_type
            reshaped.CopyFrom(helper.make_tensor_type_proto(element_type, [None] * rank))


def _type_by_constraint(schema: Schema, index: int, inputs: Sequence[Value | None]) -> TypeProto:
    dtype = schema.implied_dtype(schema.output(index), inputs)
    return TypeProto() if dtype is None else helper.make_tensor_type_proto(type_code(dtype), None)
