"""Element types, and computing narrow floats in float32."""

import functools
from typing import Any, TypeAlias, cast

import ml_dtypes
import numpy as np
import onnx

from engine.ops.namespace import Array, Namespace
from engine.ops.table import Function

DType: TypeAlias = np.dtype[Any]


def dtype_of(element_type: int) -> DType:
    """The dtype that a `TensorProto.DataType` number stands for."""
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{element_type} is not an ONNX element type")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))


@functools.cache
def is_float(dtype: DType) -> bool:
    # The types of ml_dtypes have no telling `kind`.
    return "float" in dtype.name


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize < 4 and is_float(dtype)


def limits(dtype: DType) -> Any:
    """The `finfo` or `iinfo` of a numeric type, however small."""
    describe: Any = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return describe(dtype)


def value_range(dtype: DType) -> tuple[Any, Any]:
    """The least and greatest values, which leave a maximum and a minimum unchanged."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype.kind == "b":
        return False, True
    return limits(dtype).min, limits(dtype).max


def widen(x: Array) -> Array:
    """`x` in float32 if it is a narrower float, and otherwise as it is."""
    return x.astype(np.float32) if x is not None and is_narrow_float(x.dtype) else x


def widened(function: Function) -> Function:
    """Run an operator function on widened inputs, and round once, to the first one's type."""

    @functools.wraps(function)
    def wrapper(xp: Namespace, first: Array, *rest: Array, **attributes: Any) -> Array:
        result = function(xp, widen(first), *map(widen, rest), **attributes)
        return result.astype(first.dtype, copy=False)

    return cast(Function, wrapper)
