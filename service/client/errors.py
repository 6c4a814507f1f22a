"""Failures as exceptions. Most are the very classes that the server raised."""

import httpx

from service.errors import ServiceError, quote


class UnreachableError(ServiceError):
    """No whole reply came. The server may or may not have acted."""

    status, code = 503, "unreachable"


class BadModelError(ServiceError):
    status, code = 422, "bad_model"


class UnsupportedModelError(ServiceError):
    status, code = 422, "unsupported_model"


class DiskFullError(ServiceError):
    status, code = 507, "disk_full"


def failure_in(response: httpx.Response) -> ServiceError:
    try:
        body = response.json()
        message, code = str(body["error"]), str(body["code"])
    except (ValueError, TypeError, KeyError):
        return foreign_reply(response)
    kinds = {kind.code: kind for kind in reversed(ServiceError.__subclasses__())}
    error = kinds.get(code, ServiceError)(message)
    error.status, error.code = response.status_code, code
    return error


def foreign_reply(response: httpx.Response) -> ServiceError:
    """Such as a proxy's error page, or whatever else listens at that address."""
    error = ServiceError(
        f"the reply from {address(response.url)} is not inferd's: "
        f"{response.status_code} {response.reason_phrase}, {quote(response.text)}"
    )
    error.status, error.code = response.status_code, "foreign_reply"
    return error


def address(url: httpx.URL) -> str:
    """Without any password in it."""
    return f"{url.scheme}://{url.netloc.decode()}"
