"""The conformance cases and the traps, through the plan that a GPU session makes."""

import re

import pytest

from tests.engine.conformance import MISSED_IN_FLOAT16, check_case
from tests.engine.on_device import TRAPS, check_trap
from tests.engine.test_conformance import pytest_generate_tests  # noqa: F401  (a hook)


def test_case(gpu, request, case):
    if re.fullmatch(MISSED_IN_FLOAT16, request.node.callspec.id):
        request.applymarker(pytest.mark.xfail(raises=AssertionError, strict=True))
    check_case(case, "CUDA")


@pytest.mark.parametrize("name", TRAPS)
def test_trap(gpu, name):
    check_trap(name, "cuda")
