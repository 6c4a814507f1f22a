"""A warp's matrix instructions, which need compute capability 8.0.

They move 32-bit words, of two float16 or one float32. A tile is 8 rows of 4 words, of which thread
`4 * row + column` holds one. `A` is 16 rows by 8 words deep: four tiles, the upper before the lower
and the shallow pair first. `B` is 8 columns by 8 words deep: two tiles, with a column in each row.
Of their 16 by 8 float32 sums, that thread has two neighbours in its row, and two 8 rows below.
"""

from collections.abc import Sequence

from engine.cuda.codegen.function import FLOAT16, FLOAT32, WORD, Expr, Pointer
from engine.ops.precision import DType

_TF32_BITS, _HALF_A_PLACE = 0xFFFFE000, 0x1000


def word(values: Sequence[Expr]) -> Expr:
    """From one float32, or from two that are rounded to float16."""
    return values[0].f.apply("pair_halves" if len(values) == 2 else "bits_to_word", WORD, *values)


def load_tiles(row: Pointer, transposed: bool = False) -> Sequence[Expr]:
    """Four tiles from shared memory. Thread `8 * tile + i` points at that tile's row `i`."""
    return row.array.f.add("load_tiles", [WORD] * 4, row.operands, transposed)


def multiply_add(
    dtype: DType, a: Sequence[Expr], b: Sequence[Expr], sums: Sequence[Expr]
) -> Sequence[Expr]:
    """The hardware takes 11 bits of a float32, so each is split in two, for three products."""
    if dtype == FLOAT16:
        return a[0].f.add("multiply_tiles", [FLOAT32] * 4, [*a, *b, *sums], dtype)
    (a_high, a_low), (b_high, b_low) = (zip(*map(_split_word, x), strict=True) for x in (a, b))
    # The hardware's sums truncate, which would add up along a chain. Ours round.
    parts: Sequence[Expr] = [sums[0].like(0)] * 4
    for left, right in ((a_low, b_high), (a_high, b_low), (a_high, b_high)):
        parts = a[0].f.add("multiply_tiles", [FLOAT32] * 4, [*left, *right, *parts], dtype)
    return [total + part for total, part in zip(sums, parts, strict=True)]


def split(x: Expr) -> tuple[Expr, Expr]:
    """A float32's leading 11 bits, which TF32 and float16 both hold, and the rest."""
    leading = x.f.apply("bits_to_float", FLOAT32, (word([x]) + _HALF_A_PLACE) & _TF32_BITS)
    return leading, x - leading


def _split_word(bits: Expr) -> list[Expr]:
    return [word([part]) for part in split(bits.f.apply("bits_to_float", FLOAT32, bits))]


def start_copy(shared: Pointer, source: Pointer, is_wanted: Expr) -> None:
    """Of 16 bytes, or else of zeros. They are there after `finish_copies` and a barrier."""
    is_wanted.f.add("start_copy", [], [*shared.operands, *source.operands, is_wanted])
