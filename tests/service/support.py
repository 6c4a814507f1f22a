"""Tiny models, and the two ways that tests reach a server."""

import asyncio
import io
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import onnx
import onnx.parser
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[2]
NPY, NPZ = "application/x-npy", "application/x-npz"
SAFETENSORS = "application/x-safetensors"


def parse_model(graph):
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3, "acme": 1]>'
    return onnx.parser.parse_model(f"{header} graph {graph}")


def model(graph):
    return parse_model(graph).SerializeToString()


def adder(amount):
    """y = x + amount, so that an answer tells which upload gave it."""
    return model(f"(float[n] x) => (float[n] y) <float k = {{{amount}}}> {{y = Add(x, k)}}")


def save_with_external_data(path, location="weights.bin"):
    """y = x + [10, 20], with those two numbers in another file."""
    proto = parse_model("(float[2] x) => (float[2] y) {y = Add(x, k)}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([10, 20]), "k"))
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location=location, size_threshold=0)


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def amount_added(client, path):
    reply = client.post(f"{path}/infer", json={"inputs": [0]})
    assert reply.status_code == 200, reply.text
    return reply.json()["outputs"]["y"]["data"][0]


def assert_error(reply, status, code, *words):
    assert (reply.status_code, reply.json()["code"]) == (status, code), reply.text
    assert reply.json().keys() == {"error", "code"}
    for word in words:
        assert word in reply.json()["error"]


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def npz(save=np.savez, **arrays):
    save(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def snapshot(folder):
    """Everything in a store, apart from its top folders, which are made on first use."""
    paths = (path for path in folder.rglob("*") if path.is_file() or path.parent != folder)
    return {path: path.is_file() and path.read_bytes() for path in paths}


class InProcess(httpx.BaseTransport):
    """Lets httpx's synchronous client call an ASGI app."""

    def __init__(self, app):
        self._transport = httpx.ASGITransport(app)
        self._runner = asyncio.Runner()

    def handle_request(self, request):
        async def send():
            response = await self._transport.handle_async_request(request)
            return response.status_code, response.headers, await response.aread()

        request.read()
        status, headers, content = self._runner.run(send())
        return httpx.Response(status, headers=headers, content=content)

    def close(self):
        self._runner.close()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def announced_url(process, log):
    def announcement():
        assert process.poll() is None, log.read_text()
        return re.search(r"Ready on (http://[^\s\"]+)[\s\"]", log.read_text())

    return wait_for(announcement)[1]


@contextmanager
def server_process(store, *arguments, variables=None, cwd=ROOT, module="service"):
    """A real `inferd serve` on a free loopback port. Yields a client with a `process`."""
    log = store.parent / f"server-{time.monotonic_ns()}.log"
    command = [sys.executable, "-m", module, "serve", "--port=0", f"--store={store}", *arguments]
    environment = os.environ | (variables or {})
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=cwd, env=environment, stderr=output) as process,
    ):
        try:
            url = announced_url(process, log)
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                client.process, client.log = process, log
                yield client
        finally:
            process.kill()


COUNTER = model("""(int64 n) => (float y) <float zero = {0}, float one = {1}, bool yes = {1}> {
    y = Loop(n, yes, zero) <body = step(int64 i, bool go, float a) => (bool again, float b) {
        again = Identity(go)
        b = Add(a, one)
    }>
}""")
"""Counts to its input, which can take for ever."""
FOREVER = {"inputs": 2**62}


def metric(client, name, **labels):
    """The sum of the samples that have these labels."""
    lines = [line for line in client.get("/metrics").text.splitlines() if line.startswith(name)]
    return sum(
        sample.value
        for family in text_string_to_metric_families("\n".join(lines))
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
