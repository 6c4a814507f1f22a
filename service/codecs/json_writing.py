"""Turns a model's results into JSON that reads back to the same values."""

import math
from functools import cache
from itertools import accumulate, chain
from operator import mul
from typing import Any

import numpy as np
import orjson

from service.codecs.arrays import Array, DType, are_small, check_count, family

# An empty tensor costs nothing in memory, whatever its other sizes. Its JSON must not either.
_MAX_EMPTY_LISTS = 4096
_VALUES_AT_ONCE = 1 << 16
_N = ord("n")  # which no number has, and null does


def dumps(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def check_writable(values: list[Any]) -> None:
    """Before anything is written, since JSON takes many times the memory of its tensors."""
    if not are_small(values):
        advice = "; ask for a binary format, or fewer outputs"
        check_count(_count(values), "the reply's JSON", advice)


def _count(value: Any) -> int:
    """The values and the lists around them."""
    if isinstance(value, np.ndarray):
        count = sum(accumulate(value.shape, mul, initial=1))
        return count if value.size else min(count, _MAX_EMPTY_LISTS)
    return sum(map(_count, value)) if isinstance(value, list) else 1


def write_value(value: Any) -> Any:
    """A tensor, sequence, map or empty optional, in a form that `dumps` takes."""
    if isinstance(value, np.ndarray):
        return {"dtype": _name(value.dtype), "shape": value.shape, "data": write_data(value)}
    if isinstance(value, list):
        return [write_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): write_data(np.asarray(item)) for key, item in value.items()}
    return None if value is None else write_value(np.asarray(value))


@cache  # numpy works a name out in Python each time
def _name(dtype: DType) -> str:
    return "string" if family(dtype) == "strings" else dtype.name


def write_data(array: Array, quote: bytes = b'"') -> Any:
    """Nested lists. NaN and the infinities, which JSON lacks, stand between two of `quote`."""
    if array.size == 0:
        lists = math.prod(array.shape[: array.shape.index(0)])
        return array.tolist() if lists <= _MAX_EMPTY_LISTS else []
    if array.size > _VALUES_AT_ONCE and not array.dtype.hasobject:
        return _write_in_slices(array, quote)
    match family(array.dtype):
        case "strings":
            return array.tolist()
        case "floats":
            return _write_floats(array, quote)
        case "integers" if array.dtype.kind not in "iu":
            return _for_orjson(array.astype(np.int8))
        case _:
            return _for_orjson(array)


def _write_in_slices(array: Array, quote: bytes) -> Any:
    """orjson holds the GIL until it is done, and between slices other threads get their turn."""
    rows = _VALUES_AT_ONCE * len(array) // array.size
    if not rows:
        return [write_data(row, quote) for row in array]
    pieces: list[bytes | memoryview] = []
    for start in range(0, len(array), rows):
        text = dumps(write_data(array[start : start + rows], quote))
        pieces += [b"," if start else b"[", memoryview(text)[1:-1]]
    return orjson.Fragment(b"".join([*pieces, b"]"]))


def _for_orjson(array: Array) -> Any:
    return np.ascontiguousarray(array) if array.ndim else array[()]


def _write_floats(array: Array, quote: bytes) -> Any:
    if array.dtype.itemsize <= 2:
        array = np.asarray(_shortest_decimals(array.dtype)[array.view(f"u{array.dtype.itemsize}")])
    text = dumps(_for_orjson(array))
    if _N not in text:
        return orjson.Fragment(text)
    # orjson has written each of these as null, in order.
    quotes = (quote, quote)
    spellings = (
        (b"NaN" if math.isnan(value) else b"Infinity" if value > 0 else b"-Infinity").join(quotes)
        for value in array[~np.isfinite(array)].tolist()
    )
    *pieces, tail = text.split(b"null")
    return orjson.Fragment(b"".join([*chain(*zip(pieces, spellings, strict=True)), tail]))


@cache
def _shortest_decimals(dtype: DType) -> Array:
    """For each bit pattern of a small float, the number of fewest digits that rounds to it."""
    with np.errstate(all="ignore"):
        values = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
        table = values.astype(np.float64)
        pending = np.flatnonzero(np.isfinite(table))
        for digits in range(1, 18):
            rounded = np.array([float(f"{value:.{digits}g}") for value in table[pending].tolist()])
            same = rounded.astype(dtype) == values[pending]
            table[pending[same]] = rounded[same]
            pending = pending[~same]
    return table
