import re
from collections import defaultdict

import pytest
from fastapi.routing import iter_route_contexts

from service import app as app_module
from service.errors import BadRequestError
from tests.service.processing.models import register_embedder
from tests.service.support import adder, assert_error, server_process, snapshot

# Every other route, including any new one, must refuse all but an API key.
PUBLIC = {
    *(f"GET {prefix}/health/{probe}" for prefix in ("", "/v2") for probe in ("live", "ready")),
    *(f"{method} {page}" for method in ("GET", "HEAD") for page in ("/", "/docs")),
    "GET /console/static/{name}",
}
_OF_A_VERSION = [
    "GET /models/{id}%s",
    "POST /models/{id}%s/infer",
    "POST /console/models/{id}%s/profile",
    "POST /v2/models/{name}%s/infer",
    *(f"GET /v2/models/{{name}}%s{end}" for end in ("", "/ready", "/config", "/stats")),
]
LIST_OR_RUN = {
    *(route % version for route in _OF_A_VERSION for version in ("", "/versions/{version}")),
    "GET /console/activity",
    "GET /console/models/{id}/versions",
    "GET /metrics",
    "GET /models",
    "GET /openapi.json",
    "HEAD /openapi.json",
    "GET /v2",
    "GET /v2/models/stats",
    "POST /v1/embeddings",
    "POST /v2/repository/index",
}
DOWNLOAD = {"GET /models/{id}/file", "GET /models/{id}/versions/{version}/file"}
V2_BODY = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [0]}]}
ADMIN, READER = "admin-secret", "reader-secret"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def path_of(route):
    # The model is named like a route, to catch a rule that looks only at a path's end.
    path = route.replace("static/{name}", "static/main.js").replace("aliases/{name}", "aliases/a")
    return re.sub(r"{\w+}", "infer", path.replace("{version}", "1"))


@pytest.fixture
def routes(client):
    """The app's whole table, as `METHOD PATH`."""
    contexts = iter_route_contexts(client.app.routes)
    found = {f"{method} {route.path}" for route in contexts for method in route.methods}
    found |= {route for route in LIST_OR_RUN if route.endswith("/profile")}
    for short_cut in app_module._SHORT_CUTS:  # these never reach the table
        assert any(short_cut.fullmatch(path_of(route.split()[1])) for route in found)
    return sorted(found, key=lambda route: route.startswith("DELETE"))


def walk(server, routes, headers=None):
    """Call every route, and group them by the status that they gave."""
    groups = defaultdict(set)
    for route in routes:
        method, path = path_of(route).split()
        body = {"model": "words", "input": "a"} if path.startswith("/v1") else {"inputs": [0]}
        if path.startswith("/v2"):
            body = V2_BODY if path.endswith("/infer") else {}
        reply = server.request(method, path, json=body, headers=headers)
        groups[reply.status_code if reply.is_error else "served"].add(route)
    return groups


@pytest.fixture
def _stored_models(client):
    client.put("/models/infer", content=adder(1))
    register_embedder(client, model_id="words")


def served(groups, refusal):
    assert groups.keys() == {"served", refusal}
    return groups["served"]


@pytest.mark.usefixtures("_stored_models")
def test_every_route_needs_its_key_and_no_key_is_logged(routes, store_path):
    flags = f"--api-key={ADMIN}", f"--infer-key={READER}", "--workers=1"
    with server_process(store_path, *flags) as server:
        before = snapshot(store_path)
        # First, so that what a connection was allowed cannot outlast the key that it showed.
        assert served(walk(server, routes, bearer(READER)), 403) == PUBLIC | LIST_OR_RUN
        wrong = None, bearer(f"{ADMIN}x"), {"Authorization": "Bearer"}, {"Authorization": ADMIN}
        for headers in wrong:
            assert served(walk(server, routes, headers), 401) == PUBLIC
        assert server.get("/models", params={"key": ADMIN}).headers["www-authenticate"] == "Bearer"
        assert snapshot(store_path) == before
        proxied = bearer(ADMIN) | {"Host": "example.com", "X-Forwarded-For": "192.0.2.1"}
        assert not walk(server, routes, proxied).keys() & {401, 403}
        assert "401" in server.log.read_text()
        assert "-secret" not in server.log.read_text()


STRANGERS = [
    {"Host": "example.com"},
    {"Host": "localhost.example.com:8000"},
    {"Origin": "https://example.com"},
    {"Origin": "http://127.0.0.1:3000"},
    {"Origin": "null"},
    {"X-Forwarded-For": "192.0.2.1"},
    {"Forwarded": "for=192.0.2.1"},
]


@pytest.mark.usefixtures("_stored_models")
def test_read_only_refuses_every_change_and_no_key_refuses_pages_and_proxies(routes, store_path):
    before = snapshot(store_path)
    with server_process(store_path, "--read-only", "--workers=1") as server:
        groups = walk(server, routes)
        for route in groups.pop(400):
            assert "does not support" in server.get(path_of(route).removeprefix("GET ")).text
        assert served(groups, 403) == PUBLIC | LIST_OR_RUN | DOWNLOAD
        for headers in STRANGERS:
            assert served(walk(server, routes, headers), 403) == PUBLIC
    assert snapshot(store_path) == before


def test_without_a_key_this_machine_is_served(client):
    for host in ("localhost:8000", "LOCALHOST", "127.0.0.1:9", "[::1]:8000"):
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert client.get("/models", headers=headers).status_code == 200


def test_an_app_exposed_by_another_server_stays_closed(client):
    # The in-process transport reports the URL's host as the address that was reached.
    reply = client.get("http://192.0.2.1/models", headers={"Host": "localhost"})
    assert_error(reply, 403, "forbidden", "192.0.2.1")


def test_off_loopback_a_private_key_is_generated_and_shown_once(start, store_path, caplog):
    start(host="0.0.0.0")
    client = start(host="0.0.0.0")
    key = (store_path / "api-key").read_text().strip()
    assert caplog.text.count(key) == 1
    assert (store_path / "api-key").stat().st_mode & 0o077 == 0
    assert_error(client.get("/models"), 401, "unauthorized")
    assert client.get("/models", headers=bearer(key)).status_code == 200


def test_no_auth_opens_the_server_unless_a_key_is_set(start):
    foreign = {"Host": "example.com"}
    assert start(host="0.0.0.0", no_auth=True).get("/models", headers=foreign).status_code == 200
    assert start(no_auth=True, infer_key=["k"]).get("/models").status_code == 401


def test_keys_come_from_files_and_variables(start, tmp_path, monkeypatch):
    (tmp_path / "keys").write_bytes(b"one\r\ntwo\r\n")
    monkeypatch.setenv("INFERD_API_KEY", "three,four")
    client = start(api_key_file=[str(tmp_path / "keys")])
    for key in ("one", "two", "three", "four"):
        assert client.delete("/models/absent", headers=bearer(key)).status_code == 404


def test_an_empty_key_stops_the_start(start, tmp_path):
    (tmp_path / "keys").write_text("\n")
    for settings in ({"api_key": [""]}, {"infer_key_file": [str(tmp_path / "keys")]}):
        with pytest.raises(BadRequestError, match="empty"):
            start(**settings)
