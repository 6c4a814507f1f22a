"""Hugging Face's safetensors: named tensors, the small float types included, and no text.

Its library copies each tensor in both directions, which doubles the time of a large request.
"""

from collections.abc import Sequence

import ml_dtypes
import numpy as np
from pydantic import StrictInt, TypeAdapter, ValidationError
from pydantic_core import from_json
from typing_extensions import TypedDict

from engine import ValueSpec
from service.codecs.arrays import DType, feeds_from, raw_bytes, view_bytes
from service.codecs.format import (
    SAFETENSORS_TYPE,
    Body,
    Decoded,
    Format,
    Reply,
    body_of,
    is_plain_tensor,
)
from service.codecs.json_writing import dumps
from service.errors import BadInputError, UnreadableError, describe_invalid, quote

_DTYPES: dict[str, DType] = {
    "BOOL": np.dtype(bool),
    "C64": np.dtype(np.complex64),
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}


_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 1 << 20
_METADATA = "__metadata__"


class _Entry(TypedDict):
    dtype: str
    shape: list[StrictInt]
    data_offsets: tuple[StrictInt, StrictInt]


_ENTRIES = TypeAdapter(dict[str, _Entry])


def _decode(body: bytes, inputs: Sequence[ValueSpec], limit: int) -> Decoded:
    entries, data = _split(body)
    arrays, used = {}, 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        label, (start, end) = f"input {quote(name)}", entry["data_offsets"]
        if not used == start <= end <= len(data):
            raise _unreadable(f"{label} lies at {start} to {end} of {len(data)} bytes")
        if (dtype := _DTYPES.get(entry["dtype"])) is None:
            raise BadInputError(
                f"{label} has the packed or unknown type {quote(entry['dtype'])}; send it as F32"
            )
        arrays[name], used = view_bytes(data[start:end], dtype, entry["shape"], label), end
    if used != len(data):
        raise _unreadable(f"its tensors take {used} bytes, and it has {len(data)}")
    return Decoded(feeds_from(arrays, inputs))


def _split(body: bytes) -> tuple[dict[str, _Entry], memoryview]:
    length = int.from_bytes(body[:_LENGTH_BYTES], "little")
    if length > min(len(body) - _LENGTH_BYTES, _MAX_HEADER_BYTES):
        raise _unreadable(f"its header claims {length} bytes, past the body or the limit of 1 MiB")
    try:
        header = from_json(body[_LENGTH_BYTES : _LENGTH_BYTES + length])
        if isinstance(header, dict):
            header.pop(_METADATA, None)
        return _ENTRIES.validate_python(header), memoryview(body)[_LENGTH_BYTES + length :]
    except ValidationError as error:
        raise _unreadable(describe_invalid(error.errors())) from None
    except ValueError as error:
        raise _unreadable(f"its header is not JSON ({error})") from None


def _unreadable(reason: str) -> UnreadableError:
    return UnreadableError(f"the body is not a safetensors file: {reason}")


def _encode(reply: Reply) -> Body:
    entries, pieces, end = {}, [], 0
    # With the widest types first, each tensor is aligned.
    for spec, array in sorted(reply.outputs, key=lambda output: -output[1].itemsize):
        start, end = end, end + array.nbytes
        entries[spec.name] = _Entry(
            dtype=_NAMES[array.dtype], shape=array.shape, data_offsets=(start, end)
        )
        pieces.append(raw_bytes(array))
    header = dumps(entries)
    header += b" " * (-len(header) % _LENGTH_BYTES)
    return body_of([len(header).to_bytes(_LENGTH_BYTES, "little") + header, *pieces])


def _holds(spec: ValueSpec) -> bool:
    return is_plain_tensor(spec) and spec.dtype in _DTYPES.values() and spec.name != _METADATA


SAFETENSORS = Format(SAFETENSORS_TYPE, _decode, _encode, _holds)
