"""Talks to a running server: `Client(url).infer("m", {"x": x})`."""

from service.client.clients import AsyncClient, Client
from service.client.errors import (
    BadModelError,
    DiskFullError,
    UnreachableError,
    UnsupportedModelError,
)
from service.client.tensors import Outputs
from service.errors import (
    BadInputError,
    BadRequestError,
    ConflictError,
    ForbiddenError,
    NotFoundError,
    NotReadyError,
    OverloadedError,
    ServiceError,
    TimedOutError,
    TooLargeError,
    UnauthorizedError,
)

__all__ = [
    "AsyncClient",
    "BadInputError",
    "BadModelError",
    "BadRequestError",
    "Client",
    "ConflictError",
    "DiskFullError",
    "ForbiddenError",
    "NotFoundError",
    "NotReadyError",
    "Outputs",
    "OverloadedError",
    "ServiceError",
    "TimedOutError",
    "TooLargeError",
    "UnauthorizedError",
    "UnreachableError",
    "UnsupportedModelError",
]
