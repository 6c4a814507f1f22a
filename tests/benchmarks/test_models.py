import os

import pytest

from benchmarks import models, peers, zoo
from engine import Session


@pytest.fixture(autouse=True)
def _without_openvino(monkeypatch):
    """It is not among the test dependencies, so here it is a peer that cannot load anything."""

    def refuse(*arguments, **keywords):
        raise RuntimeError("unsupported model")

    monkeypatch.setitem(models.PEERS, "OpenVINO", refuse)


def test_every_case_is_checked_and_timed(run_json, small_zoo):
    status, rows = run_json(models.main, "dense", "classifier", "--zoo", small_zoo)
    assert status == 0
    assert list(rows) == ["dense b1", "dense b5", "classifier b2"]
    for row in rows.values():
        ours, theirs = row["outcomes"]["inferd"], row["outcomes"]["onnxruntime"]
        assert ours["error"] < 1e-4
        assert row["figures"]["ratio to best peer"] == ours["seconds"] / theirs["seconds"]
        assert 0 <= row["figures"]["in kernels"] <= 1


def test_our_wrong_answer_fails_the_command(small_zoo, monkeypatch, capsys):
    run = Session.run
    monkeypatch.setattr(Session, "run", lambda *arguments: [run(*arguments)[0] * 1.001])
    assert models.main(["dense", f"--zoo={small_zoo}", "--seconds=0"]) == 1
    printed = capsys.readouterr().out
    assert "| dense b1 | 1e-03 | wrong |" in printed
    assert "- dense b1, OpenVINO: RuntimeError: unsupported model" in printed
    assert "(0 of 2 cases)" in printed


def test_fixed_shapes_reach_onnxruntime(small_zoo):
    (model,) = zoo.obtain(small_zoo, ["dense"])
    run = peers.load_onnxruntime(model.path, model.cases()["b5"], threads=1, fixed=True)
    assert run.func.__self__.get_inputs()[0].shape == [5, 32]


def test_peers_cannot_send_telemetry():
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    with pytest.raises(ImportError, match="None in sys"):
        import openvino_telemetry  # noqa: F401
