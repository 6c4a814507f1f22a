"""MatMul and Gemm."""

import numpy as np
import pytest

from tests.engine.cpu.harness import LANES, check
from tests.engine.cpu.sketch import ODD, SMALL, Sketch
from tests.engine.models import model


@pytest.mark.parametrize("seed", range(18))
def test_matmul(seed):
    g = Sketch(seed)
    batch = [g.size(SMALL) for _ in range(g.randint(0, 2))]
    is_weight = g.chance()
    depth, columns = (g.choice(ODD) if is_weight else g.size() for _ in range(2))
    rows, columns = [g.size()] * g.chance(0.85), [columns] * g.chance(0.85)
    a = g.view([*g.stretchable(batch), *rows, depth] if rows else [depth])
    b_shape = [*g.stretchable(batch), depth, *columns] if columns else [depth]
    y = g.node("MatMul", a, g.operand(b_shape) if is_weight else g.view(b_shape))
    g.check(g.epilogue(y, rows + columns), atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_gemm(seed):
    g = Sketch(seed)
    rows, depth, columns = g.size(), g.choice(ODD), g.choice(ODD)
    flips = {"transA": g.randint(0, 1), "transB": g.randint(0, 1)}
    a = g.view([depth, rows] if flips["transA"] else [rows, depth])
    b = g.operand([columns, depth] if flips["transB"] else [depth, columns])
    c = g.operand(g.stretchable([rows, columns]))
    g.check(g.node("Gemm", a, b, c, alpha=g.choice([1.0, 0.5]), beta=2.0, **flips), atol=1e-4)


@pytest.mark.parametrize("lanes", LANES)
def test_every_count_of_rows_and_columns(lanes):
    graph = model("(float[N, K] a, float[K, M] b) => (y) { y = MatMul(a, b) }")
    normal = Sketch(0).normal
    sizes = [(1 + m % 14, 1 + m % 9, m) for m in range(70)] + [(500, 9, 40), (3, 2500, 150)]
    check(
        graph,
        *({"a": normal((n, k)), "b": normal((k, m))} for n, k, m in sizes),
        lanes=lanes,
        atol=1e-3,
    )


@pytest.mark.parametrize("lanes", LANES)
def test_large_weights(lanes):
    normal = Sketch(0).normal
    graph = model(
        "(float[N, 1100] x) => (y) { p = MatMul(x, w)  q = Add(p, b)  y = Relu(q) }",
        weights={"w": normal((1100, 203)), "b": normal(203)},
    )
    feeds = ({"x": normal((rows, 1100))} for rows in (1, 2, 7, 259))
    assert len(check(graph, *feeds, lanes=lanes, atol=1e-3).steps) == 1


def test_a_nan_spoils_only_its_own_row_and_column():
    graph = model("(float[N, K] a, float[K, M] b) => (y) { y = MatMul(a, b) }")
    normal = Sketch(0).normal
    a, b = normal((9, 5)), normal((5, 21))
    a[8, 4], b[0, 20], a[2, 2] = np.nan, np.nan, np.inf
    check(graph, {"a": a, "b": b})


def test_a_product_in_float16_sums_in_float32():
    graph = model("(float16[N, K] a, float16[K, M] b) => (y) { y = MatMul(a, b) }")
    feeds = {"a": np.ones((2, 5000), np.float16), "b": np.ones((5000, 3), np.float16)}
    check(graph, feeds, rtol=0, atol=0)


def test_an_epilogue_may_change_the_type():
    normal = Sketch(0).normal
    graph = model(
        "(float[N, 4] x) => (y) { p = MatMul(x, w)  y = Greater(p, limit) }",
        weights={"w": normal((4, 37)), "limit": normal(37)},
    )
    assert len(check(graph, {"x": normal((8, 4))}).steps) == 1


@pytest.mark.parametrize("seed", range(6))
def test_a_single_row_streams_several_panels(seed):
    """Also as the last block of many rows, and with weights too large to count as cached."""
    g = Sketch(seed)
    depth, columns = g.choice([3, 67, 130]), g.choice([5, 70, 333])
    x = g.view([g.size((1, 1, 25, 241)), depth])
    g.check(g.epilogue(g.node("MatMul", x, g.normal((depth, columns))), [columns]), atol=1e-4)


@pytest.mark.parametrize(
    ("rest", "overwrites"),
    [
        ("p = MatMul(x, w)  y = Add(p, r)  z = Identity(x)", True),
        ("p = MatMul(r, w)  y = Add(p, r)  z = Identity(x)", False),
        ("p = MatMul(x, w)  y = Add(p, r)  z = Identity(r)", False),
        ("p = MatMul(x, w)  y = Add(p, r)  t = Transpose(r)  z = MatMul(y, t)", False),
        ("p = MatMul(x, w)  t = Transpose(r)  y = Sum(p, r, t)  z = Identity(x)", False),
        ("p = MatMul(r, w)  y = Add(p, x)  z = Identity(y)", False),
    ],
)
def test_a_residual_is_overwritten_only_when_spent(rest, overwrites):
    g = Sketch(0)
    graph = f"(float[40,40] x) => (y, z) {{ r = Softmax(x)  {rest} }}"
    compiled = check(model(graph, weights={"w": g.normal((40, 40))}), {"x": g.normal((40, 40))})
    out, *operands = compiled.launches[compiled.steps.index("MatMul")].kernel.store.starts
    assert (out in operands) == overwrites
