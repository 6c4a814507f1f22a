"""Fused elementwise chains give what the operator functions give."""

import itertools

import numpy as np
import pytest
from onnx import helper

from tests.engine.cpu.harness import check
from tests.engine.cpu.sketch import Sketch
from tests.engine.models import model

FLOATS = ("float32", "float64", "float16")
SIGNED = ("int8", "int16", "int32", "int64")
UNSIGNED = ("uint8", "uint16", "uint32", "uint64")

COMPARISONS = "Equal Less LessOrEqual Greater GreaterOrEqual"
ARITHMETIC = f"Add Sub Mul Max Min {COMPARISONS}"
ROUNDED_EXACTLY = "Abs Neg Sign Ceil Floor Round Sqrt Reciprocal Relu IsNaN IsInf Softsign"
PIECEWISE = "LeakyRelu ThresholdedRelu Shrink HardSigmoid HardSwish"
TRANSCENDENTAL = "Exp Log Erf Tanh Elu Selu Celu Gelu Sigmoid Swish Softplus Mish"
BITWISE = "BitwiseAnd BitwiseOr BitwiseXor"


def landmarks(dtype):
    """The values of a type at which operators go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.3, 0.5, 1, 1.5, 2.5, 7, 100, info.max, np.inf]
        return np.array([np.nan, *sizes, *(-size for size in sizes)], dtype).astype(dtype)
    info = np.iinfo(dtype)
    values = [info.min, info.min + 1, -7, -1, 0, 1, 2, 100, info.max // 2 + 1, info.max]
    return np.array([value for value in values if value >= info.min], dtype)


def every_pair(dtype, seed):
    g, values = Sketch(seed, symbolic=False), landmarks(dtype)
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    return g, g.input(a.shape, lambda _: a), g.input(b.shape, lambda _: b)


@pytest.mark.parametrize(("seed", "dtype"), [*enumerate(FLOATS + SIGNED + UNSIGNED)])
def test_arithmetic_is_exact_at_every_pair_of_landmarks(seed, dtype):
    g, a, b = every_pair(dtype, seed)
    if dtype in FLOATS:
        binary, unary = f"{ARITHMETIC} Div PRelu Sum Mean", f"{ROUNDED_EXACTLY} {PIECEWISE}"
    else:
        binary, unary = f"{ARITHMETIC} {BITWISE}", "Abs Sign BitwiseNot"
        unary += " Neg Relu" * (dtype in SIGNED)
    results = [g.node(name, a, b) for name in binary.split()]
    results += [g.node(name, a) for name in unary.split()]
    results += [g.node("Clip", a, np.array(1, dtype), np.array(7, dtype))]
    g.check(*results, kernels=["Elementwise"], rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(3))
def test_logic(seed):
    g, a, b = every_pair(bool, seed)
    results = [g.node(name, a, b) for name in ("And", "Or", "Xor", "Equal")]
    g.check(*results, g.node("Where", a, b, g.node("Not", b)), kernels=["Elementwise"])


@pytest.mark.parametrize(("seed", "name"), [*enumerate(TRANSCENDENTAL.split())])
def test_smooth_functions_at_landmarks(seed, name):
    g = Sketch(seed, symbolic=False)
    values = np.concatenate([landmarks("float32"), 4 * g.normal(200)])
    y = g.node(name, g.input(values.shape, lambda _: values))
    g.check(y, kernels=["Elementwise"], opset=24, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("exponent", [0.5, 1, 2, 3, 4])
def test_small_powers(exponent):
    values = landmarks("float32")
    values = values[values != -np.inf]  # its root is NaN, and its power of a half infinite
    graph = model("(float[N] x) => (y) { y = Pow(x, e) }", weights={"e": np.float32(exponent)})
    check(graph, {"x": values}, kernels=["Elementwise"], rtol=3e-7, atol=0)


@pytest.mark.parametrize(("seed", "source"), [*enumerate((*FLOATS, *SIGNED, *UNSIGNED, "bool"))])
def test_casts(seed, source):
    g = Sketch(seed, symbolic=False)
    results = []
    for target in (*FLOATS, "bool", *SIGNED[seed % 2 :: 2], *UNSIGNED[seed % 2 :: 2]):
        if target == source or (source, target) == ("float64", "float16"):
            continue
        values = landmarks(source)
        if source in FLOATS and target in SIGNED + UNSIGNED:  # undefined out of range
            values = values[(values <= 100) & (values >= (-100 if target in SIGNED else 0))]
        x = g.input([37], lambda shape, values=values: np.resize(values, shape))
        results.append(g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target))))
    g.check(*results, kernels=["Elementwise"], rtol=0, atol=0)


def test_the_sign_of_zero_survives():
    graph = model(
        """(float[N] x) => (a, b, c, d) {
            plus = Constant<value_float=0.0>()  minus = Constant<value_float=-0.0>()
            a = Neg(x)  b = Mul(x, plus)  c = Mul(x, minus)  d = Round(x) }"""
    )
    feeds = {"x": np.resize(np.float32([0.0, -0.0, 0.25, -0.25, -1]), 21)}
    compiled = check(graph, feeds)
    for actual, expected in zip(compiled.run(feeds), compiled.reference(feeds), strict=True):
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@pytest.mark.parametrize("seed", range(12))
def test_chains_over_views(seed):
    g = Sketch(seed)
    shape = g.shape(g.randint(0, 4))
    values = [g.node("Neg", g.view(shape))]
    for _ in range(g.randint(1, 5)):
        other = g.choice(values) if g.chance(0.3) else g.operand(g.stretchable(shape))
        a, b = g.sample([values[-1], other], 2)
        name = g.choice(["Add", "Sub", "Mul", "Max", "Min", "Where"])
        condition = [g.node("Less", a, g.operand(g.stretchable(shape)))] * (name == "Where")
        values.append(g.node(name, *condition, a, b))
    g.check(values[-1], g.choice(values), kernels=["Elementwise"], rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(1, 70_001), (70_001, 1), (301, 257)])
def test_work_of_many_tasks(shape):
    graph = model("(float[N, M] a, float[M, N] b) => (y) { t = Transpose(b)  y = Sub(a, t) }")
    normal = Sketch(0).normal
    check(graph, {"a": normal(shape), "b": normal(shape[::-1])}, rtol=0, atol=0)


def test_a_chain_too_long_for_one_formula():
    g = Sketch(0)
    y = x = g.input([19])
    for name in itertools.islice(itertools.cycle(["Add", "Min", "Sub"]), 150):
        y = g.node(name, y, x if name == "Min" else g.normal(()))
    assert len(g.check(y, rtol=0, atol=0).steps) < 10
