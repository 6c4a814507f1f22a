"""Reads request bodies within a limit."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from starlette.requests import Request

from service.errors import over_limit

BINARY_SCHEMA = {"type": "string", "format": "binary"}


def check_declared_length(declared: bytes, limit: int, flag: str) -> None:
    if declared.isdigit() and int(declared) > limit:
        raise over_limit(f"the body of {int(declared)} bytes", limit, flag)


async def stream_body(request: Request, limit: int, flag: str) -> AsyncIterator[bytes]:
    """The body's chunks. One that declares too great a length is refused before it is sent."""
    check_declared_length(request.headers.get("content-length", "").encode(), limit, flag)
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > limit:
            raise over_limit("the body", limit, flag)
        yield chunk


async def read_body(request: Request, limit: int, flag: str) -> bytes:
    return b"".join([chunk async for chunk in stream_body(request, limit, flag)])


def documented_body(schemas: Mapping[str, Any]) -> dict[str, Any]:
    """The OpenAPI entry of a route that reads its own body, from a schema for each media type."""
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    return {"requestBody": {"required": True, "content": content}}
