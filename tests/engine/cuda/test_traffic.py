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


@pytest.mark.parametrize(
    "step",
    [
        "p = MatMul(a, w)  b = Tanh(p)",
        "s = Unsqueeze(i, zero)  e = Add(s, one)  row = Slice(w, s, e)  b = Add(a, row)",
        'b = Resize(a, "", scales)',
    ],
)
def test_a_counted_loop_never_waits(driver, gpu, step):
    weights = {"w": normal(8, 8), "n": 5, "yes": True, "zero": [0], "one": [1]}
    graph = f"""(float[N, 8] x) => (y) {{
        shape = Shape(x)  sizes = Cast<to=1>(shape)  scales = Div(sizes, sizes)
        y = Loop(n, yes, x) <body = step(int64 i, bool go, float[N, 8] a) => (bool again, b) {{
            again = Identity(go)  {step} }}> }}"""
    proto, feeds = model(graph, weights=weights), {"x": normal(3, 8)}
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
