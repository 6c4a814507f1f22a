"""Small models and files, in place of those that the docs suppose the reader to have."""

import json

import numpy as np
from PIL import Image

from service.demo import DEMO_MODEL
from tests.service.processing.models import COLOURS, TOKENIZER, encoder, saved
from tests.service.support import model, npy, npz, save_with_external_data, write_files

X = np.float32([[1, 2, 3]])


def tiny(output="y", operator="Neg"):
    shape = "float[batch_size, sequence_length]"
    return model(
        f"({shape} x) => ({shape} {output}) {{features = Relu(x) {output} = {operator}(features)}}"
    )


_SNAPSHOT = "hub/models--Xenova--all-MiniLM-L6-v2"
_COMMIT = "c0ffee".ljust(40, "0")
_TEXT_FILES = {"onnx/model.onnx": encoder(), "tokenizer.json": json.dumps(TOKENIZER)}
_IMAGE_FILES = {
    "preprocessor_config.json": json.dumps(
        {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    ),
    "config.json": json.dumps({"id2label": {0: "red", 1: "green", 2: "blue"}}),
}

FILES = {
    "model.onnx": tiny(),
    "new.onnx": tiny(operator="Abs"),
    "iris.onnx": DEMO_MODEL.read_bytes(),
    "x.npy": npy(X),
    "case.npz": npz(x=X),
    "request.json": json.dumps({"inputs": X.tolist()}),
    "photo.jpg": saved(Image.new("RGB", (16, 12), "red"), "JPEG"),
    "keys.txt": "secret\n",
    "model_repository/pets/1/model.onnx": tiny(),
    "resnet/model.onnx": COLOURS,
    **{f"resnet/{name}": content for name, content in _IMAGE_FILES.items()},
    **{f"embedder/{name}": content for name, content in _TEXT_FILES.items()},
    f"{_SNAPSHOT}/refs/main": _COMMIT,
    **{f"{_SNAPSHOT}/snapshots/{_COMMIT}/{name}": each for name, each in _TEXT_FILES.items()},
}

_EMBEDDER = 'embedder=embedder/onnx/model.onnx --options \'{"output": {"pooling": "mean"}}\''
_IRIS = """iris.onnx --options '{"columns": ["a", "b", "c", "d"]}'"""

PUSHED = {
    "commands.md": [_EMBEDDER, "resnet/model.onnx"],
    "client.md": [_EMBEDDER, "resnet/model.onnx", _IRIS],
}
"""What a page supposes its server to hold already, as arguments of `inferd push`."""

NAMES = {"x": X, "a": X, "b": X, "feeds": {"x": X}}
"""What Python examples use without defining it."""


def prepare(folder, example):
    """Many examples say `model.onnx`, and each means the kind of model that it is about."""
    if "model.onnx.data" in example:
        (folder / "model.onnx.data").unlink(missing_ok=True)
        save_with_external_data(folder / "model.onnx", "model.onnx.data")
    elif "preprocessor_config.json" in example:
        write_files(folder, {"model.onnx": COLOURS, **_IMAGE_FILES})
    elif '"columns"' in example and "@model.onnx" in example:
        write_files(folder, {"model.onnx": FILES["iris.onnx"]})
    else:
        write_files(folder, {"model.onnx": tiny("logits" if '"logits"' in example else "y")})
