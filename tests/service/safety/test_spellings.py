"""JSON and npy as people and their tools write them give the same answer as the clean form."""

import codecs
import io
import json

import numpy as np
import pytest

from tests.service.support import NPY, NPZ, npz

SPELLINGS = {
    "byte-order mark": lambda text: codecs.BOM_UTF8.decode() + text,
    "CRLF and tabs": lambda text: json.dumps(json.loads(text), indent="\t").replace("\n", "\r\n"),
    "exponents": lambda text: text.replace("0.25", "2.5E-1").replace("3000", "3e+3"),
    "3.0 for an integer": lambda text: text.replace("3000", "3000.0"),
    "another key order": lambda text: json.dumps(json.loads(text), sort_keys=True),
    "unescaped text": lambda text: json.dumps(json.loads(text), ensure_ascii=False),
}


def echo_request(prefix, rows):
    lists = {"x": [[0.25, 3000]] * rows, "i": [3000] * rows, "s": ["é 猫 🙂"], "f": [True]}
    if not prefix:
        return {"outputs": ["y", "j", "u"], "inputs": lists}
    tensors = [
        {"name": name, "shape": np.shape(data), "datatype": datatype, "data": data}
        for (name, data), datatype in zip(
            lists.items(), ["FP32", "INT64", "BYTES", "BOOL"], strict=True
        )
    ]
    return {"inputs": tensors, "id": "é"}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("prefix", ["", "/v2"])
def test_json(target, prefix, spell):
    for rows in (1, 400):  # a long body takes another parser
        clean, path = json.dumps(echo_request(prefix, rows)), f"{prefix}/models/echo/infer"
        expected = target.post(path, content=clean)
        assert all(part in expected.text for part in ("0.25,3000.0", "-3000", "é 猫 🙂"))
        assert spell(clean) != clean
        assert target.post(path, content=spell(clean)).text == expected.text


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", ">i2"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy(target, dtype, order):
    x = np.array([[1, 2, 3], [4, 5, 6]], dtype, order=order)
    bodies = [(NPZ, npz(x=x))]
    for version in (1, 2, 3):
        np.lib.format.write_array(stream := io.BytesIO(), x, (version, 0))
        bodies.append((NPY, stream.getvalue()))
    for media_type, body in bodies:
        headers = {"Content-Type": media_type, "Accept": "application/json"}
        reply = target.post("/models/matrix/infer", content=body, headers=headers)
        assert reply.json()["outputs"]["y"]["data"] == [[1, 4], [2, 5], [3, 6]]
