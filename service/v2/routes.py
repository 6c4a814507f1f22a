"""Everything under /v2 but inference itself: probes, descriptions, statistics and loading."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request

from service import __version__
from service.api.bodies import BINARY_SCHEMA, documented_body, read_body
from service.registry import Registry
from service.statistics import Histogram, Tally
from service.store import Version
from service.v2.interface import Interface, interface_of
from service.v2.loading import load_model
from service.v2.messages import lacking

_TAGS: Any = ["Open Inference Protocol"]
_EXTENSIONS = [
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "model_repository",
    "parameters",
    "statistics",
]

probes = APIRouter(prefix="/v2/health", tags=_TAGS)
router = APIRouter(prefix="/v2", tags=_TAGS)


@probes.get("/live")
async def server_live() -> dict[str, bool]:
    return {"live": True}


@probes.get("/ready")
async def server_ready(request: Request) -> dict[str, bool]:
    request.app.check_ready()
    return {"ready": True}


@router.get("")
async def server_metadata() -> dict[str, Any]:
    return {"name": "inferd", "version": __version__, "extensions": _EXTENSIONS}


@router.get("/models/stats")  # before the route that would take `stats` for a name
async def all_statistics(request: Request) -> dict[str, Any]:
    registry: Registry = request.app.registry
    histories = await registry.catalog.histories()
    return await _statistics(registry, [v for each in histories for v in each.versions.values()])


@router.get("/models/{name}/stats")
@router.get("/models/{name}/versions/{version}/stats")
async def model_statistics(request: Request, name: str, version: str | None = None) -> Any:
    registry: Registry = request.app.registry
    history = await registry.history(name, version)
    if version is None and history.versions:
        return await _statistics(registry, list(history.versions.values()))
    return await _statistics(registry, [history.resolve(version)])


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready")
async def model_ready(request: Request, name: str, version: str | None = None) -> dict[str, Any]:
    """A stored version is ready, since a request loads it."""
    request.app.check_ready()
    (await request.app.registry.history(name, version)).resolve(version)
    return {"name": name, "ready": True}


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}")
async def model_metadata(request: Request, name: str, version: str | None = None) -> Any:
    numbers, interface = await _described(request.app.registry, name, version)
    return {"name": name, "versions": list(map(str, numbers)), **interface.metadata()}


@router.get("/models/{name}/config")
@router.get("/models/{name}/versions/{version}/config")
async def model_config(request: Request, name: str, version: str | None = None) -> Any:
    _, interface = await _described(request.app.registry, name, version)
    return {"name": name, **interface.config()}


_BODY = documented_body(
    {"application/json": {"type": "object"}, "application/octet-stream": BINARY_SCHEMA}
)


@router.post("/models/{name}/infer", openapi_extra=_BODY)
@router.post("/models/{name}/versions/{version}/infer", openapi_extra=_BODY)
async def model_infer(name: str, version: str | None = None) -> None:
    """Run a model on JSON or binary tensors."""
    # Never called: this serves only the OpenAPI schema and 405s.


@router.post("/repository/index")
async def repository_index(request: Request) -> list[dict[str, str]]:
    registry: Registry = request.app.registry
    histories, loaded = await registry.catalog.histories(), await registry.loaded()
    return [
        {
            "name": history.id,
            "version": str(number),
            "state": "READY",
            "reason": "" if version.digest in loaded else "loads at its next request",
        }
        for history in histories
        for number, version in sorted(history.versions.items())
    ]


@router.post("/repository/models/{name}/load")
async def repository_load(request: Request, name: str) -> dict[str, Any]:
    """Have a model in memory, after registering any files that come with the request."""
    settings = request.app.settings
    # The files are inside JSON, so unlike an upload they are held in memory.
    if settings.max_upload_size < settings.max_request_size:
        body = await read_body(request, settings.max_upload_size, "--max-upload-size")
    else:
        body = await read_body(request, settings.max_request_size, "--max-request-size")
    await load_model(request.app.registry, settings, name, body)
    return {}


@router.post("/repository/models/{name}/unload")
async def repository_unload(request: Request, name: str) -> dict[str, Any]:
    """Free a model's memory. Nothing is deleted."""
    await request.app.registry.unload(name)
    return {}


def _refuse(feature: str, *paths: str) -> None:
    async def refuse() -> None:
        raise lacking(feature)

    for path in paths:
        router.add_api_route(path, refuse, methods=["GET", "POST"], include_in_schema=False)


_refuse("shared memory", "/systemsharedmemory/{rest:path}", "/cudasharedmemory/{rest:path}")
_refuse("trace settings", "/trace/setting", "/models/{name}/trace/setting")
_refuse("log settings", "/logging")
_refuse(
    "the generate extension", "/models/{rest:path}/generate", "/models/{rest:path}/generate_stream"
)


async def _described(
    registry: Registry, name: str, reference: str | None
) -> tuple[list[int], Interface]:
    history = await registry.history(name, reference)
    version = history.shown if reference is None else history.resolve(reference)
    numbers = sorted(history.versions) if reference is None else [version.version]
    return numbers, await asyncio.to_thread(interface_of, version, registry.store)


async def _statistics(registry: Registry, versions: list[Version]) -> dict[str, Any]:
    tallies = (await registry.statistics.total()).versions
    return {"model_stats": [_entry(each, tallies[each.id, each.version]) for each in versions]}


def _entry(version: Version, tally: Tally) -> dict[str, Any]:
    durations = {
        "success": tally.successes,
        "fail": tally.failures,
        "queue": tally.phases["queue"],
        "compute_input": tally.phases["decode"],
        "compute_infer": tally.phases["run"],
        "compute_output": tally.phases["encode"],
        # There is no cache of responses, but Triton's tools read these.
        "cache_hit": Histogram(),
        "cache_miss": Histogram(),
    }
    return {
        "name": version.id,
        "version": str(version.version),
        "last_inference": round(tally.last_inference * 1e3),
        "inference_count": tally.rows,
        "execution_count": tally.runs.count,
        "inference_stats": {
            name: {"count": each.count, "ns": round(each.sum * 1e9)}
            for name, each in durations.items()
        },
    }
