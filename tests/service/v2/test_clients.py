"""Triton's and KServe's own clients, against a real server that serves a Triton repository."""

import asyncio
import json

import ml_dtypes
import numpy as np
import pytest

from tests.service.support import adder, model, server_process, write_files

triton = pytest.importorskip("tritonclient.http", reason="needs the test-clients extra")
triton_aio = pytest.importorskip("tritonclient.http.aio")
triton_utils = pytest.importorskip("tritonclient.utils")

KEY = {"Authorization": "Bearer secret"}
ARRAYS = {
    "bool": np.array([[True, False]]),
    "int8": np.int8([[-128, 127]]),
    "int64": np.int64([[-(2**63), 2**63 - 1]]),
    "uint64": np.uint64([[0, 2**64 - 1]]),
    "float16": np.float16([[0.1, 65504]]),
    "bfloat16": np.array([[0.1, -3e38]], ml_dtypes.bfloat16),
    "float": np.float32([[0.1, np.nan], [np.inf, -np.inf]]),
    "double": np.float64([[0.1, 5e-324]]),
    "string": np.array([["", 'é"\n']], object),
}
SCORES = np.float32([[0.25, 2, 1], [3, -1, 3]])


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    inputs, outputs = (", ".join(f"{t}[n,2] {side}_{t}" for t in ARRAYS) for side in "xy")
    nodes = " ".join(f"y_{t} = Identity(x_{t})" for t in ARRAYS)
    files = {
        "types/1/model.onnx": model(f"({inputs}) => ({outputs}) {{{nodes}}}"),
        "add/3/model.onnx": adder(3),
        "add/7/model.onnx": adder(7),
        "add/config.pbtxt": "version_policy { all {} }",
        "pets/1/model.onnx": model("(float[n,3] x) => (float[n,3] y) {y = Identity(x)}"),
        "pets/config.pbtxt": 'max_batch_size: 8 output {name: "y" label_filename: "pets.txt"}',
        "pets/pets.txt": "cat\ndog\nguinea pig\n",
    }
    repository = write_files(folder / "repository", files)
    with server_process(folder / "store", str(repository), "--api-key=secret") as client:
        yield client.base_url.netloc.decode()
        assert "Traceback" not in client.log.read_text()


@pytest.fixture
def client(address):
    with triton.InferenceServerClient(address) as client:
        yield client


def tensor(name, array, binary=True):
    made = triton.InferInput(name, list(array.shape), triton_utils.np_to_triton_dtype(array.dtype))
    return made.set_data_from_numpy(array, binary_data=binary)


def test_probes_and_descriptions(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("add", "3", headers=KEY)
    assert not client.is_model_ready("add", "1", headers=KEY)
    assert "classification" in client.get_server_metadata(headers=KEY)["extensions"]
    assert client.get_model_metadata("add", headers=KEY)["versions"] == ["3", "7"]
    inputs = client.get_model_metadata("pets", headers=KEY)["inputs"]
    assert inputs == [{"name": "x", "datatype": "FP32", "shape": [-1, 3]}]
    config = client.get_model_config("pets", headers=KEY)
    assert config["max_batch_size"] == 8
    assert config["output"] == [
        {"name": "y", "data_type": "TYPE_FP32", "dims": [3], "label_filename": "pets.txt"}
    ]
    assert client.get_model_config("types", headers=KEY)["input"][-1]["data_type"] == "TYPE_STRING"


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
@pytest.mark.parametrize("binary", [False, True])
def test_every_value_comes_back_as_it_went(client, binary, compression):
    # The client has no JSON for bfloat16, so the two encodings are mixed.
    encodings = {name: binary or name == "bfloat16" for name in ARRAYS}
    result = client.infer(
        "types",
        [tensor(f"x_{name}", ARRAYS[name], raw) for name, raw in encodings.items()],
        outputs=[triton.InferRequestedOutput(f"y_{name}", raw) for name, raw in encodings.items()],
        request_id="first",
        headers=dict(KEY),
        request_compression_algorithm=compression,
        response_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "first"
    for name, array in ARRAYS.items():
        expected = np.frompyfunc(str.encode, 1, 1)(array) if name == "string" and binary else array
        np.testing.assert_array_equal(result.as_numpy(f"y_{name}"), expected, strict=True)


def test_classification_uses_the_label_file_and_statistics_count_rows(client):
    top = [triton.InferRequestedOutput("y", class_count=2)]
    result = client.infer("pets", [tensor("x", SCORES)], outputs=top, headers=dict(KEY))
    assert result.as_numpy("y").tolist() == [
        [b"2.0:1:dog", b"1.0:2:guinea pig"],
        [b"3.0:0:cat", b"3.0:2:guinea pig"],
    ]
    with pytest.raises(triton_utils.InferenceServerException, match=r"\[400\].*shape"):
        client.infer("pets", [tensor("x", SCORES.T)], headers=dict(KEY))
    (stats,) = client.get_inference_statistics("pets", headers=KEY)["model_stats"]
    assert (stats["inference_count"], stats["execution_count"] > 0) == (2, True)
    assert [stats["inference_stats"][name]["count"] for name in ("success", "fail")] == [1, 1]
    assert stats in client.get_inference_statistics(headers=KEY)["model_stats"]


def test_load_brings_files_and_unload_deletes_nothing(client):
    def added():
        result = client.infer("sent", [tensor("x", np.float32([0]))], headers=dict(KEY))
        return result.get_response()["model_version"], result.as_numpy("y").item()

    config = json.dumps({"backend": "onnxruntime", "instance_group": [{"count": 2}]})
    client.load_model("sent", headers=KEY, config=config, files={"file:4/model.onnx": adder(1)})
    assert added() == ("4", 1)
    client.load_model("sent", headers=KEY, config=config, files={"file:4/model.onnx": adder(2)})
    client.unload_model("sent", headers=KEY)
    index = [each for each in client.get_model_repository_index(KEY) if each["name"] == "sent"]
    assert [(each["version"], each["state"]) for each in index] == [("4", "READY"), ("5", "READY")]
    assert added() == ("5", 2)


def test_what_is_lacking_is_refused_by_name(client):
    x = tensor("x", np.float32([0]))
    with pytest.raises(triton_utils.InferenceServerException, match=r"\[400\].*sequences"):
        client.infer("add", [x], sequence_id=5, headers=dict(KEY))
    with pytest.raises(triton_utils.InferenceServerException, match=r"\[400\].*shared memory"):
        client.register_system_shared_memory("region", "/key", 4, headers=KEY)
    with pytest.raises(triton_utils.InferenceServerException, match=r"\[400\].*shared memory"):
        client.infer("add", [x.set_shared_memory("region", 4)], headers=dict(KEY))


def test_the_async_client_gets_each_answer_from_its_version(address):
    async def ask(client, amount, version):
        x = tensor("x", np.float32([amount]), binary=amount % 3 == 0)
        result = await client.infer("add", [x], version, timeout=60_000_000, headers=dict(KEY))
        return result.as_numpy("y").item() - amount

    async def ask_all():
        async with triton_aio.InferenceServerClient(address) as client:
            assert await client.is_model_ready("add", headers=KEY)
            assert len(await client.get_model_repository_index(headers=KEY)) >= 4
            return await asyncio.gather(*(ask(client, n, ("", "3")[n % 2]) for n in range(20)))

    assert asyncio.run(ask_all()) == [7, 3] * 10


@pytest.mark.parametrize("binary", [False, True])
def test_kserves_client(address, binary):
    kserve = pytest.importorskip("kserve")  # it takes seconds, and lags behind Python's releases

    x = kserve.InferInput("x", [2], "FP32")
    x.set_data_from_numpy(np.float32([1, 2]), binary_data=binary)
    request = kserve.InferRequest("add", [x], parameters={"binary_data_output": binary})

    async def ask(url):
        async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")) as client:
            assert await client.is_server_live(url)
            assert await client.is_server_ready(url)
            assert await client.is_model_ready(url, "add", headers=KEY)
            return await client.infer(url, request, "add", headers=dict(KEY))

    assert asyncio.run(ask(f"http://{address}")).outputs[0].as_numpy().tolist() == [8, 9]
