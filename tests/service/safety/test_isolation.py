"""What goes wrong in loading a model stays in a child process, and a dead worker is replaced."""

import base64
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.service.processing.models import register, register_embedder
from tests.service.safety.processes import generation, is_running, reads_proc
from tests.service.support import adder, amount_added, assert_error, model, server_process, wait_for

pytestmark = reads_proc

TOKENS = {"input_ids": [[2, 4]], "attention_mask": [[1, 1]], "token_type_ids": [[0, 0]]}


def faulty(fault):
    return model(f"(float[n] fault_{fault}) => (float[n] y) {{y = Neg(fault_{fault})}}")


@contextmanager
def faulty_server(folder, *flags):
    (folder / "tmp").mkdir()
    variables = {"PARSERS": str(folder / "parsers"), "TMPDIR": str(folder / "tmp")}
    flags = "--workers=1", "--device=cpu", "--max-load-memory=1GiB", *flags
    program = "tests.service.safety.faults"
    with server_process(folder / "store", *flags, variables=variables, module=program) as server:
        server.folder = folder
        server.put("/models/sound", content=adder(1)).raise_for_status()
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolation")
    with faulty_server(folder, f"--cache-dir={folder / 'cache'}") as server:
        yield server


def worker_of(server):
    (worker,) = generation(server.process.pid, 1)
    return worker


def parsers(server):
    return [*map(int, (server.folder / "parsers").read_text().split())]


def load_through_v2(server, name, data):
    parameters = {"file:1/model.onnx": base64.b64encode(data).decode()}
    return server.post(f"/v2/repository/models/{name}/load", json={"parameters": parameters})


def use_every_kind_of_load(server):
    assert register(server, adder(2), {"convert": {"opset": 20}}, model_id="converted").is_success
    assert register_embedder(server, model_id="words").is_success
    assert load_through_v2(server, "loaded", adder(3)).is_success
    for name in ("sound", "converted", "words", "loaded"):
        assert server.post(f"/v2/repository/models/{name}/unload").is_success
    amounts = [amount_added(server, f"/models/{name}") for name in ("sound", "converted", "loaded")]
    assert amounts == [1, 2, 3]
    for body in ({"text": "a"}, {"inputs": TOKENS}):
        assert server.post("/models/words/infer", json=body).is_success


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("segv", "Segmentation fault"),
        ("abort", "Abort"),
        ("bug", "ZeroDivisionError"),
        ("memory", "passes the memory limit of 1.0GiB (--max-load-memory)"),
    ],
)
def test_a_crash_while_loading_is_refused_with_its_cause(server, fault, cause):
    worker = worker_of(server)
    assert_error(server.put("/models/sound", content=faulty(fault)), 422, "bad_model", cause)
    assert_error(
        register(server, faulty(fault), {"convert": {"opset": 20}}), 422, "bad_model", cause
    )
    reply = load_through_v2(server, "sound", faulty(fault))
    assert (reply.status_code, cause in reply.text) == (400, True)
    assert (amount_added(server, "/models/sound"), worker_of(server)) == (1, worker)


def test_the_worker_parses_nothing_even_if_the_cache_is_damaged(server):
    use_every_kind_of_load(server)
    before = parsers(server)
    server.post("/v2/repository/models/sound/unload")
    assert (amount_added(server, "/models/sound"), parsers(server)) == (1, before)

    server.post("/v2/repository/models/sound/unload")
    for entry in (server.folder / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert amount_added(server, "/models/sound") == 1
    assert len(parsers(server)) > len(before)
    assert worker_of(server) not in parsers(server)


def test_deleting_a_model_deletes_all_that_was_compiled_from_it(server):
    before = {*(server.folder / "cache").iterdir()}
    options = {"output": {"pooling": "first"}, "convert": {"opset": 20}}
    for name in ("twin1", "twin2"):
        assert register_embedder(server, options, model_id=name).is_success
    assert server.post("/models/twin1/infer", json={"inputs": TOKENS}).is_success
    server.delete("/models/twin1")
    assert {*(server.folder / "cache").iterdir()} > before
    server.delete("/models/twin2")
    assert {*(server.folder / "cache").iterdir()} == before


def test_a_worker_that_loses_its_device_is_replaced(server):
    worker, url = worker_of(server), server.base_url
    server.put("/models/fatal", content=faulty("device")).raise_for_status()
    reply = server.post("/models/fatal/infer", json={"inputs": [1]})
    assert_error(reply, 503, "device_lost", "fallen off")
    with suppress(httpx.TransportError):  # it may have closed this connection already
        reply = server.get("/health/ready")
        assert reply.status_code == 503 or worker_of(server) != worker
    wait_for(lambda: not is_running(worker))
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        wait_for(lambda: client.get("/health/ready").is_success)
        assert amount_added(client, "/models/sound") == 1


def test_a_dead_fork_server_is_replaced(server):
    (fork_server,) = generation(server.process.pid, 2)
    os.kill(fork_server, signal.SIGKILL)
    wait_for(lambda: not is_running(fork_server))
    assert server.put("/models/later", content=adder(5)).status_code == 201


def test_a_hang_is_ended_while_other_models_answer(server, tmp_path):
    # In this cache the sound model is compiled, which a busy machine might not do in a second.
    flags = "--load-timeout=1", f"--cache-dir={server.folder / 'cache'}"
    assert server.put("/models/sound", content=adder(1)).is_success
    with faulty_server(tmp_path, *flags) as server, ThreadPoolExecutor(1) as thread:
        upload = thread.submit(server.put, "/models/slow", content=faulty("hang"))
        while not upload.done():
            assert amount_added(server, "/models/sound") == 1
        assert_error(upload.result(), 422, "bad_model", "1 s (--load-timeout)")
        assert not generation(server.process.pid, 4)


def test_it_holds_without_a_cache_and_a_killed_server_leaves_nothing(tmp_path):
    with faulty_server(tmp_path, "--cache-dir=off") as server, ThreadPoolExecutor(1) as thread:
        use_every_kind_of_load(server)
        assert worker_of(server) not in parsers(server)
        wait_for(lambda: not generation(server.process.pid, 3))
        thread.submit(server.put, "/models/slow", content=faulty("hang"))
        wait_for(lambda: generation(server.process.pid, 4))
        family = [pid for depth in range(5) for pid in generation(server.process.pid, depth)]
        server.process.kill()
        wait_for(lambda: not any(map(is_running, family)))
    assert not [*(tmp_path / "tmp").iterdir()]
