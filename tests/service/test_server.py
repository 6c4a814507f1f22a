"""Against real server processes on loopback."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import onnx

from tests.service.support import (
    NPY,
    adder,
    amount_added,
    assert_error,
    npy,
    parse_model,
    server_process,
    snapshot,
    wait_for,
)


@contextmanager
def curl_upload(client, length, headers=""):
    """Send an upload's head as `curl -T` does. Yields the socket and the first status line."""
    url = client.base_url
    with socket.create_connection((url.host, url.port)) as connection:
        head = f"Host: localhost\r\nContent-Length: {length}\r\nExpect: 100-continue\r\n{headers}"
        connection.sendall(f"PUT /models/m HTTP/1.1\r\n{head}\r\n".encode())
        yield connection, connection.recv(4096).partition(b"\r\n")[0]


def test_a_kill_keeps_what_was_acknowledged_and_nothing_else(store_path):
    with server_process(store_path, "--demo") as client:
        client.put("/models/m", content=adder(1))
        client.put("/models/m", content=adder(2))
        client.put("/models/m/aliases/old", json={"version": 1})
        before = snapshot(store_path)
        with curl_upload(client, 1 << 30) as (connection, _):
            connection.sendall(bytes(3 << 20))
            client.process.kill()
            client.process.wait()
    assert snapshot(store_path) != before

    with server_process(store_path, "--demo") as client:
        assert snapshot(store_path) == before
        assert amount_added(client, "/models/m") == 2
        assert amount_added(client, "/models/m/versions/old") == 1
        assert client.get("/models/demo").json()["versions"] == [1]
        client.process.terminate()
        assert client.process.wait(60) == 0
        assert str(store_path) in client.log.read_text()
        assert "Traceback" not in client.log.read_text()


def test_uploads_as_curl_sends_them(store_path):
    weights = np.arange(1 << 20, dtype=np.float32)
    proto = parse_model(f"(float[{weights.size}] x) => (float[n] y) {{y = Add(x, k)}}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "k"))
    large = proto.SerializeToString()
    key = "Authorization: Bearer secret\r\n"

    with server_process(store_path, variables={"INFERD_API_KEY": "secret"}) as client:
        assert_error(client.get("/models"), 401, "unauthorized")
        client.headers["Authorization"] = "Bearer secret"
        with curl_upload(client, len(large), key) as (connection, status):
            assert status == b"HTTP/1.1 100 Continue"
            connection.sendall(large)
            assert connection.recv(4096).startswith(b"HTTP/1.1 201")
        form_type = {"Content-Type": "application/x-www-form-urlencoded"}
        assert client.put("/models/m", content=large, headers=form_type).status_code == 200
        assert client.put("/models/m", files={"model": large}).status_code == 200
        reply = client.post("/models/m/infer", content=npy(weights), headers={"Content-Type": NPY})
        assert reply.content == npy(2 * weights)

        before = snapshot(store_path)
        with curl_upload(client, 1 << 40, key) as (_, status):
            assert status.startswith(b"HTTP/1.1 413")
        with curl_upload(client, len(large), key) as (connection, _):
            connection.sendall(large[:-1])
        wait_for(lambda: len(list((store_path / "uploads").iterdir())) == 1)
        assert snapshot(store_path) == before
        assert "secret" not in client.log.read_text()
        assert "Traceback" not in client.log.read_text()


def test_two_servers_share_one_store(store_path):
    with server_process(store_path) as one, server_process(store_path) as two:

        def upload(amount):
            return (one, two)[amount % 2].put("/models/m", content=adder(amount)).json()["version"]

        with ThreadPoolExecutor(12) as threads:
            versions = list(threads.map(upload, range(12)))
        assert sorted(versions) == list(range(1, 13))
        for amount, version in enumerate(versions):
            assert amount_added(one, f"/models/m/versions/{version}") == amount
        two.put("/models/m/aliases/default", json={"version": versions[5]})
        assert amount_added(one, "/models/m") == 5
        two.delete("/models/m")
        assert one.post("/models/m/infer", json={"inputs": [0]}).status_code == 404
