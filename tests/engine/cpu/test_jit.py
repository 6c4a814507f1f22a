import ctypes
import gc
import pickle
import re
from pathlib import Path

import pytest

from engine.cpu.codegen.function import Function
from engine.cpu.codegen.jit import MachineCode
from engine.cpu.codegen.target import host
from engine.cpu.codegen.values import INT64

STATUS = Path("/proc/self/status")


@pytest.mark.skipif(not STATUS.exists(), reason="reads /proc")
def test_dropped_code_leaves_nothing_behind_and_kept_code_still_runs():
    def resident_kibibytes():
        return int(re.search(r"RssAnon:\s+(\d+)", STATUS.read_text())[1])

    f = Function(host(), [INT64])
    f.parameters[0][0] = 7
    kept = MachineCode(f)
    image, before = pickle.dumps(kept), resident_kibibytes()
    for _ in range(1000):
        pickle.loads(image)
    assert resident_kibibytes() - before < 4000  # one linker for all of them would keep 10,000
    gc.collect()
    word = ctypes.c_int64()
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(kept.address)(ctypes.byref(word))
    assert word.value == 7
