import shutil
import subprocess
import sys

import onnx
import pytest

pytest.importorskip("torch")

from benchmarks.gpu import command, profiles
from benchmarks.gpu.measurement import measure
from benchmarks.gpu.models import ARCHITECTURES, SMALL, Model
from engine import StepProfile

ON_THE_CPU = ["--device=cpu", "--small", "--seconds=0"]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_float16_export_is_valid_and_right_at_another_batch_size(name, tmp_path):
    model = Model(name, "float16", SMALL, tmp_path)
    model.export()
    onnx.checker.check_model(model.path, full_check=True)
    outcomes = measure(model, 3, "cpu", seconds=0, profile=False).outcomes
    assert {"ours", "eager"} <= outcomes.keys()
    assert all(outcome.seconds and 0 < outcome.error < 2e-3 for outcome in outcomes.values())


def test_a_broken_or_wrong_model_fails_alone(tmp_path, capfd):
    folder = tmp_path / "small"
    folder.mkdir()
    (folder / "bert-float32.onnx").write_bytes(b"not a model")
    resnet = Model("resnet50", "float32", SMALL, tmp_path)
    resnet.export()
    shutil.copy(resnet.path, folder / "vit-float32.onnx")

    options = ["--precision=float32", "--batch=2", "--profile", f"--models={tmp_path}"]
    assert command.main(["bert", "vit", "resnet50", *ON_THE_CPU, *options]) == 1

    output, errors = capfd.readouterr()
    rows = [line.strip("| ").split(" | ") for line in output.splitlines() if " b2 |" in line]
    ours = {row[0]: row[1] for row in rows}
    assert (ours["bert float32 b2"], ours["vit float32 b2"]) == ("fails", "wrong")
    assert float(ours["resnet50 float32 b2"]) > 0
    assert all(float(row[2]) > 0 for row in rows)
    assert "ModelError" in errors
    assert "ms by kernel" in errors


def test_checks_that_take_too_long_are_stopped_and_fail(monkeypatch, capfd):
    monkeypatch.setattr(command, "CHECKS_SECONDS", 0.5)
    assert command.main(["checks", *ON_THE_CPU]) == 1
    assert "The checks were stopped after 0.5 s." in capfd.readouterr().err


def test_a_profile_sums_kernels_and_layers():
    steps = [
        StepProfile("node '/blocks.0/mlp/MatMul' (MatMul-13)", "MatMul", 0.002),
        StepProfile("node '/blocks.1/mlp/MatMul' (MatMul-13)", "MatMul", 0.002),
        StepProfile("node '/head/Gemm' (Gemm-13)", "MatMul", 0.003),
        StepProfile("between steps", None, 0.001),
    ]
    assert profiles.summarize(steps) == [
        "8.000 ms by kernel: MatMul x3 7.000; between steps x1 1.000",
        "by step: */mlp/MatMul x2 4.000; /head/Gemm x1 3.000; between steps x1 1.000",
    ]


def test_it_imports_no_other_peer_and_nothing_of_the_service():
    script = "import sys, benchmarks.gpu.command; print(*sys.modules)"
    root = command.ROOT
    imported = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=root).split()
    unwanted = {"onnxruntime", "openvino", "transformers", "fastapi", "httpx", "threadpoolctl"}
    assert not unwanted.intersection(imported)
