"""Nothing that a client sends names a file, a URL or code for a real server to use."""

import base64
import json
import pickle
import select
import socket
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from prometheus_client.parser import text_string_to_metric_families

from tests.service.processing.models import register
from tests.service.support import NPY, adder, amount_added, assert_error, npy, parse_model

SECRET = np.float32([1234, 5678])


def model_that_reads(location, place):
    """Its output is the tensor in that file."""
    tensor = TensorProto(name="k", data_type=TensorProto.FLOAT, dims=[2], data_location="EXTERNAL")
    tensor.external_data.add(key="location", value=location)
    proto = parse_model("(bool x) => (float[2] y) {y = Identity(k)}")
    constant = helper.make_node("Constant", [], ["k"], value=tensor)
    outputs = [helper.make_tensor_value_info("k", TensorProto.FLOAT, [2])]
    match place:
        case "initializer":
            proto.graph.initializer.append(tensor)
        case "attribute":
            proto.graph.node.insert(0, constant)
        case "sparse":
            indices = helper.make_tensor("i", TensorProto.INT64, [2], [0, 1])
            proto.graph.sparse_initializer.append(helper.make_sparse_tensor(tensor, indices, [2]))
        case "subgraph":
            body = helper.make_graph([constant], "body", [], outputs)
            branch = helper.make_node("If", ["x"], ["k"], then_branch=body, else_branch=body)
            proto.graph.node.insert(0, branch)
        case "function":
            function = helper.make_function("acme", "F", [], ["k"], [constant], proto.opset_import)
            proto.functions.append(function)
            proto.graph.node.insert(0, helper.make_node("F", [], ["k"], domain="acme"))
    return proto.SerializeToString()


def load_through_v2(server, files, **parameters):
    parameters |= {f"file:{name}": base64.b64encode(data).decode() for name, data in files.items()}
    return server.post("/v2/repository/models/thief/load", json={"parameters": parameters})


@pytest.fixture
def secret(tmp_path):
    (path := tmp_path / "secret.bin").write_bytes(SECRET.tobytes())
    return path


@pytest.mark.parametrize("place", ["initializer", "attribute", "sparse", "subgraph", "function"])
def test_a_model_reads_only_the_files_uploaded_with_it(target, secret, place):
    # An upload's own folder names its model "0", and the server runs beside pyproject.toml.
    for location in (str(secret), f"{'../' * 20}{secret}", "0", "pyproject.toml"):
        data = model_that_reads(location, place)
        assert_error(target.put("/models/thief", content=data), 422, "bad_model", "external data")
        converted = register(target, data, {"convert": {"float16": True}}, model_id="thief")
        assert (converted.status_code, "external data" in converted.text) == (422, True)
        loaded = load_through_v2(target, {"1/model.onnx": data})
        assert (loaded.status_code, "external data" in loaded.text) == (400, True)
    own = {secret.name: np.float32([1, 2]).tobytes()}
    assert register(target, model_that_reads(str(secret), place), {}, own, place).is_success
    reply = target.post(f"/models/{place}/infer", json={"inputs": True})
    assert reply.json()["outputs"]["y"]["data"] == [1, 2]


def test_ids_and_file_names_never_become_paths(target, secret, tmp_path):
    outside = f"{'../' * 20}{tmp_path}/planted"
    for name in ("..", outside, "a\\b", "a\0"):
        assert target.post("/models", params={"id": name}, content=adder(1)).status_code == 422
    assert register(target, adder(1), {}, {outside: b"a"}, "paths").json()["files"] == ["planted"]
    assert load_through_v2(target, {"1/model.onnx": adder(1), outside: b"a"}).status_code == 400
    output = {"name": "y", "data_type": "TYPE_FP32", "dims": [-1], "label_filename": str(secret)}
    for config in ({"default_model_filename": str(secret)}, {"output": [output]}):
        reply = load_through_v2(target, {"1/model.onnx": adder(1)}, config=json.dumps(config))
        assert (reply.status_code, "outside" in reply.text) == (400, True)
    for name in ("%2e%2e", "..%2fpages.py", f"{'..%2f' * 20}{str(secret).replace('/', '%2f')}"):
        assert target.get(f"/console/static/{name}").status_code in (404, 422)
    assert [*tmp_path.iterdir()] == [secret]


def test_no_request_makes_the_server_fetch_a_url(target):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.onnx"
        replies = [
            target.put("/models/thief", content=url),
            target.put("/models/thief", content=model_that_reads(url, "initializer")),
            target.post("/models/colours/infer", json={"inputs": url}),
            target.post(
                "/models/colours/infer", content=url, headers={"Content-Type": "image/png"}
            ),
            load_through_v2(target, {}, config=json.dumps({"default_model_filename": url})),
        ]
        assert {reply.status_code for reply in replies} <= {400, 422}
        assert select.select([listener], [], [], 0)[0] == []


def test_no_request_is_unpickled(target, tmp_path):
    class Planting:
        def __reduce__(self):
            return Path.touch, (tmp_path / "planted",)

    data = pickle.dumps(Planting())
    for body in (data, npy(np.array([Planting()]))):
        reply = target.post("/models/matrix/infer", content=body, headers={"Content-Type": NPY})
        assert reply.status_code in (400, 422)
    assert target.put("/models/thief", content=data).status_code == 422
    assert not [*tmp_path.iterdir()]


def test_a_strangers_text_stays_text(target):
    text = "forged\"'\\\r\nforged 1 \x1b[2J{0}%s)]; raise SystemExit #"
    proto = parse_model("(float[n] x) => (float[n] y) <float k = {1}> {y = Add(x, k)}")
    graph, node = proto.graph, proto.graph.node[0]
    graph.name = node.name = node.input[0] = graph.input[0].name = text
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = text
    assert target.put("/models/words2", content=proto.SerializeToString()).status_code == 201
    assert amount_added(target, "/models/words2") == 1
    node.op_type = text
    replies = [
        target.put("/models/thief", content=proto.SerializeToString()),
        target.post("/models/words2/infer", json={"inputs": "a"}, params={"outputs": text}),
        target.post("/models/forged%0D%0Aforged:%201/infer", json={"inputs": [0]}),
        target.get("/models/words2/versions/forged%0Aforged", headers={"X-Request-Id": 'forged"'}),
    ]
    for reply in replies:
        assert reply.is_client_error
        assert "forged" not in str(reply.headers)
    metrics = target.get("/metrics").text
    assert "forged" not in metrics
    assert [*text_string_to_metric_families(metrics)]
    lines = target.log.read_text().split("\n")
    assert any("forged" in line for line in lines)
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)
