"""Matches what a client sent to a model's inputs, changing no value beyond rounding a float."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from engine import ValueSpec
from service.errors import BadInputError, TooLargeError, UnreadableError, quote, quote_all

Array = NDArray[Any]
DType = np.dtype[Any]
Family = Literal["booleans", "integers", "floats", "complex numbers", "strings", "raw records"]

MAX_RANK = 32
_SMALL_REPLY_ELEMENTS = 8 << 10
# Of JSON, and of texts in any format: each may take tens of bytes, however few it came in.
MAX_VALUES = 2**25


def check_count(count: int, what: str, advice: str = "") -> None:
    if count > MAX_VALUES:
        raise TooLargeError(f"{what} is over the limit of {MAX_VALUES:,} values{advice}")


def are_small(values: list[Any]) -> bool:
    """Whether these outputs take well under a millisecond to encode."""
    elements = 0
    for value in values:
        if type(value) is not np.ndarray:
            return False
        elements += value.size
    return elements <= _SMALL_REPLY_ELEMENTS


@cache
def family(dtype: DType) -> Family:
    # The small types of ml_dtypes are known by name: most have the kind of a raw record.
    if dtype.name.startswith(("int", "uint")):
        return "integers"
    if dtype.name.startswith(("float", "bfloat")):
        return "floats"
    if dtype.kind in "OUS":
        return "strings"
    if dtype.kind == "b":
        return "booleans"
    return "complex numbers" if dtype.kind == "c" else "raw records"


def specs_for(names: Iterable[str], inputs: Sequence[ValueSpec]) -> list[ValueSpec]:
    """The input that each name stands for. The engine reports the ones that are missing."""
    specs = {spec.name: spec for spec in inputs}
    try:
        return [specs[name] for name in names]
    except KeyError as error:
        raise BadInputError(
            f"the model has no input {quote(error.args[0])}; its inputs are {quote_all(specs)}"
        ) from None


def select_outputs(names: Iterable[str], outputs: Sequence[ValueSpec]) -> list[ValueSpec]:
    """The outputs with these names, each once."""
    specs = {spec.name: spec for spec in outputs}
    try:
        return [specs[name] for name in dict.fromkeys(names)]
    except KeyError as error:
        raise BadInputError(
            f"the model has no output {quote(error.args[0])}; its outputs are {quote_all(specs)}"
        ) from None


def sole_input(inputs: Sequence[ValueSpec]) -> ValueSpec | None:
    """The input that an unnamed value can only be meant for."""
    if len(inputs) == 1:
        return inputs[0]
    candidates = [spec for spec in inputs if spec.required] or inputs
    return candidates[0] if len(candidates) == 1 else None


def feeds_from(arrays: Mapping[str, Array], inputs: Sequence[ValueSpec]) -> dict[str, Array]:
    feeds = {}
    for spec in specs_for(arrays, inputs):
        if spec.kind != "tensor":
            raise BadInputError(f"input {spec.name!r} is a {spec.kind}, which only JSON can carry")
        feeds[spec.name] = cast(arrays[spec.name], spec.dtype, f"input {spec.name!r}")
    return feeds


def view_bytes(data: bytes | memoryview, dtype: DType, shape: Sequence[int], label: str) -> Array:
    """An array over `data`, once the header's claims are seen to agree with the bytes present."""
    if len(shape) > MAX_RANK:
        raise UnreadableError(f"{label} has {len(shape)} axes, over the limit of {MAX_RANK}")
    if any(size < 0 for size in shape):
        raise UnreadableError(f"{label} has the impossible shape {quote(list(shape))}")
    expected = math.prod(shape) * dtype.itemsize
    if expected != len(data):
        raise UnreadableError(
            f"{label} needs {expected} bytes for {dtype.name} {list(shape)}, and has {len(data)}"
        )
    try:
        array = np.frombuffer(data, dtype).reshape(shape)
    except ValueError as error:
        raise UnreadableError(f"{label} is not a readable tensor: {error}") from None
    # Kernels count on a boolean being the byte 0 or 1.
    return np.asarray(array.view(np.uint8) != 0) if dtype.kind == "b" else array


def raw_bytes(array: Array) -> memoryview:
    """In row-major order. An array that is laid out so is not copied."""
    return array.ravel().view(np.uint8).data


def cast(array: Array, dtype: DType, label: str) -> Array:
    if array.dtype == dtype:
        return array
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    with np.errstate(all="ignore"):
        match family(array.dtype), family(dtype):
            case ("integers" | "floats", "integers"):
                return _to_integers(array, dtype, label)
            case ("integers" | "floats", "floats"):
                return _to_floats(array, dtype, label)
            case ("integers" | "floats" | "complex numbers", "complex numbers"):
                return array.astype(dtype)
            case ("strings", "strings"):
                return _to_strings(array, label)
            case (given, wanted):
                raise BadInputError(f"{label} takes {wanted}, and got {given}")


def out_of_range(value: object, dtype: DType, label: str) -> BadInputError:
    return BadInputError(f"{label} holds {quote(value)}, which is out of range for {dtype.name}")


def not_whole(value: object, dtype: DType, label: str) -> BadInputError:
    return BadInputError(f"{label} takes {dtype.name}, and {value} is not a whole number")


def _to_integers(array: Array, dtype: DType, label: str) -> Array:
    if family(array.dtype) == "floats":
        array = array.astype(np.float64, copy=False)
        broken = ~np.isfinite(array) | (array != np.trunc(array))
        if broken.any():
            raise not_whole(array[broken][0], dtype, label)
    if array.size:
        limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise out_of_range(extreme, dtype, label)
    return _convert(array, dtype)


def _to_floats(array: Array, dtype: DType, label: str) -> Array:
    if family(array.dtype) == "integers":
        array = array.astype(np.float64)  # as JSON's numbers are, so that all round alike
    result = _convert(array, dtype)
    if not np.isfinite(result).all():
        # Rounding is expected, but not a number that becomes infinite or NaN.
        lost = (np.isfinite(array) & ~np.isfinite(result)) | (np.isinf(array) & np.isnan(result))
        if lost.any():
            raise out_of_range(array[lost][0].item(), dtype, label)
    return result


def _convert(array: Array, dtype: DType) -> Array:
    # ml_dtypes has no direct cast between some of its types, and float64 holds them all.
    direct = np.can_cast(array.dtype, dtype, "unsafe")
    return (array if direct else array.astype(np.float64)).astype(dtype, copy=False)


def _to_strings(array: Array, label: str) -> Array:
    check_count(array.size, f"the text of {label}")
    try:
        unicode = np.strings.decode(array, "utf-8") if array.dtype.kind == "S" else array
        # The way through numpy's UTF-8 type refuses code points that are not text.
        return unicode.astype(np.dtypes.StringDType()).astype(object)
    except (TypeError, ValueError):
        raise BadInputError(f"{label} holds text that is not valid Unicode") from None
