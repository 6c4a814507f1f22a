"""The store's promises about full disks, damage and sharing, against real server processes."""

import contextlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.service.support import adder, amount_added, assert_error, server_process, wait_for

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def put(client, model_id, amount, padding=0):
    parts = {"model": adder(amount), "files": ("pad", bytes(padding))}
    return client.put(f"/models/{model_id}", files=parts)


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 2 MB and 100 inodes, mounted where only its holder sees it."""
    mount = 'mount -t tmpfs -o size=2m,nr_inodes=100 small "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    if not shutil.which("unshare"):
        pytest.skip("needs unshare")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system allows no private mounts")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}")


def use_up_blocks(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("ab", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


def use_up_inodes(disk):
    with contextlib.suppress(OSError):
        while True:
            (disk / f"filler-{os.urandom(8).hex()}").touch()


def test_a_full_disk_refuses_uploads_and_still_deletes(small_disk, store_path):
    store = small_disk / "store"
    flags = f"--store={store}", f"--cache-dir={small_disk}/compiled", "--workers=1"
    with server_process(store_path, *flags) as client:
        assert_error(put(client, "huge", 1, 4 << 20), 507, "disk_full")
        assert not any(store.glob("uploads/*"))
        for model_id in ("kept", "blocks", "inodes"):
            put(client, model_id, 1), put(client, model_id, 2, 100_000)
            client.put(f"/models/{model_id}/aliases/old", json={"version": 1})
        use_up_blocks(small_disk)

    with server_process(store_path, *flags) as client:
        for model_id, use_up in [("blocks", use_up_blocks), ("inodes", use_up_inodes)]:
            for path in ("/aliases/old", "/versions/1", ""):
                use_up(small_disk)
                assert_error(put(client, "kept", 3), 507, "disk_full")
                assert client.delete(f"/models/{model_id}{path}").status_code == 204
            assert amount_added(client, "/models/kept") == 2
        assert len(list(store.glob("uploads/*"))) == 2
        for filler in small_disk.glob("filler*"):
            filler.unlink()
        assert put(client, "kept", 3).json()["versions"] == [1, 2, 3]
        assert "Traceback" not in client.log.read_text()


def peak_memory(pid):
    [worker] = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(Path(f"/proc/{worker}/status").read_text().split("VmHWM:")[1].split()[0]) << 10


@linux_only
def test_uploads_stream_to_disk(store_path):
    def body(head):
        yield head
        yield from [bytes(1 << 20)] * 128
        wait_for(lambda: any(path.stat().st_size > 120 << 20 for path in store_path.rglob("0")))
        raise InterruptedError

    form = b'--x\r\nContent-Disposition: form-data; name="model"\r\n\r\n'
    with server_process(store_path, "--workers=1") as client:
        before = peak_memory(client.process.pid)
        for head, kind in [(b"", "text/plain"), (form, "multipart/form-data; boundary=x")]:
            with pytest.raises(InterruptedError):
                client.put("/models/m", content=body(head), headers={"Content-Type": kind})
            wait_for(lambda: not any(store_path.glob("uploads/*")))
        assert peak_memory(client.process.pid) - before < 32 << 20


def test_damage_affects_one_model_and_uploading_again_repairs_it(start, store_path):
    client = start()
    put(client, "bad-record", 1)
    record = next(store_path.glob("logs/*/*.json"))
    record.write_text(record.read_text().replace('"version": 1', '"version": 3'))
    before = set(store_path.glob("uploads/*"))
    put(client, "bad-file", 2)
    [upload] = set(store_path.glob("uploads/*")) - before
    (upload / "0").write_bytes(adder(7))
    put(client, "sound", 3)
    (store_path / "logs/Thumbs.db").touch()

    with server_process(store_path, "--workers=1") as client:
        for model_id in ("bad-record", "bad-file"):
            reply = client.post(f"/models/{model_id}/infer", json={"inputs": [0]})
            assert_error(reply, 500, "store_damaged")
            assert_error(client.get(f"/models/{model_id}/file"), 500, "store_damaged")
        listed = [each["id"] for each in client.get("/models").json()["models"]]
        assert listed == ["bad-file", "sound"]
        assert amount_added(client, "/models/sound") == 3
        assert put(client, "bad-file", 2).status_code == 201
        assert client.get("/models/bad-file/file").content == adder(2)


def test_uploads_deletes_and_sweeps_race_across_servers(start, store_path):
    sweeper = start().app.registry.store
    with (
        server_process(store_path, "--workers=2") as one,
        server_process(store_path, "--workers=1") as two,
        ThreadPoolExecutor(8) as threads,
    ):

        def upload_and_delete_some(amount):
            here, there = (one, two) if amount % 2 else (two, one)
            number = put(here, "m", amount).json()["version"]
            if amount % 3 == 0:
                assert there.delete(f"/models/m/versions/{number}").status_code == 204
            return number

        clients = [threads.submit(upload_and_delete_some, amount) for amount in range(24)]
        while not all(each.done() for each in clients):
            sweeper.sweep()
        numbers = [each.result() for each in clients]
        assert sorted(numbers) == list(range(1, 25))
        kept = {number: amount for amount, number in enumerate(numbers) if amount % 3}
        assert one.get("/models/m").json()["versions"] == sorted(kept)
        for number, amount in kept.items():
            assert two.get(f"/models/m/versions/{number}/file").content == adder(amount)
        assert len(list(store_path.glob("uploads/*"))) == len(kept)


def test_a_newer_format_stops_the_start_and_is_left_alone(store_path):
    (store_path / "uploads/a1").mkdir(parents=True)
    (store_path / "format.json").write_text('{"format": 2}')
    with pytest.raises(AssertionError, match=r"format 2.*upgrade"), server_process(store_path):
        pass
    assert sorted(path.name for path in store_path.rglob("*")) == ["a1", "format.json", "uploads"]
