import numpy as np
import pytest

from engine import InputError, Session
from tests.engine.cpu.networks import normal
from tests.engine.models import assert_same, list_weights, model, run_onnxruntime

PLAIN = model(
    """(float[N, 4, 6, 6] x) => (float[N, 4, 4, 4] y, float[4] b) {
    c = Conv(x, w, b)  y = Relu(c) }""",
    weights={"w": normal(4, 4, 3, 3), "b": normal(4)},
)
LISTED = list_weights(PLAIN)
USUAL = {"x": normal(2, 4, 6, 6)}
REPLACING = [USUAL | {"w": -normal(4, 4, 3, 3)}, USUAL | {"b": np.ones(4, np.float32)}]


def kernels(session, feeds):
    return [step.kernel for step in session.profile(feeds)]


@pytest.fixture(params=["compiled", "cached"])
def listed(request, tmp_path):
    for _ in range(1 + (request.param == "cached")):
        session = Session(LISTED.SerializeToString(), "cpu", cache_dir=tmp_path)
    return session


def test_they_are_constants_until_a_request_gives_one(listed):
    assert [spec.name for spec in listed.inputs if not spec.required] == ["w", "b"]
    for feeds in (USUAL, *REPLACING, USUAL):
        assert_same(listed.run(None, feeds), run_onnxruntime(LISTED, feeds))
    assert kernels(listed, USUAL) == kernels(Session(PLAIN.SerializeToString(), "cpu"), USUAL)
    with pytest.raises(InputError, match="'w'"):
        listed.run(None, USUAL | {"w": np.empty(0, "V1")})


def test_a_request_that_gives_one_runs_alone(listed):
    requests = [USUAL, *REPLACING] * 2
    answers = listed.run_many([(None, feeds) for feeds in requests])
    assert_same(answers, [run_onnxruntime(LISTED, feeds) for feeds in requests])
    assert None not in listed.assess(USUAL)
    assert listed.assess(REPLACING[1]) == (None, 2, None)


def test_the_general_path_has_them_too():
    graph = "(float[N, 3] x, float[M, 3] z) => (y) { p = MatMul(x, w)  y = Add(p, z) }"
    proto = list_weights(model(graph, weights={"w": normal(3, 3)}))
    feeds = {"x": normal(5, 3), "z": normal(1, 3)}  # stretched, against a guard
    assert_same(Session(proto.SerializeToString()).run(None, feeds), run_onnxruntime(proto, feeds))


@pytest.mark.parametrize(
    ("nodes", "default", "given"),
    [
        ("y = Reshape(p, a)", [1, 1], [16, 1]),
        ("y = Reshape(p, a)", [4, 4], [16, 1]),
        ("y = Gather(p, a)", [99], [1]),
        ("y, i = TopK(p, a)", [3], [5]),
    ],
)
def test_a_default_binds_neither_the_load_nor_the_outputs(nodes, default, given):
    graph = f"(float[2, 8] x) => (y) {{ p = MatMul(x, w)  {nodes} }}"
    proto = list_weights(model(graph, weights={"w": normal(8, 8), "a": default}))
    session, feeds = Session(proto.SerializeToString()), {"x": normal(2, 8), "a": np.array(given)}
    (y,) = session.run(None, feeds)
    assert_same([y], run_onnxruntime(proto, feeds))
    assert session.outputs[0].accepts_shape(y.shape)


def test_a_default_with_a_free_axis_is_no_weight():
    graph = "(float[N, 8] x, float[8, 8] w) => (y) { y = MatMul(x, w) }"
    proto = model(graph, weights={"x": normal(1, 8), "w": normal(8, 8)})
    assert Session(proto.SerializeToString()).batching.key({"x": normal(3, 8)}) is not None


def test_a_first_state_stays_an_input_and_counts_as_memory():
    graph = (
        "(float[N, 512] x, float[128, 512] state) => (y) { p = MatMul(x, w)  y = Add(p, state) }"
    )
    weights = {"w": normal(512, 512), "state": normal(128, 512)}
    session = Session(model(graph, weights=weights).SerializeToString(), "cpu")
    before = session.memory
    session.run(None, {"x": normal(128, 512), "state": normal(128, 512)})
    assert session.memory == before > sum(x.nbytes for x in weights.values())
