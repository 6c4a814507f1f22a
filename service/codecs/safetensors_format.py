"""Hugging Face's safetensors: named tensors, the small float types included, and no text."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

from engine import ValueSpec
from service.codecs.arrays import DType, feeds_from, view_bytes
from service.codecs.format import SAFETENSORS_TYPE, Decoded, Format, Reply, is_plain_tensor
from service.errors import BadInputError, UnreadableError, quote

# The library's own numpy reader lacks the small floats.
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


def _decode(body: bytes, inputs: Sequence[ValueSpec], limit: int) -> Decoded:
    try:
        # This checks every shape and offset against the length of the body before it copies.
        tensors = safetensors.deserialize(body)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise UnreadableError(f"the body is not a safetensors file: {error}") from None
    arrays = {}
    for name, tensor in tensors:
        label = f"input {quote(name)}"
        if tensor["dtype"] not in _DTYPES:
            raise BadInputError(f"{label} has the packed type {tensor['dtype']}; send it as F32")
        arrays[name] = view_bytes(tensor["data"], _DTYPES[tensor["dtype"]], tensor["shape"], label)
    return Decoded(feeds_from(arrays, inputs))


def _encode(reply: Reply) -> bytes:
    # The library copies an array's memory as it lies, whatever its strides.
    arrays = {spec.name: np.asarray(array, order="C") for spec, array in reply.outputs}
    return safetensors.numpy.save(arrays)


def _holds(spec: ValueSpec) -> bool:
    return is_plain_tensor(spec) and spec.dtype in _DTYPES.values() and spec.name != "__metadata__"


SAFETENSORS = Format(SAFETENSORS_TYPE, _decode, _encode, _holds)
