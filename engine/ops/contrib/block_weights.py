"""Weights of a few bits each, with a scale for each block of them, as language models ship."""

# ruff: noqa: N803

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from engine.dims import ceil_divide
from engine.ops.axes import normalize_axis
from engine.ops.choices import check_choice, check_range, choose
from engine.ops.claims import CHECK, require_at_least, require_shape
from engine.ops.contrib.spelling import MICROSOFT, add, count_to, rank_of, refuse, size
from engine.ops.namespace import NUMPY, HostArray
from engine.ops.packed import split_bytes
from engine.ops.private import PRIVATE
from engine.ops.shapes import static
from engine.ops.table import lowering

if TYPE_CHECKING:
    from engine.graph.builder import Builder
    from engine.graph.ir import Value

# The sixteen values that bitsandbytes' 4-bit codes stand for.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4 = (
    *(-1.0, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0.0),
    *(0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1.0),
)
_CODEBOOKS = {0: np.array([*_FP4, *-_FP4], np.float32), 1: np.array(_NF4, np.float32)}


@lowering("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    g: Builder,
    a: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None,
    block_of_row: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Any:
    """`accuracy_level` permits computing in less precision, which is never done."""
    check_choice("bits", bits, range(2, 9))
    require_at_least(CHECK, min(K, N, block_size), 1, "each of K, N and block_size")
    refuse(weight_prepacked=weight_prepacked)
    steps = _known(scales, "scales").reshape(N, static(ceil_divide(K, block_size)))
    codes = split_bytes(NUMPY, _known(packed, "B").reshape(N, -1), bits=bits)[:, :K]
    require_shape(CHECK, codes.shape, (N, K), "B, unpacked,")
    block = (
        np.arange(K) // block_size if block_of_row is None else _known(block_of_row, "g_idx")[:K]
    )
    check_range("block", block, steps.shape[1])

    weights = codes.T.astype(np.float32, order="C")
    if zero_points is None:
        weights -= 1 << bits - 1
    else:
        zeros = _known(zero_points, "zero_points").reshape(N, -1)
        zeros = split_bytes(NUMPY, zeros, bits=bits) if zeros.dtype == np.uint8 else zeros
        require_at_least(CHECK, zeros.shape[1], steps.shape[1], "the zero points of a column")
        weights -= zeros.T[block]
    weights *= steps.T[block]
    return add(g, g.MatMul(a, weights.astype(steps.dtype, copy=False)), bias)


@lowering("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    g: Builder,
    a: Value,
    packed: Value,
    largest: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Any:
    require_at_least(CHECK, min(K, N, block_size), 1, "each of K, N and block_size")
    high_first = split_bytes(NUMPY, _known(packed, "B").reshape(-1, 1), bits=4)[:, ::-1]
    values = choose("quant_type", quant_type, _CODEBOOKS)[high_first.ravel()[: N * K]].reshape(N, K)
    scales = _known(largest, "absmax")
    require_shape(CHECK, scales.shape, (ceil_divide(N * K, block_size),), "absmax")
    values *= scales.repeat(min(block_size, N * K))[: N * K].reshape(N, K)
    return g.MatMul(a, (values.T if transB else values).astype(scales.dtype, order="C"))


@lowering("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    g: Builder,
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    """Only the gathered rows are dequantised, so the table stays small."""
    rank = rank_of(data, "data")
    gathered, blocked = normalize_axis(gather_axis, rank), normalize_axis(quantize_axis, rank)
    require_at_least(CHECK, block_size, 1, "block_size")
    check_choice("bits", bits, (2, 4, 8))
    is_bytes = data.dtype == np.uint8
    if is_bytes and bits != 8 and not gathered < blocked == rank - 1:
        raise ValueError("packed bytes must be quantised, and not gathered, along the last axis")

    def pick(table: Any, where: Any) -> Any:
        rows = g.Gather(table, where, axis=gathered)
        if table.dtype == np.uint8 and bits != 8:
            rows = g.SplitBytes(rows, bits=bits, domain=PRIVATE)
        return g.Cast(rows, to=np.float32)

    codes = pick(data, indices)

    def for_each_code(parameter: Any) -> Any:
        if gathered == blocked:
            position = g.Mod(g.Cast(indices, to=np.int64), g.Squeeze(size(g, data, gathered)))
            return pick(parameter, g.Div(position, block_size))
        axis = blocked if blocked < gathered else blocked - rank
        block = g.Div(count_to(g, size(g, codes, axis)), block_size)
        return g.Gather(pick(parameter, indices), block, axis=axis)

    zero = for_each_code(zero_points) if zero_points else 1 << bits - 1 if is_bytes else 0
    return g.CastLike(g.Mul(g.Sub(codes, zero), for_each_code(scales)), scales)


def _known(value: Any, name: str) -> HostArray:
    if value.constant is None:
        raise ValueError(f"{name} must be an initialiser that requests cannot override")
    return np.asarray(value.constant)
