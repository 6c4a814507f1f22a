"""These tests run on a stand-in for a GPU, or with `--gpu` on a real one."""

import re

import pytest

from engine.cuda import libraries
from engine.cuda.gpu import find_gpu
from engine.cuda.lowering import context


@pytest.fixture(autouse=True)
def _exact_zeros(request):
    if request.config.getoption("gpu") and re.search(
        r"\[test_dft_inverse(_opset19)?\]", request.node.name
    ):
        reason = "it expects numpy's rounding error of 1.9e-7 where cuFFT gives the true 0"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))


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
        stand_ins = driver.libraries(patch)
        patch.setattr(libraries, "load", lambda: stand_ins)
        patch.setattr(context, "source", driver.print_source)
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
