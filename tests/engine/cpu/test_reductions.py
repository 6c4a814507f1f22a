"""Reductions, Softmax and the normalisations."""

import numpy as np
import pytest

from tests.engine.cpu.harness import LANES, Compiled, check
from tests.engine.cpu.sketch import Sketch
from tests.engine.models import model

LENGTHS = (*range(1, 20), 31, 32, 33, 63, 64, 65, 130, 4099, 20_000)


@pytest.mark.parametrize("seed", range(18))
def test_reductions(seed):
    g = Sketch(seed)
    shape, keeps = g.shape(g.randint(1, 4)), g.randint(0, 1)
    axes = g.sample(range(len(shape)), g.randint(1, len(shape)))
    name = g.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"])
    y = g.node(name, g.view(shape), axes, keepdims=keeps)
    left = [1 if axis in axes else n for axis, n in enumerate(shape) if keeps or axis not in axes]
    g.check(g.epilogue(y, left), atol=3e-4)


@pytest.mark.parametrize("name", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_extreme_is_nan_wherever_the_nan_lies(name, axis):
    graph = model(f"(float[N, M] x) => (y) {{ y = {name}(x, axes) }}", weights={"axes": [axis]})
    x = Sketch(0).normal((77, 77))
    np.fill_diagonal(x[:-1], np.nan)
    check(graph, {"x": x}, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 1_000_003), [1]),
        ((500_000, 3), [0]),
        ((100_000, 2, 9), [0, 2]),
        ((300_000, 2, 2), [0, 2]),
    ],
)
def test_long_sums_keep_their_accuracy(shape, axes):
    sizes = ", ".join("ABC"[: len(shape)])
    graph = model(f"(float[{sizes}] x) => (y) {{ y = ReduceSum(x, axes) }}", weights={"axes": axes})
    x = np.full(shape, 0.1, np.float32)  # its rounding errors all lean one way
    (y,) = Compiled(graph).run({"x": x})
    np.testing.assert_allclose(y, x.sum(tuple(axes), np.float64, keepdims=True), rtol=5e-6)


@pytest.mark.parametrize("seed", range(6))
def test_softmax(seed):
    g = Sketch(seed)
    shape = g.shape(g.randint(1, 4))
    x = g.view(shape, lambda lengths: 10 * g.normal(lengths))
    name = g.choice(["Softmax", "LogSoftmax"])
    y = g.node(name, x, axis=g.randrange(-len(shape), len(shape)))
    g.check(g.epilogue(y, shape), using=name)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("lanes", LANES)
def test_softmax_of_every_length_and_of_extremes(name, lanes):
    graph = model(f"(float[N, M] x) => (y) {{ y = {name}(x) }}")
    extremes = np.zeros((7, 19), np.float32)
    extremes[:5, 9] = np.nan, np.inf, -np.inf, 3e38, -80
    extremes[5], extremes[6] = -np.inf, -3e38
    rows = (Sketch(0).normal((2, length)) + 1000 for length in LENGTHS)
    check(graph, *({"x": x} for x in (extremes, *rows)), lanes=lanes, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("seed", range(6))
def test_normalization(seed):
    g = Sketch(seed)
    shape = g.shape(g.randint(1, 3))
    name = g.choice(["LayerNormalization", "RMSNormalization"])
    bias = [g.operand(shape[-1:])] if name == "LayerNormalization" and g.chance() else []
    y = g.node(name, g.view(shape), g.operand(shape[-1:]), *bias, epsilon=g.choice([1e-3, 0.5]))
    g.check(g.epilogue(y, shape), using="LayerNorm", atol=1e-4)


@pytest.mark.parametrize("lanes", LANES)
def test_layer_norm_far_from_zero(lanes):
    graph = model("(float[N, M] x, float[M] s) => (y) { y = LayerNormalization(x, s) }")
    compiled = Compiled(graph, lanes)
    for length in LENGTHS[7:]:
        x = Sketch(0).normal((2, length)) + 1000
        centred = x - x.mean(-1, np.float64, keepdims=True)
        expected = centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5)
        (y,) = compiled.run({"x": x, "s": np.ones(length, np.float32)})
        np.testing.assert_allclose(y, expected, atol=2e-3)
