"""A store in format 1, written out in full. Users have such stores: never edit this data."""

import json

import pytest

# y = x + k, where k = [10, 20] lies in weights.bin.
MODEL = bytes.fromhex(
    "080a3a790a100a01780a016b12017922034164643a00120567726170682a3c0802100142016b6a170a086c6f"
    "636174696f6e120b776569676874732e62696e6a0b0a066f66667365741201306a0b0a066c656e6774681201"
    "3870015a0f0a0178120a0a08080112040a020802620f0a0179120a0a08080112040a02080242040a00101542"
    "0e0a0a61692e6f6e6e782e6d6c100342080a0461636d651001"
)
WEIGHTS = bytes.fromhex("000020410000a041")
LOG = "logs/d66ac9c9894c22821494398e82ea526133a65fc9a903666de313cef4873ed948"
DIGEST = "sha256:bff32cb9f1d84d0a817a91a78d3f9ac1e06c5509e969db656b09a6066364416b"
MODEL_SHA256 = "fca872d6a58d7bf5510d0cf9eb275f411612cbf4bb431edb97dba5a920ed71ee"
WEIGHTS_SHA256 = "c1959622b86c4c4d1c7a9cc1372fc9cebb3b9576043f59b8febca2c1b8ae0957"
PORT = {"dtype": "float32", "shape": [2], "kind": "tensor", "optional": False, "classes": None}


def version(number, upload, promoted):
    return {
        "type": "version",
        "version": number,
        "promoted": promoted,
        "digest": DIGEST,
        "content": {
            "upload": upload,
            "model": {"key": "0", "size": 157, "sha256": MODEL_SHA256},
            "files": {"weights.bin": {"key": "1", "size": 8, "sha256": WEIGHTS_SHA256}},
            "options": {},
        },
        "signature": {"inputs": [{"name": "x", **PORT}], "outputs": [{"name": "y", **PORT}]},
    }


RECORDS = {
    "0000000001.json": version(1, "a1", promoted=True),
    "0000000002.json": {"type": "alias", "name": "gone", "version": 1},
    "0000000003.json": {"type": "deletion", "version": None},
    "0000000004.json": version(2, "b2", promoted=False),
    "0000000005.json": {"type": "promotion", "version": 2},
    "0000000006.json": version(3, "c3", promoted=True),
    "0000000007.json": {"type": "alias", "name": "default", "version": 3},
    "0000000008.json": {"type": "alias", "name": "default", "version": None},
    "0000000009.json": {"type": "deletion", "version": 3},
    "0000000010.json": {"type": "alias", "name": "stable", "version": 2, "a later field": 1},
}


@pytest.fixture(autouse=True)
def _written_store(store_path):
    files = {"format.json": b'{"format":1}', "uploads/b2/0": MODEL, "uploads/b2/1": WEIGHTS}
    for name, record in RECORDS.items():
        whole = {"id": "Adder", "time": "2027-01-02T12:00:00Z", **record}
        files[f"{LOG}/{name}"] = json.dumps(whole).encode()
    for name, content in files.items():
        (store_path / name).parent.mkdir(parents=True, exist_ok=True)
        (store_path / name).write_bytes(content)


def test_it_opens_and_serves(start):
    client = start()
    [descriptor] = client.get("/models").json()["models"]
    assert (descriptor["id"], descriptor["versions"]) == ("Adder", [2])
    assert (descriptor["aliases"], descriptor["serving"]) == ({"stable": 2}, True)
    reply = client.post("/models/Adder/infer", json={"inputs": [1, 2]})
    assert reply.json()["outputs"]["y"]["data"] == [11, 22]


def test_it_knows_its_content_and_goes_on_in_the_same_format(start, store_path):
    client = start()
    parts = {"model": MODEL, "files": ("weights.bin", WEIGHTS)}
    assert client.put("/models/Adder", files=parts).status_code == 200
    client.delete("/models/Adder")
    assert client.put("/models/Adder", files=parts).json()["version"] == 4
    written = json.loads((store_path / LOG / "0000000012.json").read_text())
    assert_holds(written, version(4, written["content"]["upload"], promoted=True))


def assert_holds(written, expected):
    """A later release may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(written[key], value)
    elif isinstance(expected, list):
        for pair in zip(written, expected, strict=True):
            assert_holds(*pair)
    else:
        assert written == expected


def test_a_record_with_a_checksum_is_read(start, store_path):
    (store_path / LOG / "0000000011.json").write_text(
        '{"id": "Adder", "time": "2027-01-02T12:00:00Z", "type": "alias", "name": "checked", '
        '"version": 2, "checksum": '
        '"sha256:5a86dce23e83289b458b017cbdb3ba5ab32cb41bf8ba6a1414cdf3473edbcd6a"}'
    )
    assert start().get("/models/Adder").json()["aliases"] == {"stable": 2, "checked": 2}
