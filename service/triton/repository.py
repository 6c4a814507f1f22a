"""One model of a repository: NAME/config.pbtxt, its label files, and NAME/NUMBER/model.onnx."""

import os
import re
from pathlib import Path
from typing import ClassVar, NamedTuple

from pydantic import BaseModel

from service.errors import BadRequestError, over_limit, quote
from service.triton.config import CONFIG_FILE, Config, TensorConfig, parse_text

_VERSION = re.compile(r"0|[1-9][0-9]{0,17}")
_MODEL_FILE = "model.onnx"


class NotTakenOverError(BadRequestError):
    """A sound Triton model that inferd cannot serve."""

    def __init__(self, folder: Path, reason: str) -> None:
        super().__init__(f"Triton's model {quote(folder.name)} is not taken over: {reason}")


class Kept(BaseModel):
    """What `/v2` needs of a configuration. It is stored with each version, as a side file.

    Nothing else is, so that tuning Triton's settings does not make a version differ.
    """

    FILE: ClassVar[str] = "triton-config.json"
    MAX_BYTES: ClassVar[int] = 16 << 20

    max_batch_size: int = 0
    input: list[TensorConfig] = []
    output: list[TensorConfig] = []
    labels: dict[str, list[str]] = {}
    """By the name of the output."""


class ModelVersion(NamedTuple):
    number: int
    path: Path
    side_files: dict[str, bytes]


def is_model_folder(folder: Path) -> bool:
    """It has a configuration and versions, or one of the two and no models of another layout."""
    if not os.access(folder, os.R_OK) or not folder.is_dir():
        return False
    signs = (folder / CONFIG_FILE).exists(), bool(_numbers(folder))
    patterns = ("[!.]*.onnx", "[!.0-9]*/model.onnx", "*/[0-9]*/model.onnx")
    holds_others = any(any(folder.glob(pattern)) for pattern in patterns)
    return all(signs) or (any(signs) and not holds_others)


def read_model(folder: Path, config: Config | None = None) -> list[ModelVersion]:
    """The versions that Triton would serve, oldest first."""
    if config is None:
        path = folder / CONFIG_FILE
        config = parse_text(_read_text(path) if path.exists() else "", path)
    if obstacle := _obstacle(config):
        raise NotTakenOverError(folder, obstacle)
    numbers = config.version_policy.choose(_numbers(folder))
    if not numbers:
        raise NotTakenOverError(folder, "it has no version that its version_policy allows")
    kept = Kept(
        max_batch_size=config.max_batch_size,
        input=config.input,
        output=config.output,
        labels=_read_labels(folder, config.output),
    )
    content = kept.model_dump_json().encode()
    _check_size(len(content))
    side_files = {} if kept == Kept() else {Kept.FILE: content}
    return [
        ModelVersion(number, _model_file(folder / str(number), config), side_files)
        for number in numbers
    ]


def _obstacle(config: Config) -> str | None:
    if config.ensemble_scheduling is not None or config.platform == "ensemble":
        return "it is an ensemble"
    if config.backend not in ("", "onnxruntime"):
        return f"it needs the back end {quote(config.backend)}"
    if config.platform not in ("", "onnxruntime_onnx"):
        return f"it needs the platform {quote(config.platform)}"
    if config.sequence_batching is not None:
        return "it uses sequence_batching"
    if config.batch_input or config.batch_output or any(x.allow_ragged_batch for x in config.input):
        return "it uses Triton's ragged batching"
    return None


def _numbers(folder: Path) -> list[int]:
    names = (path.name for path in folder.iterdir() if path.is_dir())
    return sorted(int(name) for name in names if _VERSION.fullmatch(name))


def _model_file(folder: Path, config: Config) -> Path:
    name = config.default_model_filename or _MODEL_FILE
    path = _inside(folder, name)
    if path.is_dir():  # as a model with external data may be
        path /= _MODEL_FILE
    if not path.is_file():
        held = sorted(each.name for each in folder.iterdir())
        raise NotTakenOverError(
            folder.parent, f"version {folder.name} has no {quote(name)}, only {quote(held)}"
        )
    return path


def _inside(folder: Path, name: str) -> Path:
    """A configuration may come from a client, which must not reach the server's own files."""
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise BadRequestError(f"the configuration names {quote(name)}, outside the model's folder")
    return folder / name


def _read_labels(folder: Path, outputs: list[TensorConfig]) -> dict[str, list[str]]:
    labels, size = {}, 0
    for output in (each for each in outputs if each.label_filename):
        if not (path := _inside(folder, output.label_filename)).is_file():
            raise BadRequestError(f"the label file {quote(path.name)} is not in {path.parent.name}")
        _check_size(size := size + path.stat().st_size)  # any number of outputs may name one file
        labels[output.name] = _read_text(path).removesuffix("\n").split("\n")
    return labels


def _check_size(size: int) -> None:
    if size > Kept.MAX_BYTES:
        raise over_limit("the configuration with its labels", Kept.MAX_BYTES, "fixed")


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise BadRequestError(f"{path.parent.name}/{path.name} is not UTF-8 text") from None
