"""The multiply-add at the heart of a tile, for floats and for integers.

Integers meet as int16 and sum in int32, so nothing saturates, as x86's older byte multiply would.
LLVM selects pmaddwd, vpdpwssd or smlal from the plain arithmetic. With VNNI, rows of unsigned bytes
meet signed ones in vpdpbusd, which is as exact and sums twice as many terms.
"""

import numpy as np

from engine.cpu.codegen.target import Target
from engine.cpu.codegen.values import BYTE, FLOAT32, INT32, DType, Expr, Pointer, call, llvm_type

INT16 = np.dtype(np.int16)


def sum_type(rows: DType) -> DType:
    return FLOAT32 if rows.kind == "f" else INT32


def terms_per_lane(target: Target, rows: DType) -> int:
    """How many neighbours along the depth one instruction sums. A panel keeps them adjacent."""
    if rows == BYTE:
        return 4
    return 2 if rows.kind != "f" and target.has("sse2") else 1


def multiply_add(target: Target, row: Pointer, weights: Expr, total: Expr) -> Expr:
    """Add the products of the first terms of `row` with a line of a panel."""
    if weights.dtype.kind == "f":
        return weights.multiply_add(row[0], total)
    if row.dtype == BYTE:
        return _multiply_bytes(target, row, weights, total)
    if weights.lanes == total.lanes:
        return total + weights.astype(INT32) * row[0].astype(INT32)
    pairs = row.load(2).shuffle([0, 1] * total.lanes)
    products = weights.astype(INT32) * pairs.astype(INT32)
    even, odd = (products.shuffle(range(first, products.lanes, 2)) for first in (0, 1))
    return total + (even + odd)


def _multiply_bytes(target: Target, row: Pointer, weights: Expr, total: Expr) -> Expr:
    """The instruction is named, so it is given one register at a time."""
    lanes = min(total.lanes, 16 if target.has("avx512vnni") else 8)
    word = row.cast(INT32).load(1).splat(lanes)
    quads = Expr(
        row.builder, row.builder.bitcast(word.llvm, llvm_type(BYTE, 4 * lanes)), BYTE, 4 * lanes
    )
    parts = [
        vpdpbusd(
            total.shuffle(range(first, first + lanes)),
            quads,
            weights.shuffle(range(4 * first, 4 * (first + lanes))),
        )
        for first in range(0, total.lanes, lanes)
    ]
    while len(parts) > 1:  # a panel's width is a power of two
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [low.shuffle(range(2 * low.lanes), high) for low, high in pairs]
    return parts[0]


def vpdpbusd(total: Expr, unsigned: Expr, signed: Expr) -> Expr:
    """Add to each lane the products of its four pairs of bytes."""
    name, operands = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}", (total, unsigned, signed)
    result = call(total.builder, name, total.llvm.type, [x.llvm for x in operands])
    return Expr(total.builder, result, INT32, total.lanes)
