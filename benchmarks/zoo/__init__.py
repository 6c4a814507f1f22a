"""The open set of real models that the benchmarks run.

A model is a folder: `model.onnx`, its external data if it has any, and one `CASE.npz` for each set
of inputs, keyed by input name. The other modules here build those folders, and need the `bench`
extra; reading them does not.
"""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from benchmarks.tensors import FLOAT32_TOLERANCE, Feed, runnable

Cases = dict[str, Feed]

DEFAULT_FOLDER = platformdirs.user_cache_path("inferd-zoo")
MODEL_FILE = "model.onnx"

CATALOGUE = {
    "minilm": "embeddings:minilm",
    "minilm-pooled": "embeddings:minilm_pooled",
    "minilm-fp16": "embeddings:minilm_fp16",
    "minilm-int8": "embeddings:minilm_int8",
    "distilgpt2": "language:distilgpt2",
    "lstm": "language:lstm",
    "resnet50": "vision:resnet50",
    "mobilenetv2": "vision:mobilenetv2",
    "vit": "vision:vit",
    "style": "vision:style",
    "whisper-encoder": "speech:whisper_encoder",
    "piper": "speech:piper",
    "mlp": "tabular:mlp",
    "forest": "tabular:forest",
    "gbdt": "tabular:gbdt",
    "tfidf": "tabular:tfidf",
}
"""Each model's builder, which writes it to a path and returns its cases."""

TOLERANCES = {
    "minilm-fp16": 1e-2,
    "piper": 1e-2,
    # One flipped rounding spreads through a quantised net, so this catches only gross faults.
    "minilm-int8": 0.2,
}


class ZooError(Exception):
    """A model is unknown, or could not be built."""


@dataclass(frozen=True)
class Model:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def path(self) -> Path:
        return self.folder / MODEL_FILE

    @property
    def tolerance(self) -> float:
        return TOLERANCES.get(self.name, FLOAT32_TOLERANCE)

    def external_data(self) -> list[Path]:
        return [path for path in self.folder.iterdir() if path.suffix not in (".onnx", ".npz")]

    def cases(self) -> Cases:
        cases = {}
        for path in sorted(self.folder.glob("*.npz")):
            with np.load(path) as stored:
                cases[path.stem] = runnable(stored)
        return cases


def obtain(zoo: Path, names: Sequence[str]) -> list[Model]:
    """The named models, after building those that the folder lacks."""
    missing = [name for name in names if not (zoo / name).exists()]
    if unknown := [name for name in missing if name not in CATALOGUE]:
        raise ZooError(f"{', '.join(unknown)}: not in {zoo}, nor one of {', '.join(CATALOGUE)}")
    for name in missing:
        print(f"Building {name} in {zoo}", file=sys.stderr)
        # In a process of its own, so that torch's threads and memory are gone before any timing.
        command = [sys.executable, "-m", "benchmarks.zoo.build", name, str(zoo)]
        if subprocess.run(command, stdout=sys.__stderr__, check=False).returncode:
            raise ZooError(f"could not build {name}; building needs `pip install -e '.[bench]'`")
    models = [Model(zoo / name) for name in names]
    for model in models:
        if not model.path.exists() or not any(model.folder.glob("*.npz")):
            raise ZooError(f"{model.folder} must hold {MODEL_FILE} and at least one CASE.npz")
    return models
