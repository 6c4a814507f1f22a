import shutil

import pytest

from service.errors import BadRequestError
from tests.service.support import adder, amount_added, save_with_external_data


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "models"
    (folder / "nested").mkdir(parents=True)
    (folder / "flat.onnx").write_bytes(adder(1))
    (folder / "nested/model.onnx").write_bytes(adder(2))
    return folder


def test_files_and_folders_are_named(start, folder):
    client = start(models=[str(folder), f"given={folder / 'nested'}"])
    served = {each["id"]: each["loaded"] for each in client.get("/models").json()["models"]}
    assert served == {"flat": True, "given": True, "nested": True}
    assert [amount_added(client, f"/models/{name}") for name in served] == [1, 2, 2]


def test_a_restart_undoes_no_upload_or_deletion(start, folder):
    client = start(models=[str(folder)])
    client.put("/models/flat", content=adder(5))
    client.delete("/models/nested")
    client = start(models=[str(folder)])
    assert amount_added(client, "/models/flat") == 5
    assert client.get("/models/nested").status_code == 404
    (folder / "flat.onnx").write_bytes(adder(6))
    assert start(models=[str(folder)]).get("/models/flat").json()["versions"] == [1, 2, 3]


def test_external_data_beside_a_file_is_stored_with_it(start, tmp_path):
    save_with_external_data(tmp_path / "big/model.onnx", "data/weights.bin")
    client = start(models=[str(tmp_path / "big/model.onnx")])
    assert client.get("/models/big").json()["files"] == ["weights.bin"]
    shutil.rmtree(tmp_path / "big")
    reply = start().post("/models/big/infer", json={"inputs": [1, 2]})
    assert reply.json()["outputs"]["y"]["data"] == [11, 22]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["{}/absent.onnx"], "no file or folder"),
        (["one={}"], "holds 2 models"),
        (["{}", "flat={}/nested"], "would both be 'flat'"),
        (["stats={}/flat.onnx"], "model id"),
    ],
)
def test_a_wrong_argument_stops_the_start(start, folder, store_path, arguments, message):
    with pytest.raises(BadRequestError, match=message):
        start(models=[each.format(folder) for each in arguments])
    assert not store_path.exists()
