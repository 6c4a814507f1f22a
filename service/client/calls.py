"""Each thing that a client can do, as a request to send and a way to read the reply."""

import io
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import httpx

from service.client.tensors import ACCEPT, Outputs, decode_outputs, encode_inputs, encode_json
from service.names import check_alias, check_id

T = TypeVar("T")
Descriptor = dict[str, Any]
Version = int | str | None
"""A number or an alias. None is whichever the bare id serves."""
File = str | os.PathLike[str] | bytes
Progress = Callable[[int], object]


@dataclass(frozen=True)
class Call(Generic[T]):
    method: str
    path: str
    read: Callable[[httpx.Response], T]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """For httpx's `request`."""
    open_files: ExitStack = field(default_factory=ExitStack)


def infer(
    model_id: str,
    inputs: Any = None,
    *,
    text: str | Sequence[str] | None = None,
    pairs: Sequence[Sequence[str]] | None = None,
    rows: Sequence[Mapping[str, Any]] | None = None,
    image: File | Sequence[File] | None = None,
    outputs: Sequence[str] | None = None,
    version: Version = None,
    timeout: float | None = None,
) -> Call[Outputs]:
    """Run a model on one of `inputs`, `text`, `pairs`, `rows` or `image`.

    `inputs` is arrays by name, or a model's only input alone. `timeout` is the server's deadline.
    """
    offered = {"inputs": inputs, "text": text, "pairs": pairs, "rows": rows, "image": image}
    given = {kind: value for kind, value in offered.items() if value is not None}
    if len(given) != 1:
        raise TypeError(f"infer takes exactly one of {', '.join(offered)}")
    query = {"outputs": outputs, "timeout": timeout}
    arguments: dict[str, Any] = {
        "params": {name: value for name, value in query.items() if value is not None},
        "headers": {"Accept": ACCEPT},
    }
    if image is None:
        body = encode_json(given) if inputs is None else encode_inputs(inputs)
        arguments["headers"]["Content-Type"], arguments["content"] = body
    elif isinstance(image, str | os.PathLike | bytes):
        arguments["headers"]["Content-Type"], arguments["content"] = _image(image)
    else:
        parts = map(_image, image)
        arguments["files"] = [("image", ("image", data, kind)) for kind, data in parts]
    return Call("POST", f"{_path(model_id, version)}/infer", decode_outputs, arguments)


def _image(image: File) -> tuple[str, bytes]:
    # The server tells an image's format from its content.
    return "image/*", image if isinstance(image, bytes) else Path(image).expanduser().read_bytes()


def upload(
    model_id: str,
    model: File,
    *,
    files: Mapping[str, File] | None = None,
    options: Mapping[str, Any] | None = None,
    promote: bool = True,
    progress: Progress | None = None,
) -> Call[Descriptor]:
    """Register a version. The descriptor's `created` is false if the newest one was the same.

    `model` is a file's path or bytes, or `hf://OWNER/REPO/PATH.onnx`.
    `files` are side files by name: by default, the external data, tokenizer and so on beside it.
    `progress` is told the size of each piece that is read from disk.
    """
    path = _path(model_id)
    if not isinstance(model, bytes):
        model, files = _located(model, files)
    with ExitStack() as stack:

        def opened(file: File) -> Any:
            return file if isinstance(file, bytes) else stack.enter_context(_Reader(file, progress))

        parts = [("model", ("model.onnx", opened(model)))]
        parts += [("files", (name, opened(file))) for name, file in (files or {}).items()]
        arguments = {
            "params": {"promote": promote},
            "data": {"options": json.dumps(dict(options or {}))},
            "files": parts,
        }
        return Call("PUT", path, _uploaded, arguments, stack.pop_all())


def _located(
    model: str | os.PathLike[str], files: Mapping[str, File] | None
) -> tuple[File, Mapping[str, File]]:
    from service.hub import is_reference, locate  # only an upload should wait for the engine

    if files is not None and not is_reference(os.fspath(model)):
        return model, files
    found = locate(os.fspath(model))
    return found.model, found.files if files is None else files


class _Reader(io.FileIO):
    def __init__(self, path: str | os.PathLike[str], progress: Progress | None) -> None:
        super().__init__(Path(path).expanduser())
        self._progress = progress

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if self._progress:
            self._progress(len(data))
        return data


def _uploaded(response: httpx.Response) -> Descriptor:
    return _descriptor(response) | {"created": response.status_code == httpx.codes.CREATED}


def models() -> Call[list[Descriptor]]:
    """The descriptor of each model."""
    return Call("GET", "/models", lambda response: list(response.json()["models"]))


def describe(model_id: str, version: Version = None) -> Call[Descriptor]:
    """A model's signature, versions, aliases and options."""
    return Call("GET", _path(model_id, version), _descriptor)


def download(model_id: str, version: Version = None) -> Call[bytes]:
    """The model file as it was uploaded."""
    return Call("GET", f"{_path(model_id, version)}/file", httpx.Response.read)


def delete(model_id: str, version: Version = None) -> Call[None]:
    """Delete one version, or with none given, every version and alias."""
    return Call("DELETE", _path(model_id, version), _nothing)


def set_alias(model_id: str, name: str, version: int) -> Call[Descriptor]:
    """Point an alias at a version. The alias `default` pins what the bare id serves."""
    return Call("PUT", _alias_path(model_id, name), _descriptor, {"json": {"version": version}})


def remove_alias(model_id: str, name: str) -> Call[None]:
    """Remove an alias, and leave its version."""
    return Call("DELETE", _alias_path(model_id, name), _nothing)


def _path(model_id: str, version: Version = None) -> str:
    """Names are checked here, since one like ".." would reach another route."""
    path = f"/models/{check_id(model_id)}"
    if version is None:
        return path
    return f"{path}/versions/{version if str(version).isdecimal() else check_alias(str(version))}"


def _alias_path(model_id: str, name: str) -> str:
    return f"{_path(model_id)}/aliases/{check_alias(name)}"


def _descriptor(response: httpx.Response) -> Descriptor:
    return dict(response.json())


def _nothing(response: httpx.Response) -> None:
    return None
