import numpy as np
import pytest

from engine import InputError
from tests.engine.models import assert_matches_onnxruntime, model, run

X = np.arange(10, dtype=np.float32).reshape(2, 5)
EDITS = ["SequenceAt(s, i)", "SequenceErase(s, i)", "SequenceInsert(s, x, i)"]


def edit(node, position):
    proto = model(f"(seq(float[]) s, float[2, 5] x, int64[] i) => (y) {{ y = {node} }}")
    return proto, {"s": [X + 1, X + 2], "x": X, "i": np.array(position)}


@pytest.mark.parametrize("node", EDITS)
@pytest.mark.parametrize("position", [-2, -1, 0, 1])
def test_positions_count_from_either_end(node, position):
    assert_matches_onnxruntime(*edit(node, position))


@pytest.mark.parametrize("node", EDITS)
@pytest.mark.parametrize("position", [-3, 3])
def test_a_position_outside_the_sequence_is_refused(node, position):
    with pytest.raises(InputError, match=f"position {position} is outside a sequence of length 2"):
        run(*edit(node, position))


@pytest.mark.parametrize("split", [2, 7, [1, 0, 4]], ids=str)
def test_split_by_one_length_or_many(split):
    assert_matches_onnxruntime(*edit("SplitToSequence <axis = -1> (x, i)", split))


@pytest.mark.parametrize("split", [0, [1, 2], [6, -1]], ids=str)
def test_a_split_must_cover_the_axis(split):
    with pytest.raises(InputError, match="cannot divide an axis of length 5"):
        run(*edit("SplitToSequence <axis = 1> (x, i)", split))


def test_an_empty_optional_has_no_element_to_get():
    with pytest.raises(InputError, match="the optional is empty"):
        run(model("(optional(float[]) o) => (y) { y = OptionalGetElement(o) }"), {})
