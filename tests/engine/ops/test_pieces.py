import numpy as np
import pytest

from engine.ops import pieces


@pytest.fixture(autouse=True)
def _tiny_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE", 7)


def integers(*shapes):
    return [np.random.default_rng(0).integers(-9, 9, shape) for shape in shapes]


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 3), (3, 7)],
        [(1, 30), (30, 1)],
        [(2, 1, 5, 3), (3, 3, 4)],
        [(4, 3), (9, 3, 2)],
        [(0, 4, 3), (3, 2)],
        [(4, 0), (0, 20)],
        [(30,), (30, 4)],
    ],
)
def test_matmul_in_pieces(shapes):
    a, b = integers(*shapes)
    np.testing.assert_array_equal(pieces.matmul(a, b), a @ b, strict=True)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ki", [(5, 3), (3, 7)]),
        ("ba,aC", [(5, 3), (3, 7)]),
        ("i,i", [(30,), (30,)]),
        ("ii,ij,->j", [(5, 5), (5, 4), ()]),
        ("...ij,j...k", [(2, 1, 5, 3), (3, 4, 2)]),
        ("i...,...j->j...i", [(5, 1), (3, 6, 2)]),
        ("ab,bc,ca,ad->d", [(4, 3), (3, 5), (5, 4), (4, 2)]),
        ("ij,jk->ik", [(5, 1), (3, 7)]),
        ("ij,jk->ik", [(5, 0), (0, 70)]),
    ],
)
def test_einsum_in_pieces(equation, shapes):
    operands = integers(*shapes)
    actual = pieces.einsum(equation, *operands, optimize=True)
    np.testing.assert_array_equal(actual, np.einsum(equation, *operands), strict=True)
