"""Symbolic sizes agree with plain integers."""

import operator
import random

import pytest

from engine.dims import (
    as_symbol,
    ceil_divide,
    evaluate,
    is_nonnegative,
    maximum,
    minimum,
    new_symbol,
    product,
    symbols_in,
)
from engine.runtime.sizes import evaluator

DIMS = N, M, K = new_symbol(), new_symbol(), new_symbol()
SYMBOLS = [as_symbol(dim) for dim in DIMS]

# Each on sizes, and on integers.
OPERATIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (minimum, min),
    (maximum, max),
]


def expression(draw, points, depth):
    """A random size, and its value at each point."""
    if depth == 0 or draw.random() < 0.15:
        if draw.random() < 0.4:
            number = draw.randint(-4, 9)
            return number, [number] * len(points)
        index = draw.randrange(len(DIMS))
        return DIMS[index], [point[index] for point in points]
    (a, lefts), (b, rights) = (expression(draw, points, depth - 1) for _ in range(2))
    symbolic, plain = draw.choice(OPERATIONS)
    if plain in (operator.floordiv, operator.mod) and 0 in rights:
        return a, lefts
    return symbolic(a, b), [*map(plain, lefts, rights)]


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions(seed):
    draw = random.Random(seed)
    for _ in range(150):
        points = [draw.choices([0, 1, 2, 3, 7, 12, 224], k=len(DIMS)) for _ in range(4)]
        dim, values = expression(draw, points, depth=draw.randint(1, 4))
        compiled = evaluator(SYMBOLS, [dim])
        for point, value in zip(points, values, strict=True):
            assert evaluate(dim, dict(zip(SYMBOLS, point, strict=True))) == value, (dim, point)
            assert compiled(*point) == (value,), (dim, point)
            assert value >= 0 or not is_nonnegative(dim), (dim, point)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (N + M - N, M),
        ((N + 1) * (N - 1), N * N - 1),
        (product([N, 12, M, 64]) // (M * N), 768),
        ((N * M + 3 * M) // (N + 3), M),
        ((4 * N + 7) // 2, 2 * N + 3),
        (2 * N // 4, N // 2),
        (6 * N % 3, 0),
        (ceil_divide(8 * N, 8), N),
        (minimum(N, N + M), N),
        (maximum(N // 2, 0), N // 2),
        (maximum(N, M), maximum(M, N)),
    ],
)
def test_equal_sizes_have_one_form(one, other):
    assert one == other
    assert (type(one), hash(one)) == (type(other), hash(other))


def test_a_size_names_its_symbols():
    assert set(symbols_in([minimum(N // 2, M) + 1, 5])) == set(SYMBOLS[:2])
    assert [as_symbol(dim) for dim in (N + 1, 2 * N, N * N, 3)] == [None] * 4


def test_a_size_has_no_truth_value():
    with pytest.raises(TypeError, match="run time"):
        bool(N)
