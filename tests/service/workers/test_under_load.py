"""Against real servers of two workers, on loopback."""

import io
import json
import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.engine import test_traps
from tests.engine.models import assert_same
from tests.engine.models import model as engine_model
from tests.engine.on_device import TRAPS
from tests.service.support import (
    COUNTER,
    FOREVER,
    NPY,
    adder,
    amount_added,
    metric,
    parse_model,
    server_process,
    wait_for,
)

pytestmark = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")

MIB = 1 << 20
QUEUE = 32
CACHE_BYTES = 24 * MIB
OVERHEAD_A_WORKER = 64 * MIB  # as docs/operations.md states


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    flags = [f"--max-queue={QUEUE}", f"--cache-size={CACHE_BYTES}", f"--cache-dir={folder / 'c'}"]
    with server_process(folder / "store", "--workers=2", "--device=cpu", *flags) as client:
        yield client
        assert "Traceback" not in client.log.read_text()


def workers_of(server):
    pid = server.process.pid
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def send(server, path, body):
    """On a connection of its own, which goes to the next worker in turn."""
    connection = HTTPConnection(server.base_url.host, server.base_url.port, timeout=120)
    connection.request("POST", f"{path}/infer", json.dumps(body))
    return connection


def receive(connection):
    with closing(connection):
        reply = connection.getresponse()
        return reply.status, json.load(reply)


def amounts_in_each_worker(server, path):
    replies = [receive(send(server, path, {"inputs": [0]})) for _ in range(2)]
    return [
        body["outputs"]["y"]["data"][0] if status == 200 else status for status, body in replies
    ]


def test_fifty_swaps_under_load_lose_no_request(server):
    server.put("/models/swapped", content=adder(1))
    acknowledged, answered = 1, []

    def load():
        while (at_least := acknowledged) <= 50:
            status, body = receive(send(server, "/models/swapped", {"inputs": [0]}))
            assert status == 200, body
            assert body["outputs"]["y"]["data"][0] == body["version"] >= at_least
            answered.append(body["version"])
            time.sleep(0.02)  # leaves some of the processor to the compiler

    with ThreadPoolExecutor(3) as threads:
        clients = [threads.submit(load) for _ in range(3)]
        try:
            for version in range(2, 52):
                server.put("/models/swapped", content=adder(version)).raise_for_status()
                acknowledged = version
                server.delete(f"/models/swapped/versions/{version - 1}").raise_for_status()
        finally:
            acknowledged = 51
    for client in clients:
        client.result()
    assert len(set(answered)) > 1


def test_a_change_binds_every_worker_and_finds_it_warm(server):
    for amount in (101, 102):
        server.put("/models/bound", content=adder(amount))
        loads = metric(server, "inferd_cache_loads_total")
        assert amounts_in_each_worker(server, "/models/bound") == [amount] * 2
        assert metric(server, "inferd_cache_loads_total") == loads
    assert server.put("/models/bound", content=b"not a model").status_code == 422
    server.put("/models/bound/aliases/default", json={"version": 1})
    assert amounts_in_each_worker(server, "/models/bound") == [101] * 2
    assert metric(server, "inferd_request_seconds_count", model="bound") == 6
    server.delete("/models/bound")
    assert amounts_in_each_worker(server, "/models/bound") == [404] * 2


def test_overload_is_refused_at_once_and_ends_when_the_clients_go(server):
    server.put("/models/counter", content=COUNTER)
    server.put("/models/quick", content=adder(7))
    with ExitStack() as stuck:
        for _ in range(QUEUE):
            stuck.enter_context(closing(send(server, "/models/counter", FOREVER)))
        wait_for(lambda: metric(server, "inferd_queue_depth", model="counter") == QUEUE)
        # No run has ended, so these waited for none.
        for _ in range(4):
            status, body = receive(send(server, "/models/counter", {"inputs": 1}))
            assert (status, body["code"]) == (503, "overloaded")
        assert amounts_in_each_worker(server, "/models/quick") == [7, 7]
        assert server.get("/health/ready").status_code == 200
    wait_for(lambda: metric(server, "inferd_queue_depth", model="counter") == 0)
    for _ in range(2):
        status, body = receive(send(server, "/models/counter", {"inputs": 3}))
        assert (status, body["outputs"]["y"]["data"]) == (200, 3)
    assert metric(server, "inferd_errors_total", code="timeout") == 0


def test_traps_sent_together_give_their_solo_answers(server, monkeypatch):
    def check(opset, graph, data, weights=None):
        if len(data) < 2:
            return
        proto = engine_model(graph, opset, {k: np.float32(w) for k, w in (weights or {}).items()})
        server.put("/models/trap", content=proto.SerializeToString()).raise_for_status()
        feeds = [test_traps.as_declared(proto.graph.input[: len(x)], x) for x, _ in data]
        bodies = [{"inputs": {k: v.tolist() for k, v in each.items()}} for each in feeds]
        solo = [outputs(send(server, "/models/trap", body)) for body in bodies]
        # Stopped workers find all their requests waiting, and take them in one turn.
        repeated = [body for body in bodies for _ in range(4)]
        with stopped(workers_of(server)):
            connections = [send(server, "/models/trap", body) for body in repeated]
        expected = [answer for answer in solo for _ in range(4)]
        assert_same([*map(outputs, connections)], expected, rtol=1e-4, atol=1e-5)
        checked.append(graph)

    def outputs(connection):
        status, body = receive(connection)
        assert status == 200, body
        return [np.array(each["data"], each["dtype"]) for each in body["outputs"].values()]

    checked = []
    monkeypatch.setattr(test_traps, "check", check)
    for name in TRAPS:
        getattr(test_traps, name)()
    assert len(checked) >= 3
    runs = metric(server, "inferd_batch_size_count", model="trap")
    assert metric(server, "inferd_batch_size_sum", model="trap") > runs


@contextmanager
def stopped(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


def resident_bytes(server):
    """Of all its processes, with shared pages counted once. Not libraries, which others share."""
    kibibytes = 0
    for pid in [server.process.pid, *workers_of(server)]:
        for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text()):
            if str(server.log.parent) in mapping:
                kibibytes += int(re.search(r"\nPss: +(\d+)", mapping)[1])
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        kibibytes += int(re.search(r"Pss_Anon: +(\d+)", rollup)[1])
    return 1024 * kibibytes


def test_two_hundred_models_answer_within_a_budget_for_twenty(server):
    def upload(number):
        proto = parse_model("(float[1] x) => (float[n] y) {y = Add(table, x)}")  # quick to compile
        table = np.full(MIB // 4 + 4096, number, np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        server.put(f"/models/t{number}", content=proto.SerializeToString()).raise_for_status()

    def ask(number):
        headers = {"Accept": NPY, "Connection": "close"}  # so that the workers take turns
        reply = server.post(f"/models/t{number}/infer", json={"inputs": [1]}, headers=headers)
        assert np.unique(np.load(io.BytesIO(reply.content))).tolist() == [number + 1]
        return resident_bytes(server) if number % 40 == 39 else 0

    before = resident_bytes(server) - metric(server, "inferd_cache_bytes")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(upload, range(200)))
        peak = max(threads.map(ask, range(200)))
    assert peak <= before + CACHE_BYTES + 2 * OVERHEAD_A_WORKER
    wait_for(lambda: metric(server, "inferd_cache_bytes") <= CACHE_BYTES)
    assert 15 <= metric(server, "inferd_cache_sessions") <= 23


def test_a_dead_worker_is_replaced_and_its_counts_stay(store_path):
    with server_process(store_path, "--workers=2", "--demo") as server:
        server.headers["Connection"] = "close"
        server.put("/models/m", content=adder(1))
        assert amounts_in_each_worker(server, "/models/m") == [1, 1]
        assert metric(server, "inferd_request_seconds_count") == 2
        for pid in (old := workers_of(server)):
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: server.log.read_text().count("was ended by signal 9") == 2)
        wait_for(lambda: server.get("/health/ready").status_code == 200)
        assert server.get("/models/demo").json()["loaded"]
        assert len({*workers_of(server)} - {*old}) == metric(server, "inferd_workers") == 2
        assert amount_added(server, "/models/m") == 1
        assert metric(server, "inferd_request_seconds_count") == 3

        # SIGTERM lets a request in progress finish, and takes no new one.
        body = b'{"inputs": [4]}'
        address = server.base_url.host, server.base_url.port
        with socket.create_connection(address) as slow:
            head = f"Host: localhost\r\nContent-Length: {len(body)}\r\nExpect: 100-continue"
            slow.sendall(f"POST /models/m/infer HTTP/1.1\r\n{head}\r\n\r\n".encode())
            assert slow.recv(4096).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            wait_for(lambda: len(workers_of(server)) == 1)
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(address)
            slow.sendall(body)
            with slow.makefile("rb") as reply:
                assert reply.read().endswith(b'"data":[5.0]}}}')
        assert server.process.wait(120) == 0
        assert "Traceback" not in server.log.read_text()
