"""What the servers are asked."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

from benchmarks import peers, zoo
from benchmarks.http import content
from benchmarks.tensors import Array, Feed, noise

ECHO = "echo"
"""A model that only negates its input, so that all the time is spent on moving tensors."""

_JSON, _BINARY = ("json", "v2-json"), ("safetensors", "v2-binary")


def _sentences(batch: Feed) -> list[Feed]:
    """Each row of a padded batch as a request of its own, without the padding."""
    lengths = batch["attention_mask"].sum(axis=1)
    return [
        {name: x[row : row + 1, :length] for name, x in batch.items()}
        for row, length in enumerate(lengths)
    ]


@dataclass(frozen=True)
class Workload:
    model: str
    case: str
    formats: Sequence[str] = _JSON
    """Unless others are asked for."""
    split: Callable[[Feed], list[Feed]] = lambda feed: [feed]
    stretch: int = 1
    """How many times longer it runs, so that enough requests are answered."""
    most_connections: int | None = None
    examples: Callable[[zoo.Model], content.Examples] | None = None
    """For requests that are not tensors. It adds side files to a copy of the model."""


TABLE = {
    "mlp": Workload("mlp", "b1"),
    "gbdt": Workload("gbdt", "b1"),
    "gbdt-1000": Workload("gbdt", "b1000"),
    "minilm": Workload("minilm", "b1_s16", _JSON + _BINARY),
    "minilm-pooled": Workload("minilm-pooled", "b32_ragged", split=_sentences),
    "resnet50": Workload("resnet50", "b1", _JSON + _BINARY, stretch=2),
    "text": Workload("minilm", "text", ["text"], examples=content.sentences),
    "image": Workload("resnet50", "image", ["jpeg"], stretch=2, examples=content.photo),
}
# In JSON, a peer turns each such body into about 1 GB of Python objects.
WORKLOADS = TABLE | {"50MB": Workload(ECHO, "50MB", _BINARY, stretch=4, most_connections=4)}


def named(name: str) -> Workload:
    """One of WORKLOADS, or MODEL/CASE."""
    model, _, case = name.partition("/")
    return WORKLOADS.get(name) or Workload(model, case, _JSON + _BINARY)


@dataclass(frozen=True)
class Exchange:
    """The inputs of one request, and the right answer."""

    feed: Feed
    answer: Feed


def obtain(folder: Path, names: set[str], scratch: Path) -> dict[str, zoo.Model]:
    models = zoo.obtain(folder, sorted(names - {ECHO}))
    if ECHO in names:
        models.append(_build_echo(zoo.Model(scratch / ECHO)))
    return {model.name: model for model in models}


def _build_echo(model: zoo.Model) -> zoo.Model:
    header = '<ir_version: 8, opset_import: ["": 17]>'
    graph = "echo (float[n,1000] x) => (float[n,1000] y) { y = Neg(x) }"
    model.folder.mkdir()
    onnx.save(onnx.parser.parse_model(f"{header} {graph}"), model.path)
    # Sixteenths are short in JSON too.
    np.savez(model.folder / "50MB.npz", x=np.round(16 * noise(12_500, 1000)) / 16)
    return model


def copy_for(workload: Workload, model: zoo.Model, scratch: Path) -> zoo.Model:
    return zoo.Model(shutil.copytree(model.folder, scratch / f"{model.name}-{workload.case}"))


def exchanges(workload: Workload, model: zoo.Model) -> list[Exchange]:
    if workload.examples:
        return [Exchange(*example) for example in workload.examples(model)]
    cases = model.cases()
    if workload.case not in cases:
        raise zoo.ZooError(f"{model.name} has no case {workload.case!r}, only {', '.join(cases)}")
    reference = peers.reference(model.path)
    names = [output.name for output in reference.get_outputs()]
    classes = _zip_map_classes(model.path)

    def answer(feed: Feed) -> Feed:
        return {
            name: _unzip_maps(value, classes[name]) if name in classes else value
            for name, value in zip(names, reference.run(None, feed), strict=True)
        }

    return [Exchange(feed, answer(feed)) for feed in workload.split(cases[workload.case])]


def _zip_map_classes(path: Path) -> dict[str, list[Any]]:
    nodes = onnx.load(path, load_external_data=False).graph.node
    return {
        node.output[0]: [*labels.ints, *(text.decode() for text in labels.strings)]
        for node in nodes
        if node.op_type == "ZipMap"
        for labels in node.attribute
    }


def _unzip_maps(rows: Sequence[Mapping[Any, float]], classes: Sequence[Any]) -> Array:
    """The tensor behind a ZipMap, which is what a server answers with."""
    return np.array([[row[label] for label in classes] for row in rows], np.float32)
