"""These tests run on a stand-in for a GPU, or with `--gpu` on a real one."""

import gc
import re

import pytest

from engine.cuda.gpu import find_gpu
from tests.engine.conformance import MISSED_BY_CUFFT


@pytest.fixture(autouse=True)
def _exact_zeros(request):
    if request.config.getoption("gpu") and re.search(rf"\[{MISSED_BY_CUFFT}\]", request.node.name):
        request.applymarker(pytest.mark.xfail(raises=AssertionError))


@pytest.fixture(scope="module")
def _driver(pytestconfig):
    if pytestconfig.getoption("gpu"):
        yield None
        return
    for package in ("cuda.bindings", "nvmath"):
        pytest.importorskip(package)
    from tests.engine.cuda.standin import Driver

    with pytest.MonkeyPatch.context() as patch:
        driver = Driver()
        driver.install(patch)
        find_gpu.cache_clear()
        yield driver
        find_gpu.cache_clear()


@pytest.fixture
def gpu(_driver):
    """What `device="cuda"` gives meanwhile."""
    return find_gpu(0)


@pytest.fixture
def driver(_driver, gpu):
    """The stand-in's own, which counts what a real GPU would not tell."""
    if _driver is None:
        pytest.skip("only the stand-in counts")
    _driver.launches.clear()
    _driver.streams_used.clear()
    return _driver


@pytest.fixture
def leave_free(driver, gpu, monkeypatch):
    """Shrinks the device to what sessions hold now, and so many more bytes."""

    def leave_free(size):
        gc.collect()
        gpu.release()
        monkeypatch.setattr(driver, "capacity", driver.used + size)

    return leave_free


@pytest.fixture
def break_device(driver, gpu, monkeypatch):
    """Has every wait raise the runtime's error of this name, until the test ends."""

    def break_device(name):
        monkeypatch.setattr(gpu, "fault", None)
        monkeypatch.setattr(driver, "fault", gpu.cupy.cuda.runtime.CUDARuntimeError(name))

    return break_device
