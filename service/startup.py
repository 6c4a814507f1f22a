"""Finds and registers the models named on the command line."""

import asyncio
import logging
import shutil
from pathlib import Path
from typing import NamedTuple

from engine import EngineError, external_files
from service.demo import DEMO_MODEL
from service.errors import BadRequestError
from service.names import check_id, is_id
from service.registry import Registry
from service.settings import Settings
from service.store import Content, History, Upload, digest_of, hash_file

logger = logging.getLogger("inferd")


class Source(NamedTuple):
    id: str
    path: Path


def find_sources(settings: Settings) -> list[Source]:
    sources = [Source("demo", DEMO_MODEL)] if settings.demo else []
    for argument in settings.models:
        sources += _expand(argument)
    paths: dict[str, Path] = {}
    for model_id, path in sources:
        if paths.setdefault(model_id, path) != path:
            raise BadRequestError(
                f"{paths[model_id]} and {path} would both be {model_id!r}; name one as ID=MODEL"
            )
    return sources


def _expand(argument: str) -> list[Source]:
    model_id, named, location = argument.partition("=")
    if not named or Path(argument).exists():
        named, location = "", argument
    if "://" in location:
        raise BadRequestError(f"{location} is a URL; a model must be a file or a folder")
    path = Path(location).expanduser()
    if not path.exists():
        raise BadRequestError(f"there is no file or folder {location}")
    paths = _models_in(path) if path.is_dir() else [path]
    if not named:
        return [Source(_id_of(each), each) for each in paths]
    if len(paths) > 1:
        raise BadRequestError(f"{location} holds {len(paths)} models, so it cannot have one id")
    return [Source(check_id(model_id), paths[0])]


def _models_in(folder: Path) -> list[Path]:
    found = sorted([*folder.glob("[!.]*.onnx"), *folder.glob("[!.]*/model.onnx")])
    if not found:
        raise BadRequestError(f"{folder} holds no NAME.onnx and no NAME/model.onnx")
    return found


def _id_of(path: Path) -> str:
    name = path.parent.resolve().name if path.name == "model.onnx" else path.stem
    if not is_id(name):
        raise BadRequestError(f"{name!r} cannot be a model's id; give one, as ID={path}")
    return name


async def register_source(registry: Registry, source: Source) -> None:
    """Register a file unless its id has ever held it, and load what the id then serves."""
    try:
        files = await asyncio.to_thread(external_files, source.path)
        digest = await asyncio.to_thread(_digest, source.path, files)
        history = await registry.history(source.id)
        if digest not in history.digests_ever_held:
            history = await _register(registry, source, files)
    except EngineError as error:
        raise BadRequestError(f"{source.path}: {error}") from error
    if history.served is None or history.served.digest != digest:
        logger.warning(
            "%s does not serve %s, which it has held before; upload it to serve it again", *source
        )
    if history.served is not None:
        await registry.load(source.id)


def _digest(model: Path, files: dict[str, Path]) -> str:
    return digest_of(hash_file(model), {name: hash_file(path) for name, path in files.items()}, {})


async def _register(registry: Registry, source: Source, files: dict[str, Path]) -> History:
    async with registry.upload() as upload:
        content = await asyncio.to_thread(_copy, source.path, files, upload)
        added = await registry.register(source.id, upload, content, only_if_never_held=True)
    return added.history


def _copy(model: Path, files: dict[str, Path], upload: Upload) -> Content:
    for name, path in [(None, model), *files.items()]:
        with path.open("rb") as file:
            writer = upload.open_model() if name is None else upload.open_file(name)
            shutil.copyfileobj(file, writer, 1 << 20)
    return upload.seal({})
