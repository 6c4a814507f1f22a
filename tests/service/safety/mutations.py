"""Valid requests in every format that the server reads, and seeded ways to spoil them."""

import base64
import gzip
import io
import json
import random
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import httpx
import numpy as np
import safetensors.numpy
from PIL import Image

from tests.service.processing.models import (
    COLOURS,
    register,
    register_embedder,
    saved,
)
from tests.service.support import NPY, NPZ, SAFETENSORS, adder, model, npy, npz

ECHO = model("""(float[n, m] x, int64[k] i, string[t] s, bool[b] f) =>
    (float[n, m] y, int64[k] j, string[t] u, bool[b] g) {
        y = Relu(x)
        j = Neg(i)
        u = Identity(s)
        g = Not(f)
    }""")
MATRIX = model("(float[n, m] x) => (float[m, n] y) {y = Transpose(x)}")
SEQUENCE = model("(seq(int8[n]) x) => (seq(int8[n]) y) {y = Identity(x)}")


def register_targets(client):
    for reply in (
        register(client, ECHO, model_id="echo"),
        register(client, MATRIX, {"columns": ["a", "b"]}, model_id="matrix"),
        register(client, SEQUENCE, model_id="sequence"),
        register(client, COLOURS, {"image": {"size": [4, 4]}}, model_id="colours"),
        register_embedder(client, model_id="words"),
    ):
        assert reply.status_code == 201, reply.text


class Original(NamedTuple):
    request: str
    body: bytes
    headers: Mapping[str, str] = {}
    wrap: Callable[[bytes], bytes] = bytes
    """Applied after the mutation, so that the fault lies inside a container that is sound."""


def as_json(document):
    return json.dumps(document).encode()


def _zipped(member):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("x.npy"), member)
    return stream.getvalue()


def _form(request, *parts):
    media_type = {"Content-Type": "multipart/form-data; boundary=boundary"}
    body = httpx.Request("POST", "/", files=parts, headers=media_type).read()
    return Original(request, body, media_type)


def _typed(target, media_type, body, wrap=bytes):
    return Original(f"POST /models/{target}/infer", body, {"Content-Type": media_type}, wrap)


def _originals():
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    arrays = {"x": x, "i": np.arange(2), "s": np.array(["é", "ab"]), "f": np.array([True])}
    lists = {name: array.tolist() for name, array in arrays.items()}
    objects = lists | {"x": {"dtype": "float32", "shape": [3, 2], "data": [*range(6)]}}
    datatypes = {"x": "FP32", "i": "INT64", "s": "BYTES", "f": "BOOL"}
    tensors = [
        {"name": name, "datatype": datatypes[name], "shape": array.shape, "data": lists[name]}
        for name, array in arrays.items()
    ]
    wanted = [{"name": "y", "parameters": {"classification": 2, "binary_data": True}}]
    v2 = as_json({"id": "a", "inputs": tensors, "outputs": wanted, "parameters": {"priority": 1}})
    blobs = [x.tobytes(), arrays["i"].tobytes(), b"\2\0\0\0ab\1\0\0\0c", b"\1"]
    binary = [
        {key: tensor[key] for key in ("name", "datatype", "shape")}
        | {"parameters": {"binary_data_size": len(blob)}}
        for tensor, blob in zip(tensors, blobs, strict=True)
    ]
    head = as_json({"inputs": binary}).ljust(600)
    long = np.linspace(0, 1, 200).reshape(20, 10).tolist()  # enough for the other JSON parser
    long_tensor = {"name": "x", "datatype": "FP64", "shape": [20, 10], "data": long}
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 7, 3), dtype=np.uint8))
    native, oip, gzipped = (
        "application/json",
        "POST /v2/models/echo/infer",
        {"Content-Encoding": "gzip"},
    )
    return {
        "json": _typed("echo", native, as_json({"inputs": lists, "outputs": ["y", "u"]})),
        "json objects": _typed("echo", native, as_json({"inputs": objects})),
        "json long": _typed("matrix", native, as_json({"inputs": long})),
        "json sequence": _typed("sequence", native, as_json({"inputs": [[1, 2], [3, 4]]})),
        "rows": _typed("matrix", native, as_json({"rows": [{"a": 1, "b": None}] * 2})),
        "text": _typed("words", native, as_json({"text": ["a b", "é"], "outputs": ["embedding"]})),
        "pairs": _typed("words", native, as_json({"pairs": [["a", "b c"]]})),
        "embeddings": Original(
            "POST /v1/embeddings",
            as_json({"model": "words", "input": ["a"], "encoding_format": "base64"}),
        ),
        "npy": _typed("matrix", NPY, npy(x)),
        "npz": _typed("echo", NPZ, npz(**arrays)),
        "npz deflated": _typed("echo", NPZ, npz(np.savez_compressed, **arrays)),
        "npz member": _typed("matrix", NPZ, npy(x), _zipped),
        "safetensors": _typed("matrix", SAFETENSORS, safetensors.numpy.save({"x": x})),
        "v2": Original(oip, v2),
        "v2 long": Original("POST /v2/models/matrix/infer", as_json({"inputs": [long_tensor]})),
        "v2 binary": Original(
            oip, head + b"".join(blobs), {"Inference-Header-Content-Length": str(len(head))}
        ),
        "v2 gzip": Original(oip, gzip.compress(v2, mtime=0), gzipped),
        "v2 in deflate": Original(oip, v2, {"Content-Encoding": "deflate"}, zlib.compress),
        **{
            kind: _typed("colours", f"image/{kind}", saved(photo, kind))
            for kind in ("png", "jpeg", "webp")
        },
        "images": _form("POST /models/colours/infer", *[("images", saved(photo))] * 2),
        "alias": Original("PUT /models/echo/aliases/a", as_json({"version": 1})),
    }


def _uploads():
    options = {"convert": {"outputs": ["y"], "sizes": {"n": 2}, "opset": 20}}
    encoded = base64.b64encode(adder(1)).decode()
    config = {"max_batch_size": 0, "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1]}]}
    return {
        "upload": Original("PUT /models/new", adder(1)),
        "upload form": _form(
            "PUT /models/new",
            ("model", ("m.onnx", adder(1))),
            ("files", ("notes.txt", b"notes")),
            ("options", (None, as_json(options))),
        ),
        "v2 load": Original(
            "POST /v2/repository/models/new/load",
            as_json({"parameters": {"config": json.dumps(config), "file:1/model.onnx": encoded}}),
        ),
    }


INFERENCES, UPLOADS = _originals(), _uploads()

_NUMBERS = [0, 1, -1, 2, 33, 255, 2**31, 2**32, 10**12, 2**63 - 1, 2**63, 2**64, -(2**63) - 1]
_VALUES = [
    *_NUMBERS, 10**400, 0.5, 1e308, float("nan"), float("inf"), None, True, "", "NaN", "\ud800",
    "\0", "x", "BYTES", "string", "bfloat16", [], [[]], {}, [None], [{}], [10**12, 0],
    [0, 2**62, 9], [1] * 40, [-1, -1], {"data": []}, {"shape": [10**12, 0], "data": []},
]  # fmt: skip
_TOKENS = [
    b"[", b"]", b"{", b"}", b",", b'"', b"\\", b"\0", b"\xff", b"\r\n", b"\xef\xbb\xbf", b"1e999",
    b"[" * 3000, b"9" * 5000, b"(", b"'|O'", b"'<U0'", b"'|S9'", b"'<M8'", b"--boundary\r\n",
    b"../",
]  # fmt: skip


def mutate(body, number):
    rng = random.Random(number)
    if body.startswith(b"{") and body.endswith(b"}") and rng.random() < 0.6:
        document = json.loads(body)
        for _ in range(rng.choice([1, 1, 2])):
            document = _spoil_value(document, rng)
        return as_json(document)
    data = bytearray(body)
    for _ in range(rng.choice([1, 1, 1, 2, 5])):
        _spoil_bytes(data, rng)
    return bytes(data)


def _spoil_value(value, rng):
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.15:
        return rng.choice([*_VALUES, [value], [value, value]])
    value = value.copy()
    key = rng.choice([*value] if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.08:
        del value[key]
    else:
        value[key] = _spoil_value(value[key], rng)
    return value


def _spoil_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    end, numbers = start + rng.choice([1, 2, 4, 8]), [*re.finditer(rb"\d+", bytes(data))]
    match rng.randrange(8):
        case 0:
            del data[start : rng.choice([end, None])]
        case 1:
            data[start:start] = rng.choice([*_TOKENS, data[start:end] * 20])
        case 2:
            word = (rng.choice(_NUMBERS) % 2**64).to_bytes(8, "little")[: end - start]
            data[start:end] = rng.choice([word, word[::-1]])
        case 3 if numbers:
            found, text = rng.choice(numbers), b"%d" % rng.choice(_NUMBERS)
            growth = max(len(text) - len(found[0]), 0)
            data[found.start() : found.end()] = text
            # Binary formats state the length of their header, which is padded with spaces.
            data[:] = data.replace(b" " * (growth + 2), b"  ", 1)
        case 4:
            token = rng.choice(_TOKENS)
            data[start : start + len(token)] = token
        case _ if start < len(data):
            data[start] ^= 1 << rng.randrange(8)
