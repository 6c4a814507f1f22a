from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from engine import Session, devices
from engine.cuda.blas import SCRATCH_BYTES
from service import budgets
from service.settings import Settings
from service.workers.peers import Peers
from tests.engine.models import model
from tests.service.support import adder, amount_added, assert_error, metric, server_process

MIB = 2**20


def dense(amount):
    """4 MiB of weights, which make each of 1024 outputs the input times `amount`."""
    graph = """(float[N, 1] x) => (float[N, 1024] y) <int64[2] width = {1, 1024}> {
        wide = Expand(x, width)  y = MatMul(wide, w) }"""
    weights = np.eye(1024, dtype=np.float32) * amount
    return model(graph, weights={"w": weights}).SerializeToString()


OUTER = model("(float[N] x) => (y) { t = Unsqueeze(x, one)  y = Add(x, t) }", weights={"one": [1]})


def infer(client, name, inputs=((1,),)):
    return client.post(f"/models/{name}/infer", json={"inputs": inputs})


def values(reply):
    return set(np.ravel(reply.raise_for_status().json()["outputs"]["y"]["data"]))


def put(client, **models):
    for name, content in models.items():
        client.put(f"/models/{name}", content=content).raise_for_status()


def loaded(client, names):
    return "".join(name for name in names if client.get(f"/models/{name}").json()["loaded"])


@pytest.fixture
def server(gpu, start):
    return start(device="cuda")


@pytest.mark.parametrize("workers", [1, 2])
def test_a_real_server(gpu, store_path, pytestconfig, workers):
    module = "service" if pytestconfig.getoption("gpu") else "tests.service.gpu.on_the_stand_in"
    arguments = "--device=cuda", f"--workers={workers}", "--demo"
    with server_process(store_path, *arguments, module=module) as client:
        assert client.put("/models/m", content=dense(2)).json()["device"] == "cuda:0"
        with ThreadPoolExecutor(4) as threads:
            replies = threads.map(lambda i: infer(client, "m", [[i]]), range(24))
            assert [*map(values, replies)] == [{2 * i} for i in range(24)]
        iris = infer(client, "demo", [[5.1, 3.5, 1.4, 0.2]]).json()
        assert iris["outputs"]["species"]["data"] == ["setosa"]


def test_auto_chooses_for_each_model_and_counts_each_memory(gpu, start, monkeypatch):
    monkeypatch.setattr(devices, "_first_usable_gpu", lambda: gpu)
    client = start()
    assert client.put("/models/small", content=adder(1)).json()["device"] == "cpu"
    assert client.put("/models/large", content=dense(3)).json()["device"] == "cuda:0"
    assert (amount_added(client, "/models/small"), values(infer(client, "large"))) == (1, {3})
    assert metric(client, "inferd_cache_bytes", memory="gpu") == 4 * MIB
    assert 0 < metric(client, "inferd_cache_bytes", memory="main") < MIB
    assert start().get("/models/large").json()["device"] == "auto"


def test_the_cache_keeps_to_its_share_of_the_gpu(gpu, start, monkeypatch):
    monkeypatch.setattr(gpu, "memory", 25 * MIB)
    client = start(device="cuda", max_total_run_memory="1GiB")
    put(client, a=dense(1), b=dense(2), c=dense(3))
    assert loaded(client, "abc") == "bc"
    assert values(infer(client, "a")) == {1}
    assert loaded(client, "abc") == "ac"
    shown = client.get("/console/activity").json()["cache"]
    assert shown == {"sessions": 2, "on_gpu": True, "bytes": 8 * MIB, "budget": 10 * MIB}


@pytest.mark.parametrize(("main", "on_gpu"), [(100, 1000), (1000, 100)])
def test_neither_memory_is_taken_for_the_other(gpu, monkeypatch, main, on_gpu):
    gpu_run = 20  # a fifth of the smaller
    sessions = [Session(adder(1), device) for device in ("cpu", "cuda")]
    monkeypatch.setattr(budgets, "machine_memory", lambda: main)
    monkeypatch.setattr(gpu, "memory", on_gpu)
    given = budgets.Budgets(Settings(), "cuda:0", Peers())
    assert (given.cache_bytes, given.gpu_cache_bytes) == (0.4 * main, 0.4 * on_gpu)
    cpu_limits, gpu_limits = (given.limits(session, 1) for session in sessions)
    assert (cpu_limits.memory, gpu_limits.memory) == (0.2 * main, gpu_run)

    assert [gpu_limits.budget.take(gpu_run) for _ in range(3)] == [True, True, False]
    gpu_limits.budget.give_back(gpu_run)
    assert cpu_limits.budget.take(main * 2 // 5 - gpu_run)
    assert (gpu_limits.budget.take(1), gpu_limits.budget.held) == (False, 2 * gpu_run)
    cpu_limits.budget.give_back(gpu_run)
    assert gpu_limits.budget.take(gpu_run)


def test_a_load_on_a_full_device_evicts(server, leave_free):
    put(server, a=dense(1), b=dense(2))
    leave_free(MIB)
    put(server, c=dense(3))
    assert loaded(server, "abc") == "bc"


def test_a_run_on_a_full_device_evicts_and_is_refused_only_then(server, leave_free):
    put(server, a=dense(1), b=dense(2), c=OUTER.SerializeToString())
    leave_free(SCRATCH_BYTES + MIB)
    assert values(infer(server, "c", [1] * 600)) == {2}
    assert loaded(server, "abc") == "bc"
    refusal = infer(server, "c", [1] * 2000)
    assert_error(refusal, 503, "overloaded", "the memory of cuda:0 is full")
    assert "retry-after" in refusal.headers
    assert values(infer(server, "a")) == {1}


def test_a_fatal_error_fails_readiness(server, break_device):
    put(server, m=adder(1))
    break_device("cudaErrorIllegalAddress")
    assert_error(infer(server, "m", [0]), 503, "device_lost")
    assert_error(server.put("/models/n", content=adder(2)), 503, "device_lost")
    assert_error(server.get("/health/ready"), 503, "not_ready", "cudaErrorIllegalAddress")
    assert server.get("/health/live").status_code == 200


def test_so_does_one_in_a_run_that_nobody_hears_of(server, break_device):
    put(server, m=adder(1))
    break_device("cudaErrorIllegalAddress")
    server.post("/v2/repository/models/m/load")  # whose trial run may fail
    assert_error(server.get("/health/ready"), 503, "not_ready", "cudaErrorIllegalAddress")
