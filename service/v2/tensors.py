"""One tensor to and from the protocol's two encodings: a JSON list, or raw bytes."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from service.codecs.arrays import Array, DType, check_count, family, raw_bytes, view_bytes
from service.errors import BadInputError, UnreadableError

DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BYTES": np.dtype(object),
}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}

_LENGTH_BYTES = 4


def from_bytes(data: memoryview, dtype: DType, shape: Sequence[int], label: str) -> Array:
    if not dtype.hasobject:
        return np.require(view_bytes(data, dtype, shape, label), requirements="A")
    check_count(math.prod(shape), f"the text of {label}")
    texts, end = [], 0
    for _ in range(math.prod(shape)):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            break
        try:
            texts.append(str(data[start:end], "utf-8"))
        except UnicodeDecodeError:
            raise BadInputError(f"{label} holds bytes that are not UTF-8 text") from None
    if end != len(data):
        raise UnreadableError(f"the {len(data)} bytes of {label} are not {list(shape)} strings")
    return shaped(np.array(texts, object), shape, label)


def shaped(array: Array, shape: Sequence[int], label: str) -> Array:
    """Data is flat, or nested as its shape says."""
    try:
        if array.ndim <= 1 or array.size == 0 or list(array.shape) == shape:
            return array.reshape(shape)
    except ValueError:
        pass
    raise BadInputError(
        f"{label} declares the shape {list(shape)}, and its data has {list(array.shape)}"
    )


def to_bytes(array: Array) -> bytes | memoryview:
    if not array.dtype.hasobject:
        return raw_bytes(array)
    texts = (text.encode() for text in array.flat)
    return b"".join(len(text).to_bytes(_LENGTH_BYTES, "little") + text for text in texts)


def classify(scores: Array, count: int, labels: Sequence[Any], *, batched: bool) -> Array:
    """`score:index[:label]` for the best of each row, or of the whole tensor if it has no rows."""
    rows = scores.shape[:1] if batched else ()
    check_count(
        max(math.prod(rows), min(math.prod(rows) * count, scores.size)), "the classification"
    )
    table = scores.reshape(math.prod(rows), math.prod(scores.shape[len(rows) :]))
    # Both reverse the order of every value, so ties keep the lower index and NaN comes last.
    reversed_order = -table.astype(np.float64) if family(table.dtype) == "floats" else ~table
    best = np.argsort(reversed_order, axis=1, kind="stable")[:, :count]
    entries = [
        f"{row[index]!s}:{index}" + (f":{labels[index]}" if index < len(labels) else "")
        for row, indices in zip(table, best.tolist(), strict=True)
        for index in indices
    ]
    return np.array(entries, object).reshape(*rows, best.shape[1])
