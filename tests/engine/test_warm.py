import numpy as np

from engine import Limits, Session
from tests.engine.models import model


def session_of(graph):
    return Session(model(graph, 21).SerializeToString(), "cpu")


def test_a_trial_run_takes_free_sizes_and_text():
    session = session_of(
        "(float[n,2] x, string[n] s) => (float[n,2] y, string[n] t) {y = Neg(x) t = Identity(s)}"
    )
    assert session.warm()
    assert session.run(["y"], {"x": np.float32([[1, 2]]), "s": ["a"]})[0].tolist() == [[-1, -2]]


def test_a_trial_run_that_cannot_be_made_raises_nothing_and_makes_no_plan():
    for graph in [
        "(float[n] x) => (float[?,?] y) <int64[2] shape = {-1, 2}> {y = Reshape(x, shape)}",
        "(float[100000,100000] x) => (float[100000,100000] y) {y = Neg(x)}",
    ]:
        session = session_of(graph)
        memory = session.memory
        assert not session.warm()
        assert session.memory == memory
    (limits := Limits()).cancel()
    assert not session_of("(float[2] x) => (float[2] y) {y = Neg(x)}").warm(limits=limits)
