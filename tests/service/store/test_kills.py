"""`kill -9` at random moments, while clients upload and delete. `--kills N` sets how often."""

import itertools
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.service.support import adder, amount_added, server_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds the workers in /proc")

IDS = ["a", "b", "c"]
CLIENTS = 4


class Ledger:
    """What the clients were told. A version is known by the amount that it adds."""

    def __init__(self):
        self.amounts = itertools.count(1)
        self.acknowledged = {}  # every (id, number) so far, with its amount
        self.present, self.deleted = set(), set()  # what is in neither may be either
        self.lock = threading.Lock()
        self.has_answers = threading.Event()

    def upload(self, client, rng):
        model_id, amount = rng.choice(IDS), next(self.amounts)
        parts = {"model": adder(amount), "files": ("pad", rng.randbytes(rng.randrange(3 << 20)))}
        reply = client.put(f"/models/{model_id}", files=parts)
        assert reply.status_code == 201, reply.text
        version = model_id, reply.json()["version"]
        with self.lock:
            assert version not in self.acknowledged
            self.acknowledged[version] = amount
            self.present.add(version)
        self.has_answers.set()

    def delete(self, client, rng):
        with self.lock:
            if not self.present:
                return
            self.present.remove(version := rng.choice(sorted(self.present)))
        assert client.delete(_path(version)).status_code == 204
        self.deleted.add(version)

    def work(self, client, rng):
        try:
            with suppress(httpx.TransportError):
                while True:
                    (self.delete if rng.randrange(12) < len(self.present) else self.upload)(
                        client, rng
                    )
        finally:
            self.has_answers.set()

    def check(self, client, store_path):
        models = client.get("/models").json()["models"]
        stored = {(each["id"], number) for each in models for number in each["versions"]}
        assert stored >= self.present
        assert not stored & self.deleted
        for version in stored:
            amount = amount_added(client, _path(version))  # loading checks every file's hash
            assert amount == self.acknowledged.setdefault(version, amount)
        self.present, self.deleted = stored, self.acknowledged.keys() - stored

        assert len(list(store_path.glob("uploads/*"))) == len(stored)
        assert [*store_path.glob("drafts/*"), *store_path.glob("claims/*")] == []
        assert all(any(log.iterdir()) for log in store_path.glob("logs/*"))


def _path(version):
    return "/models/{}/versions/{}".format(*version)


def kill_with_workers(pid):
    workers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    os.kill(pid, signal.SIGSTOP)  # or it would replace them
    for each in [*map(int, workers), pid]:
        os.kill(each, signal.SIGKILL)


def test_nothing_acknowledged_is_lost_and_no_litter_stays(store_path, pytestconfig):
    rng, ledger, kills = random.Random(0), Ledger(), pytestconfig.getoption("kills")
    interrupted = 0
    for kill in range(kills + 1):
        with server_process(store_path, "--workers=2", "--device=cpu") as client:
            ledger.check(client, store_path)
            if kill == kills:
                break
            ledger.has_answers.clear()
            with ThreadPoolExecutor(CLIENTS) as threads:
                rngs = [random.Random(rng.random()) for _ in range(CLIENTS)]
                clients = [threads.submit(ledger.work, client, each) for each in rngs]
                ledger.has_answers.wait(120)
                time.sleep(rng.uniform(0, 0.4))
                kill_with_workers(client.process.pid)
            for each in clients:
                each.result()
            interrupted += len(list(store_path.glob("claims/*")))
            assert "Traceback" not in client.log.read_text()
    assert len(ledger.acknowledged) >= kills
    print(
        f"{kills} kills interrupted {interrupted} uploads; "
        f"{len(ledger.acknowledged)} versions were stored and {len(ledger.deleted)} deleted"
    )
