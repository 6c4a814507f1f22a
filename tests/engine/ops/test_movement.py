"""Operators that reshape, cut, join, index and reorder."""

import itertools

import numpy as np
import pytest

from engine.dims import new_symbol
from engine.ops.namespace import NUMPY
from engine.ops.shapes import Assumptions, Guard, Operand
from engine.ops.slicing import slice_ranges
from engine.ops.table import find
from tests.engine.models import assert_same
from tests.engine.ops.one_node import apply, f32, ramp, text

END = 2**63 - 1
N, M = new_symbol(), new_symbol()


def sizes(*dims):
    return Operand(np.dtype(np.int64), (len(dims),), np.array(dims, object))


def floats(*shape):
    return Operand(np.dtype(np.float32), shape)


def test_slice_agrees_with_python():
    function, bounds = find("Slice").function, [-END, *range(-5, 6), END]
    for length, start, end, step in itertools.product(range(5), bounds, bounds, [1, 2, -1, -3]):
        x = np.arange(length)
        # Walking backwards, ONNX moves a start before the front to the first element.
        first = max(start, -length) if step < 0 else start
        actual = function(NUMPY, x, *np.array([[start], [end], [0], [step]]))
        assert actual.tolist() == x[first:end:step].tolist(), (length, start, end, step)


@pytest.mark.parametrize(
    ("length", "start", "end", "step", "expected", "claim"),
    [
        (N, 0, END, 1, (0, 1, N), None),
        (N, 1, END, 1, (1, 1, N - 1), N - 1),
        (N, -1, END, 1, (N - 1, 1, 1), N - 1),
        (N, -1, -END, -1, (N - 1, -1, N), N - 1),
        (N + M, N, END, 1, (N, 1, M), None),
        (512, 0, N, 1, (0, 1, N), 512 - N),
        (512, N, N + M, 1, (N, 1, M), 512 - N - M),
    ],
)
def test_common_slices_have_plain_sizes(length, start, end, step, expected, claim):
    assume = Assumptions()
    bounds = sizes(start), sizes(end), sizes(0), sizes(step)
    assert slice_ranges(assume, floats(length), *bounds) == {0: expected}
    assert Guard(claim, exact=False) in assume.guards if claim is not None else not assume.guards


def test_reshape_claims_nothing_of_a_size_that_stays_in_place():
    assume = Assumptions()
    assert find("Reshape").shape_rule(assume, floats(N, 8), sizes(N, 2, 4)) == (N, 2, 4)
    assert not assume.guards


def test_reshape_infers_a_size_for_an_empty_batch():
    assert apply("Reshape", np.zeros((0, 3, 4), "f"), [0, -1]).shape == (0, 12)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "expected"),
    [
        ("Gather", [1], {}, M),
        ("Slice", [[1], [END]], {}, [M]),
        ("Concat", [[3]], {"axis": 0}, [N, M, 3]),
        ("Unsqueeze", [[0]], {}, [[N, M]]),
        ("Squeeze", [], {}, [N, M]),
        ("Reshape", [[2, 1]], {}, [[N], [M]]),
        ("Transpose", [], {}, [N, M]),
        ("Expand", [[2, 1]], {}, [[N, M], [N, M]]),
        ("Tile", [[2]], {}, [N, M, N, M]),
    ],
)
def test_symbolic_sizes_can_be_moved(operator, inputs, attributes, expected):
    arrays = [np.array([N, M], object), *map(np.array, inputs)]
    assert find(operator).function(NUMPY, *arrays, **attributes).tolist() == expected


def test_one_word_of_text_is_still_an_array():
    words = text(["a", "b"])
    assert_same(apply("Gather", words, 1), text("b"))
    assert_same(apply("GatherND", words, [1]), text("b"))
    assert_same(apply("Pad", words, [1, 0]), text(["", "a", "b"]))


def test_negative_pads_crop():
    x = f32([1, 2, 3, 4])
    assert_same(apply("Pad", x, [-1, 2], mode="reflect"), f32([2, 3, 4, 3, 2]))
    assert_same(apply("Pad", x, [-5, 3], f32(9)), f32([9, 9]))


def test_scatter_leaves_its_input_alone():
    x = ramp(3)
    assert_same(apply("ScatterND", x, [[1]], f32([9])), f32([0, 9, 2]))
    assert_same(apply("Scatter", x, [-1], f32([9]), opset=10), f32([0, 1, 9]))
    assert_same(x, ramp(3))


def test_integer_mean_of_a_scatter_does_not_overflow():
    x, updates = np.array([END, -3]), np.array([END - 2, 0])
    y = apply("ScatterElements", x, [0, 1], updates, reduction="mean")
    assert_same(y, np.array([END - 1, -2]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint64])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [0, 3, 40])
def test_top_k_breaks_ties_by_position(dtype, largest, k):
    x = np.random.default_rng(k).integers(-3, 4, (40, 2)).astype(dtype)
    _, indices = apply("TopK", x, [k], axis=0, largest=largest, outputs=2)
    for column in range(2):
        order = sorted(range(40), key=x[:, column].__getitem__, reverse=largest)
        assert indices[:, column].tolist() == order[:k]


def test_unique_rows_of_text():
    x = text([["b", "a"], ["a", "c"], ["b", "a"]])
    expected = [x[:2], np.array([0, 1]), np.array([0, 1, 0]), np.array([2, 1])]
    assert_same(apply("Unique", x, axis=0, sorted=0, outputs=4), expected)


def test_non_zero_of_a_scalar_has_no_rows():
    assert apply("NonZero", f32(2)).shape == (0, 1)


def test_integer_range_is_exact():
    assert_same(apply("Range", END - 3, END, 2), np.array([END - 3, END - 1]))


def test_dropout_in_training_mode_drops_and_rescales():
    x = np.ones(4000, np.float32)
    y, mask = apply("Dropout", x, f32(0.75), True, seed=1, outputs=2)
    assert 0.2 < mask.mean() < 0.3
    assert_same(y, f32(4 * mask))
