"""Bounds from weights hold for the worst input, and are not given without a proof."""

import math

import numpy as np
import pytest

from engine.graph.load import load, read
from engine.graph.rewrites import rewrite
from engine.graph.rewrites.magnitudes import longest_vector
from tests.engine.models import model, run

NORM = "n = LayerNormalization(x, gain, shift)"
DENSE = "p = MatMul(n, w)  b = Add(shift, p)"
HEADS = "h = Reshape(b, heads)"


def bound_and_longest(nodes, axis, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"gain": 6, "shift": 6, "w": (6, 6), "by_row": (2, 1)}
    weights = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights |= {"heads": [0, 2, 2, 3], "across": [0, 3, 4], "small": np.float32(-0.25)}
    proto = model(f"(float[N,2,6] x) => (y) {{ {nodes} }}", 23, weights)
    (y,) = rewrite(load(*read(proto.SerializeToString(), None)).graph).outputs
    (results,) = run(proto, {"x": 1e3 * random.standard_normal((5000, 2, 6), np.float32)})
    return longest_vector(y, axis), np.linalg.norm(results, axis=axis).max()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("nodes", "axis"),
    [
        (f"{NORM}  {DENSE}  y = Mul(b, gain)", -1),
        (f"{NORM}  {DENSE}  {HEADS}  t = Transpose <perm = [0,2,3,1]> (h)  y = Div(t, small)", -2),
        (f"r = RMSNormalization(x, gain)  n = Mul(r, gain)  {DENSE}  y = Reshape(b, heads)", -1),
    ],
)
def test_the_bound_holds_and_is_close(nodes, axis, seed):
    bound, longest = bound_and_longest(nodes, axis, seed)
    assert longest <= bound <= 3 * longest


@pytest.mark.parametrize(
    ("nodes", "axis"),
    [
        ("y = MatMul(x, w)", -1),
        (f"{NORM}  r = Add(n, x)  y = MatMul(r, w)", -1),
        (f"{NORM}  {DENSE}  y = Mul(b, by_row)", -1),
        (f"{NORM}  {DENSE}  y = Reshape(b, heads)", -2),
        (f"{NORM}  {DENSE}  y = Reshape(b, across)", -1),
        ("n = LayerNormalization <axis = 1> (x, gain)  y = MatMul(n, w)", -1),
        ("n = LayerNormalization <epsilon = 0.0> (x, gain)  y = MatMul(n, w)", -1),
    ],
)
def test_no_bound(nodes, axis):
    assert bound_and_longest(nodes, axis)[0] == math.inf
