"""Two real servers that share a real bucket. The second reaches it through a relay."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.service.store.relay import relay_to
from tests.service.support import adder, amount_added, assert_error, server_process, wait_for


@pytest.fixture(scope="module")
def replicas(_seaweedfs, tmp_path_factory):
    url = _seaweedfs.new_url()

    def replica(workers, variables):
        folder = tmp_path_factory.mktemp("replica")
        flags = f"--store={url}", f"--copy-dir={folder}", f"--workers={workers}"
        return stack.enter_context(server_process(folder / "log", *flags, variables=variables))

    with ExitStack() as stack:
        relay = stack.enter_context(relay_to(_seaweedfs))
        one = replica(2, _seaweedfs.variables)
        two = replica(1, _seaweedfs.variables | relay.variables)
        yield one, two, relay
        assert "Traceback" not in one.log.read_text() + two.log.read_text()


def put(client, model_id, amount):
    reply = client.put(f"/models/{model_id}", content=adder(amount))
    assert reply.status_code == 201, reply.text
    return reply.json()["version"]


def listed(client):
    return [each["id"] for each in client.get("/models").json()["models"]]


def wait_for_polls(relay, count):
    """Returns the requests that the replica made meanwhile."""
    start = len(relay.requests)
    wait_for(lambda: sum("/changes/" in each for each in relay.requests[start:]) >= count)
    return relay.requests[start:]


def test_one_serves_what_the_other_was_given(replicas):
    one, two, _ = replicas
    assert_error(two.get("/models/shared"), 404, "not_found")
    put(one, "shared", 1)
    assert amount_added(two, "/models/shared") == 1  # at once: what is unknown is looked up
    put(one, "shared", 2)
    assert amount_added(two, "/models/shared/versions/2") == 2
    assert two.get("/models/shared/versions/1/file").content == adder(1)
    wait_for(lambda: amount_added(two, "/models/shared") == 2)
    one.put("/models/shared/aliases/default", json={"version": 1})
    wait_for(lambda: amount_added(two, "/models/shared") == 1)
    assert "shared" in listed(two)
    one.delete("/models/shared")
    wait_for(lambda: two.get("/models/shared").status_code == 404)
    assert "shared" not in listed(two)
    assert put(two, "shared", 3) == 3


def test_twenty_simultaneous_uploads_get_twenty_versions(replicas):
    with ThreadPoolExecutor(20) as threads:
        numbers = list(threads.map(lambda i: put(replicas[i % 2], "raced", i), range(20)))
    assert sorted(numbers) == list(range(1, 21))
    for amount, number in enumerate(numbers):
        other = replicas[1 - amount % 2]
        assert amount_added(other, f"/models/raced/versions/{number}") == amount


def test_every_worker_shows_a_change_as_soon_as_it_is_acknowledged(replicas):
    one, *_ = replicas
    with httpx.Client(base_url=one.base_url, headers={"Connection": "close"}) as client:
        for amount in range(3):
            put(client, "own", amount)
            assert [amount_added(client, "/models/own") for _ in range(2)] == [amount, amount]
        client.delete("/models/own")
        assert [client.get("/models/own").status_code for _ in range(2)] == [404, 404]


def test_the_old_version_answers_until_the_new_one_is_warm(replicas):
    one, two, relay = replicas
    put(one, "warmed", 101)
    assert amount_added(two, "/models/warmed") == 101
    fetching, go_on = threading.Event(), threading.Event()
    relay.before = lambda request: "/uploads/" in request and (fetching.set(), go_on.wait(120))
    put(one, "warmed", 102)
    assert fetching.wait(120)
    assert amount_added(two, "/models/warmed") == 101
    go_on.set()
    wait_for(lambda: two.get("/models/warmed").json()["version"] == 2)
    assert two.get("/models/warmed").json()["loaded"]


def test_polls_are_all_that_a_loaded_model_costs(replicas):
    _, two, relay = replicas
    put(two, "loaded", 1)
    wait_for_polls(relay, 4)
    start = len(relay.requests)
    for _ in range(50):
        assert amount_added(two, "/models/loaded") == 1
        assert two.get("/v2/models/loaded/ready").status_code == 200
    wait_for_polls(relay, 2)
    requests = relay.requests[start:]
    assert all(each.startswith("GET") and each.endswith(".json") for each in requests)
    assert len(requests) <= 2 * sum("/changes/" in each for each in requests) + 1


def test_loaded_models_answer_while_the_bucket_is_down(replicas):
    one, two, relay = replicas
    put(two, "steady", 1)
    assert "steady" in listed(two)
    relay.is_down = True
    try:
        with ThreadPoolExecutor() as threads:
            upload = threads.submit(two.put, "/models/steady", content=adder(2))
            assert_error(two.get("/models/unheard-of"), 503, "store_unavailable", "bucket")
            assert_error(upload.result(), 503, "store_unavailable", "bucket")
        put(one, "steady", 3)
        assert amount_added(two, "/models/steady") == 1
        assert "steady" in listed(two)
        assert two.get("/health/ready").status_code == 200
    finally:
        relay.is_down = False
    wait_for(lambda: amount_added(two, "/models/steady") == 3)
