"""Attention, spelled out and as one operator."""

import numpy as np
import pytest

from tests.engine.cpu.harness import LANES, Compiled, check
from tests.engine.cpu.sketch import ODD, Sketch
from tests.engine.models import assert_same, model

SPELLED = """(float[H, Q, 8] q, float[H, 8, K] k, float[H, K, 5] v, float[Q, K] mask) => (y) {
    product = MatMul(q, k)  scores = Add(product, mask)  p = Softmax(scores)  y = MatMul(p, v) }"""


def mask_of(g, boolean):
    """About a third is masked, and so are some whole rows of a short one."""

    def make(shape):
        visible = g.numbers.random(shape) < 0.7
        return visible if boolean else np.where(visible, g.normal(shape), np.float32(-np.inf))

    return make


def spelled_feeds(queries, keys):
    shapes = {"q": (2, queries, 8), "k": (2, 8, keys), "v": (2, keys, 5), "mask": (queries, keys)}
    normal = Sketch(0).normal
    return {name: normal(shape) for name, shape in shapes.items()}


@pytest.mark.parametrize("seed", range(6))
def test_spelled_out(seed):
    g = Sketch(seed)
    batch = [g.size((1, 2, 3)) for _ in range(g.randint(0, 2))]
    queries, keys, depth, columns = g.size(), g.size(), g.size(), g.size()
    scores_shape = [*batch, queries, keys]
    q, k = g.view([*batch, queries, depth]), g.view([*g.stretchable(batch), depth, keys])
    scores = g.node("Mul", g.node("MatMul", q, k), np.float32(0.25))
    if g.chance():
        scores = g.node("Add", scores, g.operand(g.stretchable(scores_shape), mask_of(g, False)))
    if g.chance():
        shape = g.stretchable(scores_shape)
        # A lone constant False would rightly fold the first product away, and attention with it.
        mask = (g.view if set(shape) <= {1} else g.operand)(shape, mask_of(g, True))
        scores = g.node("Where", mask, scores, np.float32(-1e4))
    weights = g.node("Softmax", scores)
    if g.chance(0.3):
        weights = g.node("Where", g.node("IsNaN", weights), np.float32(0), weights)
    y = g.node("MatMul", weights, g.view([*g.stretchable(batch), keys, columns]))
    g.check(g.epilogue(y, [*batch, queries, columns]), using="Attention", atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_operator(seed):
    g = Sketch(seed)
    batch, queries, keys = g.size((1, 2)), g.size(empty=False), g.size(empty=False)
    key_heads, depth, columns = g.choice([1, 2]), g.choice(ODD), g.choice(ODD)
    heads = key_heads * g.choice([1, 3])
    options = {"is_causal": g.randint(0, 1), "softcap": g.choice([0.0, 0.0, 2.0])}
    sizes = [(heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, columns)]
    if g.chance():
        inputs = [g.view([batch, *size]) for size in sizes]
    else:
        inputs = [g.view([batch, length, count * width]) for count, length, width in sizes]
        options |= {"q_num_heads": heads, "kv_num_heads": key_heads}
    past = []
    if g.chance(0.4):
        length = g.size()
        past = [g.view([batch, key_heads, length, width]) for width in (depth, columns)]
    mask = None
    if not past and g.chance(0.7):
        mask = g.view([*g.stretchable([batch, heads]), queries, keys], mask_of(g, g.chance()))
    results = g.node("Attention", *inputs, mask, *past, outputs=1 + len(past), **options)
    g.check(*(results if past else [results]), using="Attention", python=["Range"], atol=1e-4)


@pytest.mark.parametrize("lanes", LANES)
def test_many_lengths(lanes):
    lengths = [*((n, 36 - n) for n in range(37)), (1, 1500), (600, 3), (270, 530)]
    check(model(SPELLED), *(spelled_feeds(*pair) for pair in lengths), lanes=lanes)


def test_extreme_scores_stay_in_their_rows():
    feeds = spelled_feeds(20, 11)
    mask = feeds["mask"]
    mask[0], mask[1], mask[2, 1:], mask[3, :-1] = -np.inf, -3e38, -np.inf, -np.inf
    mask[4, 5], mask[5, 0], mask[6, 10], mask[19, 3] = np.nan, np.inf, 3e38, np.nan
    check(model(SPELLED), feeds, kernels=["Attention"])


def test_the_operator_gives_zeros_for_a_query_that_sees_nothing():
    graph = model(
        """(float[1, 2, Q, 8] q, float[1, 2, K, 8] k, bool[Q, K] mask) => (y) {
            y = Attention(q, k, k, mask) }""",
        opset=23,
    )
    normal, mask = Sketch(0).normal, np.tri(6, 9, -1, bool)
    feeds = {"q": normal((1, 2, 6, 8)), "k": normal((1, 2, 9, 8)), "mask": mask}
    compiled = Compiled(graph)
    (y,) = compiled.run(feeds)
    assert "Attention" in compiled.steps
    assert not y[:, :, 0].any()
    assert_same([y], compiled.reference(feeds))
