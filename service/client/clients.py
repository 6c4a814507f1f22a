"""The two clients, which differ only in how they wait for a call."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, signature
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from service.client import calls
from service.client.calls import Call
from service.client.errors import UnreachableError, address, failure_in, foreign_reply
from service.errors import BadRequestError, quote

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
# An upload's reply waits for the compiler, and the server has its own deadline for a run.
_PATIENCE = httpx.Timeout(None, connect=10)


def _blocking(prepare: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.send(prepare(*args, **kwargs))

    return _documented_as(prepare, method)


def _awaitable(
    prepare: Callable[P, Call[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.send(prepare(*args, **kwargs))

    return _documented_as(prepare, method)


def _documented_as(prepare: Callable[..., Any], method: T) -> T:
    """So that `help` and editors show the call's own arguments."""
    own, this = signature(prepare), Parameter("self", Parameter.POSITIONAL_ONLY)
    vars(method)["__signature__"] = own.replace(
        parameters=[this, *own.parameters.values()], return_annotation=own.empty
    )
    wraps(prepare)(method)  # type: ignore[arg-type]
    return method


class Client:
    """Threads may share one. `options` go to `httpx.Client`: `verify`, `timeout` and the rest."""

    def __init__(self, url: str = DEFAULT_URL, key: str | None = None, **options: Any) -> None:
        self.http = httpx.Client(**_settings(url, key, options))

    infer = _blocking(calls.infer)
    upload = _blocking(calls.upload)
    models = _blocking(calls.models)
    describe = _blocking(calls.describe)
    download = _blocking(calls.download)
    delete = _blocking(calls.delete)
    set_alias = _blocking(calls.set_alias)
    remove_alias = _blocking(calls.remove_alias)

    def send(self, call: Call[T]) -> T:
        with _sending(call, self.http.base_url):
            return _read(call, self.http.request(call.method, call.path, **call.arguments))

    def close(self) -> None:
        self.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient:
    """`Client`, with methods to await."""

    def __init__(self, url: str = DEFAULT_URL, key: str | None = None, **options: Any) -> None:
        self.http = httpx.AsyncClient(**_settings(url, key, options))

    infer = _awaitable(calls.infer)
    upload = _awaitable(calls.upload)
    models = _awaitable(calls.models)
    describe = _awaitable(calls.describe)
    download = _awaitable(calls.download)
    delete = _awaitable(calls.delete)
    set_alias = _awaitable(calls.set_alias)
    remove_alias = _awaitable(calls.remove_alias)

    async def send(self, call: Call[T]) -> T:
        with _sending(call, self.http.base_url):
            return _read(call, await self.http.request(call.method, call.path, **call.arguments))

    async def close(self) -> None:
        await self.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _settings(url: str, key: str | None, options: dict[str, Any]) -> dict[str, Any]:
    try:
        base = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL as error:
        raise BadRequestError(f"{quote(url)} is not a URL: {error}") from None
    headers = httpx.Headers(options.get("headers"))
    if key := (key or "").strip():
        if not (key.isascii() and key.isprintable()):  # httpx's own error would show the key
            raise BadRequestError("a key must be one line of ASCII text")
        headers["Authorization"] = f"Bearer {key}"
    # A proxy from the environment cannot reach this machine's ports, and should not see the key.
    defaults = {"timeout": _PATIENCE, "trust_env": base.host not in _THIS_MACHINE}
    return defaults | options | {"base_url": base, "headers": headers}


@contextmanager
def _sending(call: Call[Any], url: httpx.URL) -> Iterator[None]:
    try:
        with call.open_files:
            yield
    except httpx.RequestError as error:
        reason = str(error) or type(error).__name__
        raise UnreachableError(f"no reply from {address(url)}: {reason}") from error


def _read(call: Call[T], response: httpx.Response) -> T:
    if not response.is_success:
        raise failure_in(response)
    try:
        return call.read(response)
    except (ValueError, TypeError, KeyError) as error:
        raise foreign_reply(response) from error
