import json
import shutil

import pytest

from benchmarks import http
from benchmarks.http import content, results
from benchmarks.http.formats import TENSOR_FORMATS
from benchmarks.http.load import Speed
from benchmarks.http.results import Trial
from benchmarks.tensors import noise
from benchmarks.zoo import text
from tests.service.processing.models import TOKENIZER, encoder, with_weights
from tests.service.support import write_files


def run(capsys, *arguments):
    status = http.main([*map(str, arguments), "--json"])
    document = json.loads(capsys.readouterr().out)
    return status, {row["name"]: row for row in document["rows"]}, document["summary"]


def test_each_format_that_can_hold_a_case_answers_it_rightly(capsys, small_zoo):
    options = ["--servers=inferd", "--formats=all", "--seconds=0", f"--zoo={small_zoo}"]
    status, rows, _ = run(capsys, "dense/b5", "classifier/b2", *options)
    expected = [f"dense/b5, {name}" for name in TENSOR_FORMATS]
    expected += [f"classifier/b2, {name}" for name in ("json", "npy", "npz")]
    problems = {name: row["outcomes"]["inferd"]["problem"] for name, row in rows.items()}
    assert (status, problems) == (0, dict.fromkeys(expected))


def test_sentences_and_photos_are_answered_rightly(capsys, tmp_path, monkeypatch):
    looker = with_weights(
        """(float[n, 3, 224, 224] pixel_values) => (float[n, 8] logits) {
            flat = Flatten(pixel_values)
            logits = MatMul(flat, w)
        }""",
        w=noise(3 * 224 * 224, 8) / 100,
    )
    files = {"minilm/model.onnx": encoder(), "resnet50/model.onnx": looker}
    files |= {"minilm/a.npz": "", "resnet50/a.npz": "", "tokenizer.json": json.dumps(TOKENIZER)}
    write_files(tmp_path, files)
    for module in (content, text):
        monkeypatch.setattr(module, "hf_hub_download", lambda _, name: str(tmp_path / name))
    options = ["--servers=inferd", "--seconds=0", f"--zoo={tmp_path}"]
    status, rows, _ = run(capsys, "text", "image", *options)
    problems = {name: row["outcomes"]["inferd"]["problem"] for name, row in rows.items()}
    assert (status, problems) == (0, {"text, text": None, "image, jpeg": None})


@pytest.mark.skipif(not shutil.which("wrk"), reason="needs wrk")
def test_wrk_gets_answers(capsys, small_zoo):
    options = ["--servers=inferd", "--formats=v2-binary", "--seconds=2", f"--zoo={small_zoo}"]
    status, rows, _ = run(capsys, "dense/b1", *options)
    figures = rows["dense/b1, v2-binary"]["figures"]
    assert status == 0
    assert figures["rate"] > 0
    assert 0 < figures["p50"] <= figures["p99"]


def test_saved_runs_are_compared_with_the_best_peer_in_a_like_format(capsys, tmp_path):
    rates = {
        ("json", 16, "inferd", ""): 800,
        ("npy", 16, "inferd", ""): 1600,
        ("v2-json", 16, "triton", "slow"): 100,
        ("v2-json", 16, "triton", "fast"): 400,
        ("v2-json", 1, "triton", "fast"): 900,
        ("v2-binary", 16, "triton", "fast"): 200,
        ("v2-json", 16, "fastapi", "wrong"): None,
    }
    saved = {Trial("mlp", *key): Speed(rate) for key, rate in rates.items()}
    saved[Trial("mlp", "v2-binary", 16, "triton", "slow")] = Speed(3200)
    results.write(tmp_path / "results.json", saved)
    _, rows, summary = run(capsys, "--results", tmp_path / "results.json", "--servers")
    assert [row["figures"]["lead"] for row in rows.values()] == [2, 0.5]
    assert summary == {"geometric mean lead (/models, -c16)": "1.00 (2 of 2 cases)"}
