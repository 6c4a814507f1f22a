"""What the service refuses, each with its HTTP status and the code that clients match on."""

from collections.abc import Iterable

from pydantic import ByteSize
from pydantic_core import ErrorDetails


class ServiceError(Exception):
    """The base of every error whose message is fit to show to a user."""

    status = 500
    code = "internal"


class UnreadableError(ServiceError):
    status, code = 400, "unreadable"


class UnauthorizedError(ServiceError):
    status, code = 401, "unauthorized"


class ForbiddenError(ServiceError):
    status, code = 403, "forbidden"


class NotFoundError(ServiceError):
    status, code = 404, "not_found"


class NotAcceptableError(ServiceError):
    status, code = 406, "not_acceptable"


class ConflictError(ServiceError):
    status, code = 409, "conflict"


class TooLargeError(ServiceError):
    status, code = 413, "too_large"


class BadRequestError(ServiceError):
    """A readable request with a wrong id, parameter, option or form field."""

    status, code = 422, "bad_request"


class BadOptionsError(BadRequestError):
    """Options or side files that are wrong, or that do not fit their model."""


class BadInputError(ServiceError):
    status, code = 422, "bad_input"


class StoreError(ServiceError):
    """The store is damaged, or is not one that this release can read."""

    status, code = 500, "store_damaged"


class StoreUnavailableError(ServiceError):
    """The store's bucket cannot be reached, or refuses. Nothing is known to be damaged."""

    status, code = 503, "store_unavailable"


class NotReadyError(ServiceError):
    status, code = 503, "not_ready"


class OverloadedError(ServiceError):
    status, code = 503, "overloaded"


class TimedOutError(ServiceError):
    status, code = 504, "timeout"


class ClientGoneError(ServiceError):
    """Nobody receives this one. The status is what proxies log for it."""

    status, code = 499, "client_gone"


def over_limit(what: str, limit: int, flag: str) -> TooLargeError:
    return TooLargeError(f"{what} is over the limit of {ByteSize(limit).human_readable()} ({flag})")


def quote(value: object) -> str:
    """A client's value for a message: escaped, and cut short if it is long."""
    text = repr(value)
    return text if len(text) <= 200 else f"{text[:200]}..."


def quote_all(values: Iterable[object]) -> str:
    return ", ".join(map(quote, values))


def describe_invalid(errors: Iterable[ErrorDetails]) -> str:
    """The first of pydantic's complaints, as one sentence."""
    error = next(iter(errors))
    place = quote(".".join(map(str, error["loc"])))
    if error["type"] == "extra_forbidden":
        return f"the key {place} is unknown"
    if error["type"] == "missing":
        return f"{place} is missing"
    reason = error["msg"].removeprefix("Value error, ")
    reason = reason[:1].lower() + reason[1:]
    return f"{place}: {reason}" if error["loc"] else reason
