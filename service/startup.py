"""Finds and registers the models named on the command line."""

import asyncio
import hashlib
import logging
import os
import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from engine import EngineError
from service import hub, triton
from service.demo import DEMO_MODEL
from service.errors import BadOptionsError, BadRequestError
from service.names import check_id, is_id
from service.processing.huggingface import TOKENIZER
from service.registry import Registry
from service.settings import Settings
from service.store import Content, History, Upload, digest_of, hash_file

logger = logging.getLogger("inferd")


class Source(NamedTuple):
    id: str
    path: Path | str  # an hf:// reference is a string
    pooling: str | None = None
    # Only from a Triton repository:
    number: int | None = None
    side_files: Mapping[str, bytes] = {}
    is_newest: bool = True


def find_sources(settings: Settings) -> list[Source]:
    sources = [Source("demo", DEMO_MODEL)] if settings.demo else []
    for argument in settings.models:
        sources += [each._replace(pooling=settings.pooling) for each in _expand(argument)]
    paths: dict[str, Path | str] = {}
    for model_id, path, *_ in (source for source in sources if source.is_newest):
        if paths.setdefault(model_id, path) != path:
            raise BadRequestError(
                f"{paths[model_id]} and {path} would both be {model_id!r}; name one as ID=MODEL"
            )
    return sources


def _expand(argument: str) -> list[Source]:
    model_id, named, location = argument.partition("=")
    if not named or hub.is_reference(argument) or Path(argument).exists():
        named, location = "", argument
    if hub.is_reference(location):
        name = hub.Reference.parse(location).name
        return [Source(check_id(model_id) if named else _default_id(name, location), location)]
    if "://" in location:
        raise BadRequestError(f"{location} is a URL; a model must be a file, a folder or hf://...")
    path = Path(location).expanduser()
    if not path.exists():
        raise BadRequestError(f"there is no file or folder {location}")
    paths = _models_in(path) if path.is_dir() else [path]
    if named and len(paths) > 1:
        raise BadRequestError(f"{location} holds {len(paths)} models, so it cannot have one id")
    sources = []
    for each in paths:
        name = check_id(model_id) if named else _id_of(each)
        try:
            sources += triton_sources(name, each) if each.is_dir() else [Source(name, each)]
        except triton.NotTakenOverError as error:
            logger.warning("%s", error)
    if not sources:
        raise BadRequestError(f"no model in {location} can be served")
    return sources


def _models_in(folder: Path) -> list[Path]:
    """Model files, and the folders of Triton's models."""
    if triton.is_model_folder(folder):
        return [folder]
    files = [*folder.glob("[!.]*.onnx"), *folder.glob("[!.]*/model.onnx")]
    found = sorted(
        [*filter(Path.is_file, files), *filter(triton.is_model_folder, folder.glob("[!.]*"))]
    )
    if not found:
        raise BadRequestError(f"{folder} holds no NAME.onnx, NAME/model.onnx or NAME/1/model.onnx")
    return found


def triton_sources(name: str, folder: Path, config: triton.Config | None = None) -> list[Source]:
    versions = triton.read_model(folder, config)
    return [
        Source(name, each.path, None, each.number, each.side_files, is_newest=each is versions[-1])
        for each in versions
    ]


def sources_in_repositories(settings: Settings, name: str) -> list[Source]:
    """What the Triton repositories on the command line hold under this name now."""
    folders = filter(
        triton.is_model_folder, (Path(each).expanduser() / name for each in settings.models)
    )
    return [source for folder in folders for source in triton_sources(name, folder)]


def _id_of(path: Path) -> str:
    name = Path(os.path.normpath(path.absolute())).name if path.is_dir() else hub.name_of(path)
    return _default_id(name, path)


def _default_id(name: str, location: Path | str) -> str:
    if not is_id(name):
        raise BadRequestError(f"{name!r} cannot be a model's id; give one, as ID={location}")
    return name


class _Parts(NamedTuple):
    """What an upload of a source holds, besides its `side_files`."""

    model: Path
    files: dict[str, Path]
    options: dict[str, JsonValue]


async def register_source(registry: Registry, source: Source, *, again: bool = False) -> None:
    """Register a file, and load what its id then serves.

    What the id has ever held is passed over, unless it is wanted `again`.
    """
    try:
        if isinstance(source.path, Path):
            found = await registry.files_of(source.path)
        else:
            found = await asyncio.to_thread(hub.locate, source.path)
        history, digest = await _offer_with_side_files(registry, source, found, again)
    except hub.HubUnreachableError as error:
        if (await registry.history(source.id)).served is None:
            raise
        logger.warning("%s is served as it was stored: %s", source.id, error)
        await registry.load(source.id)
        return
    except (EngineError, BadOptionsError) as error:
        raise BadRequestError(f"{source.path}: {error}") from error
    if not source.is_newest:
        return
    if history.served is None or history.served.digest != digest:
        logger.warning(
            "%s does not serve %s, which it has held before; upload it to serve it again",
            source.id,
            source.path,
        )
    if history.served is not None:
        await registry.load(source.id)


async def _offer_with_side_files(
    registry: Registry, source: Source, found: hub.ModelFiles, again: bool
) -> tuple[History, str]:
    """Files that were only found beside a model do not keep it from being served."""
    offer = partial(_offer, registry, source, again=again)
    if source.pooling and TOKENIZER in found.side_files:
        return await offer(
            _Parts(found.model, found.files, {"output": {"pooling": source.pooling}})
        )
    if source.pooling:
        logger.warning("--pooling does not apply to %s, which has no %s", source.id, TOKENIZER)
    try:
        return await offer(_Parts(found.model, found.files, {}))
    except BadOptionsError as error:
        logger.warning("%s takes only tensors: %s", source.id, error)
        return await offer(_Parts(found.model, found.external_data, {}))


async def _offer(
    registry: Registry, source: Source, parts: _Parts, again: bool
) -> tuple[History, str]:
    """The id's history afterwards, and the digest of the parts."""
    digest = await asyncio.to_thread(_digest, source, parts)
    history = await registry.history(source.id)
    if _is_wanted(source, digest, history, again):
        history = await _register(registry, source, parts, history, again)
    return history, digest


def _is_wanted(source: Source, digest: str, history: History, again: bool) -> bool:
    if source.number is not None:
        held = history.numbers_ever_held.get(source.number)
        if held is None:
            return True
        if held != digest:
            logger.warning(
                "Version %d of %s stays as it was stored, so %s cannot have that number",
                source.number,
                source.id,
                source.path,
            )
        if not source.is_newest:  # under a new number, it would take the newest one's traffic
            return False
    if again:
        return history.served is None or history.served.digest != digest
    return digest not in history.digests_ever_held


def _digest(source: Source, parts: _Parts) -> str:
    hashes = {name: hash_file(path) for name, path in parts.files.items()}
    hashes |= {name: hashlib.sha256(data).hexdigest() for name, data in source.side_files.items()}
    return digest_of(hash_file(parts.model), hashes, parts.options)


async def _register(
    registry: Registry, source: Source, parts: _Parts, history: History, again: bool
) -> History:
    async with registry.upload() as upload:
        content = await asyncio.to_thread(_copy, source, parts, upload)
        added = await registry.register(
            source.id,
            upload,
            content,
            promote=source.is_newest or (source.number or 0) >= history.last_number,
            only_if_never_held=not again,
            number=source.number,
        )
    return added.history


def _copy(source: Source, parts: _Parts, upload: Upload) -> Content:
    for name, path in [(None, parts.model), *parts.files.items()]:
        with path.open("rb") as file:
            writer = upload.open_model() if name is None else upload.open_file(name)
            shutil.copyfileobj(file, writer, 1 << 20)
    for name, data in source.side_files.items():
        upload.open_file(name).write(data)
    return upload.seal(parts.options)
