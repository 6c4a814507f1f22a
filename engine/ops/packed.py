"""DequantizePacked: weights in the block formats of GGUF files."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from engine.dims import Shape
from engine.ops.choices import choose
from engine.ops.claims import CHECK, Shaped, require_at_least, require_multiple, require_shape
from engine.ops.namespace import NUMPY, Array, HostArray, Namespace
from engine.ops.precision import dtype_of
from engine.ops.private import PRIVATE
from engine.ops.shapes import Assumptions
from engine.ops.table import op, shape_of


class Format(NamedTuple):
    elements: int
    size: int
    decode: Callable[[HostArray], HostArray]
    """From blocks of `size` bytes to blocks of `elements` float32 values."""


@op("DequantizePacked", on_host=True)
def dequantize_packed(
    xp: Namespace, x: HostArray, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Array:
    dequantize_packed_shape(CHECK, x, format=format, shape=shape)
    _, size, decode = formats()[format]
    values = decode(np.ascontiguousarray(x).reshape(-1, size)) if x.size else np.empty(0)
    return values.reshape(shape).astype(dtype_of(output_dtype), copy=False)


@shape_of(dequantize_packed)
def dequantize_packed_shape(
    assume: Assumptions, x: Shaped, *, format: str, shape: Sequence[int], **_: int
) -> Shape:
    elements, size, _decode = choose("format", format, formats())
    require_at_least(assume, min(shape, default=-1), 0, "each size in shape")
    require_multiple(assume, shape[-1], elements, "the last size in shape")
    require_shape(assume, x.shape, (math.prod(shape) // elements * size,), "x")
    return tuple(shape)


@op("SplitBytes", domain=PRIVATE)
def split_bytes(xp: Namespace, packed: Array, *, bits: int) -> Array:
    """The codes in the bytes of the last axis, low bits first."""
    if 8 % bits:  # Codes straddle bytes.
        count = packed.shape[-1] * 8 // bits
        stream = split_bytes(xp, packed, bits=1)[..., : count * bits]
        digits = stream.reshape(*packed.shape[:-1], count, bits)
        return (digits << xp.arange(bits, dtype=xp.uint8)).sum(axis=-1, dtype=xp.uint8)
    codes = packed[..., None] >> xp.arange(0, 8, bits, dtype=xp.uint8) & (1 << bits) - 1
    return codes.reshape(*packed.shape[:-1], packed.shape[-1] * 8 // bits)


@cache
def formats() -> dict[str, Format]:
    import gguf  # It is slow to import, and few models need it.

    kinds = (gguf.GGMLQuantizationType[name.upper()] for name in _LIBRARY_FORMATS)
    formats = {
        kind.name.lower(): Format(
            *gguf.GGML_QUANT_SIZES[kind], partial(gguf.dequantize, qtype=kind)
        )
        for kind in kinds
    }
    return {f"gguf:{name}": layout for name, layout in (formats | _OTHER_FORMATS).items()}


def _scaled(blocks: HostArray, scale_type: str, codes: HostArray) -> HostArray:
    """Each of these blocks starts with its scale."""
    scales = blocks[:, : np.dtype(scale_type).itemsize].view(scale_type)
    return np.asarray(scales.astype(np.float32) * codes.view(np.int8))


_LIBRARY_FORMATS = (
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"),
    *("tq1_0", "tq2_0", "mxfp4", "nvfp4"),
)
_OTHER_FORMATS = {
    "q8_1": Format(32, 36, lambda b: _scaled(b, "<f2", b[:, 4:])),
    "q8_k": Format(256, 292, lambda b: _scaled(b, "<f4", b[:, 4:260])),
    "q1_0": Format(
        128, 18, lambda b: _scaled(b, "<f2", split_bytes(NUMPY, b[:, 2:], bits=1) * 2 - 1)
    ),
    "q2_0": Format(64, 18, lambda b: _scaled(b, "<f2", split_bytes(NUMPY, b[:, 2:], bits=2) - 1)),
}
