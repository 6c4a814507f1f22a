"""Every failure, whoever raised it, as a reply in the one error format."""

import logging
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from engine import (
    BudgetError,
    DeviceLostError,
    DeviceMemoryError,
    InputError,
    LimitError,
    ModelError,
    UnsupportedModelError,
)
from service.errors import ServiceError, describe_invalid, quote
from service.memory import forget_frames
from service.store import is_disk_full

logger = logging.getLogger("inferd")

FAILURE = "inferd.failure"  # the key in a request's scope that tells the log what went wrong

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class V2Failure(BaseModel):
    error: str = Field(description="What was expected, and what came.")


class Failure(V2Failure):
    code: str = Field(examples=["bad_input"])


class OpenAiFailure(BaseModel):
    error: dict[str, str | None] = Field(description="Its message, type, param and code.")


def documented_failures(model: type[BaseModel]) -> dict[int | str, dict[str, Any]]:
    return {"4XX": {"model": model}, "5XX": {"model": model}}


async def failure_response(request: Request, error: Exception) -> Response:
    status, code, message = _classify(request, error)
    request.app.registry.statistics.own.errors[code] += 1
    request.scope[FAILURE] = code, message
    if status == 500 or isinstance(error, DeviceLostError):
        logger.error("%s %r failed", request.method, request.scope["path"], exc_info=error)
    else:
        forget_frames(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    return failure_in_protocol(request, status, code, message, headers)


def failure_in_protocol(
    request: Request, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    # A message may quote a model or a request, whose text need not be valid Unicode.
    failure = Failure(error=message.encode(errors="backslashreplace").decode(), code=code)
    headers = headers or _HEADERS.get(status)
    path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    if path.startswith("/v1/"):  # as OpenAI's clients expect it
        kind = "invalid_request_error" if status < 500 else "server_error"
        details = {"message": failure.error, "type": kind, "param": None, "code": code}
        return JSONResponse({"error": details}, 400 if status == 422 else status, headers)
    if path.startswith("/v2"):
        # The Open Inference Protocol has no codes, and one status for any bad argument.
        body = failure.model_dump_json(exclude={"code"})
        return Response(body, 400 if status == 422 else status, headers, "application/json")
    return Response(failure.model_dump_json(), status, headers, "application/json")


def _classify(request: Request, error: Exception) -> tuple[int, str, str]:
    path = quote(request.scope["path"])
    match error:
        case ServiceError():
            return error.status, error.code, str(error)
        case InputError():
            return 422, "bad_input", str(error)
        case BudgetError():
            return 503, "overloaded", f"{error} (--max-total-run-memory)"
        case LimitError():
            return 413, "too_large", f"{error} (--max-run-memory)"
        case DeviceMemoryError():
            return 503, "overloaded", str(error)
        case DeviceLostError():
            return 503, "device_lost", str(error)
        case UnsupportedModelError():
            return 422, "unsupported_model", str(error)
        case ModelError():
            return 422, "bad_model", str(error)
        case RequestValidationError() if error.errors()[0]["type"] == "json_invalid":
            return 400, "unreadable", "the body is not JSON"
        case RequestValidationError():
            return 422, "bad_request", describe_invalid(error.errors())
        case HTTPException(status_code=404):
            return 404, "not_found", f"there is nothing at {path}; /docs lists the routes"
        case HTTPException(status_code=405):
            return 405, "method_not_allowed", f"{path} does not take {request.method}"
        case HTTPException():
            return error.status_code, "unreadable", error.detail
        case ClientDisconnect():
            return 400, "unreadable", "the connection closed before the body ended"
        case OSError() if is_disk_full(error):
            return 507, "disk_full", "the store's disk is full; delete a model or free some space"
        case _:
            return 500, "internal", "inferd failed on this request; the server's log has the cause"
