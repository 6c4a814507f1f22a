"""A real Ray cluster of two nodes and a real bucket, all on loopback. The tests share it."""

import os
import random
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import httpx
import numpy as np
import onnx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from engine import Session
from tests.service.s3 import seaweedfs
from tests.service.support import (
    COUNTER,
    FOREVER,
    NPY,
    ROOT,
    adder,
    amount_added,
    assert_error,
    metric,
    npy,
    parse_model,
    wait_for,
)

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`")

ROOM, MODELS = 4, 7  # what one replica can hold, and how many are served
PATIENCE_SECONDS = 480  # for processes to start, on a busy machine
MAX_REQUEST_SIZE = 20 << 20


def heavy_adder(amount):
    """y = x + amount, from a table of 1 MiB."""
    proto = parse_model("""(float[n] x) => (float[n] y) {
        places = Cast<to = 7>(x)
        y = Gather(table, places)
    }""")
    table = np.arange(amount, amount + (1 << 18), dtype=np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    return proto.SerializeToString()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client with the API key."""
    folder = tmp_path_factory.mktemp("cluster")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    model_size = Session(heavy_adder(0), "cpu", cache_dir="off").memory
    with seaweedfs() as s3, (folder / "log").open("w") as log:
        settings = {
            "store": s3.new_url(),
            "copy_dir": folder / "copies",
            "cache_dir": folder / "compiled",
            "cache_size": int((ROOM + 0.5) * model_size),
            "max_request_size": MAX_REQUEST_SIZE,
            "device": "cpu",
        }
        command = [sys.executable, "-m", "benchmarks.http.ray_cluster", str(port), "2"]
        command += [f"{name}={value}" for name, value in settings.items()]
        variables = {k: v for k, v in os.environ.items() if not k.startswith("INFERD_")}
        variables |= s3.variables | {"INFERD_API_KEY": "admin", "INFERD_INFER_KEY": "user"}
        with (
            subprocess.Popen(
                command, cwd=ROOT, env=variables, stdout=log, stderr=log, start_new_session=True
            ) as process,
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False
            ) as client,
        ):

            def is_ready():
                output = (folder / "log").read_text()
                assert process.poll() is None, output
                return "\nReady\n" in output

            try:
                wait_for(is_ready, PATIENCE_SECONDS)
                client.headers["Authorization"] = "Bearer admin"
                client.process = process
                yield client
            finally:
                process.terminate()


def by_replica(client, name):
    families = text_string_to_metric_families(client.get("/metrics").text)
    totals = Counter()
    for sample in (each for family in families for each in family.samples if each.name == name):
        totals[sample.labels["replica"]] += sample.value
    return totals


def put(client, model_id, content):
    reply = client.put(f"/models/{model_id}", content=content)
    assert reply.is_success, reply.text


@pytest.fixture(scope="module")
def models(cluster):
    """More than one replica has room for, with what each adds."""
    amounts = {f"heavy-{amount}": amount for amount in range(MODELS)}
    for model_id, amount in amounts.items():
        put(cluster, model_id, heavy_adder(amount))
    return amounts


def hit_rate(client, models):
    """Of requests in a random order, once every model has had a chance to find room."""

    def has_settled():
        for model_id in models:
            amount_added(client, f"/models/{model_id}")
        return metric(client, "inferd_cache_sessions") >= len(models)

    wait_for(has_settled)
    order = random.Random(0).choices(list(models), k=300)
    misses = metric(client, "inferd_cache_misses_total")
    for model_id in order:
        assert amount_added(client, f"/models/{model_id}") == models[model_id]
    return 1 - (metric(client, "inferd_cache_misses_total") - misses) / len(order)


def test_routing_serves_more_models_from_memory_than_fit_one_replica(cluster, models):
    assert hit_rate(cluster, models) > 0.9
    sessions = by_replica(cluster, "inferd_cache_sessions")
    assert len(sessions) == 2
    assert max(sessions.values()) <= ROOM < MODELS


def test_keys_hold(cluster):
    put(cluster, "guarded", adder(1))
    with httpx.Client(base_url=cluster.base_url, timeout=120, trust_env=False) as client:
        assert client.get("/health/ready").status_code == 200
        assert_error(client.get("/metrics"), 401, "unauthorized")
        assert_error(client.put("/models/guarded", content=adder(2)), 401, "unauthorized")
        client.headers["Authorization"] = "Bearer user"
        assert_error(client.put("/models/guarded", content=adder(2)), 403, "forbidden")
        assert amount_added(client, "/models/guarded") == 1


def test_the_api_is_that_of_one_server(cluster):
    assert cluster.put("/models/same", files={"model": adder(5)}).status_code == 201
    assert cluster.get("/models/same/file").content == adder(5)
    assert cluster.head("/").status_code == 200
    tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
    headers = {"X-Request-ID": "mine"}
    reply = cluster.post("/v2/models/same/infer", json={"inputs": [tensor]}, headers=headers)
    assert reply.json()["outputs"][0]["data"] == [6]
    assert reply.headers["X-Request-ID"] == "mine"
    assert "run;dur=" in reply.headers["Server-Timing"]
    assert_error(cluster.post("/models/same/infer", json={"inputs": ["a"]}), 422, "bad_input")
    assert_error(cluster.post("/models/absent/infer", json={"inputs": [0]}), 404, "not_found")
    assert cluster.delete("/models/same").status_code == 204


def test_large_bodies_pass_both_ways_up_to_the_limit(cluster):
    put(cluster, "large", adder(1))
    x = np.arange(MAX_REQUEST_SIZE // 4 - 100, dtype=np.float32)
    path, headers = "/models/large/infer", {"Content-Type": NPY}
    assert cluster.post(path, content=npy(x), headers=headers).content == npy(x + 1)
    too_large = bytes(MAX_REQUEST_SIZE + 1)
    for content in (too_large, iter([too_large])):  # with its length declared, and not
        assert_error(cluster.post(path, content=content, headers=headers), 413, "too_large")


def test_a_run_ends_when_its_client_leaves(cluster):
    put(cluster, "endless", COUNTER)
    with pytest.raises(httpx.ReadTimeout):
        cluster.post("/models/endless/infer", json=FOREVER, timeout=2)
    wait_for(lambda: not metric(cluster, "inferd_queue_depth"))
    assert metric(cluster, "inferd_errors_total", code="timeout") == 0


def test_a_killed_replica_loses_only_its_requests_in_flight_and_is_replaced(cluster, models):
    connections, stop, replies = 4, threading.Event(), []

    def keep_asking(seed):
        generator = random.Random(seed)
        while not stop.is_set():
            model_id = generator.choice(list(models))
            reply = cluster.post(f"/models/{model_id}/infer", json={"inputs": [0]})
            replies.append((model_id, reply))

    def wait_for_more_replies():
        wanted = len(replies) + 50
        wait_for(lambda: len(replies) >= wanted)

    before = by_replica(cluster, "inferd_workers").keys()
    descendants = psutil.Process(cluster.process.pid).children(recursive=True)
    victim = next(each for each in descendants if ":Replica" in " ".join(each.cmdline()))
    with ThreadPoolExecutor(connections) as threads:
        askers = [threads.submit(keep_asking, seed) for seed in range(connections)]
        try:
            wait_for_more_replies()
            victim.send_signal(signal.SIGKILL)
            wait_for_more_replies()
        finally:
            stop.set()
    assert [each.result() for each in askers] == [None] * connections

    lost = [reply for _, reply in replies if not reply.is_success]
    assert len(lost) <= connections
    for reply in lost:
        assert_error(reply, 503, "overloaded", "replica")
    for model_id, reply in replies:
        assert reply in lost or reply.json()["outputs"]["y"]["data"] == [models[model_id]]

    def is_replaced():
        now = by_replica(cluster, "inferd_workers").keys()
        return len(now) == 2 and now != before

    wait_for(is_replaced, PATIENCE_SECONDS)
    assert hit_rate(cluster, models) > 0.9  # so the new replica has taken its share
