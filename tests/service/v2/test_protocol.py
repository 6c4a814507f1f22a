"""What no well-behaved client sends, and who may ask what."""

import base64
import gzip
import json

import numpy as np
import pytest

from service.v2.messages import read_request
from service.v2.tensors import classify
from tests.service.support import adder, model, snapshot

INFER = "/v2/models/m/infer"
LENGTH = "Inference-Header-Content-Length"


def request(**changes):
    x = {"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 2]} | changes
    return {"inputs": [{key: value for key, value in x.items() if value is not None}]}


def framed(blob, size, **changes):
    header = json.dumps(request(data=None, parameters={"binary_data_size": size}, **changes))
    return {"content": header.encode() + blob, "headers": {LENGTH: str(len(header))}}


def assert_refused(reply, status, words):
    assert (reply.status_code, list(reply.json())) == (status, ["error"]), reply.text
    assert words in reply.json()["error"]


def test_a_bad_request_names_its_fault(client):
    client.put("/models/m", content=adder(1))
    zipped = gzip.compress(json.dumps(request()).encode())
    as_gzip = {"Content-Encoding": "gzip"}
    for arguments, words in [
        ({"content": b"\x00"}, "not JSON"),
        ({"json": []}, "not an inference request"),
        ({"json": {"inputs": []}}, "missing input 'x'"),
        ({"json": request(name="z")}, "no input 'z'"),
        ({"json": {"inputs": request()["inputs"] * 2}}, "given twice"),
        ({"json": request(datatype="float32")}, "'FP32'"),
        ({"json": request(datatype="INT32", data=[1.5, 2])}, "not a whole number"),
        ({"json": request(shape=[-1])}, "'inputs.0.shape.0'"),
        ({"json": request(shape=[2**62, 2**62])}, "declares the shape"),
        ({"json": request(shape=[1, 2], data=[[1], [2]])}, "declares the shape"),
        ({"json": request(shape=[2, 40], data=[[0.123456789] * n for n in (139, 141)])}, "ragged"),
        ({"json": request(data=None)}, "either 'data' or"),
        ({"json": request() | {"outputs": [{"name": "z"}]}}, "no output 'z'"),
        ({"json": request() | {"outputs": [{"name": "y"}] * 2}}, "twice"),
        ({"json": request(), "headers": {LENGTH: "9999"}}, "up to the body's"),
        ({"content": bytes(8), "headers": {LENGTH: "0"}}, "raw binary"),
        (framed(bytes(7), 8), "needs 8 bytes"),
        (framed(bytes(8), 9), "declare 9 bytes"),
        (framed(bytes(9), 8), "the body has 9"),
        (framed(bytes(4), 4, datatype="BYTES", shape=[2**20]), "strings"),
        (framed(b"\1\0\0\0\xff", 5, datatype="BYTES", shape=[1]), "not UTF-8"),
        ({"content": zipped[:-1], "headers": as_gzip}, "one gzip stream"),
        ({"json": request(), "headers": as_gzip}, "not gzip"),
        ({"json": request(), "headers": {"Content-Encoding": "br"}}, "'br'"),
    ]:
        assert_refused(client.post(INFER, **arguments), 400, words)
    assert_refused(client.post("/v2/models/absent/infer", json=request()), 404, "no model")
    assert client.post(INFER, json=request()).json() == {
        "model_name": "m",
        "model_version": "1",
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [2], "data": [2, 3]}],
    }
    assert INFER.replace("/m/", "/{name}/") in client.get("/openapi.json").json()["paths"]


def test_decompression_stops_at_the_limit_on_requests(start):
    client = start(max_request_size="100kB")
    client.put("/models/m", content=adder(1))
    body = gzip.compress(json.dumps(request()).encode() + b" " * 100_000)
    reply = client.post(INFER, content=body, headers={"Content-Encoding": "gzip"})
    assert_refused(reply, 413, "--max-request-size")


def test_the_timeout_is_in_microseconds(client):
    graph = """(int64[] n) => (float y) <float zero = {0}, bool yes = {1}> {
        y = Loop(n, yes, zero) <body = step (int64 i, bool go, float a) => (bool on, float b) {
            on = Identity(go)  b = Cos(a) }> }"""
    client.put("/models/m", content=model(graph))
    endless = request(name="n", shape=[], datatype="INT64", data=[2**60])
    reply = client.post(INFER, json=endless | {"parameters": {"timeout": 20_000}})
    assert_refused(reply, 504, "0.02 s")


def test_an_image_in_json_is_read_without_an_object_for_each_number():
    pytest.importorskip("simdjson")
    image = np.random.default_rng(0).random(3 * 224 * 224)
    body = json.dumps(request(shape=[1, 3, 224, 224], data=image.tolist())).encode()
    np.testing.assert_array_equal(read_request(body)["inputs"][0]["data"].array, image)


def test_a_zip_map_is_its_tensor_and_a_sequence_is_refused(client):
    graph = """(float[n,2] x) => (seq(map(string, float)) y, seq(float[n,2]) list) {
        y = ai.onnx.ml.ZipMap <classlabels_strings = ["no", "yes"]> (x)
        list = SequenceConstruct(x) }"""
    client.put("/models/m", content=model(graph))
    described = client.get("/v2/models/m").json()["outputs"]
    assert described == [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}]
    row = request(shape=[1, 2])
    assert_refused(client.post(INFER, json=row), 400, "output 'list'")
    top = {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}
    assert client.post(INFER, json=row | top).json()["outputs"][0]["data"] == ["2.0:1:yes"]


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        (np.float32([[np.nan, 0.1], [-np.inf, 0.1]]), ["0.1:1", "0.1:3", "-inf:2", "nan:0:a"]),
        (np.uint8([0, 255]), ["255:1", "0:0:a"]),
        (np.int64([-(2**63), 0]), ["0:1", f"{-(2**63)}:0:a"]),
    ],
)
def test_classification_without_a_batch_ranks_the_whole_tensor(scores, best):
    assert classify(scores, 9, ["a"], batched=False).tolist() == best


def test_load_reaches_no_file_outside_the_request(client, store_path, tmp_path):
    (secret := tmp_path / "secret").write_text("text")
    files = {"file:1/model.onnx": base64.b64encode(adder(1)).decode()}
    labelled = {"output": [{"name": "y", "label_filename": str(secret)}]}
    client.put("/models/other", content=adder(2))
    before = snapshot(store_path)
    for parameters, words in [
        ({"file:../model.onnx": ""}, "like 'file:1/model.onnx'"),
        ({f"file:{secret}": ""}, "like 'file:1/model.onnx'"),
        ({"file:1/model.onnx": "é"}, "base64"),
        ({"file:1/model.onnx": "AAAA"}, "1/model.onnx"),
        (files | {"file:1": ""}, "both a file and a folder"),
        (files | {"config": json.dumps(labelled)}, "outside the model's folder"),
        (files | {"config": '{"default_model_filename": "../../x"}'}, "outside"),
        (files | {"config": "[1]"}, "not a Triton model configuration"),
        (files | {"config": '{"backend": "python"}'}, "back end 'python'"),
        ({"config": "{}"}, "without the model's files"),
    ]:
        reply = client.post("/v2/repository/models/m/load", json={"parameters": parameters})
        assert_refused(reply, 400, words)
    assert_refused(client.post("/v2/repository/models/m/load"), 404, "no model")
    assert snapshot(store_path) == before


def test_keys_and_read_only_cover_every_route(start):
    start().put("/models/m", content=adder(1))
    keyed, read_only = start(api_key=["all"], infer_key=["run"]), start(read_only=True)
    reading = ["/v2", "/v2/models/stats", "/v2/models/m", "/v2/models/m/versions/1/ready"]
    reading += ["/v2/models/m/config", "/v2/models/m/stats"]
    for method, path, statuses in [
        *(("GET", f"/v2/health/{probe}", [200] * 4) for probe in ("live", "ready")),
        *(("GET", path, [401, 200, 200, 200]) for path in reading),
        *(("POST", path, [401, 200, 200, 200]) for path in (INFER, "/v2/repository/index")),
        ("POST", "/v2/repository/models/m/load", [401, 403, 200, 403]),
        ("POST", "/v2/repository/models/m/unload", [401, 403, 200, 403]),
    ]:
        replies = [
            keyed.request(method, path, json=request(), headers={"Authorization": f"Bearer {key}"})
            for key in ("wrong", "run", "all")
        ]
        replies.append(read_only.request(method, path, json=request()))
        assert [reply.status_code for reply in replies] == statuses, path
