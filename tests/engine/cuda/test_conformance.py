"""The conformance cases and the traps, through the plan that a GPU session makes."""

from functools import partial

import pytest

from engine import Session, onnx_backend
from tests.engine import test_traps as traps
from tests.engine.test_conformance import pytest_generate_tests, test_case  # noqa: F401

TRAPS = {name: test for name, test in vars(traps).items() if name.startswith("test_")}


@pytest.fixture(autouse=True)
def _on_the_gpu(gpu, monkeypatch):
    monkeypatch.setattr(onnx_backend, "prepare", partial(onnx_backend.prepare, device="CUDA"))
    monkeypatch.setattr(traps, "Session", partial(Session, device="cuda"))


@pytest.mark.parametrize("name", TRAPS)
def test_trap(name):
    TRAPS[name]()
