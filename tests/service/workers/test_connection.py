"""What a real server does with the bytes of one connection."""

import json
import socket
from contextlib import closing
from http.client import HTTPResponse

import pytest

from tests.service.support import adder, metric, model, npy, server_process, wait_for

KEY = "Authorization: Bearer secret"
FILL = model("(int64[1] n) => (float[m] y) {y = ConstantOfShape(n)}")
PICK = model("(int64[n] x) => (float[n] y) <float[2] table = {5, 6}> {y = Gather(table, x)}")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("server") / "store"
    flags = ["--workers=2", "--api-key=secret", "--stall-timeout=2", "--device=cpu"]
    with server_process(store, *flags) as client:
        client.headers["Authorization"] = "Bearer secret"
        for name, content in {"add": adder(1), "fill": FILL, "pick": PICK}.items():
            client.put(f"/models/{name}", content=content).raise_for_status()
        yield client
        assert "Traceback" not in client.log.read_text()


def request(path, body, *headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"POST {path} HTTP/1.1", "Host: x", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def add(number, *headers):
    return request("/models/add/infer", {"inputs": [number]}, KEY, *headers)


class Wire:
    def __init__(self, server, *pieces):
        self.socket = socket.create_connection((server.base_url.host, server.base_url.port), 120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for piece in pieces:
            self.socket.sendall(piece)

    def makefile(self, mode):
        return self.socket.makefile(mode, buffering=0)  # so that it reads no later reply

    def reply(self):
        with HTTPResponse(self) as reply:
            reply.begin()
            reply.body = b"".join(iter(lambda: reply.read(1 << 16), b""))
        return reply

    def number(self):
        return json.loads(self.reply().body)["outputs"]["y"]["data"][0]

    def close(self):
        self.socket.close()


V2 = {"inputs": [{"name": "x", "shape": [1], "datatype": "FP32", "data": [2]}], "id": "mine"}


@pytest.mark.parametrize(
    ("status", "path", "body", "headers"),
    [
        (200, "/models/add/infer", {"inputs": [2]}, [KEY]),
        (200, "/models/add/versions/1/infer?outputs=y&timeout=60", {"inputs": [2]}, [KEY]),
        (200, "/models/add/infer", npy([2.0]), [KEY, "Content-Type: application/x-npy"]),
        (200, "/models/add/infer", {"inputs": [2]}, [KEY, "Accept: application/x-npy"]),
        (200, "/v2/models/add/infer", V2, [KEY]),
        (200, "/v2/models/add/infer", V2 | {"parameters": {"binary_data_output": True}}, [KEY]),
        (401, "/models/add/infer", {"inputs": [2]}, []),
        (401, "/models/add/infer", {"inputs": [2]}, [f"{KEY}s"]),
        (401, "/v2/models/add/infer", V2, []),
        (404, "/models/none/infer", {"inputs": [2]}, [KEY]),
        (404, "/models/add/versions/9/infer", {"inputs": [2]}, [KEY]),
        (400, "/models/add/infer", b"{", [KEY]),
        (406, "/models/add/infer", {"inputs": [2]}, [KEY, "Accept: text/html"]),
        (422, "/models/add/infer", {"inputs": [[2]]}, [KEY]),
        (422, "/models/add/infer?timeout=no", {"inputs": [2]}, [KEY]),
        (422, "/models/pick/infer", {"inputs": [7]}, [KEY]),
    ],
)
def test_a_small_request_gets_the_reply_that_the_app_gives(server, status, path, body, headers):
    replies = []
    for care in ("X-Nothing: special", "Connection: close"):  # the second is always the app's
        with closing(Wire(server, request(path, body, *headers, care, "X-Request-Id: r1"))) as wire:
            reply = wire.reply()
        timed = {name: bool(reply.headers[name]) for name in ("date", "server-timing")}
        lines = {name.lower(): value for name, value in reply.headers.items()} | timed
        replies.append((reply.status, reply.body, lines | {"connection": None}))
    assert replies[0] == replies[1]
    assert (replies[0][0], replies[0][2]["x-request-id"]) == (status, "r1")


def test_requests_with_one_head_share_nothing_else(server):
    bodies = [V2 | {"parameters": {"binary_data_output": True}}, V2 | {"id": "next"}]
    with closing(Wire(server)) as wire:
        replies = []
        for body in bodies:
            text = json.dumps(body).ljust(200).encode()
            wire.socket.sendall(request("/v2/models/add/infer", text, KEY))
            replies.append(wire.reply())
    assert [each.headers["Content-Type"][12:] for each in replies] == ["octet-stream", "json"]
    assert json.loads(replies[1].body)["id"] == "next"


def test_each_request_is_counted_once_and_has_its_own_id_in_any_worker(server):
    def counts():
        names = ["request_seconds_count", "batch_size_sum", "rows_total", "cache_hits_total"]
        return [metric(server, f"inferd_{name}") for name in names]

    before, ids = counts(), set()
    for _ in range(4):
        with closing(Wire(server)) as wire:
            for index in (0, 1, 9):
                wire.socket.sendall(request("/models/pick/infer", {"inputs": [index]}, KEY))
                ids.add(wire.reply().headers["X-Request-Id"])
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [12, 12, 8, 12]
    assert len(ids) == 12
    assert len({each.partition("-")[0] for each in ids}) == 2


def test_replies_keep_their_order_however_the_bytes_arrive(server):
    stream = b"".join(add(number) for number in range(3))
    size = len(add(0))
    for cut in (1, size - len('{"inputs": [0]}'), size - 1, size, size + 5, len(stream)):
        with closing(Wire(server, stream[:cut], stream[cut:])) as wire:
            assert [wire.number() for _ in range(3)] == [1, 2, 3]
            wire.socket.sendall(add(7))
            assert wire.number() == 8


def test_a_body_that_looks_like_a_request_is_only_a_body(server):
    inner = add(1)
    outer = request("/models/add/infer", inner, KEY, "Expect: 100-continue").removesuffix(inner)
    with closing(Wire(server, outer)) as wire:
        assert wire.socket.recv(4096).startswith(b"HTTP/1.1 100")
        wire.socket.sendall(inner)
        assert wire.reply().status == 400


def test_a_stalled_connection_is_ended(server):
    large = request("/models/fill/infer", {"inputs": [8 << 20]}, KEY, "Accept: application/x-npy")
    upload = b"PUT /models/m HTTP/1.1\r\nHost: x\r\n%b\r\nContent-Length: 9\r\n\r\n" % KEY.encode()
    unfinished = [add(1)[:20], add(1)[:-15], add(1)[:-1], upload]
    idle, silent, deaf, *stalled = wires = [
        Wire(server, each) for each in [add(1), b"", large, *unfinished]
    ]
    try:
        assert idle.number() == 2
        for wire in stalled:
            reply = wire.reply()
            assert reply.status == 408
            assert "--stall-timeout" in json.loads(reply.body)["error"]
            assert wire.socket.recv(1) == b""
        assert silent.socket.recv(1) == b""
        wait_for(lambda: metric(server, "inferd_errors_total", code="stalled") == 5)
        assert len(deaf.reply().body) < 32 << 20
        idle.socket.sendall(add(2))  # which was waiting for nothing
        assert idle.number() == 3
    finally:
        for wire in wires:
            wire.close()


def test_an_endless_head_is_refused(server):
    wire = Wire(server, b"GET / HTTP/1.1\r\nX-Long: ")
    with closing(wire), pytest.raises(ConnectionError):
        wire.socket.sendall(b"a" * (64 << 20))
    wait_for(lambda: "status=431" in server.log.read_text())
