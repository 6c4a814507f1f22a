"""Finds a model's files, on this machine or on the Hugging Face Hub. No request reaches this."""

import glob
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self
from urllib.parse import unquote

from engine import external_files, external_locations
from service.errors import BadRequestError, ServiceError

SCHEME = "hf://"

# Where a repository keeps each side file, and its name in an upload, which has no folders.
_SIDE_FILES = {
    "tokenizer.json": "tokenizer.json",
    "tokenizer_config.json": "tokenizer_config.json",
    "preprocessor_config.json": "preprocessor_config.json",
    "config.json": "config.json",
    "modules.json": "modules.json",
    "sentence_bert_config.json": "sentence_bert_config.json",
    "config_sentence_transformers.json": "config_sentence_transformers.json",
    "1_Pooling/config.json": "pooling_config.json",
}
_REFERENCE = re.compile(
    rf"{SCHEME}(?P<repository>[\w.-]+/[\w.-]+)(@(?P<revision>refs/pr/\d+|[^/]+))?/(?P<path>.+\.onnx)"
)


class HubUnreachableError(ServiceError):
    """The Hub gave no answer, and the download cache lacks the model."""


class Reference(NamedTuple):
    repository: str
    revision: str | None
    path: PurePosixPath

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _REFERENCE.fullmatch(text)
        if match is None or {"", ".."} & set(match["path"].split("/")):
            raise BadRequestError(f"{text} is not like {SCHEME}OWNER/REPO[@REVISION]/PATH.onnx")
        revision = match["revision"] and unquote(match["revision"])
        return cls(match["repository"], revision, PurePosixPath(match["path"]))

    @property
    def name(self) -> str:
        is_bare = self.path.name == "model.onnx"
        return self.repository.partition("/")[2] if is_bare else self.path.stem


class ModelFiles(NamedTuple):
    name: str
    """What to call it if the user does not say. It may not be a valid id."""
    model: Path
    external_data: dict[str, Path]
    side_files: dict[str, Path]

    @property
    def files(self) -> dict[str, Path]:
        """All that goes with the model, under the names to upload them by."""
        return self.side_files | self.external_data


def locate(model: str | Path) -> ModelFiles:
    """The files of a local model, or of an `hf://` one, which is downloaded if need be."""
    if is_reference(model):
        return _download(Reference.parse(str(model)))
    path = Path(model).expanduser()
    folders = [path.absolute().parent, _repository_of(path)]
    return ModelFiles(name_of(path), path, external_files(path), _side_files(folders))


def is_reference(model: str | Path) -> bool:
    return isinstance(model, str) and model.startswith(SCHEME)


def name_of(path: Path) -> str:
    return _repository_of(path).name if path.name == "model.onnx" else path.stem


def _repository_of(path: Path) -> Path:
    """Repositories keep their exports in `onnx/`, and the side files above it."""
    folder = path.parent.resolve()
    return folder.parent if folder.name == "onnx" else folder


def _side_files(folders: Iterable[Path]) -> dict[str, Path]:
    """The nearest of each. Alone, a `config.json` could be anyone's, so it is left."""
    found: dict[str, Path] = {}
    for folder in folders:
        for place, name in _SIDE_FILES.items():
            if (folder / place).is_file():
                found.setdefault(name, folder / place)
    return found if found.keys() & {"tokenizer.json", "preprocessor_config.json"} else {}


def _download(reference: Reference) -> ModelFiles:
    path = reference.path
    wanted = [str(folder / place) for folder in path.parents for place in _SIDE_FILES]
    root = _snapshot(reference, [str(path), *wanted])
    if not (root / path).is_file():
        raise BadRequestError(f"the repository {reference.repository} has no file {path}")
    if locations := external_locations(root / path):
        # The folder is named after its commit, so the weights are those of this very model.
        pinned = reference._replace(revision=root.name)
        _snapshot(pinned, [posixpath.normpath(path.parent / each) for each in locations])
    side_files = _side_files(root / folder for folder in path.parents)
    return ModelFiles(reference.name, root / path, external_files(root / path), side_files)


def _snapshot(reference: Reference, paths: list[str]) -> Path:
    """A folder in the download cache with those of the paths that the repository has."""
    # Imported only now, since it is slow to import and few servers need it.
    from huggingface_hub import errors, snapshot_download

    repository, revision, _ = reference
    try:
        patterns = [glob.escape(path) for path in paths]
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
    except errors.RevisionNotFoundError:
        raise BadRequestError(f"the repository {repository} has no revision {revision}") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise BadRequestError(
            f"the Hub has no repository {repository}, or it needs a token (HF_TOKEN)"
        ) from None
    except Exception as error:  # its HTTP library, and so the errors, differ among releases
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise HubUnreachableError(f"cannot download from {repository}: {reason}") from None
