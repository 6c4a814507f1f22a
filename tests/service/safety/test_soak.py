"""Mixed traffic in rounds, after each of which the idle server is measured.

pytest -s tests/service/safety/test_soak.py --soak 1200
"""

import io
import json
import random
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx
import numpy as np
from PIL import Image

from tests.service.processing.models import (
    COLOURS,
    embedding_of,
    register,
    register_embedder,
    saved,
    with_weights,
)
from tests.service.safety.processes import Usage, generation, reads_proc, usage
from tests.service.support import (
    COUNTER,
    FOREVER,
    NPY,
    adder,
    amount_added,
    npy,
    server_process,
    wait_for,
)

pytestmark = reads_proc

CLIENTS, ACTIONS_A_ROUND, FEWEST_ROUNDS = 4, 25, 3
# Thread pools fill only as needed, and which models are loaded is a matter of chance.
SLACK = Usage(mebibytes=32, mappings=200, threads=8, descriptors=8)
WIDTH = 600  # so that the weights are mapped from the compile cache


def dense(scale):
    graph = f"(float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{y = MatMul(x, w)}}"
    return with_weights(graph, w=np.eye(WIDTH, dtype=np.float32) * scale)


class Visitor:
    """Each action checks its answer."""

    def __init__(self, client, number):
        self.client, self.own, self.random = client, f"/models/own{number}", random.Random(number)

    def small_json(self):
        assert amount_added(self.client, "/models/adder") == 1

    def tensor_of_any_size(self):
        scale = self.random.randrange(1, 5)
        x = np.ones((self.random.randrange(1, 300), WIDTH), np.float32)
        reply = self._post(f"/models/dense{scale}/infer", npy(x), NPY)
        np.testing.assert_array_equal(np.load(io.BytesIO(reply.content)), x * scale)

    def open_inference_protocol(self):
        size = self.random.randrange(1, 5000)
        tensor = {"name": "x", "datatype": "FP32", "shape": [size], "data": [1] * size}
        reply = self._post("/v2/models/adder/infer", json.dumps({"inputs": [tensor]}))
        assert reply.json()["outputs"][0]["data"] == [2] * size

    def text(self):
        text = " ".join(self.random.choices("abc", k=self.random.randrange(1, 100)))
        reply = self._post("/models/embedder/infer", json.dumps({"text": text})).json()
        found = reply["outputs"]["embedding"]["data"][0]
        np.testing.assert_allclose(found, embedding_of(text), atol=1e-5)

    def image(self):
        size = [self.random.randrange(1, 300) for _ in range(2)]
        reply = self._post("/models/colours/infer", saved(Image.new("RGB", size)), "image/png")
        assert reply.json()["outputs"]["logits"]["data"] == [[0, 0, 0]]

    def refusals(self):
        self._post("/models/adder/infer", b'{"inputs": [[1], 2]}', status=422)
        self._post(f"/models/no{self.random.random()}/infer", b"{}", status=404)
        self._post("/models/counter/infer?timeout=0.01", json.dumps(FOREVER), status=504)

    def looking(self):
        for path in ("/models", "/metrics", "/v2/models/stats", "/models/adder/file"):
            assert self.client.get(path).status_code == 200

    def hanging_up(self):
        request, body, missing = self.random.choice(
            [
                ("POST /models/counter/infer", json.dumps(FOREVER).encode(), 0),
                ("POST /models/adder/infer", b'{"inputs": [', 100),
                ("PUT /models/cut", bytes(2 << 20), 100),
                ("GET /models/dense1/file", b"", 0),
            ]
        )
        head = f"{request} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body) + missing}"
        url = self.client.base_url
        with socket.create_connection((url.host, url.port)) as connection:
            connection.sendall(f"{head}\r\n\r\n".encode() + body)
            time.sleep(self.random.random() / 50)

    def uploading(self):
        amount = self.random.randrange(2**20)
        if amount % 4 == 0:
            assert self.client.put(self.own, content=adder(amount)[:40]).status_code == 422
            return
        model = dense(amount) if amount % 4 == 1 else adder(amount)
        assert self.client.put(self.own, content=model).status_code == 201
        assert amount % 4 == 1 or amount_added(self.client, self.own) == amount
        assert self.client.delete(self.own).status_code == 204

    def _post(self, path, body, media_type="application/json", status=200):
        reply = self.client.post(path, content=body, headers={"Content-Type": media_type})
        assert reply.status_code == status, reply.text
        return reply

    def one_round(self):
        often = [self.small_json, self.tensor_of_any_size, self.open_inference_protocol]
        often += [self.text, self.image, self.refusals, self.looking, self.hanging_up]
        actions = [self.uploading, *self.random.choices(often, k=ACTIONS_A_ROUND - 1)]
        self.random.shuffle(actions)
        url = self.client.base_url
        with httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False) as self.client:
            for action in actions:
                action()
        return [action.__name__ for action in actions]


def test_memory_threads_and_descriptors_stay_flat(store_path, tmp_path, request):
    # Room for two of the four dense models, so that they are evicted and loaded all the time.
    flags = "--workers=2", "--device=cpu", "--cache-size=4MiB", f"--cache-dir={tmp_path / 'cache'}"
    with server_process(store_path, *flags) as server, ThreadPoolExecutor(CLIENTS) as threads:
        models = {"adder": adder(1), "counter": COUNTER}
        models |= {f"dense{scale}": dense(scale) for scale in range(1, 5)}
        for name, model in models.items():
            server.put(f"/models/{name}", content=model).raise_for_status()
        register_embedder(server, model_id="embedder").raise_for_status()
        register(server, COLOURS, {"image": {}}, model_id="colours").raise_for_status()
        kept = [sorted(each.iterdir()) for each in (store_path / "uploads", tmp_path / "cache")]

        visitors = [Visitor(server, number) for number in range(CLIENTS)]
        samples, done = [], Counter()
        end = time.monotonic() + request.config.getoption("--soak")
        while len(samples) < FEWEST_ROUNDS or time.monotonic() < end:
            for names in threads.map(Visitor.one_round, visitors):
                done.update(names)
            wait_for(lambda: not generation(server.process.pid, 3))
            wait_for(lambda: sorted((store_path / "uploads").iterdir()) == kept[0])
            samples.append(usage(server.process.pid))
            print(len(samples), samples[-1], flush=True)
        print(done)

        assert sorted((tmp_path / "cache").iterdir()) == kept[1]
        assert " ERROR " not in server.log.read_text()
    third = len(samples) // 3  # the first is the warming up
    early, late = np.transpose(samples[third : 2 * third]), np.transpose(samples[-third:])
    for name, before, after, slack in zip(Usage._fields, early, late, SLACK, strict=True):
        assert median(after) <= median(before) + slack, name
