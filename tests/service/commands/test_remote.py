"""The commands that talk to a server."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest

from tests.service.processing.models import COLOURS, TOKENIZER, embedding_of, encoder
from tests.service.support import (
    COUNTER,
    adder,
    model,
    save_with_external_data,
    server_process,
    write_files,
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    store = tmp_path_factory.mktemp("remote") / "store"
    with server_process(store, "--demo", "--workers=1", "--api-key=secret") as server:
        yield str(server.base_url)


@pytest.fixture(autouse=True)
def _pointed_at_the_server(_no_inherited_settings, monkeypatch, url):
    monkeypatch.setenv("INFERD_URL", url)
    monkeypatch.setenv("INFERD_KEY", "secret")


def test_push_finds_external_data(inferd, tmp_path):
    save_with_external_data(tmp_path / "far" / "model.onnx", "weights/k.bin")
    assert "far@1 is ready, and the bare id serves it.\nWith it: k.bin" in inferd(
        "push", "far/model.onnx"
    )
    assert "far@1 already holds" in inferd("push", "far/model.onnx")
    assert inferd("infer", "far", "--inputs=[1, 2]") == "y: float32 [2]\n  [11., 22.]\n"


def test_push_takes_a_pooling_and_shows_what_it_adds(inferd, tmp_path):
    write_files(tmp_path, {"words.onnx": encoder(), "tokenizer.json": json.dumps(TOKENIZER)})
    unscaled = '--options={"output": {"normalize": false}}'
    for text in (inferd("push", "words.onnx", "--pooling=mean", unscaled), inferd("ls", "words")):
        assert ["added", "embedding", "float32", "[n,", "4]"] in map(str.split, text.splitlines())
        assert "inputs, text, pairs" in text

    def answer(name, *flags):
        reply = inferd("infer", "words", f"--output={name}", "--json", *flags)
        return json.loads(reply)["outputs"][name]["data"]

    expected = [embedding_of("a b", normalize=False)]
    np.testing.assert_allclose(answer("embedding", "--text=a b"), expected, atol=1e-6)
    assert answer("ids", "--pair", "a", "b") == [[2, 4, 3, 5, 3]]


def test_push_can_leave_a_side_file_that_is_refused(inferd, tmp_path):
    config = json.dumps({"image_processor_type": "DetrImageProcessor"})
    write_files(tmp_path, {"boxes.onnx": COLOURS, "preprocessor_config.json": config})
    assert "DetrImageProcessor" in inferd("push", "boxes.onnx", status=1)
    assert json.loads(inferd("push", "boxes.onnx", "--no-side-files", "--json"))["files"] == []


def test_a_model_is_converted_as_it_is_registered(inferd):
    Path("cut.onnx").write_bytes(model("(float[n] x) => (float[n] y) {h = Neg(x) y = Abs(h)}"))
    inferd("push", "cut.onnx", '--options={"convert": {"outputs": ["h"]}}')
    assert inferd("infer", "cut", "--inputs=[3]") == "h: float32 [1]\n  [-3.]\n"
    wrong = '--options={"convert": {"outputs": ["z"]}}'
    assert "no tensor 'z'" in inferd("push", "cut.onnx", wrong, status=1)


def test_versions_are_staged_listed_and_deleted(inferd):
    for amount, flags in enumerate(
        [[], ["--no-promote"], ["--no-promote", "--alias=next"]], start=1
    ):
        Path("new.onnx").write_bytes(adder(amount))
        assert json.loads(inferd("push", "m=new.onnx", "--json", *flags))["version"] == amount
    assert ["m", "1", "3", "cpu", "yes", "next=3"] in map(str.split, inferd("ls").splitlines())
    assert "m@3\n" in inferd("ls", "m@next")
    assert json.loads(inferd("infer", "m@next", "--inputs=[0]", "--json"))["outputs"]["y"][
        "data"
    ] == [3]

    assert "or give --all" in inferd("rm", "m", status=1)
    assert "got ''" in inferd("rm", "m@", "--all", status=1)
    assert "absent" in inferd("rm", "m@1", "absent", status=1)
    assert inferd("rm", "m@2") == "Deleted m@2\n"
    assert json.loads(inferd("ls", "m", "--json"))["versions"] == [1, 3]
    inferd("rm", "m", "--all")
    inferd("ls", "m", status=1)


def test_infer_reads_and_writes_files(inferd):
    x = [[5.1, 3.5, 1.4, 0.2]]
    [name] = [port["name"] for port in json.loads(inferd("ls", "demo", "--json"))["inputs"]]
    np.save("x.npy", x)
    np.savez("x.npz", **{name: x})
    Path("x.json").write_text(json.dumps({name: x}), encoding="utf-8-sig")
    Path("body.json").write_text(json.dumps({"inputs": x}), encoding="utf-16")
    for file in ("x.npy", "x.npz", "x.json", "body.json"):
        inferd("infer", "demo", f"--inputs={file}", "--save=y.npz", "--force")
        with np.load("y.npz") as saved:
            assert saved["species"].tolist() == ["setosa"]
    assert "y.npz exists" in inferd("infer", "demo", "--save=y.npz", status=1)
    Path("bad.npz").write_text("PK")
    assert "bad.npz is damaged" in inferd("infer", "demo", "--inputs=bad.npz", status=1)


def test_bench_counts_answers(inferd):
    report = json.loads(inferd("bench", "demo", "--clients=3", "--seconds=0.1", "--json"))
    assert report["requests"] >= 3
    assert not report["failures"]
    assert 0 < report["latency_ms"]["p50"] <= report["latency_ms"]["max"]
    assert list(report["server_ms"]) == ["decode", "queue", "run", "encode"]
    assert "Throughput" in inferd("bench", "demo", "--seconds=0.01")


def test_bench_fails_if_a_request_does(inferd, tmp_path):
    Path("counter.onnx").write_bytes(COUNTER)
    with server_process(
        tmp_path / "store", tmp_path / "counter.onnx", "--max-queue=1", "--workers=1"
    ) as small:
        flags = [f"--url={small.base_url}", "--inputs=n.npy", "--clients=8", "--seconds=0.2"]
        np.save("n.npy", 20_000)
        assert "overloaded" in inferd("bench", "counter", *flags, status=1)


def test_failures_are_one_line(inferd):
    assert "key" in inferd("ls", "--key=wrong", status=1)
    assert "absent.onnx" in inferd("push", "absent.onnx", status=1)
    missing = inferd("infer", "demo", "--image=absent.jpg", status=1)
    assert missing == "inferd: error: absent.jpg: No such file or directory\n"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        [line] = inferd("ls", f"--url=user:password@{address}", status=1).splitlines()
    assert line.startswith(f"inferd: error: no reply from http://{address}: ")
