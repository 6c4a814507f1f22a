"""`kill -9` at random moments, while clients upload and delete. `--kills N` sets how often."""

import itertools
import os
import random
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen

import httpx
import pytest

from tests.service.support import ROOT, adder, amount_added, wait_for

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
                    act = self.delete if rng.randrange(10) < len(self.present) else self.upload
                    act(client, rng)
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


# Forks an `inferd serve` for each line that it reads, so that a restart pays for no imports.
LAUNCHER = """
import os, sys, service.cli, service.commands.serve
for _ in sys.stdin:
    if not (pid := os.fork()):
        os._exit(service.cli.main(sys.argv[1:]))
    print(pid, flush=True)
    os.waitpid(pid, 0)
"""


@pytest.fixture
def server(store_path):
    """Gives a client for a new server, and kills that server's processes at the block's end."""
    log = store_path.with_name("log")
    flags = ["serve", "--port=0", f"--store={store_path}", "--workers=2", "--device=cpu"]

    @contextmanager
    def server():
        log.write_text("")
        print(file=launcher.stdin, flush=True)
        pid = int(launcher.stdout.readline())
        try:
            url = wait_for(lambda: re.search(r"Ready on (\S+)\n", log.read_text()))[1]
            yield clients.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False))
        finally:
            workers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            os.kill(pid, signal.SIGSTOP)  # or it would replace them
            for each in [*map(int, workers), pid]:
                os.kill(each, signal.SIGKILL)
        assert "Traceback" not in log.read_text()

    with (
        log.open("a") as output,
        ExitStack() as clients,
        Popen(
            [sys.executable, "-c", LAUNCHER, *flags],
            cwd=ROOT,
            stdin=PIPE,
            stdout=PIPE,
            stderr=output,
            text=True,
        ) as launcher,
    ):
        yield server


def test_nothing_acknowledged_is_lost_and_no_litter_stays(server, store_path, pytestconfig):
    rng, ledger, kills = random.Random(0), Ledger(), pytestconfig.getoption("kills")
    interrupted = 0
    for _ in range(kills):
        with ThreadPoolExecutor(CLIENTS) as threads, server() as client:
            ledger.check(client, store_path)
            ledger.has_answers.clear()
            rngs = [random.Random(rng.random()) for _ in range(CLIENTS)]
            clients = [threads.submit(ledger.work, client, each) for each in rngs]
            ledger.has_answers.wait(120)
            time.sleep(rng.uniform(0, 0.4))
        for each in clients:
            each.result()
        interrupted += len(list(store_path.glob("claims/*")))
    with server() as client:
        ledger.check(client, store_path)
    assert len(ledger.acknowledged) >= kills
    print(
        f"{kills} kills interrupted {interrupted} uploads; "
        f"{len(ledger.acknowledged)} versions were stored and {len(ledger.deleted)} deleted"
    )
