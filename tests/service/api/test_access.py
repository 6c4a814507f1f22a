import re

import pytest
from fastapi.routing import iter_route_contexts

from service.errors import BadRequestError
from tests.service.processing.models import register_embedder
from tests.service.support import adder, assert_error, snapshot

PUBLIC = {"GET /health/live", "GET /health/ready", "GET /", "GET /docs", "GET /openapi.json"}
PUBLIC |= {"GET /console/static/{name}"}
LIST_OR_RUN = {
    "GET /console/activity",
    "GET /console/models/{id}/versions",
    "GET /metrics",
    "GET /models",
    "GET /models/{id}",
    "GET /models/{id}/versions/{version}",
    "POST /models/{id}/infer",
    "POST /v1/embeddings",
    "POST /models/{id}/versions/{version}/infer",
}
DOWNLOAD = {"GET /models/{id}/file", "GET /models/{id}/versions/{version}/file"}


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def walk(client, headers=None):
    """Call every route of the app, and group the routes by the status that they gave."""
    groups = {}
    for route in iter_route_contexts(client.app.routes):
        # The model is named like a route, to catch a rule that looks only at a path's end.
        path = route.path.replace("{id}", "infer").replace("static/{name}", "static/main.js")
        path = re.sub(r"{\w+}", "1", path)
        for method in route.methods - {"HEAD"}:
            body = {"model": "words", "input": "a"} if "embeddings" in path else {"inputs": [0]}
            reply = client.request(method, path, json=body, headers=headers)
            status = reply.status_code if reply.status_code >= 400 else "served"
            groups.setdefault(status, set()).add(f"{method} {route.path}")
    return groups


@pytest.fixture(autouse=True)
def _stored_model(client):
    client.put("/models/infer", content=adder(1))
    register_embedder(client, model_id="words")


def test_every_route_needs_its_key(start, store_path):
    client = start(api_key=["admin"], infer_key=["reader"])
    before = snapshot(store_path)
    for headers in (None, bearer("wrong"), bearer(""), {"Authorization": "Basic admin"}):
        groups = walk(client, headers)
        assert (groups.keys(), groups["served"]) == ({"served", 401}, PUBLIC)
    groups = walk(client, bearer("reader"))
    assert (groups.keys(), groups["served"]) == ({"served", 403}, PUBLIC | LIST_OR_RUN)
    assert snapshot(store_path) == before
    assert not walk(client, bearer("admin")).keys() & {401, 403}
    assert client.get("/models").headers["www-authenticate"] == "Bearer"


def test_read_only_refuses_every_change(start, store_path):
    before = snapshot(store_path)
    groups = walk(start(read_only=True, api_key=["admin"]), bearer("admin"))
    assert (groups.keys(), groups["served"]) == ({"served", 403}, PUBLIC | LIST_OR_RUN | DOWNLOAD)
    assert snapshot(store_path) == before


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.com"},
        {"Host": "localhost.example.com:8000"},
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:3000"},
        {"Origin": "null"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"Forwarded": "for=192.0.2.1"},
    ],
)
def test_without_a_key_web_pages_and_proxies_are_refused(start, client, headers):
    groups = walk(client, headers)
    assert (groups.keys(), groups["served"]) == ({"served", 403}, PUBLIC)
    assert start(api_key=["k"]).get("/models", headers=headers | bearer("k")).status_code == 200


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
        assert client.get("/models/infer/file", headers=bearer(key)).status_code == 200


def test_an_empty_key_stops_the_start(start, tmp_path):
    (tmp_path / "keys").write_text("\n")
    for settings in ({"api_key": [""]}, {"infer_key_file": [str(tmp_path / "keys")]}):
        with pytest.raises(BadRequestError, match="empty"):
            start(**settings)
