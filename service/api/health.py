"""The probes and the metrics."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

router = APIRouter(tags=["health"])


@router.get("/health/live")
async def live() -> dict[str, str]:
    return {"status": "live"}


@router.get("/health/ready")
async def ready(request: Request) -> dict[str, str]:
    """503 until the models named at start-up are loaded, and once the device has failed."""
    request.app.check_ready()
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> PlainTextResponse:
    """The whole server's numbers, for Prometheus."""
    snapshot = await request.app.metrics.snapshot()
    text = await asyncio.to_thread(snapshot.render)
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
