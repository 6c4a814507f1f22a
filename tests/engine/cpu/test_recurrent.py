"""The time loop of RNN, GRU and LSTM."""

import numpy as np
import pytest

from engine import InputError, Session
from engine.ops.cells import ACTIVATIONS, CELLS
from tests.engine.cpu.harness import Compiled
from tests.engine.cpu.sketch import Sketch, shortest
from tests.engine.models import assert_same, model


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", CELLS)
def test_recurrent_layers(name, seed):
    g, kind = Sketch(seed + 6 * len(name) * CELLS[name].gates), CELLS[name]
    direction = g.choice(["forward", "reverse", "bidirectional"])
    ways, layout = 2 if direction == "bidirectional" else 1, g.randint(0, 1)
    steps, batch = g.size((1, 2, 5), empty=False), g.size((1, 1, 2, 7, 50))
    units, features = g.choice([1, 5, 16, 33, 70]), g.choice([1, 9])
    width, state = kind.gates * units, [batch, ways, units] if layout else [ways, batch, units]
    x = g.view([batch, steps, features] if layout else [steps, batch, features])
    weights = [g.normal((ways, width, depth)) / (1 + depth) for depth in (features, units)]
    optional = [
        g.normal((ways, 2 * width)),
        g.input([batch], lambda n: g.numbers.integers(0, shortest(steps) + 1, n, np.int32)),
        *(g.view(state) for _ in range(kind.states)),
    ]
    attributes = {"direction": direction, "layout": layout, "clip": g.choice([None, 0.8])}
    if name == "LSTM":
        optional.append(g.normal((ways, 3 * units)))
        attributes["input_forget"] = g.randint(0, 1)
    if name == "GRU":
        attributes["linear_before_reset"] = seed % 2
    if g.chance():
        smooth = sorted(ACTIVATIONS.keys() - {"thresholdedrelu"})
        attributes["activations"] = g.choices(smooth, k=ways * len(kind.usual_activations))
        attributes["clip"] = 0.9
    given = [value if g.chance(0.6) else None for value in optional]
    outputs = g.node(name, x, *weights, *given, outputs=1 + kind.states, **attributes)
    g.check(*outputs, using="Recurrence", atol=1e-4)


def gru():
    g = Sketch(0)
    return model(
        "(float[T, N, 2] x, int32[N] n) => (y, h) { y, h = GRU(x, w, r, , n) }",
        weights={"w": g.normal((1, 9, 2)), "r": g.normal((1, 9, 3))},
    )


@pytest.mark.parametrize("length", [-1, 5])
def test_lengths_are_checked(length):
    feeds = {"x": np.zeros((4, 2, 2), np.float32), "n": np.array([1, length], np.int32)}
    with pytest.raises(InputError, match=rf"sequence length {length} is outside \[0, 4\]"):
        Compiled(gru()).run(feeds)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0), (3, 9), (3, 200)])
def test_threads_share_the_batch(steps, batch):
    lengths = np.arange(batch, dtype=np.int32) % (steps + 1)
    feeds = {"x": Sketch(0).normal((steps, batch, 2)), "n": lengths}
    session = Session(gru().SerializeToString(), threads=3)
    assert_same(session.run(None, feeds), Compiled(gru()).reference(feeds), 1e-4, 1e-5)
