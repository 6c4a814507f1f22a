import base64
import json

import pytest

from service.errors import BadRequestError
from service.triton import read_model
from tests.service.support import adder, amount_added, model, save_with_external_data, write_files

TUNING = """
# What people write, in the ways that they write it: "quotes", [brackets] and no colons.
name: "m"
platform: "onnxruntime_onnx"
instance_group [ { count: 2  kind: KIND_GPU  gpus: [ 0, 1 ] } ]
dynamic_batching { preferred_batch_size: [ 4, 8 ] }
optimization { execution_accelerators { gpu_execution_accelerator [ { name: "tensorrt" } ] } }
parameters { key: "note [" value: { string_value: "# 1" } }
"""


@pytest.fixture
def repository(tmp_path):
    return write_files(tmp_path / "models", {f"m/{n}/model.onnx": adder(n) for n in (2, 9, 10)})


def versions(client, name="m"):
    return sorted(client.get(f"/models/{name}").json()["versions"])


@pytest.mark.parametrize(
    ("policy", "numbers"),
    [
        ("", [10]),
        ("version_policy: { all { } }", [2, 9, 10]),
        ("version_policy: { latest: { num_versions: 2 } }", [9, 10]),
        ("version_policy { specific { versions: [ 9, 2, 5 ] } }", [2, 9]),
    ],
)
def test_the_version_policy_chooses(repository, policy, numbers):
    write_files(
        repository, {"m/config.pbtxt": TUNING + policy, "m/011/model.onnx": "", "m/x/y": ""}
    )
    assert [version.number for version in read_model(repository / "m")] == numbers


def test_numbers_are_kept_as_the_repository_changes(start, repository, caplog):
    client = start(models=[str(repository)])
    assert versions(client) == [10]
    write_files(repository, {"m/config.pbtxt": TUNING + "version_policy { all {} }"})
    client = start(models=[str(repository)])
    assert [amount_added(client, f"/models/m/versions/{n}") for n in versions(client)] == [2, 9, 10]
    assert amount_added(client, "/models/m") == 10

    write_files(repository, {"m/12/model.onnx": adder(10)})
    assert client.post("/v2/repository/models/m/load").status_code == 200
    assert versions(client) == [2, 9, 10, 12]
    assert "cannot have that number" not in caplog.text

    write_files(repository, {"m/2/model.onnx": adder(-2), "m/12/model.onnx": adder(-12)})
    for _ in range(2):
        client = start(models=[str(repository)])
        assert versions(client) == [2, 9, 10, 12, 13]
    assert [amount_added(client, f"/models/m{path}") for path in ("", "/versions/2")] == [-12, 2]
    assert "Version 2 of m stays as it was stored" in caplog.text

    client.delete("/models/m/versions/9")
    assert versions(start(models=[str(repository)])) == [2, 10, 12, 13]


def test_other_file_names_and_one_models_folder(start, tmp_path):
    save_with_external_data(tmp_path / "big/5/net.onnx/model.onnx")
    write_files(tmp_path, {"big/config.pbtxt": 'default_model_filename: "net.onnx"'})
    client = start(models=[str(tmp_path / "big"), f"renamed={tmp_path / 'big'}"])
    assert versions(client, "big") == versions(client, "renamed") == [5]
    reply = client.post("/models/big/infer", json={"inputs": [1, 2]})
    assert reply.json()["outputs"]["y"]["data"] == [11, 22]


def test_what_cannot_be_taken_over_is_named(start, repository, caplog):
    others = {
        "script": ('backend: "python"', "the back end 'python'"),
        "plan": ('platform: "tensorrt_plan"', "the platform 'tensorrt_plan'"),
        "chain": ('platform: "ensemble" ensemble_scheduling { step [ {} ] }', "an ensemble"),
        "stateful": ("sequence_batching { }", "sequence_batching"),
        "ragged": ('input { name: "x" allow_ragged_batch: true }', "ragged batching"),
        "torch": ('default_model_filename: "model.pt"', "no 'model.pt'"),
    }
    for name, (config, _) in others.items():
        write_files(repository / name, {"config.pbtxt": config, "1/model.onnx": adder(1)})
    client = start(models=[str(repository)])
    assert [each["id"] for each in client.get("/models").json()["models"]] == ["m"]
    for name, (_, reason) in others.items():
        assert any(f"'{name}'" in line and reason in line for line in caplog.messages)
    with pytest.raises(BadRequestError, match="no model in"):
        start(models=[str(repository / "script")])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("max_batch_size: many", r"config\.pbtxt is not a Triton model configuration: 1:"),
        ('output { name: "y" label_filename: "gone.txt" }', r"label file 'gone\.txt'"),
    ],
)
def test_a_broken_configuration_stops_the_start(start, repository, config, message):
    with pytest.raises(BadRequestError, match=message):
        start(models=[str(write_files(repository, {"m/config.pbtxt": config}))])


def test_reshapes_and_labels_outlive_the_repository(start, tmp_path):
    """As in Triton's own quick start, saved by a Windows editor."""
    config = """\ufeffmax_batch_size: 0\r
    input [ { name: "x" format: FORMAT_NCHW dims: [ -1 ] reshape { shape: [ 1, -1 ] } } ]\r
    output [ { name: "y" dims: [ 2 ] reshape { shape: [ 1, 2 ] } label_filename: "l.txt" } ]"""
    graph = "(float[1,n] x) => (float[1,2] y, float[1,n] z) {y = Neg(x)  z = Abs(x)}"
    files = {"config.pbtxt": config, "l.txt": "\ufeffé\r\nb\r\n", "1/model.onnx": model(graph)}
    assert versions(start(models=[str(write_files(tmp_path / "m", files))])) == [1]
    client = start()
    assert client.get("/v2/models/m").json()["outputs"] == [
        {"name": "y", "datatype": "FP32", "shape": [2]}
    ]
    assert client.get("/v2/models/m/config").json()["input"][0]["format"] == "FORMAT_NCHW"
    request = {"inputs": [{"name": "x", "shape": [2], "datatype": "FP32", "data": [1, 2]}]}
    (y,) = client.post("/v2/models/m/infer", json=request).json()["outputs"]
    assert (y["shape"], y["data"]) == ([2], [-1, -2])
    request["outputs"] = [{"name": "y", "parameters": {"classification": 2}}]
    (y,) = client.post("/v2/models/m/infer", json=request).json()["outputs"]
    assert y["data"] == ["-1.0:0:é", "-2.0:1:b"]


@pytest.mark.parametrize(("outputs", "limit"), [(17, "with its labels"), (50_000, "Triton")])
def test_a_load_cannot_multiply_its_label_file(client, outputs, limit):
    config = {"output": [{"name": f"y{i}", "label_filename": "l"} for i in range(outputs)]}
    files = {"file:1/model.onnx": adder(1), "file:l": b"a" * (1 << 20)}
    parameters = {name: base64.b64encode(content).decode() for name, content in files.items()}
    parameters["config"] = json.dumps(config)
    reply = client.post("/v2/repository/models/m/load", json={"parameters": parameters})
    assert reply.status_code == 413
    assert limit in reply.json()["error"]
