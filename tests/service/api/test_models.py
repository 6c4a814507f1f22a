import errno
import os
import pickle

import pytest

from engine import Session
from tests.service.support import (
    adder,
    amount_added,
    assert_error,
    model,
    save_with_external_data,
    snapshot,
)


def put(client, amount, path="/models/m"):
    return client.put(path, content=adder(amount))


def test_an_upload_is_described_listed_and_given_back(client):
    reply = put(client, 1)
    descriptor = reply.json()
    port = {"dtype": "float32", "shape": ["n"], "kind": "tensor", "optional": False}
    assert reply.status_code == 201
    assert descriptor == {
        "id": "m",
        "version": 1,
        "versions": [1],
        "aliases": {},
        "serving": True,
        "digest": descriptor["digest"],
        "options": {},
        "files": [],
        "inputs": [{"name": "x", **port, "classes": None}],
        "outputs": [{"name": "y", **port, "classes": None}],
        "accepts": ["inputs", "rows"],
        "added_outputs": [],
        "processing": {},
        "device": client.app.registry.loader.device,
        "loaded": True,
        "batchable": True,
        "batch_obstacle": None,
    }
    assert client.get("/models/m").json() == descriptor
    assert client.get(reply.headers["location"]).json() == descriptor
    assert client.get("/models").json() == {"models": [descriptor]}
    assert client.get("/models/m/file").content == adder(1)


def test_only_a_repeat_of_the_newest_version_adds_nothing(client, store_path):
    put(client, 1)
    before = snapshot(store_path)
    again = client.put("/models/m", files={"model": adder(1)}, data={"options": "{}"})
    assert (again.status_code, again.json()["version"]) == (200, 1)
    assert snapshot(store_path) == before
    assert [put(client, amount).json()["version"] for amount in (2, 1)] == [2, 3]
    assert client.get("/models/m/versions/2/file").content == adder(2)


def test_a_side_file_is_part_of_the_digest(client):
    def upload(text):
        return client.put("/models/m", files={"model": adder(1), "files": ("labels.txt", text)})

    assert [upload(text).status_code for text in (b"a", b"a", b"b")] == [201, 200, 201]


def test_a_staged_version_takes_no_traffic_until_it_is_promoted(client):
    put(client, 1)
    assert put(client, 2, "/models/m?promote=false").json()["serving"] is False
    assert amount_added(client, "/models/m") == 1
    assert amount_added(client, "/models/m/versions/2") == 2
    promoted = put(client, 2)
    assert (promoted.status_code, promoted.json()["serving"]) == (200, True)
    assert amount_added(client, "/models/m") == 2


def test_a_model_with_only_staged_versions_is_listed_but_not_served(client):
    put(client, 1, "/models/m?promote=false")
    assert client.get("/models").json()["models"][0]["serving"] is False
    assert_error(client.post("/models/m/infer", json={"inputs": [0]}), 404, "not_found", "staged")


def test_the_default_alias_pins_the_bare_id(client):
    put(client, 1), put(client, 2)
    form_type = {"Content-Type": "application/x-www-form-urlencoded"}
    pinned = client.put("/models/m/aliases/default", content='{"version": 1}', headers=form_type)
    assert pinned.json()["aliases"] == {"default": 1}
    assert put(client, 3).json()["serving"] is False
    assert amount_added(client, "/models/m") == 1
    assert client.delete("/models/m/aliases/default").status_code == 204
    assert amount_added(client, "/models/m") == 3
    assert amount_added(client, "/models/m/versions/default") == 3


def test_an_alias_names_a_version_and_protects_it(client):
    put(client, 1), put(client, 2)
    client.put("/models/m/aliases/stable", json={"version": 1})
    assert amount_added(client, "/models/m/versions/stable") == 1
    assert_error(client.delete("/models/m/versions/1"), 409, "conflict", "'stable'")
    assert client.delete("/models/m/versions/2").status_code == 204
    assert amount_added(client, "/models/m") == 1


@pytest.mark.parametrize(
    ("name", "body", "status", "code"),
    [
        ("7", '{"version": 1}', 422, "bad_request"),
        ("a", '{"version": true}', 422, "bad_request"),
        ("a", '{"version": 9}', 404, "not_found"),
        ("a", "version=1", 400, "unreadable"),
    ],
)
def test_a_bad_alias_is_refused(client, name, body, status, code):
    put(client, 1)
    assert_error(client.put(f"/models/m/aliases/{name}", content=body), status, code)


def test_deleting_frees_the_files_and_never_the_numbers(start, store_path):
    client = start()
    put(client, 1), put(client, 2)
    client.put("/models/m/aliases/stable", json={"version": 1})
    assert client.delete("/models/m").status_code == 204
    assert list((store_path / "uploads").iterdir()) == []
    assert client.get("/models").json() == {"models": []}
    assert_error(client.delete("/models/m"), 404, "not_found", "'m'")
    again = put(start(), 1).json()
    assert (again["versions"], again["aliases"]) == ([3], {})


def test_post_takes_the_id_from_the_query_the_file_name_or_the_hash(client):
    named = {"model": ("dir/sentiment.v2.onnx", adder(1))}
    assert client.post("/models?id=given", files=named).json()["id"] == "given"
    assert client.post("/models", files=named).json()["id"] == "sentiment.v2"
    hashed = client.post("/models", content=adder(1)).json()
    assert hashed["digest"].startswith(f"sha256:{hashed['id']}")


@pytest.mark.parametrize("model_id", ["stats", ".hidden", "a b", "a" * 129, "é", "m%0A"])
def test_a_bad_id_is_refused(client, model_id):
    assert_error(put(client, 1, f"/models/{model_id}"), 422, "bad_request", "model id")


def test_ids_and_file_names_never_become_paths(client, store_path):
    side = ("../../escaped.txt", b"text")
    client.put("/models/Model", files={"model": adder(1), "files": side})
    put(client, 2, "/models/model")
    assert [amount_added(client, f"/models/{name}") for name in ("Model", "model")] == [1, 2]
    assert client.get("/models/Model").json()["files"] == ["escaped.txt"]
    names = " ".join(path.name.lower() for path in store_path.parent.rglob("*"))
    assert "model" not in names
    assert "escaped" not in names


def test_external_data_is_matched_by_file_name_and_survives_a_restart(start, tmp_path):
    save_with_external_data(tmp_path / "m.onnx", "data/wéights.bin")
    parts = {
        "files": ("wéights.bin", (tmp_path / "data/wéights.bin").read_bytes()),
        "model": (tmp_path / "m.onnx").read_bytes(),
    }
    client = start()
    assert_error(client.put("/models/m", content=parts["model"]), 422, "bad_model", "wéights.bin")
    assert client.put("/models/m", files=parts).status_code == 201
    reply = start().post("/models/m/infer", json={"inputs": [1, 2]})
    assert reply.json()["outputs"]["y"]["data"] == [11, 22]


UNSUPPORTED = model("(float[1] x) => (float[1] y) {h = acme.Frob(x) y = acme.Twiddle(h)}")
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}
UNFINISHED = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\n' + adder(2)
REFUSED = {
    "empty": ({"content": b""}, 422, "bad_model", "empty"),
    "truncated": ({"content": adder(2)[:50]}, 422, "bad_model", "truncated"),
    "lfs": ({"content": b"version https://git-lfs.github.com/spec/v1\n"}, 422, "bad_model", "LFS"),
    "checkpoint": ({"content": pickle.dumps({}, 2)}, 422, "bad_model", "PyTorch"),
    "operators": ({"content": UNSUPPORTED}, 422, "unsupported_model", "Frob", "Twiddle", "acme"),
    "no model": ({"files": {"files": adder(2)}}, 422, "bad_request", "'model'"),
    "two models": ({"files": [("model", adder(2))] * 2}, 422, "bad_request", "one 'model'"),
    "stray part": ({"files": {"file": adder(2)}}, 422, "bad_request", "'file'"),
    "same name": ({"files": [("files", ("a", b""))] * 2}, 422, "bad_request", "'a'"),
    "option": (
        {"files": {"model": adder(2), "options": b'{"colour": 1}'}},
        *(422, "bad_request", "'colour'"),
    ),
    "unfinished": ({"content": UNFINISHED, "headers": MULTIPART}, 400, "unreadable", "boundary"),
    "malformed": ({"content": b"nonsense", "headers": MULTIPART}, 400, "unreadable", "multipart"),
    "large": ({"content": bytes(5000)}, 413, "too_large", "--max-upload-size"),
    "large, chunked": ({"content": iter([bytes(5000)])}, 413, "too_large", "--max-upload-size"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_upload_names_the_cause_and_changes_nothing(start, store_path, case):
    client = start(max_upload_size=4096)
    put(client, 1)
    before = snapshot(store_path)
    request, *error = REFUSED[case]
    assert_error(client.put("/models/m", **request), *error)
    assert snapshot(store_path) == before
    assert amount_added(client, "/models/m") == 1


@pytest.mark.parametrize("syncs_that_succeed", range(5))
def test_a_disk_that_fills_at_any_step_is_a_507(
    client, store_path, monkeypatch, syncs_that_succeed
):
    put(client, 1)
    before = snapshot(store_path)
    room = iter(range(syncs_that_succeed))

    def sync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    assert_error(put(client, 2), 507, "disk_full")
    assert snapshot(store_path) == before


def test_a_damaged_file_affects_only_its_model(start, store_path):
    put(start(), 1)
    next(store_path.glob("uploads/*/0")).write_bytes(adder(7))
    client = start()
    put(client, 2, "/models/other")
    assert_error(client.post("/models/m/infer", json={"inputs": [0]}), 500, "store_damaged", "'m'")
    assert amount_added(client, "/models/other") == 2


def test_sessions_load_on_demand_are_shared_and_stay_within_the_budget(start):
    def loaded():
        return [each["id"] for each in client.get("/models").json()["models"] if each["loaded"]]

    client = start()
    for name, amount in {"a": 1, "b": 2, "c": 3, "twin": 1}.items():
        put(client, amount, f"/models/{name}")
    client = start(cache_size=int(2.5 * Session(adder(1)).memory))
    assert loaded() == []
    assert [amount_added(client, f"/models/{name}") for name in "abac"] == [1, 2, 1, 3]
    assert loaded() == ["a", "c", "twin"]
    client.delete("/models/a")
    assert loaded() == ["c", "twin"]
    assert amount_added(client, "/models/twin") == 1


@pytest.mark.parametrize(("racing", "status"), [("path", 404), ("open_model", 200)])
def test_a_download_that_races_with_a_delete_is_whole_or_not_found(
    client, monkeypatch, racing, status
):
    put(client, 1)
    store = client.app.registry.store
    original = getattr(store, racing)

    def then_delete(*arguments):
        result = original(*arguments)
        store.delete("m")
        return result

    monkeypatch.setattr(store, racing, then_delete)
    reply = client.get("/models/m/file")
    assert reply.status_code == status
    assert (reply.content == adder(1)) == (status == 200)


def test_compiled_models_go_to_the_cache_dir(start, tmp_path):
    put(start(cache_dir=str(tmp_path / "compiled")), 1)
    assert any((tmp_path / "compiled").iterdir())
