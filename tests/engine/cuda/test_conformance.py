"""The conformance cases and the traps, through the plan that a GPU session makes."""

import re
from functools import partial

import pytest

from engine import Session, onnx_backend
from tests.engine import test_traps as traps
from tests.engine.test_conformance import pytest_generate_tests, test_case  # noqa: F401

TRAPS = {name: test for name, test in vars(traps).items() if name.startswith("test_")}


UNREACHABLE = r"test_case\[test_logsoftmax_small_log_probability_float16_.*_expanded(_ver18)?\]"
"""The body takes the log of a sum that float16 rounds to 1. A CPU keeps that sum in float32."""


@pytest.fixture(autouse=True)
def _on_the_gpu(gpu, monkeypatch, request):
    if re.fullmatch(UNREACHABLE, request.node.name):
        request.applymarker(pytest.mark.xfail(raises=AssertionError, strict=True))
    monkeypatch.setattr(onnx_backend, "prepare", partial(onnx_backend.prepare, device="CUDA"))
    monkeypatch.setattr(traps, "Session", partial(Session, device="cuda"))


@pytest.mark.parametrize("name", TRAPS)
def test_trap(name):
    TRAPS[name]()
