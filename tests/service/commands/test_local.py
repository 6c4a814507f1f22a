"""The commands that need no server."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from engine import Session
from service.demo import DEMO_MODEL
from service.measuring import timing
from service.surgery import files
from tests.service.support import model, parse_model, snapshot

WEIGHTS = np.random.default_rng(0).standard_normal((64, 64), np.float32)
X = np.ones((2, 64), np.float32)


@pytest.fixture
def dense(tmp_path):
    """With its weights behind a link, as in a download cache."""
    proto = parse_model("""(float[n, 64] x) => (float[n, 8, 8] y)
                           {h = MatMul(x, w) g = Gelu(h) y = Reshape(g, s)}""")
    for name, array in {"w": WEIGHTS, "s": np.int64([-1, 8, 8])}.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    path = tmp_path / "m.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="w.data", size_threshold=0)
    (tmp_path / "w.data").symlink_to((tmp_path / "w.data").rename(tmp_path / "blob"))
    return path


def answer(path):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, {"x": X})[0]


@pytest.mark.parametrize("flags", [[], ["--opset=13", "--size=n=2"], ["--float16"]])
def test_a_converted_model_has_weights_of_its_own(inferd, dense, flags):
    [expected] = Session(dense).run(None, {"x": X})
    assert "Wrote new.onnx.data" in inferd("convert", dense, "new.onnx", *flags)
    Path("blob").unlink()
    np.testing.assert_allclose(
        answer("new.onnx"), expected, atol=1e-2 if "--float16" in flags else 1e-4
    )


def test_weights_too_large_for_one_file_go_beside_it(inferd, monkeypatch):
    proto = parse_model("(float[n, 64] x) => (float[n, 64] y) {y = MatMul(x, w)}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(proto, "m.onnx")
    assert list(json.loads(inferd("convert", "m.onnx", "one.onnx", "--json"))["files"]) == [
        "one.onnx"
    ]
    monkeypatch.setattr(files, "_LARGEST_INLINE", WEIGHTS.nbytes - 1)
    inferd("convert", "m.onnx", "two.onnx")
    assert Path("two.onnx.data").read_bytes() == WEIGHTS.tobytes()
    np.testing.assert_array_equal(answer("two.onnx"), answer("one.onnx"))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["taken.onnx"], 1, "taken.onnx exists"),
        (["other.onnx"], 1, "other.onnx.data exists"),
        (["m.onnx", "--force"], 1, "belongs to the original"),
        (["blob", "--force"], 1, "belongs to the original"),
        (["w", "--force"], 1, "w.data belongs to the original"),
        (["absent/new.onnx"], 1, "no folder absent"),
        (["taken.onnx", "--force", "--output=nothing"], 1, "no tensor 'nothing'"),
        (["new.onnx", "--shape=x=1x64"], 2, "'1x64'"),
        (["new.onnx", "--freeze=x"], 2, "INPUT=JSON"),
        (["new.onnx", "--opset=1000"], 2, "'opset'"),
    ],
)
def test_a_refused_conversion_touches_no_file(inferd, dense, arguments, status, message):
    for name in ("taken.onnx", "other.onnx.data"):
        Path(name).write_text("precious")
    before = snapshot(dense.parent)
    assert message in inferd("convert", dense, *arguments, status=status)
    assert snapshot(dense.parent) == before


def test_flags_become_the_convert_option(inferd, dense):
    Path("new.onnx").touch()
    flags = ["--force", "--output", "g", "--shape", "x=[?, 64]", "--json"]
    report = json.loads(inferd("convert", dense, "new.onnx", *flags))
    assert report["convert"] == {"outputs": ["g"], "shapes": {"x": [None, 64]}}
    assert answer("new.onnx").shape == (2, 64)


def test_an_operator_that_the_engine_lacks_can_be_cut_off(inferd):
    Path("m.onnx").write_bytes(model("(float[2] x) => (float[2] y) {h = Neg(x) y = acme.Magic(h)}"))
    inferd("convert", "m.onnx", "new.onnx", "--output=h")
    assert Session("new.onnx").run(None, {"x": [1, 2]})[0].tolist() == [-1, -2]


def test_inspect_describes_a_model(inferd, dense):
    lines = [line.split() for line in inferd("inspect", dense, "--tensors").splitlines()]
    assert ["Runs", "here", "yes,", "on", "cpu"] in lines
    assert ["input", "x", "float32", "[n,", "64]"] in lines
    assert ["g", "Gelu", "float32", "[n,", "64]"] in lines
    report = json.loads(inferd("inspect", dense, "--json"))
    assert report["operators"] == {"MatMul": 1, "Gelu": 1, "Reshape": 1}
    assert (report["weights"], report["side_files"]) == (WEIGHTS.size + 3, ["w.data"])


def test_inspect_shows_a_model_that_does_not_run_and_fails(inferd):
    proto = parse_model("(float[2] x) => (float[2] y) {y = acme.Magic(x)}")
    proto.producer_name = "\x1b[2J"
    onnx.save(proto, "m.onnx")
    text = inferd("inspect", "m.onnx", status=1)
    assert ["Runs", "here", "no"] in map(str.split, text.splitlines())
    assert "Magic" in text.partition("inferd: error:")[2]
    assert "\x1b" not in text


def test_verify_passes_equal_answers_and_fails_others(inferd, monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)
    quick = ["--seconds=0.001", "--threads=1"]
    report = json.loads(inferd("verify", DEMO_MODEL, "--inputs=[[5, 3, 1, 0]]", "--json", *quick))
    assert report["agree"]
    assert report["errors"].keys() == {"species", "probabilities"}
    assert all(report["milliseconds"].values())

    Path("m.onnx").write_bytes(
        model(
            "(float[n] x) => (float[n] y, float[n] noise) {y = Neg(x) noise = RandomNormalLike(x)}"
        )
    )
    text = inferd("verify", "m.onnx", "--size=n=50", *quick, status=1)
    assert ["y", "0.0e+00", "yes"] in map(str.split, text.splitlines())
    assert "error: 'noise' differed" in text


def test_verify_measures_what_a_conversion_changed(inferd, monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)
    proto = parse_model("(float[n, 64] x) => (float[n, 64] y) {y = MatMul(x, w)}")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    onnx.save(proto, "m.onnx")
    assert "verify --original" in inferd("convert", "m.onnx", "half.onnx", "--float16")
    verify = ["verify", "half.onnx", "--seconds=0.001", "--threads=1", "--json"]
    assert json.loads(inferd(*verify))["errors"]["y"] < 1e-6
    assert 1e-4 < json.loads(inferd(*verify, "--original=m.onnx"))["errors"]["y"] < 1e-3


def test_convert_names_the_side_files_that_stay_behind(inferd, dense):
    Path("tokenizer.json").write_text("{}")
    Path("elsewhere").mkdir()
    assert "tokenizer.json" in inferd("convert", dense, "elsewhere/new.onnx")
    assert "tokenizer.json" not in inferd("convert", dense, "beside.onnx")
