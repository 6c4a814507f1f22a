import numpy as np
import pytest

from engine import EngineError
from tests.engine.models import assert_same
from tests.engine.ops.one_node import apply
from tests.engine.ops.oracle import Draw, agree, seeds

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 4, 6
each_operator = pytest.mark.parametrize("operator", GATES)


def required_inputs(draw, operator, ways):
    width = GATES[operator] * HIDDEN
    weights = (0.4 * draw.normal(ways, width, size) for size in (FEATURES, HIDDEN))
    return [draw.normal(STEPS, BATCH, FEATURES), *weights]


@each_operator
@seeds(20)
def test_matches_onnxruntime(operator, draw):
    direction = draw.one("forward", "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1
    optional = [
        draw.normal(ways, 2 * GATES[operator] * HIDDEN),
        np.array(draw.ints(0, STEPS, BATCH), np.int32),
        draw.normal(ways, BATCH, HIDDEN),
    ]
    attributes = {"direction": direction, "hidden_size": HIDDEN, "clip": draw.one(None, 0.8)}
    if operator == "LSTM":
        optional += [draw.normal(ways, BATCH, HIDDEN), draw.normal(ways, 3 * HIDDEN)]
        attributes["input_forget"] = draw.one(0, 1)
    if operator == "GRU":
        attributes["linear_before_reset"] = draw.one(0, 1)
    if draw.one(True, False):
        count = ways * FUNCTIONS[operator]
        names = draw.one(
            ("Relu", "Tanh", "Sigmoid", "Softsign"), ("HardSigmoid", "ScaledTanh", "Affine")
        )
        attributes["activations"] = [draw.one(*names) for _ in range(count)]
        attributes["activation_alpha"] = draw.uniform(0.1, 0.5, count).tolist()
        attributes["activation_beta"] = draw.uniform(0.1, 0.5, count).tolist()
    inputs = required_inputs(draw, operator, ways) + [draw.one(None, x) for x in optional]
    agree(operator, *inputs, outputs=3 if operator == "LSTM" else 2, atol=1e-4, **attributes)


def test_alphas_go_only_to_the_functions_that_take_them():
    functions = {"activations": ["Sigmoid", "LeakyRelu", "Elu"], "activation_alpha": [0.3, 0.7]}
    agree("LSTM", *required_inputs(Draw(0), "LSTM", 1), hidden_size=HIDDEN, **functions)


@each_operator
def test_batch_first_layout_is_a_transposition(operator):
    draw, options = Draw(0), {"direction": "bidirectional", "hidden_size": HIDDEN, "outputs": 2}
    x, w, r = required_inputs(draw, operator, 2)
    lengths, initial = np.array([5, 2, 3], np.int32), draw.normal(2, BATCH, HIDDEN)
    y, last = apply(operator, x, w, r, None, lengths, initial, **options)
    swapped = apply(
        operator, x.swapaxes(0, 1), w, r, None, lengths, initial.swapaxes(0, 1), layout=1, **options
    )
    assert_same(swapped, [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)])


@each_operator
def test_float16_and_empty_inputs(operator):
    x, w, r = (array.astype(np.float16) for array in required_inputs(Draw(0), operator, 1))
    wide = apply(operator, *(array.astype(np.float32) for array in (x, w, r)))
    assert_same(apply(operator, x, w, r), wide.astype(np.float16))
    assert apply(operator, x[:0], w, r).shape == (0, 1, BATCH, HIDDEN)
    assert apply(operator, x[:, :0], w, r).shape == (STEPS, 1, 0, HIDDEN)


def test_bad_inputs_are_named():
    x, w, r = required_inputs(Draw(0), "GRU", 1)
    with pytest.raises(EngineError, match="sequence length 6"):
        apply("GRU", x, w, r, None, np.array([1, 6, 2], np.int32))
    with pytest.raises(EngineError, match="W has shape"):
        apply("GRU", x, w, r, direction="bidirectional")
    with pytest.raises(EngineError, match="activations"):
        apply("GRU", x, w, r, activations=["Tanh"])
