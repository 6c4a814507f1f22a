import ctypes
import gc
import mmap
import pickle
import re
from pathlib import Path

import pytest

from engine.cpu.codegen.function import Function
from engine.cpu.codegen.jit import MachineCode
from engine.cpu.codegen.target import host
from engine.cpu.codegen.values import FLOAT32, INT64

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


def test_code_finds_its_constants_when_free_addresses_are_far_apart():
    f = Function(host(), [FLOAT32])
    f.parameters[0][0] = f.parameters[0][0] * 1.25
    image = pickle.dumps(MachineCode(f))

    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
    libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
    gap, count = 2**32, 16
    start = libc.mmap(None, gap * count, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
    assert start != -1
    for hole in range(start + gap, start + gap * count, gap):
        libc.munmap(hole, mmap.PAGESIZE)
    try:
        loaded = [pickle.loads(image) for _ in range(300)]  # enough to fill the nearer holes first
    finally:
        for piece in range(start, start + gap * count, gap):  # the holes may be in use by now
            libc.munmap(piece + mmap.PAGESIZE, gap - mmap.PAGESIZE)
    for code in loaded:
        number = ctypes.c_float(4)
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address)(ctypes.byref(number))
        assert number.value == 5
