"""Runs are held at a gate, so that what queues behind them does not depend on timing."""

import asyncio
import threading
from contextlib import asynccontextmanager

import httpx
import pytest

from engine import Session
from service import create_app
from service.settings import Settings
from tests.service.support import COUNTER, FOREVER, adder, assert_error, model

LOOKUP = model("""(int64[n] ids) => (float[n] y, int64[n] same) <float[3] table = {10, 20, 30}>
                  {y = Gather(table, ids) same = Identity(ids)}""")
CENTRE = model("(float[n] x) => (float[n] y) {[mean] m = ReduceMean(x) y = Sub(x, m)}")


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Server(httpx.AsyncClient):
    def infer(self, model_id, inputs, query=""):
        request = self.post(f"/models/{model_id}/infer{query}", json={"inputs": inputs})
        return asyncio.create_task(request)

    async def until_queued(self, model_id, count):
        async with asyncio.timeout(120):
            while self.app.inference.queues.lengths.get(model_id, 0) != count:
                await asyncio.sleep(0.001)


@pytest.fixture
def serve(store_path):
    @asynccontextmanager
    async def serve(models, **settings):
        app = create_app(Settings(store=store_path, threads=1, **settings))
        async with Server(
            transport=httpx.ASGITransport(app), base_url="http://localhost"
        ) as server:
            server.app = app
            for model_id, content in models.items():
                (await server.put(f"/models/{model_id}", content=content)).raise_for_status()
            yield server

    return serve


@pytest.fixture
def in_threads(monkeypatch):
    monkeypatch.setattr("service.scheduling.batches._MICROSECONDS_OF_WORK", -1)


@pytest.fixture
def gate(monkeypatch, in_threads):
    """The first run waits until the gate is set."""
    gate, run, firsts = threading.Event(), Session.run, iter([True])

    def gated(*arguments, limits):
        if next(firsts, False):
            gate.wait()
        return run(*arguments, limits=limits)

    monkeypatch.setattr(Session, "run", gated)
    yield gate
    gate.set()


def answers(replies):
    return [
        (r.json()["outputs"]["y"]["data"], int(r.headers["inferd-batch-size"])) for r in replies
    ]


@pytest.mark.anyio
async def test_the_small_requests_of_one_turn_merge_within_the_row_limit(serve):
    async with serve({"m": adder(1)}, max_batch_rows=4) as server:
        assert answers([await server.infer("m", [7])]) == [([8], 1)]
        replies = await asyncio.gather(*(server.infer("m", x) for x in ([1], [2, 3], [4], [5])))
        assert answers(replies) == [([2], 3), ([3, 4], 3), ([5], 3), ([6], 1)]


@pytest.mark.anyio
async def test_what_queues_behind_a_run_merges_and_a_bad_request_fails_alone(serve, gate):
    async with serve({"m": LOOKUP}) as server:
        first = server.infer("m", [0])
        await server.until_queued("m", 1)
        good, bad = server.infer("m", [2, 1]), server.infer("m", [3])
        choosy = server.infer("m", [1], "?outputs=y")
        await server.until_queued("m", 4)
        gate.set()
        assert answers([await first, await good, await choosy]) == [
            ([10], 1),
            ([30, 20], 3),
            ([20], 3),
        ]
        assert list(choosy.result().json()["outputs"]) == ["y"]
        assert_error(await bad, 422, "bad_input", "Gather")


@pytest.mark.anyio
async def test_rows_that_depend_on_each_other_never_merge(serve):
    async with serve({"m": CENTRE}) as server:
        replies = await asyncio.gather(server.infer("m", [1, 3]), server.infer("m", [10, 20]))
        assert answers(replies) == [([-1, 1], 1), ([-5, 5], 1)]
    async with serve({}) as server:
        descriptor = (await server.get("/models/m")).json()
        assert (descriptor["loaded"], descriptor["batchable"]) == (False, False)
        assert "mean" in descriptor["batch_obstacle"]


@pytest.mark.anyio
async def test_a_full_queue_refuses_only_its_own_model(serve, gate):
    async with serve({"slow": adder(1), "other": adder(2)}, max_queue=2) as server:
        waiting = [server.infer("slow", [0]) for _ in range(2)]
        await server.until_queued("slow", 2)
        refusal = await server.infer("slow", [0])
        assert_error(refusal, 503, "overloaded", "--max-queue")
        assert refusal.headers["retry-after"] == "1"
        assert answers([await server.infer("other", [0])]) == [([2], 1)]
        gate.set()
        assert answers(await asyncio.gather(*waiting)) == [([1], 1)] * 2
        assert (await server.infer("slow", [0])).status_code == 200


@pytest.mark.anyio
async def test_queued_bodies_keep_to_their_budget(serve, gate):
    async def pieces():
        for piece in (b'{"inputs": [0]', b" " * 600, b"}"):
            yield piece

    async with serve({"m": adder(1)}, max_queue_size=500) as server:
        alone = asyncio.create_task(server.post("/models/m/infer", content=pieces()))
        await server.until_queued("m", 1)
        refusal = await server.post("/models/m/infer", content=pieces())
        assert_error(refusal, 503, "overloaded", "--max-queue-size")
        gate.set()
        assert (await alone).status_code == 200
        assert server.app.inference.queues.bytes == 0


@pytest.mark.anyio
async def test_a_request_that_times_out_in_the_queue_is_never_run(serve, gate):
    async with serve({"m": adder(1)}) as server:
        first = server.infer("m", [0])
        await server.until_queued("m", 1)
        assert_error(await server.infer("m", [0], "?timeout=0.01"), 504, "timeout", "0.01 s")
        last = server.infer("m", [5])
        await server.until_queued("m", 2)
        gate.set()
        assert answers([await first, await last]) == [([1], 1), ([6], 1)]


@pytest.mark.anyio
async def test_the_servers_limit_caps_a_timeout_and_ends_the_run(serve):
    async with serve({"m": COUNTER}, timeout=0.05) as server:
        reply = await server.infer("m", FOREVER["inputs"], "?timeout=1000")
        assert_error(reply, 504, "timeout", "0.05 s", "--timeout")
        async with asyncio.timeout(120):
            while any(each.in_use for each in await server.app.registry.cache.holdings()):
                await asyncio.sleep(0.001)
        for wrong in ("0", "-1", "nan", "soon"):
            assert_error(await server.infer("m", 1, f"?timeout={wrong}"), 422, "bad_request", wrong)


def test_a_run_over_its_memory_limit_names_the_flag(start):
    client = start(max_run_memory="1MiB")
    client.put("/models/m", content=model("(int64[1] n) => (float[k] y) {y = ConstantOfShape(n)}"))
    reply = client.post("/models/m/infer", json={"inputs": [1 << 20]})
    assert_error(reply, 413, "too_large", "--max-run-memory")
