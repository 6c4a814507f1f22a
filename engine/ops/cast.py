"""Conversions between element types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from engine.meter import charge_objects, checked
from engine.ops.choices import check_choice
from engine.ops.namespace import Array, HostArray, Namespace
from engine.ops.precision import DType, dtype_of, is_float, is_narrow_float, limits, widen
from engine.ops.table import lowering, op

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

_E8M0_BIAS = 127
_E8M0_NAN = 255


@op("Cast", since=6, elementwise=True)
def cast(xp: Namespace, x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    dtype = dtype_of(to)
    if x.dtype == dtype:
        return x
    if x.dtype == object:
        x = xp.asarray(_parse(x, dtype))
    elif x.dtype.kind == "V" or is_narrow_float(x.dtype):
        x = _to_native(x)
    if dtype.kind == "O":
        return _print(xp.to_host(x))
    if dtype == ml_dtypes.float8_e8m0fnu:
        return _to_power_of_two(xp, x, saturate, round_mode)
    if saturate and dtype.itemsize == 1 and is_float(dtype):
        largest = float(limits(dtype).max)
        x = xp.clip(x.astype(np.float64), -largest, largest)
    return x.astype(dtype, copy=False)


def _to_native(x: Array) -> Array:
    """The same values in one of numpy's own types, from which every cast is defined."""
    return x.astype(np.int8) if x.dtype.kind == "V" and not is_float(x.dtype) else widen(x)


def _to_power_of_two(xp: Namespace, x: Array, saturate: int, round_mode: str) -> Array:
    """To float8e8m0, which is a bare exponent."""
    check_choice("round_mode", round_mode, ("up", "down", "nearest"))
    smallest, largest = 2.0**-_E8M0_BIAS, 2.0**_E8M0_BIAS
    magnitude = xp.abs(x.astype(np.float64))
    fraction, exponent = xp.frexp(xp.clip(magnitude, smallest, largest))
    rounds_up = {"up": fraction > 0.5, "down": False, "nearest": fraction >= 0.75}[round_mode]
    is_number = (
        ~xp.isnan(magnitude) if saturate else (magnitude >= smallest) & (magnitude <= largest)
    )
    code = xp.where(is_number, exponent - 1 + rounds_up + _E8M0_BIAS, _E8M0_NAN)
    return code.astype(np.uint8).view(ml_dtypes.float8_e8m0fnu)


def _parse(text: HostArray, dtype: DType) -> HostArray:
    parse, wide = (_whole_number, dtype) if dtype.kind in "iu" else (float, np.dtype(np.float64))
    try:
        return np.fromiter(map(parse, checked(text.flat)), wide, text.size).reshape(text.shape)
    except OverflowError as error:
        raise ValueError(f"the text holds a number that does not fit {dtype}: {error}") from error


def _whole_number(text: str) -> int:
    # Going through float would round integers above 2**53.
    return int(text) if text.strip().lstrip("+-").isdecimal() else int(float(text))


def _print(numbers: HostArray) -> HostArray:
    spell = _float_text if is_float(numbers.dtype) else lambda number: str(int(number))
    charge_objects(numbers.size)
    return np.array([*map(spell, checked(numbers.flat))], object).reshape(numbers.shape)


def _float_text(number: Any) -> str:
    """The shortest plain decimal that reads back as `number`."""
    text = np.format_float_positional(number, trim="-")
    return {"nan": "NaN", "inf": "INF", "-inf": "-INF"}.get(text, text)


@lowering("Cast")
def cast_to_named_type(g: Builder, x: Value, *, to: str) -> Any:
    """Before opset 6, the type is given by name."""
    return g.Cast(x, to=TensorProto.DataType.Value(to))


@lowering("CastLike")
def cast_like(
    g: Builder, x: Value, target: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Any:
    if target.dtype is None:
        raise ValueError("the element type to cast to is unknown")
    return g.Cast(x, to=target.dtype, saturate=saturate, round_mode=round_mode)


@op("BitCast")
def bit_cast(xp: Namespace, x: Array, *, to: int) -> Array:
    dtype = dtype_of(to)
    if "O" in (x.dtype.kind, dtype.kind) or _bits(x.dtype) != _bits(dtype):
        raise ValueError(f"{x.dtype} and {dtype} are not numbers of the same width")
    return x.view(dtype)


def _bits(dtype: DType) -> int:
    return int(limits(dtype).bits) if dtype.kind == "V" else 8 * dtype.itemsize
