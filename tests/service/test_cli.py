import socket
import subprocess
import sys

import pytest

from service.cli import main
from service.settings import Settings
from tests.service.support import ROOT


def inferd(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "service", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


def test_help_names_every_setting_without_loading_the_engine():
    result = inferd("serve", "--help")
    assert result.returncode == 0
    for name in Settings.model_fields.keys() - {"models"}:
        assert f"--{name.replace('_', '-')}" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"engine", "numpy", "onnx", "fastapi", "httpx", "tqdm"}


def test_ops_lists_the_operators(capsys):
    assert main(["ops"]) == 0
    assert ["ai.onnx", "MatMul", "1"] in [
        line.split() for line in capsys.readouterr().out.split("\n")
    ]


@pytest.mark.parametrize(
    ("argument", "status", "message"),
    [
        ("--cache-size=lots", 2, "--cache-size or INFERD_CACHE_SIZE"),
        ("--store=ftp://bucket", 2, "s3://BUCKET/PREFIX"),
        ("--device=abacus", 1, "abacus"),
        ("--api-key-file=absent.txt", 1, "absent.txt"),
        ("absent.onnx", 1, "absent.onnx"),
    ],
)
def test_a_wrong_setting_is_one_line(capsys, store_path, argument, status, message):
    assert main(["serve", "--port=0", f"--store={store_path}", argument]) == status
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("inferd: error: ")
    assert message in line


def test_a_port_in_use_is_named_and_a_flag_beats_its_variable(capsys, store_path, monkeypatch):
    monkeypatch.setenv("INFERD_PORT", "not a number")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["serve", f"--port={port}", f"--store={store_path}"]) == 1
    assert f"port {port}: Address already in use" in capsys.readouterr().err


def test_a_bad_model_stops_the_server(tmp_path, store_path):
    (tmp_path / "bad.onnx").touch()
    result = inferd("serve", "--port=0", f"--store={store_path}", str(tmp_path / "bad.onnx"))
    assert result.returncode == 1
    assert "bad.onnx: the model file is empty" in result.stderr
    assert "Traceback" not in result.stderr
