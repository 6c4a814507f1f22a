"""What runs where, and what therefore travels or waits."""

import numpy as np
import pytest

from tests.engine.cpu.networks import IMAGES, image_feeds, normal
from tests.engine.cuda.arrays import TRAFFIC
from tests.engine.cuda.sessions import NETWORKS, on, uploaded
from tests.engine.models import assert_same, list_weights, model


def traffic_of(session, feeds):
    """Uploads, downloads and waits of a run that is not the first."""
    session.run(None, feeds)
    TRAFFIC.reset()
    session.run(None, feeds)
    return TRAFFIC.uploads, TRAFFIC.downloads, TRAFFIC.synchronisations


@pytest.mark.parametrize(("proto", "feeds"), NETWORKS)
def test_only_inputs_and_outputs_travel(driver, gpu, proto, feeds):
    session = on("cuda", proto)
    assert traffic_of(session, feeds)[:2] == (1, 2)
    assert traffic_of(session, uploaded(gpu, feeds)) == (0, 0, 1)


def test_shape_arithmetic_stays_on_the_host(driver, gpu):
    """Einsum's sizes are not proved, so the shapes here are really computed in each run."""
    graph = model(
        """(float[N, 6] x) => (y) <int64[1] two = {2}, int64[1] rest = {-1}> {
        e = Einsum<equation="ij->ji">(x)  shape = Shape<end=1>(e)  float = Cast<to=1>(shape)
        root = Sqrt(float)  whole = Cast<to=7>(root)  new = Concat<axis=0>(whole, rest)
        r = Reshape(e, new)  y = CumSum(r, axis) }""",
        weights={"axis": np.int64(0)},
    )
    session, feeds = on("cuda", graph), {"x": normal(4, 6)}
    assert_same(session.run(None, feeds), on("cpu", graph).run(None, feeds))
    assert traffic_of(session, uploaded(gpu, feeds)) == (0, 0, 1)


def test_text_stays_on_the_host(gpu):
    graph = model("""(float[N, 3] x) => (name, y) <string[3] names = {"a", "b", "c"}> {
        y = Softmax(x)  best = ArgMax<axis=1, keepdims=0>(y)  name = Gather(names, best) }""")
    name, y = on("cuda", graph).run(None, uploaded(gpu, {"x": np.eye(3, dtype="f")[::-1].copy()}))
    assert name.tolist() == ["c", "b", "a"]
    assert isinstance(y, gpu.cupy.ndarray)


@pytest.mark.parametrize(
    ("given", "first", "last"),
    [
        ("int64[1] x", "Identity(x)", "Multinomial<seed=1.0>(p)"),
        (
            "string[N] x",
            'ai.onnx.ml.LabelEncoder<keys_strings=["a"], values_int64s=[1]>(x)',
            "Cast<to=8>(p)",
        ),
    ],
)
def test_a_network_between_nodes_of_the_host_is_on_the_gpu(driver, given, first, last):
    graph = f"({given}) => (y) {{ i = {first}  e = Gather(w, i)  p = MatMul(e, w)  y = {last} }}"
    x = np.array(["a"], object) if "string" in given else np.array([3])
    on("cuda", model(graph, weights={"w": normal(64, 64)})).run(None, {"x": x})
    assert driver.launches["cuBLAS"] == 1


def looping(condition, step):
    weights = {"w": normal(40, 8), "n": 5, "two": 2, "yes": True, "zero": [0], "one": [1]}
    graph = f"""(float[N, 8] x) => (y, end, numbers) {{
        shape = Shape(x)  sizes = Cast<to=1>(shape)  scales = Div(sizes, sizes)
        y, offset, numbers = Loop(n, yes, x, zero) <body = step(
            int64 i, bool go, float[N, 8] a, int64[1] start) => (bool again, b, stop, number) {{
            stop = Add(start, one)  number = Identity(i)  {step}  again = {condition} }}>
        end = Slice(w, zero, offset) }}"""
    return model(graph, weights=weights), {"x": normal(3, 8)}


def test_a_count_that_data_end_is_still_right(gpu):
    proto, feeds = looping(
        "Less(top, limit)",
        "b = Add(a, a)  most = ReduceMax<keepdims=0>(b)  top = Cast<to=7>(most)  "
        "limit = Mul(n, two)",
    )
    assert_same(on("cuda", proto).run(None, feeds), on("cpu", proto).run(None, feeds))


@pytest.mark.parametrize("condition", ["Identity(go)", "Cast<to=9>(go)", "Less(i, two)"])
@pytest.mark.parametrize(
    "step",
    [
        "row = Gather(w, i)  b = Add(a, row)",
        "row = Slice(w, start, stop)  b = Add(a, row)",
        'b = Resize(a, "", scales)',
        """first = Less(i, two)  b = If(first) <
            then_branch = yes() => (u) { u = Tanh(a) },
            else_branch = no() => (v) { v = Neg(a) }>""",
        """b = Loop(two, go, a) <body = inner(int64 j, bool on, float[N, 8] c) => (bool more, d) {
            more = Identity(on)  d = Tanh(c) }>""",
    ],
)
def test_a_loop_that_no_data_steer_never_waits(driver, gpu, condition, step):
    proto, feeds = looping(condition, step)
    session = on("cuda", proto)
    assert_same(session.run(None, feeds), on("cpu", proto).run(None, feeds))
    assert traffic_of(session, uploaded(gpu, feeds))[1:] == (0, 1)


def test_weights_that_are_listed_as_inputs_stay_on_the_gpu(driver, gpu):
    session, feeds = on("cuda", list_weights(IMAGES)), image_feeds(2, 9, 12)
    assert traffic_of(session, uploaded(gpu, feeds)) == (0, 0, 1)
    weight = max(IMAGES.graph.initializer, key=lambda x: len(x.dims))
    feeds[weight.name] = normal(*weight.dims)
    expected = on("cpu", list_weights(IMAGES)).run(None, feeds)
    assert_same(session.run(None, feeds), expected, atol=1e-3)


def test_they_stay_there_when_a_run_breaks_another_guard(driver, gpu):
    graph = "(float[N, 3] x, float[M, 3] z) => (y) { p = MatMul(x, w)  y = Add(p, z) }"
    session = on("cuda", list_weights(model(graph, weights={"w": normal(3, 3)})))
    assert traffic_of(session, uploaded(gpu, {"x": normal(5, 3), "z": normal(1, 3)}))[0] == 0
