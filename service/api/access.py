"""Who may make which request. A route that is not listed here needs an API key."""

import hmac
import logging
import re
from collections.abc import Sequence
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path

from service.api.call import Call
from service.errors import BadRequestError, ForbiddenError, UnauthorizedError, quote
from service.settings import Settings
from service.store import Store

logger = logging.getLogger("inferd")

_MODEL = r"/models/[^/]+(/versions/[^/]+)?"
_PUBLIC = re.compile(r"(GET|HEAD) ((/v2)?/health/(live|ready)|/|/docs|/console/static/[^/]+)")
_LIST_OR_RUN = re.compile(
    rf"(GET|HEAD) (/metrics|/openapi\.json|/models|{_MODEL})"
    rf"|(GET|HEAD) /v2({_MODEL}(/ready|/config|/stats)?)?"
    rf"|GET /console/(activity|models/[^/]+/versions)|POST /console{_MODEL}/profile"
    rf"|POST ((/v2)?{_MODEL}/infer|/v1/embeddings|/v2/repository/index)"
)
_FORWARDING_HEADERS = {b"forwarded", b"via", b"x-real-ip"}


class Access:
    def __init__(self, settings: Settings, store: Store | None) -> None:
        """With no `store`, it guards a cluster, whose address it cannot know to be loopback."""
        self._read_only = settings.read_only
        self._no_auth = settings.no_auth
        self._api_keys = _keys(settings.api_key, settings.api_key_file)
        self._infer_keys = _keys(settings.infer_key, settings.infer_key_file)
        if self._api_keys or self._infer_keys or self._no_auth:
            return
        if store is None:
            raise BadRequestError("a cluster must be given a key: set api_key, or no_auth")
        if not _is_loopback(settings.host):
            key, is_new = store.generated_key()
            self._api_keys = _keys([key], [])
            if is_new:
                logger.warning("Generated an API key, shown only this once: %s", key)
            logger.info("Requests need the key in %s/api-key", store)

    def check(self, call: Call, path: str) -> None:
        method = call.scope["method"]
        is_public, lists_or_runs = _kind_of(f"{method} {path}")
        if is_public:
            return
        if self._api_keys or self._infer_keys:
            self._check_key(call, infer_key_suffices=lists_or_runs)
        elif not self._no_auth and (sign := _sign_of_a_stranger(call)):
            raise ForbiddenError(
                f"a server with no key answers only its own machine, and this request {sign}; "
                "start it with --api-key, or with --no-auth"
            )
        if self._read_only and not lists_or_runs and method not in ("GET", "HEAD"):
            raise ForbiddenError("this server is read-only (--read-only)")

    def _check_key(self, call: Call, *, infer_key_suffices: bool) -> None:
        scheme, _, text = call.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError("this server needs a key, as 'Authorization: Bearer KEY'")
        key = text.strip()
        if _is_among(key, self._api_keys):
            return
        if not _is_among(key, self._infer_keys):
            raise UnauthorizedError("the key is not one of this server's")
        if not infer_key_suffices:
            raise ForbiddenError("an infer key can only list and run models")


@lru_cache(maxsize=256)
def _kind_of(action: str) -> tuple[bool, bool]:
    """Whether it is public, and whether it only lists or runs models."""
    return bool(_PUBLIC.fullmatch(action)), bool(_LIST_OR_RUN.fullmatch(action))


def _keys(given: Sequence[str], files: Sequence[str]) -> list[bytes]:
    # A secret that came out empty must not leave the server open.
    keys = [key.strip() for key in given]
    if "" in keys:
        raise BadRequestError("a key cannot be empty")
    for name in files:
        if not (lines := Path(name).read_text("utf-8-sig").split()):
            raise BadRequestError(f"the key file {name} is empty")
        keys += lines
    return [key.encode() for key in keys]


def _is_among(key: bytes, keys: Sequence[bytes]) -> bool:
    return any(hmac.compare_digest(key, each) for each in keys)


def _sign_of_a_stranger(call: Call) -> str | None:
    """What shows that a web page, a proxy or another machine is behind a request, if anything."""
    headers = call.headers
    # A socket gives the address that was reached. A client inside this process gives a name.
    reached = (call.scope.get("server") or [""])[0]
    return _sign_among(reached, headers.get(b"host", b""), headers.get(b"origin"), *headers)


@lru_cache(maxsize=64)  # a client sends the same ones every time
def _sign_among(
    reached: str, raw_host: bytes, raw_origin: bytes | None, *names: bytes
) -> str | None:
    host = raw_host.decode("latin-1").lower()
    name = re.sub(r":\d+$", "", host).strip("[]")
    if _is_address(reached) and not _is_loopback(reached):
        return f"came in on {reached}"
    if not _is_loopback(name) and name != reached:
        return f"is for the host {quote(host)}"
    origin = None if raw_origin is None else raw_origin.decode("latin-1")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return f"comes from the page {quote(origin)}"
    for header in names:
        if header in _FORWARDING_HEADERS or header.startswith(b"x-forwarded-"):
            return f"has the proxy header {quote(header.decode('latin-1'))}"
    return None


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _is_loopback(host: str) -> bool:
    return ip_address(host).is_loopback if _is_address(host) else host == "localhost"
