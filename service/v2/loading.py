"""The repository extension's `load`, which may bring a model's folder with it."""

import asyncio
import base64
import re
import tempfile
from pathlib import Path

from pydantic import BaseModel, ValidationError

from service import triton
from service.errors import BadRequestError, describe_invalid, quote
from service.names import check_id
from service.registry import Registry
from service.settings import Settings
from service.startup import register_source, sources_in_repositories, triton_sources
from service.store.upload import MAX_FILES
from service.v2.messages import lacking

_PART = r"(?!\.\.?(/|$))[^/\0]{1,200}"
_FILE = re.compile(rf"file:(?P<path>{_PART}(/{_PART}){{0,4}})")


class _LoadRequest(BaseModel):
    parameters: dict[str, str] = {}


async def load_model(registry: Registry, settings: Settings, name: str, body: bytes) -> None:
    check_id(name)
    parameters = await asyncio.to_thread(_parameters, body)
    config = parameters.pop("config", None)
    if parameters:
        with tempfile.TemporaryDirectory(prefix="inferd-load-") as scratch:
            folder = Path(scratch, name)
            await asyncio.to_thread(_write_files, parameters, folder)
            parsed = await asyncio.to_thread(_parse_config, config)
            for source in await asyncio.to_thread(triton_sources, name, folder, parsed):
                await register_source(registry, source, again=True)
    elif config is not None:
        raise lacking("a new 'config' without the model's files")
    else:
        # As with Triton, this is how a version that was added to the repository arrives.
        for source in await asyncio.to_thread(sources_in_repositories, settings, name):
            await register_source(registry, source)
    await registry.load(name)


def _parameters(body: bytes) -> dict[str, str]:
    try:
        return _LoadRequest.model_validate_json(body or b"{}").parameters
    except ValidationError as error:
        raise BadRequestError(
            f"the body is not a load request: {describe_invalid(error.errors())}"
        ) from None


def _parse_config(text: str | None) -> triton.Config | None:
    return None if text is None else triton.parse_json(text, "'config'")


def _write_files(files: dict[str, str], folder: Path) -> None:
    if len(files) > MAX_FILES:
        raise BadRequestError(f"the request is over the limit of {MAX_FILES} files")
    for key, text in files.items():
        if not (match := _FILE.fullmatch(key)):
            raise BadRequestError(
                f"a parameter of load is 'config' or like 'file:1/model.onnx'; got {quote(key)}"
            )
        path = folder / match["path"]
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode("".join(text.split()), validate=True))
        except ValueError:
            raise BadRequestError(f"{quote(key)} is not in base64") from None
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            raise BadRequestError(f"{quote(key)} is both a file and a folder") from None
