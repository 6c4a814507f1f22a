"""ONNX's types, and the types of the values being loaded."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from onnx import TensorProto, TensorShapeProto, TypeProto, helper

from engine.dims import new_symbol
from engine.errors import ModelError
from engine.graph.ir import Value
from engine.graph.loading.source import require_text

_UNNAMED_SIZES = frozenset({"", "?", "*", "-1", "None", "none", "null", "unk", "unknown"})
_DTYPES = {code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def numpy_dtype(code: int) -> np.dtype[Any]:
    if code not in _DTYPES:
        raise ModelError(f"{code} is not an ONNX element type")
    return _DTYPES[code]


def type_code(dtype: np.dtype[Any]) -> int:
    return _CODES[dtype]


@cache
def tensor_type_name(dtype: np.dtype[Any]) -> str:
    """As schemas write it, such as `tensor(float)`."""
    return f"tensor({TensorProto.DataType.Name(type_code(dtype)).lower()})"


TENSOR_DTYPES = {tensor_type_name(dtype): dtype for dtype in _CODES}


def type_name(proto: TypeProto) -> str | None:
    """As schemas write it, such as `seq(tensor(float))`. None if any part is unknown."""
    match proto.WhichOneof("value"):
        case "tensor_type" if proto.tensor_type.elem_type:
            return tensor_type_name(numpy_dtype(proto.tensor_type.elem_type))
        case "sequence_type":
            opening, inner = "seq(", proto.sequence_type.elem_type
        case "optional_type":
            opening, inner = "optional(", proto.optional_type.elem_type
        case "map_type":
            key = tensor_type_name(numpy_dtype(proto.map_type.key_type))[len("tensor(") : -1]
            opening, inner = f"map({key},", proto.map_type.value_type
        case _:
            return None
    inner_name = type_name(inner)
    return inner_name and f"{opening}{inner_name})"


def declared_shape(proto: TypeProto) -> tuple[int | str | None, ...] | None:
    """A tensor type's shape: each size is fixed, named or unknown."""
    if not proto.tensor_type.HasField("shape"):
        return None
    return tuple(map(_declared_size, proto.tensor_type.shape.dim))


def _declared_size(dim: TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    require_text([dim.dim_param])
    return None if dim.dim_param in _UNNAMED_SIZES else dim.dim_param


def without_shapes(proto: TypeProto) -> TypeProto:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return helper.make_tensor_type_proto(proto.tensor_type.elem_type, None)
        case "sequence_type":
            return helper.make_sequence_type_proto(without_shapes(proto.sequence_type.elem_type))
        case "optional_type":
            return helper.make_optional_type_proto(without_shapes(proto.optional_type.elem_type))
    return proto


def fixed_sizes(shape: Iterable[object]) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape]


class Types:
    """The ONNX type of each value. A Value itself records only a tensor's."""

    def __init__(self) -> None:
        self._protos: dict[Value, TypeProto] = {}

    def new_value(self, proto: TypeProto) -> Value:
        """A value of that type, with a fresh symbol for each size that is not fixed."""
        value = Value()
        self.assume(value, proto)
        return value

    def assume(self, value: Value, proto: TypeProto) -> None:
        if proto.tensor_type.elem_type:
            value.dtype = numpy_dtype(proto.tensor_type.elem_type)
            if (shape := declared_shape(proto)) is not None:
                value.shape = tuple(n if isinstance(n, int) else new_symbol() for n in shape)
        else:
            self._protos[value] = proto

    def proto(self, value: Value | None) -> TypeProto:
        """Empty for an omitted value, or one of unknown type."""
        if value is None:
            return TypeProto()
        if value.dtype is None:
            return self._protos.get(value, TypeProto())
        shape = None if value.shape is None else fixed_sizes(value.shape)
        return helper.make_tensor_type_proto(type_code(value.dtype), shape)

    def name(self, value: Value) -> str | None:
        return (
            type_name(self.proto(value)) if value.dtype is None else tensor_type_name(value.dtype)
        )
