import numpy as np
import pytest

from engine import InputError, ModelError
from tests.engine.models import assert_matches_onnxruntime, assert_same, model, run

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def doubling(limits):
    """Doubles x until its sum reaches 100, and keeps each step."""
    return model(f"""(int64 n, bool go, float[2] x) => (float[2] y, float[K, 2] steps)
        <float limit = {{100}}> {{
        y, steps = Loop({limits}, x) <body = b (int64 i, bool c, float[2] v)
            => (bool more, float[2] twice, float[2] old) {{
            twice = Add(v, v)
            old = Identity(v)
            total = ReduceSum <keepdims = 0> (twice)
            more = Less(total, limit)
        }}>
    }}""")


@pytest.mark.parametrize(
    ("limits", "n", "go"),
    [
        ("n, go", 3, True),
        ("n, go", 50, True),
        ("n, go", 0, True),
        ("n, go", 3, False),
        ('"", go', 0, True),
    ],
)
def test_loop_stops_at_its_count_or_condition(limits, n, go):
    feeds = {"n": np.array(n), "go": np.array(go), "x": np.float32([1, 2])}
    assert_matches_onnxruntime(doubling(limits), feeds)


def test_a_loop_with_only_a_count_ignores_its_condition():
    y, _ = run(doubling('n, ""'), {"n": 10, "go": True, "x": np.float32([1, 2])})
    assert_same(y, np.float32([1024, 2048]))


def test_a_carried_value_may_change_shape():
    proto = model("""(int64 n, float[1] x) => (int64[1] y) {
        grown = Loop(n, "", x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] w) {
            w = Concat <axis = 0> (v, x)
        }>
        y = Shape(grown)
    }""")
    assert_same(run(proto, {"n": 3, "x": [1]}), [np.int64([4])])


def running_sum(inputs, attributes, opset):
    graph = f"""(int64[2] lengths, float[] zero, float[A, B, C] x) => (total, sums) {{
        total, sums = Scan({inputs}) <num_scan_inputs = 1, {attributes},
            body = b (float[4] s, float[4] item) => (float[4] t, float[4] u) {{
            t = Add(s, item)
            u = Identity(t)
        }}>
    }}"""
    return model(graph, opset)


def test_scan_along_other_axes_and_backwards():
    attributes = """scan_input_axes = [-1], scan_input_directions = [1],
        scan_output_axes = [1], scan_output_directions = [1]"""
    feeds = {"lengths": [0, 0], "zero": np.zeros((2, 3), np.float32), "x": X}
    sums = X[..., ::-1].cumsum(-1)[..., ::-1].swapaxes(1, 2)
    assert_same(run(running_sum("zero, x", attributes, 21), feeds), [X.sum(-1), sums])


def test_scan_8_gives_each_item_its_own_length():
    feeds = {"lengths": np.int64([3, 2]), "zero": np.zeros((2, 4), np.float32), "x": X}
    assert_matches_onnxruntime(running_sum("lengths, zero, x", "directions = [1]", 8), feeds)


def test_a_condition_must_be_one_value():
    proto = model("""(bool[N] c) => (y) {
        y = If(c) <then_branch = t () => (c) {}, else_branch = e () => (c) {}>
    }""")
    with pytest.raises(InputError, match=r"\(If-21\): the condition must have one element"):
        run(proto, {"c": [True, False]})


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("If(c) <then_branch = t () => (c) {}, else_branch = e () => (x) {}>", "one branch gives"),
        ("If(c) <then_branch = t () => (x, x) {}, else_branch = e () => (x) {}>", "branches have"),
        ('Loop("", c, x) <body = b (i, go) => (go, x) {}>', "body inputs must be 3, not 2"),
        ('Loop("", c, x) <body = b (i, go, v) => (go) {}>', "body outputs must be at least 2"),
        ("Scan(x) <num_scan_inputs = 2, body = b (v) => (v) {}>", "scan inputs must be 1, not 2"),
    ],
)
def test_a_body_that_does_not_fit_is_refused(node, cause):
    with pytest.raises(ModelError, match=cause):
        run(model(f"(bool c, float[2] x) => (y) {{ y = {node} }}"), {})
