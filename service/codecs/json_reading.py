"""Turns parsed JSON into the values that a model takes."""

import math
import struct
from itertools import chain
from typing import Any

import numpy as np

from engine import ValueSpec
from service.codecs.arrays import MAX_RANK, Array, DType, cast, family, not_whole, out_of_range
from service.codecs.json_parsing import Block
from service.errors import BadInputError, quote, quote_all

TENSOR_KEYS = {"data", "shape", "dtype"}

_SPECIAL_FLOATS = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf, None: math.nan}
_ELEMENT_TYPES: dict[str, set[type]] = {
    "booleans": {bool},
    "integers": {int, float},
    "floats": {int, float},
    "strings": {str},
}
_DTYPES: dict[str, DType] = {"string": np.dtype(object)} | {
    dtype.name: dtype
    for dtype in map(np.dtype, np.sctypeDict.values())  # ml_dtypes has added its own
    if family(dtype) in ("booleans", "integers", "floats")
}
_STRUCT_CODES: dict[DType, str] = {np.dtype(code): code for code in "bBhHiIqQfd"}
_SIZE = np.dtype(np.uint32)
# From here on, a float no longer tells neighbouring integers apart.
_EXACT_FLOATS = 2**53


def read_value(node: Any, spec: ValueSpec) -> Any:
    label = f"input {spec.name!r}"
    if node is None and spec.optional:
        return None
    if spec.kind == "tensor" and type(node) is list:
        return read_lists(node, spec.dtype, label)
    if spec.kind != "sequence":
        return _read_item(node, spec, label)
    items = node.as_lists() if isinstance(node, Block) else node
    if not isinstance(items, list):
        raise BadInputError(f"{label} is a sequence and takes a list, and got {_describe(node)}")
    return [_read_item(item, spec, f"{label}[{index}]") for index, item in enumerate(items)]


def _read_item(node: Any, spec: ValueSpec, label: str) -> Any:
    if spec.key_dtype is None:
        return _read_tensor(node, spec.dtype, label)
    return _read_map(node, spec.key_dtype, spec.dtype, label)


def _read_map(node: Any, key_dtype: DType, dtype: DType, label: str) -> dict[Any, Any]:
    if not isinstance(node, dict):
        raise BadInputError(f"{label} is a map and takes an object, and got {_describe(node)}")
    values = _read_elements(list(node.values()), dtype, label).tolist()
    if family(key_dtype) == "strings":
        return dict(zip(node, values, strict=True))
    try:
        keys = [int(key) for key in node]
    except ValueError:
        raise BadInputError(f"{label} takes integer keys, and got {quote(list(node))}") from None
    return dict(zip(_read_elements(keys, key_dtype, label).tolist(), values, strict=True))


def _read_tensor(node: Any, dtype: DType, label: str) -> Array:
    if not isinstance(node, dict):
        return read_lists(node, dtype, label)
    if "data" not in node or not node.keys() <= TENSOR_KEYS:
        raise BadInputError(
            f"{label}, as an object, takes 'data' and optionally 'shape' and 'dtype', "
            f"and got the keys {quote(list(node))}"
        )
    name, shape = node.get("dtype"), node.get("shape")
    if name is not None and (not isinstance(name, str) or name not in _DTYPES):
        raise BadInputError(
            f"{label} has the unknown dtype {_describe(name)}; "
            f"types go by numpy's names, such as {quote_all(['float32', 'int64', 'string'])}"
        )
    if name is None:
        array = read_lists(node["data"], dtype, label)
    else:
        array = cast(read_lists(node["data"], _DTYPES[name], label), dtype, label)
    return array if shape is None else _reshape(array, shape, label)


def _reshape(array: Array, shape: Any, label: str) -> Array:
    if shape == [*array.shape] and bool not in map(type, shape):
        return array
    if not isinstance(shape, list) or len(shape) > MAX_RANK:
        raise BadInputError(f"the shape of {label} must be a list of at most {MAX_RANK} sizes")
    if not _pack(shape, _SIZE):
        shape = _read_elements(shape, _SIZE, f"the shape of {label}").tolist()
    sizes = tuple(shape)
    # Nested lists cannot show the sizes after a zero.
    fits = array.ndim <= 1 or array.shape == sizes[: array.ndim if array.size == 0 else None]
    try:
        if fits:
            return array.reshape(sizes)
    except ValueError:
        pass
    raise BadInputError(
        f"{label} declares the shape {list(sizes)}, and its data has {list(array.shape)}"
    )


def read_lists(node: Any, dtype: DType, label: str) -> Array:
    if isinstance(node, Block):
        if not _may_be_inexact(node.array, dtype):
            return cast(node.array, dtype, label)
        node = node.as_lists()
    shape: list[int] = []
    level = [node]
    while len(level) == 1 and type(level[0]) is list and len(shape) < MAX_RANK:
        level = level[0]  # a list with no siblings cannot be ragged
        shape.append(len(level))
    while level and type(level[0]) is list:
        size = len(level[0])
        if set(map(type, level)) != {list} or set(map(len, level)) != {size}:
            raise _ragged(level, shape, label)
        if len(shape) == MAX_RANK:
            raise BadInputError(f"{label} is nested deeper than the limit of {MAX_RANK} axes")
        shape.append(size)
        level = list(chain.from_iterable(level))
    if packed := _pack(level, dtype):
        return np.ndarray(shape, dtype, packed)
    if list in map(type, level):
        raise _ragged(level, shape, label)
    return _read_elements(level, dtype, label).reshape(shape)


def _pack(elements: list[Any], dtype: DType) -> bytes | None:
    """The bytes of plain numbers that fit, in a tenth of numpy's time for a few. Else None."""
    if (code := _STRUCT_CODES.get(dtype)) and bool not in set(map(type, elements)):
        try:
            return struct.pack(f"={len(elements)}{code}", *elements)
        except (struct.error, OverflowError):
            pass  # the general way takes more spellings, and words the errors
    return None


def _may_be_inexact(array: Array, dtype: DType) -> bool:
    wants_integers = family(dtype) == "integers" and family(array.dtype) == "floats"
    return wants_integers and bool(np.abs(array).max() >= _EXACT_FLOATS)


def _read_elements(elements: list[Any], dtype: DType, label: str) -> Array:
    wanted = family(dtype)
    if wanted not in _ELEMENT_TYPES:
        raise BadInputError(f"{label} takes {wanted}, which JSON cannot carry; send npy or npz")
    types = set(map(type, elements))
    if wanted == "floats" and types & {str, type(None)}:
        elements = [_special_float(element) for element in elements]
        types = set(map(type, elements))
    if not types <= _ELEMENT_TYPES[wanted]:
        stray = next(each for each in elements if type(each) not in _ELEMENT_TYPES[wanted])
        raise BadInputError(f"{label} takes {wanted}, and got {_describe(stray)}")
    if wanted == "integers" and float in types:
        elements = [_whole(element, dtype, label) for element in elements]
    widest = {"floats": np.float64, "integers": np.uint64 if dtype.kind == "u" else np.int64}
    try:
        return cast(np.array(elements, widest.get(wanted, dtype)), dtype, label)
    except OverflowError:
        lowest, highest = min(elements), max(elements)
        too_low = lowest < 0 and (dtype.kind == "u" or -lowest > highest)
        raise out_of_range(lowest if too_low else highest, dtype, label) from None


def _special_float(element: Any) -> Any:
    return _SPECIAL_FLOATS.get(element, element) if isinstance(element, str | None) else element


def _whole(number: float, dtype: DType, label: str) -> int:
    if isinstance(number, float):
        if not number.is_integer():
            raise not_whole(number, dtype, label)
        if abs(number) >= _EXACT_FLOATS:
            raise BadInputError(
                f"{label} holds {number}, which is too large to be exact as a float; "
                "write it with no point or exponent"
            )
    return int(number)


def _ragged(level: list[Any], shape: list[int], label: str) -> BadInputError:
    def length(item: Any) -> int | None:
        return len(item) if type(item) is list else None

    def locate(index: int) -> str:
        place = "".join(f"[{step}]" for step in np.unravel_index(index, shape))
        return f"{place} is {_describe(level[index])}"

    odd = next(index for index, item in enumerate(level) if length(item) != length(level[0]))
    return BadInputError(f"{label} is ragged: {locate(0)}, and {locate(odd)}")


def _describe(node: Any) -> str:
    """A JSON value, in JSON's own terms."""
    match node:
        case None:
            return "null"
        case bool():
            return str(node).lower()
        case list():
            return f"a list of {len(node)}"
        case Block():
            return f"a list of {len(node.array)}"
        case dict():
            return "an object"
        case _:
            return quote(node)
