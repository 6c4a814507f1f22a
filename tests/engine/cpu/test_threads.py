"""Worker threads change no answer, and behave themselves between runs."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from engine import Session
from engine.cpu.threads import cgroup_quota
from tests.engine.cpu.networks import IMAGES, TEXT, image_feeds, text_feeds
from tests.engine.models import assert_same

JOBS = [
    *((IMAGES, image_feeds(*sizes)) for sizes in [(1, 8, 8), (3, 61, 47)]),
    *((TEXT, text_feeds(*sizes)) for sizes in [(1, 3), (4, 290)]),
]
ROOT = Path(__file__).parents[3]
PATIENCE = 60  # seconds, after which something has hung


def session_of(proto, threads):
    return Session(proto.SerializeToString(), threads=threads)


@pytest.fixture(scope="module")
def answers():
    return [session_of(proto, 1).run(None, feeds) for proto, feeds in JOBS]


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_any_number_of_threads_gives_the_same_bits(threads, answers):
    for (proto, feeds), expected in zip(JOBS, answers, strict=True):
        session = session_of(proto, threads)
        for _ in range(3):
            assert_same(session.run(None, feeds), expected, rtol=0, atol=0)


@pytest.mark.parametrize("shared", [True, False], ids=["shared sessions", "own sessions"])
def test_many_callers_at_once(shared, answers):
    sessions = {id(proto): session_of(proto, 4) for proto in (IMAGES, TEXT)}

    def call(number):
        (proto, feeds), expected = JOBS[number % len(JOBS)], answers[number % len(JOBS)]
        session = sessions[id(proto)] if shared else session_of(proto, 1 + number % 3)
        for _ in range(5):
            assert_same(session.run(None, feeds), expected, rtol=0, atol=0)

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(12), timeout=PATIENCE))


@pytest.mark.skipif(sys.platform != "linux", reason="reads thread states from /proc")
def test_idle_workers_sleep():
    session = session_of(TEXT, 3)
    session.run(None, text_feeds(4, 290))
    workers = [each for each in threading.enumerate() if each.name == "inferd-worker"]
    assert len(workers) >= 2

    def states():
        files = (Path(f"/proc/self/task/{worker.native_id}/stat") for worker in workers)
        return {file.read_text().rpartition(")")[2].split()[0] for file in files}

    deadline = time.monotonic() + PATIENCE
    while states() != {"S"}:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    for _ in range(10):
        time.sleep(0.002)
        assert states() == {"S"}


FORK_THEN_EXIT = """
import os, signal, sys, threading
import numpy as np
from engine import Session

session, feeds = Session(sys.argv[1], threads=3), {"ids": np.arange(900).reshape(3, 300) % 50}
expected = session.run(None, feeds)[0]
running = threading.Event()

def keep_running():
    while True:
        session.run(None, feeds)
        running.set()

threading.Thread(target=keep_running, daemon=True).start()
running.wait()
if os.fork() == 0:
    signal.alarm(30)
    print("right", (session.run(None, feeds)[0] == expected).all())
    print("threads", threading.active_count())
else:
    print("child's status", os.wait()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_process_forks_and_exits_in_the_middle_of_a_run(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(TEXT.SerializeToString())
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK_THEN_EXIT, path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == ["right True", "threads 3", "child's status 0"]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, None),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "1000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "50000"}, 8),
    ],
)
def test_cgroup_quota(files, cores, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert cgroup_quota(tmp_path) == cores
