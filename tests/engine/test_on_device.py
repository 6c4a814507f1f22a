import operator
import os
import subprocess
import sys
from functools import partial

import numpy as np

from tests.engine.on_device import TRAPS, check_trap, run_all

MISMATCH = partial(np.testing.assert_equal, 1, 2)


def test_only_a_known_mismatch_is_no_failure(capsys):
    checks = {
        "sound": partial(check_trap, TRAPS[0], "cpu"),
        "known": MISMATCH,
        "known, but it raises": partial(operator.truediv, 1, 0),
        "new": MISMATCH,
    }
    assert run_all(checks, ["known.*"]) == {"passed": 1, "missed as documented": 1, "failed": 2}
    said = capsys.readouterr().out
    assert "new failed" in said
    assert "ZeroDivisionError" in said


def test_a_crash_is_a_failure():
    assert run_all({"crash": partial(os._exit, 1)}) == {"passed": 0, "failed": 1}


def test_it_needs_no_test_framework_or_oracle(pytestconfig):
    script = "import sys, tests.engine.on_device; print(*sys.modules)"
    command = [sys.executable, "-c", script]
    imported = subprocess.check_output(command, text=True, cwd=pytestconfig.rootpath).split()
    assert not {"pytest", "onnxruntime", "service"}.intersection(imported)
