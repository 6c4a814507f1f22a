"""Reads deploy/ as its tools would."""

import shutil
import subprocess

import pytest

from tests.service.support import ROOT

DEPLOY = ROOT / "deploy"


def read(name):
    return pytest.importorskip("yaml").safe_load((DEPLOY / name).read_text())


def kustomized(variant, scratch, secret):
    """The objects that `kubectl apply -k` would send, by kind."""
    yaml = pytest.importorskip("yaml")
    if not shutil.which("kustomize"):
        pytest.skip("needs kustomize")
    copy = scratch / "kubernetes"
    shutil.copytree(DEPLOY / "kubernetes", copy, ignore=shutil.ignore_patterns("secret.env"))
    (copy / "cpu/secret.env").write_text("".join(f"{k}={v}\n" for k, v in secret.items()))
    text = subprocess.check_output(["kustomize", "build", copy / variant])
    return {each["kind"]: each for each in yaml.safe_load_all(text)}
