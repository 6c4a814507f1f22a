"""Turns a model's results into JSON that reads back to the same values."""

import math
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import orjson

from service.codecs.arrays import Array, DType, family

# An empty tensor costs nothing in memory, whatever its other sizes. Its JSON must not either.
_MAX_EMPTY_LISTS = 4096


def dumps(document: Any) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def write_value(value: Any) -> Any:
    """A tensor, sequence, map or empty optional, in a form that `dumps` takes."""
    if value is None:
        return None
    if isinstance(value, list):
        return [write_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _write_data(np.asarray(item)) for key, item in value.items()}
    array = np.asarray(value)
    name = "string" if family(array.dtype) == "strings" else array.dtype.name
    return {"dtype": name, "shape": array.shape, "data": _write_data(array)}


def _write_data(array: Array) -> Any:
    if array.size == 0:
        lists = math.prod(array.shape[: array.shape.index(0)])
        return array.tolist() if lists <= _MAX_EMPTY_LISTS else []
    match family(array.dtype):
        case "strings":
            return array.tolist()
        case "floats":
            return _write_floats(array)
        case "integers" if array.dtype.kind not in "iu":
            return _for_orjson(array.astype(np.int8))
        case _:
            return _for_orjson(array)


def _for_orjson(array: Array) -> Any:
    return np.ascontiguousarray(array) if array.ndim else array[()]


def _write_floats(array: Array) -> Any:
    if array.dtype.itemsize <= 2:
        array = np.asarray(_shortest_decimals(array.dtype)[array.view(f"u{array.dtype.itemsize}")])
    finite = np.isfinite(array)
    if finite.all():
        return _for_orjson(array)
    # orjson writes each of these as null, in order.
    spellings = (
        b'"NaN"' if math.isnan(value) else b'"Infinity"' if value > 0 else b'"-Infinity"'
        for value in array[~finite].tolist()
    )
    *pieces, tail = dumps(_for_orjson(array)).split(b"null")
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
