import io
import re

import numpy as np
import pytest
import safetensors.numpy

from tests.service.support import NPY, NPZ, SAFETENSORS, adder, assert_error, model, npy, npz

JSON = "application/json"
X = np.float32([[1, -2], [3, 4]])
BODIES = {
    JSON: b'{"inputs": {"x": [[1, -2], [3, 4]]}}',
    NPY: npy(X),
    NPZ: npz(x=X),
    SAFETENSORS: safetensors.numpy.save({"x": X}),
}


@pytest.fixture
def infer(client):
    graph = "(float[n, 2] x) => (float[n, 2] y, float[n, 2] file) {y = Neg(x) file = Abs(x)}"
    client.put("/models/m", content=model(graph))

    def infer(content_type=JSON, accept="*/*", query="", body=None):
        headers = {"Content-Type": content_type, "Accept": accept}
        content = body or BODIES.get(content_type, BODIES[JSON])
        return client.post(f"/models/m/infer{query}", content=content, headers=headers)

    return infer


def arrays_in(reply):
    media_type = reply.headers["content-type"]
    if media_type == JSON:
        outputs = reply.json()["outputs"].items()
        return {name: np.array(each["data"], each["dtype"]) for name, each in outputs}
    if media_type == SAFETENSORS:
        return safetensors.numpy.load(reply.content)
    loaded = np.load(io.BytesIO(reply.content))
    return {"y": loaded} if media_type == NPY else dict(loaded)


def test_the_json_reply(infer):
    reply = infer("application/x-www-form-urlencoded", query="?outputs=y")
    tensor = {"dtype": "float32", "shape": [2, 2], "data": [[-1, 2], [-3, -4]]}
    assert reply.json() == {"model": "m", "version": 1, "outputs": {"y": tensor}}
    phases = re.findall(r"(\w+);dur=\d+\.\d+", reply.headers["server-timing"])
    assert phases == ["decode", "queue", "run", "encode"]
    assert reply.headers["inferd-version"] == "1"


@pytest.mark.parametrize("given", BODIES)
def test_any_format_answers_in_any_format(infer, given):
    for wanted in BODIES:
        reply = infer(given, wanted, "?outputs=y")
        assert reply.headers["content-type"] == wanted
        assert arrays_in(reply).keys() == {"y"}
        np.testing.assert_array_equal(arrays_in(reply)["y"], -X, strict=True)


def test_the_reply_follows_the_request_where_it_can(infer):
    for given, expected in {JSON: JSON, NPY: NPZ, NPZ: NPZ, SAFETENSORS: SAFETENSORS}.items():
        reply = infer(given)
        assert reply.headers["content-type"] == expected
        np.testing.assert_array_equal(arrays_in(reply)["file"], abs(X))
    assert infer(NPY, query="?outputs=y").headers["content-type"] == NPY


def test_accept_is_weighed(infer):
    for accept, expected in {
        f"{JSON};q=0.5, {SAFETENSORS}": SAFETENSORS,
        f"{NPY}, {NPZ} ; q=0.1": NPZ,
        f"*/*, {JSON};q=0": NPZ,
        f"*/*, {NPZ}": NPZ,
        "text/html, */*; q=.2": JSON,
        "Application/*": JSON,
        "": JSON,
    }.items():
        assert infer(accept=accept).headers["content-type"] == expected, accept
    assert_error(infer(accept=NPY), 406, "not_acceptable", "?outputs=")
    assert_error(infer(accept="text/html"), 406, "not_acceptable", NPZ)


def test_outputs_come_in_the_order_asked(infer):
    reply = infer(body='{"inputs": [[1, 2]], "outputs": ["file", "y"]}')
    assert list(reply.json()["outputs"]) == ["file", "y"]
    assert_error(infer(query="?outputs=y,z"), 422, "bad_input", "'z'", "'file'")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"inputs": {}}', ["missing", "'x'"]),
        ('{"inputs": {"x": [[1, 2]], "extra": 1}}', ["'extra'"]),
        ('{"inputs": {"x": [[1, 2], [3]]}}', ["'x'", "ragged"]),
        ('{"inputs": {"x": [[1, 2, 3]]}}', ["'x'", "[1, 3]"]),
        ('{"x": [[1, 2]]}', ["'inputs'"]),
        ('{"inputs": [[1, 2]], "output": ["y"]}', ["'output'"]),
        ("[[1, 2]]", ['"inputs"']),
    ],
)
def test_a_wrong_input_is_named(infer, body, words):
    assert_error(infer(body=body), 422, "bad_input", *words)


def test_a_body_that_is_not_json_lists_the_content_types(infer):
    assert_error(infer("text/plain", body=npy(X)), 400, "unreadable", NPY, NPZ, SAFETENSORS)


def test_an_index_outside_a_table_names_the_node(client):
    graph = """(int64[n] ids) => (float[n] y) <float[3] table = {1, 2, 3}>
               {[lookup] y = Gather(table, ids)}"""
    client.put("/models/m", content=model(graph))
    assert_error(client.post("/models/m/infer", json={"inputs": [3]}), 422, "bad_input", "lookup")


def test_a_zip_map_is_the_tensor_behind_it(client):
    graph = """(float[n, 2] x) => (seq(map(string, float)) y)
               {y = ai.onnx.ml.ZipMap<classlabels_strings = ["no", "yes"]>(x)}"""
    descriptor = client.put("/models/m", content=model(graph)).json()
    assert descriptor["outputs"][0]["classes"] == ["no", "yes"]
    for content_type in (JSON, NPY):
        headers = {"Content-Type": content_type}
        reply = client.post("/models/m/infer", content=BODIES[content_type], headers=headers)
        np.testing.assert_array_equal(arrays_in(reply)["y"], X)


def test_what_a_binary_format_cannot_hold_comes_as_json(client):
    graph = "(float[n, 2] x) => (seq(float) y) {y = SequenceConstruct(x, x)}"
    client.put("/models/m", content=model(graph))
    request = {"url": "/models/m/infer", "content": npy(X)}
    reply = client.post(**request, headers={"Content-Type": NPY})
    assert [each["data"] for each in reply.json()["outputs"]["y"]] == [X.tolist()] * 2
    refused = client.post(**request, headers={"Content-Type": NPY, "Accept": NPZ})
    assert_error(refused, 406, "not_acceptable", "sequence 'y'")


def test_the_size_limit_counts_an_npz_after_decompression(start):
    client = start(max_request_size="4KiB")
    client.put("/models/m", content=adder(1))
    for save in (np.savez, np.savez_compressed):
        body = npz(save, x=np.zeros(2000, np.float32))
        reply = client.post("/models/m/infer", content=body, headers={"Content-Type": NPZ})
        assert_error(reply, 413, "too_large", "--max-request-size")
