"""A row that is taken late is taken early instead, unless other rows bear on it."""

import numpy as np
import pytest

from engine import InputError
from tests.engine.cpu.harness import Compiled
from tests.engine.cpu.networks import normal
from tests.engine.models import assert_same, model, run, run_onnxruntime

WEIGHTS = {"w": normal(6, 6), "gain": normal(6), "by_row": normal(6, 1), "square": normal(6, 6) + 1}
WEIGHTS |= {"two": 2, "back": -1, "nested": [[4]], "far": 6, "one": [1], "three": [3], "four": [4]}
WEIGHTS |= {"heads": [0, 0, 2, 3], "regrouped": [0, 4, 9]}
TAKE = "y = Gather <axis = 1> (b, two)"
X = {"x": normal(3, 6, 6)}


def network(middle, take=TAKE, outputs="y"):
    text = f"(float[N, 6, 6] x) => ({outputs}) {{ a = MatMul(x, w)  {middle}  {take} }}"
    return model(text, weights=WEIGHTS)


def multiplies_one_row(proto):
    compiled = Compiled(proto)
    assert_same(compiled.run(X), run_onnxruntime(proto, X), atol=1e-4)
    product = next(node for node in compiled.graph.nodes if node.name == "MatMul")
    return product.output.shape[1] == 1


@pytest.mark.parametrize(
    "take",
    [
        TAKE,
        "y = Gather <axis = -2> (b, back)",
        "y = Gather <axis = 1> (b, nested)",
        "y = Slice(b, three, four, one)",
    ],
)
def test_ways_to_take_a_row(take):
    assert multiplies_one_row(network("b = Tanh(a)", take))


@pytest.mark.parametrize(
    "middle",
    [
        "b = Add(a, by_row)",
        "b = Mul(a, square)",
        "b = LayerNormalization(a, gain)",
        "b = Reshape(a, heads)",
        "left, right = Split <axis = 2, num_outputs = 2> (a)  b = Mul(left, right)",
    ],
)
def test_independent_rows_are_skipped(middle):
    assert multiplies_one_row(network(middle))


@pytest.mark.parametrize(
    "middle",
    [
        "b = Softmax <axis = 1> (a)",
        "b = LayerNormalization <axis = 1> (a, square)",
        "b = Reshape(a, regrouped)",
        "b = Transpose <perm = [0,2,1]> (a)",
        "t = Transpose <perm = [0,2,1]> (a)  b = Add(a, t)",
        "b = MatMul(square, a)",
        "b = MatMul(a, a)",
        "top, b = Split <axis = 1, num_outputs = 2> (a)",
    ],
)
def test_rows_that_mix_are_all_computed(middle):
    assert not multiplies_one_row(network(middle))


def test_rows_that_are_returned_are_all_computed():
    assert not multiplies_one_row(network("b = Tanh(a)", outputs="y, a"))


def test_a_row_past_the_end_is_refused():
    text = "(float[N, L, 6] x) => (y) { b = MatMul(x, w)  y = Gather <axis = 1> (b, far) }"
    with pytest.raises(InputError, match="6"):
        run(model(text, weights=WEIGHTS), {"x": np.ones((2, 6, 6), np.float32)})
