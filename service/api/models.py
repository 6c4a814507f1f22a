"""The routes that register, describe, download and delete models."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from operator import attrgetter, methodcaller
from pathlib import PurePath
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, ConfigDict, Field, JsonValue, StrictInt, ValidationError

from service.api.bodies import documented_body, read_body
from service.api.uploads import UPLOAD_BODY, receive
from service.errors import BadRequestError, UnreadableError, describe_invalid
from service.names import check_alias, check_id, is_id
from service.processing.processor import request_kinds
from service.registry import Registry
from service.store import History, Port, Version

router = APIRouter(prefix="/models", tags=["models"])


async def _registry(request: Request) -> Registry:
    registry: Registry = request.app.registry
    return registry


Models = Annotated[Registry, Depends(_registry)]
ModelId = Annotated[str, Path(alias="id")]
Reference = Annotated[str, Path(alias="version", description="A version's number, or an alias.")]
Promote = Annotated[bool, Query(description="False stages the version without traffic.")]


class Descriptor(BaseModel):
    id: str
    version: int
    versions: list[int]
    aliases: dict[str, int]
    serving: bool = Field(description="Whether the bare id runs this version.")
    digest: str = Field(description="Covers the model, its side files and its options.")
    options: dict[str, JsonValue]
    files: list[str] = Field(description="The names of the side files.")
    inputs: list[Port]
    outputs: list[Port]
    accepts: list[str] = Field(description="Of inputs, rows, text, pairs and image.")
    added_outputs: list[Port] = Field(description="What rows, text and images get by default.")
    processing: dict[str, JsonValue] = Field(
        description="The text, image and output options, as completed from the version's files."
    )
    device: str
    loaded: bool = Field(description="Whether this server holds the version in memory.")
    batchable: bool = Field(description="Whether concurrent requests are merged into one run.")
    batch_obstacle: str | None = Field(description="What prevents that, if anything does.")


class Listing(BaseModel):
    models: list[Descriptor]


class AliasTarget(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: StrictInt


async def _describe(registry: Registry, history: History, version: Version) -> Descriptor:
    return _descriptor(registry, history, version, await registry.loaded())


def _descriptor(
    registry: Registry, history: History, version: Version, loaded: set[str]
) -> Descriptor:
    obstacle = registry.batch_obstacle(version)
    return Descriptor(
        id=history.id,
        version=version.version,
        versions=list(history.versions),
        aliases=history.aliases,
        serving=history.served is version,
        digest=version.digest,
        options=version.content.options,
        files=sorted(version.content.files),
        inputs=version.signature.inputs,
        outputs=version.signature.outputs,
        accepts=request_kinds(version),
        added_outputs=version.signature.added_outputs,
        processing=_without_labels(version.signature.processing),
        device=registry.device(version),
        loaded=version.digest in loaded,
        batchable=obstacle is None,
        batch_obstacle=obstacle,
    )


def _without_labels(processing: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """There can be thousands."""
    if not isinstance(output := processing.get("output"), dict):
        return processing
    return processing | {"output": {key: output[key] for key in output if key != "labels"}}


@router.get("")
async def list_models(registry: Models) -> Listing:
    histories = await registry.catalog.histories()
    loaded = await registry.loaded()
    return Listing(models=[_descriptor(registry, each, each.shown, loaded) for each in histories])


_UNCHANGED = {"model": Descriptor, "description": "The newest version already has this content."}


@router.post("", status_code=201, responses={200: _UNCHANGED}, openapi_extra=UPLOAD_BODY)
async def add_model(
    request: Request,
    response: Response,
    registry: Models,
    model_id: Annotated[str | None, Query(alias="id")] = None,
    promote: Promote = True,
) -> Descriptor:
    """Register a version under `id`, else the file's name, else the content's hash."""
    if model_id is not None:
        check_id(model_id)
    async with registry.upload() as upload:
        content, file_name = await receive(request, upload, request.app.settings.max_upload_size)
        if model_id is None:
            stem = PurePath(file_name).stem
            model_id = stem if is_id(stem) else content.digest().removeprefix("sha256:")[:16]
        history, created = await registry.register(model_id, upload, content, promote=promote)
    version = history.versions[max(history.versions)]
    response.status_code = 201 if created else 200
    response.headers["Location"] = f"/models/{model_id}/versions/{version.version}"
    return await _describe(registry, history, version)


@router.put("/{id}", status_code=201, responses={200: _UNCHANGED}, openapi_extra=UPLOAD_BODY)
async def put_model(
    request: Request,
    response: Response,
    registry: Models,
    model_id: ModelId,
    promote: Promote = True,
) -> Descriptor:
    """Register a version. The reply comes once it is durable and ready to run."""
    return await add_model(request, response, registry, model_id, promote)


@router.get("/{id}")
async def get_model(registry: Models, model_id: ModelId) -> Descriptor:
    history = await registry.history(model_id)
    return await _describe(registry, history, history.shown)


@router.get("/{id}/versions/{version}")
async def get_version(registry: Models, model_id: ModelId, reference: Reference) -> Descriptor:
    history = await registry.history(model_id, reference)
    return await _describe(registry, history, history.resolve(reference))


async def _until_sent() -> AsyncIterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


UntilSent = Annotated[ExitStack, Depends(_until_sent)]


@router.get("/{id}/file", response_class=FileResponse)
async def get_model_file(registry: Models, model_id: ModelId, stack: UntilSent) -> FileResponse:
    return await _download(registry, model_id, attrgetter("shown"), stack)


@router.get("/{id}/versions/{version}/file", response_class=FileResponse)
async def get_version_file(
    registry: Models, model_id: ModelId, reference: Reference, stack: UntilSent
) -> FileResponse:
    return await _download(registry, model_id, methodcaller("resolve", reference), stack)


async def _download(
    registry: Registry, model_id: str, choose: Callable[[History], Version], stack: ExitStack
) -> FileResponse:
    """From a file that is already open, which a delete can no longer take away."""
    file = stack.enter_context(await asyncio.to_thread(registry.store.open_model, model_id, choose))
    return FileResponse(
        f"/dev/fd/{file.fileno()}",
        media_type="application/octet-stream",
        filename=f"{model_id}.onnx",
    )


@router.delete("/{id}", status_code=204)
async def delete_model(registry: Models, model_id: ModelId) -> None:
    """Delete every version and alias. Their numbers are never used again."""
    await registry.delete(model_id, None)


@router.delete("/{id}/versions/{version}", status_code=204)
async def delete_version(registry: Models, model_id: ModelId, reference: Reference) -> None:
    """Delete one version, unless an alias names it."""
    await registry.delete(model_id, reference)


@router.put(
    "/{id}/aliases/{name}",
    openapi_extra=documented_body({"application/json": AliasTarget.model_json_schema()}),
)
async def put_alias(request: Request, registry: Models, model_id: ModelId, name: str) -> Descriptor:
    """Point an alias at a version. The alias `default` pins what the bare id serves."""
    check_alias(name)
    # FastAPI would not read the form type of `curl -d` as JSON.
    body = await read_body(request, 1024, "fixed")
    try:
        number = AliasTarget.model_validate_json(body.decode("utf-8-sig", "replace")).version
    except ValidationError as error:
        kind = UnreadableError if error.errors()[0]["type"] == "json_invalid" else BadRequestError
        reason = describe_invalid(error.errors())
        raise kind(f'the body must be like {{"version": 2}}: {reason}') from None
    history = await registry.set_alias(model_id, name, number)
    return await _describe(registry, history, history.versions[number])


@router.delete("/{id}/aliases/{name}", status_code=204)
async def delete_alias(registry: Models, model_id: ModelId, name: str) -> None:
    await registry.remove_alias(model_id, name)
