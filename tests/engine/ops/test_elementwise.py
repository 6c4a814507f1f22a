"""Elementwise operators, at the edges of their types."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from engine import EngineError, InputError
from engine.ops.cast import cast
from engine.ops.namespace import NUMPY
from engine.ops.table import find
from engine.runtime.formula import Formula
from tests.engine.models import assert_same, session
from tests.engine.ops.one_node import apply, f32, ramp, text

FLOAT = np.dtype(np.float32)

ACTIVATIONS = """
    Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus Softsign Swish
""".split()  # noqa: SIM905


def test_integer_division_is_exact_and_rounds_toward_zero():
    a, b = np.array([2**62 + 1, -7, 7, -7]), np.array([1, 2, -2, -2])
    assert_same(apply("Div", a, b), np.array([2**62 + 1, -3, -3, 3]))
    assert_same(apply("Mod", a, b), np.array([0, 1, -1, -1]))
    assert_same(apply("Mod", a, b, fmod=1), np.array([0, -1, 1, -1]))


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(operator):
    with pytest.raises(InputError, match="division by zero"):
        apply(operator, [1, 2], [1, 0])


def test_integer_powers_are_exact():
    base, exponent = np.array([3, 2, -1, 1, -2]), np.int32([39, -1, -3, -5, 3])
    assert_same(apply("Pow", base, exponent), np.array([3**39, 0, -1, 1, -8]))


@pytest.mark.parametrize("operator", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_activations_survive_large_values_and_keep_nan(operator, dtype):
    y = apply(operator, np.array([-5e4, -100, 100, 5e4, np.nan], dtype))
    assert y.dtype == dtype
    assert np.isfinite(y).tolist() == [True] * 4 + [False]
    assert np.isnan(y[-1])


@pytest.mark.parametrize("operator", [*ACTIVATIONS, "Erf", "Neg", "Sum", "Mean", "Max", "IsInf"])
@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_tensors_keep_their_shape(operator, shape):
    assert apply(operator, np.ones(shape, np.float32)).shape == shape


@pytest.mark.parametrize("name", [*ACTIVATIONS, "Erf", "Round", "Reciprocal", "Shrink", "Clip"])
def test_unary_formulas_can_be_traced(name):
    formula = Formula.trace(find(name).function, [FLOAT])
    assert formula.instructions[formula.result].dtype == FLOAT


@pytest.mark.parametrize("name", ["Add", "Div", "Pow", "PRelu", "Sum", "Mean", "Max", "Clip"])
def test_binary_formulas_can_be_traced(name):
    formula = Formula.trace(find(name).function, [FLOAT, FLOAT])
    assert formula.instructions[formula.result].dtype == FLOAT


def test_small_results_keep_their_digits():
    assert_same(apply("Softplus", f32([-30])), f32([math.exp(-30)]), atol=0)
    assert_same(apply("Sigmoid", f32([-30])), f32([math.exp(-30)]), atol=0)
    assert_same(apply("Elu", f32([-1e-10])), f32([-1e-10]), atol=0)


def test_clip_bounds_from_attributes_take_the_input_type():
    x = np.array([-2, 0.5, 2], np.float16)
    assert_same(apply("Clip", x, max=0.0, opset=10), np.array([-2, 0, 0], np.float16))


def test_shifts_past_the_width_leave_only_the_sign():
    x, amount = np.int8([-5, 5, -5, 1]), np.int8([8, 100, -1, 7])
    assert_same(apply("BitShift", x, amount, direction="RIGHT"), np.int8([-1, 0, -1, 0]))
    assert_same(apply("BitShift", x, amount, direction="LEFT"), np.int8([0, 0, 0, -128]))


def test_text_compares_and_is_selected():
    a, b = text(["a", "é"]), text("é")
    assert_same(apply("Equal", a, b), np.array([False, True]))
    assert_same(apply("Equal", b, b), np.array(True))
    assert_same(apply("Where", True, b, b), b)


@pytest.mark.parametrize("any_rank", [False, True])
def test_old_broadcasting_starts_at_an_axis(any_rank):
    x, b = ramp(2, 3, 3) - 9, f32([10, 20, 30])
    old = {"opset": 6, "any_rank": any_rank}
    assert_same(apply("Add", x, b, broadcast=1, axis=1, **old), x + b[:, None])
    assert_same(apply("Add", x, b, broadcast=1, **old), x + b)
    assert_same(apply("PRelu", x, b, **old), np.where(x < 0, x * b[:, None], x))


def test_numbers_become_plain_text():
    x = f32([1, 0.1, -2.5e-7, np.nan, np.inf, -np.inf])
    expected = text(["1", "0.1", "-0.00000025", "NaN", "INF", "-INF"])
    assert_same(apply("Cast", x, to=TensorProto.STRING), expected)
    assert_same(apply("Cast", expected, to=TensorProto.FLOAT), x, rtol=0, atol=0)
    assert_same(apply("Cast", True, to=TensorProto.STRING), text("1"))


def test_text_becomes_exact_integers():
    x = text([str(2**63 - 1), " -7 ", "100.5", "1e3"])
    assert_same(apply("Cast", x, to=TensorProto.INT64), np.array([2**63 - 1, -7, 100, 1000]))


@pytest.mark.parametrize(("word", "message"), [("one", "'one'"), ("300", "int8"), ("inf", "int8")])
def test_text_that_is_no_such_number_is_an_error(word, message):
    with pytest.raises(InputError, match=message):
        apply("Cast", text([word]), to=TensorProto.INT8)


def test_every_numeric_type_casts_to_every_other():
    unusual = ("UNDEFINED", "COMPLEX64", "COMPLEX128")
    codes = [code for name, code in TensorProto.DataType.items() if name not in unusual]
    for source in codes:
        x = apply("Cast", f32([1]), to=source)
        for target in codes:
            back = cast(NUMPY, cast(NUMPY, x, to=target), to=TensorProto.FLOAT)
            assert back.tolist() == [1], (source, target)


def test_float8_saturates_unless_told_not_to():
    x, to = np.array([1000, -(2**40)]), TensorProto.FLOAT8E4M3FN
    assert_same(apply("Cast", x, to=to), np.array([448, -448], ml_dtypes.float8_e4m3fn))
    assert np.isnan(apply("Cast", x, to=to, saturate=0)).all()


def test_bit_cast_needs_the_same_width():
    assert_same(apply("BitCast", f32(1), to=TensorProto.UINT32), np.array(0x3F800000, np.uint32))
    graph = "(float[2] x) => (int64[1] y) { y = BitCast <to = 7> (x) }"
    with pytest.raises(EngineError, match="same width"):
        session(graph, opset=26).run(None, {"x": f32([1, 2])})
