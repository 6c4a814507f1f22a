import io
import pickle
import zipfile

import numpy as np
import pytest

from engine import EngineError, ModelError, Session
from tests.engine.models import model

VALID = model(
    """(float[N, 2] x) => (float[N, 4] y) <int64[2] sizes = {0, -1}> {
        shifted = Add(x, bias)
        both = Concat <axis = 1> (shifted, x)
        y = Reshape(both, sizes)
    }""",
    weights={"bias": np.float32([1, 2])},
).SerializeToString()


def zip_archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (VALID[:40], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (zip_archive(), "PyTorch checkpoint"),
        (pickle.dumps({"weight": 1}, protocol=2), "PyTorch checkpoint"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"\x08" + bytes(7) + b'{"a": 1}', "safetensors"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b'{"inputs": []}', "JSON"),
        (b"hello there", "not an ONNX model: it begins with b'hello there'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_model_is_named(data, cause, tmp_path):
    (tmp_path / "model.onnx").write_bytes(data)
    for source in (data, tmp_path / "model.onnx"):
        with pytest.raises(ModelError, match=cause):
            Session(source)


def test_a_path_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.onnx.*No such file"):
        Session(tmp_path / "absent.onnx")


def test_a_cut_anywhere_before_the_opset_is_refused():
    opset_end = VALID.index(b"ai.onnx.ml") - 4
    for length in range(1, opset_end):
        with pytest.raises(ModelError, match="truncated"):
            Session(VALID[:length])


def test_corruption_raises_only_the_engines_own_errors():
    random, refused = np.random.default_rng(0), 0
    for position in range(len(VALID)):
        for byte in (0, 0xFF, VALID[position] ^ 1, random.integers(256)):
            corrupt = bytearray(VALID)
            corrupt[position] = byte
            try:
                Session(bytes(corrupt))
            except EngineError:
                refused += 1
    assert refused > len(VALID)
