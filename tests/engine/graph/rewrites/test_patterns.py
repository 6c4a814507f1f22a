"""Each pattern is recognised however exporters spell it, and its near misses are left alone."""

import numpy as np
import pytest

from tests.engine.cpu.harness import Compiled
from tests.engine.cpu.networks import normal
from tests.engine.models import assert_same, model

NUMBERS = {
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "eps": 0.01,
    "root2": 2**0.5,
    "tiny": 1e-25,
    "k0": 0.7978846,
    "k1": 0.044715,
    "p": 0.3275911,
    "a1": 0.2548296,
    "a2": -0.28449672,
    "a3": 1.4214138,
    "a4": -1.4531521,
    "a5": 1.0614054,
    "huge": 1e25,
}
WEIGHTS = {name: np.float32(number) for name, number in NUMBERS.items()} | {
    "last": [-1],
    "third": [2],
    "middle": [1],
    "both": [1, 2],
    "rows": [-1, 6],
    "gain": normal(6),
    "bias": normal(6) + 1,
    "w": normal(6, 6),
    "epsilons": abs(normal(6)),
}


def steps_of(nodes, outputs="y"):
    """What runs for `x[N, 6, 6]` and `z` like it, once the answers have been checked."""
    text = f"(float[N, 6, 6] x, float[N, 6, 6] z) => ({outputs}) {{ {nodes} }}"
    compiled = Compiled(model(text, weights=WEIGHTS))
    x, z = normal(2, 3, 6, 6)
    feeds = {"x": x + 1, "z": z}
    assert_same(compiled.run(feeds), compiled.reference(feeds), atol=1e-4)
    return compiled.steps


def normalization(
    centre="m = ReduceMean(x, last)  d = Sub(x, m)",
    square="s = Pow(d, two)",
    average="v = ReduceMean(s, last)",
    soften="e = Add(v, eps)",
    divide="n = Div(d, r)",
):
    nodes = f"{centre}  {square}  {average}  {soften}  r = Sqrt(e)  {divide}"
    return f"{nodes}  g = Mul(gain, n)  y = Add(g, bias)"


@pytest.mark.parametrize("centring", [{}, {"centre": "d = Identity(x)"}], ids=["layer", "rms"])
@pytest.mark.parametrize(
    "spelling",
    [
        {},
        {"square": "s = Mul(d, d)"},
        {"average": "v = ReduceMean(s, third)"},
        {"soften": "e = Add(eps, v)"},
        {"divide": "i = Reciprocal(r)  n = Mul(d, i)"},
        {"divide": "i = Div(one, r)  n = Mul(i, d)"},
        {"square": "c = Cast<to=1>(d)  s = Pow(c, two)"},
    ],
    ids=str,
)
def test_a_normalization_is_one_step(centring, spelling):
    assert steps_of(normalization(**centring, **spelling)) == ["LayerNorm"]


def test_a_deviation_that_is_computed_twice():
    nodes = normalization(divide="again = Sub(x, m)  n = Div(again, r)")
    assert steps_of(nodes) == ["LayerNorm"]


@pytest.mark.parametrize(
    "change",
    [
        {"square": "s = Mul(d, z)", "soften": "e = Add(v, three)"},
        {"square": "a = Abs(d)  s = Pow(a, three)"},
        {"average": "v = ReduceMean(s, middle)"},
        {"average": "v = ReduceMean(s, both)"},
        {"average": "v = ReduceSum(s, last)"},
        {"soften": "e = Add(v, epsilons)"},
        {"divide": "n = Div(x, r)"},
        {"divide": "n = Mul(d, r)"},
        {"divide": "n = Div(r, d)"},
        {"divide": "i = Div(two, r)  n = Mul(d, i)"},
    ],
    ids=str,
)
def test_what_only_resembles_a_normalization(change):
    assert "LayerNorm" not in steps_of(normalization(**change))


@pytest.mark.parametrize(
    "centre",
    [
        "m = ReduceMean(z, last)  d = Sub(x, m)",
        "m = ReduceMean(x, middle)  d = Sub(x, m)",
        "m = ReduceMean(x, last)  d = Sub(m, x)",
    ],
)
def test_another_centring_stays_outside_the_normalization(centre):
    assert len(steps_of(normalization(centre))) > 1


def test_a_mean_that_is_also_an_output():
    assert "LayerNorm" in steps_of(normalization(), "y, m, d")


GELUS = {
    "operator": "y = Gelu(h)",
    "erf": "a = Div(h, root2)  e = Erf(a)  s = Add(e, one)  m = Mul(h, s)  y = Mul(m, half)",
    "tanh": """c = Pow(h, three)  a = Mul(c, k1)  b = Add(h, a)  i = Mul(b, k0)  t = Tanh(i)
        s = Add(t, one)  m = Mul(half, h)  y = Mul(m, s)""",
    "Abramowitz and Stegun": """u = Div(h, root2)  sign = Sign(u)  a = Abs(u)
        b = Mul(a, p)  c = Add(b, one)  t = Reciprocal(c)
        m5 = Mul(t, a5)  s4 = Add(m5, a4)  m4 = Mul(s4, t)  s3 = Add(m4, a3)  m3 = Mul(s3, t)
        s2 = Add(m3, a2)  m2 = Mul(s2, t)  s1 = Add(m2, a1)  m1 = Mul(s1, t)
        n = Neg(a)  q = Mul(n, a)  g = Exp(q)  tail = Mul(m1, g)  f = Sub(one, tail)
        e = Mul(sign, f)  s = Add(e, one)  m = Mul(h, half)  y = Mul(m, s)""",
}


@pytest.mark.parametrize("name", GELUS)
def test_gelu_is_one_step_alone_or_after_a_product(name):
    assert steps_of(f"h = Identity(x)  {GELUS[name]}") == ["Elementwise"]
    assert len(steps_of(f"o = MatMul(x, w)  h = Add(o, bias)  {GELUS[name]}")) == 1


def attention(scores="s = MatMul(x, k)", weights="a = Softmax(s)", mix="y = MatMul(a, z)"):
    return f"k = Transpose<perm=[0, 2, 1]>(z)  {scores}  {weights}  {mix}"


@pytest.mark.parametrize(
    "spelling",
    [
        {},
        {"scores": "o = MatMul(x, k)  s = Div(o, root2)"},
        {"scores": "q = Mul(x, half)  s = MatMul(q, k)"},
        {"scores": "q = Mul(x, half)  j = Mul(k, half)  s = MatMul(q, j)"},
        {"scores": "o = MatMul(x, k)  s = Add(w, o)"},
        {"scores": "o = MatMul(x, k)  c = Less(z, one)  s = Where(c, o, a2)"},
        {"scores": "o = MatMul(x, k)  t = Tanh(o)  s = Mul(t, three)"},
        {"weights": "a = Softmax<axis=2>(s)"},
        {"weights": "b = Softmax(s)  a = Dropout(b)"},
        {"weights": "b = Softmax(s)  c = IsNaN(b)  a = Where(c, eps, b)"},
        {"mix": "o = MatMul(a, z)  y = Add(o, x)"},
    ],
    ids=str,
)
def test_attention_is_one_step(spelling):
    assert steps_of(attention(**spelling)) == ["Attention"]


@pytest.mark.parametrize(
    ("change", "outputs"),
    [
        ({"weights": "a = Softmax<axis=1>(s)"}, "y"),
        ({"weights": "a = LogSoftmax(s)"}, "y"),
        ({"mix": "y = MatMul(z, a)"}, "y"),
        ({"mix": "y = MatMul(a, a)"}, "y"),
        ({"mix": "o = MatMul(a, z)  y = Add(o, s)"}, "y"),
        ({}, "y, a"),
        ({}, "y, s"),
    ],
    ids=str,
)
def test_what_only_resembles_attention(change, outputs):
    assert "Attention" not in steps_of(attention(**change), outputs)


def test_a_scale_that_keeps_a_product_in_range_stays_before_it():
    nodes = "a = Mul(x, huge)  b = Mul(z, huge)  c = Mul(a, tiny)  y = MatMul(c, b)"
    assert steps_of(f"{nodes.replace('y =', 'o =')}  y = Mul(o, tiny)")[0] == "Elementwise"


def test_a_gemm_between_reshapes_fuses_with_what_follows():
    nodes = """f = Reshape(x, rows)  g = Gemm(f, w, bias)  s = Shape(x)  r = Reshape(g, s)
        y = Add(r, z)"""
    assert len(steps_of(nodes)) == 1


def test_moves_that_cancel_leave_one_step():
    nodes = """a = Transpose<perm=[1, 2, 0]>(x)  b = Transpose<perm=[2, 0, 1]>(a)  c = Relu(b)
        d = Unsqueeze(c, middle)  e = Squeeze(d, middle)  f = Dropout(e)  y = Neg(f)"""
    assert steps_of(nodes) == ["Elementwise"]


def test_random_nodes_are_neither_merged_nor_folded():
    nodes = "a = RandomNormal<shape=[9]>()  b = RandomNormal<shape=[9]>()  y = Sub(a, b)"
    steps = Compiled(model(f"() => (y) {{ {nodes} }}")).steps
    assert steps.count("python:RandomNormal") == 2
