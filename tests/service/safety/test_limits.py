"""Past a limit, a real server refuses and names it, and goes on answering."""

import gzip
import io
import json
import select
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import numpy as np
import pytest
from onnx import helper

from tests.service.processing.models import TOKENIZER, register_embedder
from tests.service.safety.processes import cpu_ticks, generation, reads_proc
from tests.service.support import (
    COUNTER,
    FOREVER,
    NPY,
    NPZ,
    SAFETENSORS,
    adder,
    amount_added,
    assert_error,
    model,
    npy,
    npz,
    parse_model,
    server_process,
    wait_for,
)

pytestmark = reads_proc

MIB = 1 << 20
MODELS = {
    "adder": adder(1),
    "counter": COUNTER,
    "any": model("(float[] x) => (float[] y) {y = Identity(x)}"),
    "text": model("(string[n] x) => (string[n] y) {y = Identity(x)}"),
    "fill": model("(int64[n] x) => (bool[] y) {y = ConstantOfShape <value = bool[1] {1}> (x)}"),
    # Holds 4 bytes for each of `size`, for as long as it counts to `n`.
    "hoarder": model("""(int64[1] size, int64 n, uint8[b] ballast) => (float y) <bool yes = {1}> {
        hoard = ConstantOfShape(size)
        last = Loop(n, yes, hoard) <body = s(int64 i, bool go, float[] a) => (bool on, float[] b) {
            on = Identity(go)
            b = Identity(a)
        }>
        y = ReduceSum <keepdims = 0> (last)
    }"""),
    "regex": model("""(string[n] x) => (bool[n] y) {y = RegexFullMatch <pattern = "(a+)+"> (x)}"""),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = "--max-upload-size=8MiB", "--max-request-size=80MiB", "--max-queue-size=32MiB"
    flags += "--max-run-memory=100MiB", "--max-total-run-memory=100MiB"
    flags += "--workers=1", "--threads=2", "--device=cpu"
    with server_process(tmp_path_factory.mktemp("limits") / "store", *flags) as server:
        for name, content in MODELS.items():
            server.put(f"/models/{name}", content=content).raise_for_status()
        yield server
        assert " ERROR " not in server.log.read_text()


@pytest.fixture(autouse=True)
def _other_models_answer_afterwards(server):
    yield
    assert amount_added(server, "/models/adder") == 1


def infer(server, name, body, media_type="application/json", **keywords):
    body = json.dumps(body) if isinstance(body, dict) else body
    headers = {"Content-Type": media_type} | keywords.pop("headers", {})
    return server.post(f"/models/{name}/infer", content=body, headers=headers, **keywords)


def infer_v2(server, name, body):
    headers = {"Content-Encoding": "gzip"}
    return server.post(f"/v2/models/{name}/infer", content=gzip.compress(body, 1), headers=headers)


def npy_header(shape, dtype="<f4"):
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue()


def test_a_body_of_no_declared_length(server):
    def pieces(count):
        return (bytes(MIB) for _ in range(count))

    assert_error(server.put("/models/m", content=pieces(9)), 413, "too_large", "--max-upload-size")
    assert_error(infer(server, "adder", pieces(81)), 413, "too_large", "--max-request-size")


def test_a_body_once_decompressed(server):
    bomb = npz(np.savez_compressed, x=np.zeros(81 * MIB, np.uint8))
    assert_error(infer(server, "adder", bomb, NPZ), 413, "too_large", "--max-request-size")
    reply = infer_v2(server, "adder", bytes(81 * MIB))
    assert (reply.status_code, "--max-request-size" in reply.text) == (413, True)


def test_values_that_would_each_be_an_object(server):
    reply = infer_v2(server, "adder", b"[" + b"[]," * 2**24 + b"[]]")
    assert (reply.status_code, "33,554,432" in reply.text) == (413, True)
    bomb = npz(np.savez_compressed, x=np.zeros(2**25 + 1, "S1"))
    assert_error(infer(server, "text", bomb, NPZ), 413, "too_large", "33,554,432")


def test_the_depth_of_json_and_the_rank_of_tensors(server):
    def nested(depth):
        return '{"inputs": ' + "[" * depth + "1" + "]" * depth + "}"

    assert infer(server, "any", nested(32)).is_success
    assert_error(infer(server, "any", nested(33)), 422, "bad_input", "32")
    assert_error(infer(server, "any", nested(100_000)), 400, "unreadable", "limit")
    assert_error(infer(server, "any", npy(np.ones([1] * 33)), NPY), 400, "unreadable", "32")


def test_a_header_that_claims_terabytes(server):
    assert_error(infer(server, "any", npy_header((10**12,)), NPY), 400, "unreadable", "has 0")
    header = json.dumps({"x": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}})
    body = len(header).to_bytes(8, "little") + header.encode()
    assert_error(infer(server, "any", body, SAFETENSORS), 400, "unreadable")


def test_an_empty_tensor_with_a_huge_axis_stays_small(server):
    shape = [10**12, 0]
    reply = infer(server, "any", npy_header((*shape,)), NPY, headers={"Accept": "application/json"})
    assert reply.json()["outputs"]["y"] == {"dtype": "float32", "shape": shape, "data": []}
    assert infer(server, "any", npy_header((*shape,)), NPY).content == npy_header((*shape,))
    assert_error(infer(server, "fill", {"inputs": shape}), 413, "too_large", "--max-run-memory")
    tensor = {"name": "x", "datatype": "FP32", "shape": shape, "data": []}
    reply = server.post("/v2/models/any/infer", json={"inputs": [tensor]})
    assert reply.json()["outputs"][0]["shape"] == shape


def test_a_reply_that_its_format_would_inflate(server):
    for shape in ([2**25 + 1], [2**21, *[1] * 30]):
        assert_error(infer(server, "fill", {"inputs": shape}), 413, "too_large", "33,554,432")
    assert infer(server, "fill", {"inputs": [2**25 + 1]}, headers={"Accept": NPY}).is_success
    tensor = {"name": "x", "datatype": "INT64", "shape": [1], "data": [2**25 + 1]}
    assert server.post("/v2/models/fill/infer", json={"inputs": [tensor]}).status_code == 413
    # npy pads every text to the longest.
    reply = infer(server, "text", {"inputs": ["a" * MIB] + [""] * 10**5}, headers={"Accept": NPY})
    assert_error(reply, 413, "too_large", "JSON")


@pytest.mark.parametrize(("calls", "depth", "limit"), [(1, 70, "64"), (10, 9, "200,000")])
def test_a_graph_too_deep_or_too_large(server, calls, depth, limit):
    proto = parse_model("(float[n] x) => (float[n] y) {y = acme.f0(x)}")
    for level in range(depth):
        called = {"op_type": f"f{level + 1}", "domain": "acme"}
        called = called if level < depth - 1 else {"op_type": "Neg"}
        nodes = [
            helper.make_node(inputs=[f"v{i}"], outputs=[f"v{i + 1}"], **called)
            for i in range(calls)
        ]
        ends = ["v0"], [f"v{calls}"]
        function = helper.make_function("acme", f"f{level}", *ends, nodes, proto.opset_import)
        proto.functions.append(function)
    reply = server.put("/models/m", content=proto.SerializeToString())
    assert_error(reply, 422, "bad_model", limit)


def test_a_run_that_asks_for_terabytes(server):
    reply = infer(server, "fill", {"inputs": [10**6, 10**6]})
    assert_error(reply, 413, "too_large", "--max-run-memory")


@pytest.mark.parametrize(
    ("hoard", "ballast", "flag"),
    [(15 * MIB, 0, "--max-total-run-memory"), (1, 20 * MIB, "--max-queue-size")],
)
def test_requests_that_fit_alone_but_not_together(server, hoard, ballast, flag):
    def body(turns):
        return npz(np.savez_compressed, size=[hoard], n=turns, ballast=np.zeros(ballast, np.uint8))

    with ExitStack() as stack:
        connections = {}
        for _ in range(2):
            connection = HTTPConnection(server.base_url.host, server.base_url.port)
            stack.enter_context(closing(connection))
            connection.request("POST", "/models/hoarder/infer", body(2**62), {"Content-Type": NPZ})
            connections[connection.sock] = connection
        answered, _, _ = select.select(connections, [], [], 120)
        reply = connections[answered[0]].getresponse()
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert flag in json.load(reply)["error"]
    wait_for(lambda: infer(server, "hoarder", body(1), NPZ).is_success)


def test_an_endless_loop_is_stopped(server):
    (worker,) = generation(server.process.pid, 1)

    def is_idle():
        before = cpu_ticks(worker)
        time.sleep(0.3)
        return cpu_ticks(worker) == before

    with ThreadPoolExecutor(1) as thread:
        endless = thread.submit(infer, server, "counter", FOREVER, params={"timeout": 0.3})
        assert amount_added(server, "/models/adder") == 1
        assert_error(endless.result(), 504, "timeout", "0.3 s")
    wait_for(is_idle)


def test_a_regular_expression_cannot_run_away(server):
    trap = "a" * 200 + "b"
    assert infer(server, "regex", {"inputs": [trap]}).json()["outputs"]["y"]["data"] == [False]
    split = {"type": "Split", "pattern": {"Regex": "(a+)+\\1$"}, "behavior": "Isolated"}
    files = {"tokenizer.json": TOKENIZER | {"pre_tokenizer": split | {"invert": False}}}
    reply = register_embedder(server, files=files, model_id="words")
    assert_error(reply, 422, "bad_request", "backtrack")
