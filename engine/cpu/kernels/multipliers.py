"""The multiply-add at the heart of a tile, for floats and for integers.

Integers meet as int16 and sum in int32, so nothing saturates, as x86's byte multiply would. No
intrinsic is named: LLVM selects pmaddwd, vpdpwssd or smlal from the plain arithmetic.
"""

import numpy as np

from engine.cpu.codegen.target import Target
from engine.cpu.codegen.values import FLOAT32, INT32, DType, Expr, Pointer

INT16 = np.dtype(np.int16)


def operand_types(weights: DType) -> tuple[DType, DType]:
    """The types of the rows that meet such weights, and of their sums."""
    return (FLOAT32, FLOAT32) if weights.kind == "f" else (INT16, INT32)


def terms_per_lane(target: Target, weights: DType) -> int:
    """How many neighbours along the depth one instruction sums. A panel keeps them adjacent."""
    return 2 if weights.kind != "f" and target.has("sse2") else 1


def multiply_add(row: Pointer, weights: Expr, total: Expr) -> Expr:
    """Add the products of the first terms of `row` with a line of a panel."""
    if weights.dtype.kind == "f":
        return weights.multiply_add(row[0], total)
    if weights.lanes == total.lanes:
        return total + weights.astype(INT32) * row[0].astype(INT32)
    pairs = row.load(2).shuffle([0, 1] * total.lanes)
    products = weights.astype(INT32) * pairs.astype(INT32)
    even, odd = (products.shuffle(range(first, products.lanes, 2)) for first in (0, 1))
    return total + (even + odd)
