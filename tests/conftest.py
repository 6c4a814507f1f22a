import pytest

import benchmarks  # noqa: F401  (it turns off the oracles' telemetry before any test imports them)


@pytest.fixture(scope="session", autouse=True)
def _no_compile_cache():
    """Tests that want one give a folder of their own. Subprocesses inherit this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERD_CACHE_DIR", "off")
        yield


def pytest_addoption(parser):
    parser.addoption("--soak", type=float, default=0, help="seconds for which test_soak.py goes on")
    parser.addoption("--bodies", type=int, default=1200, help="how many test_bodies.py mutates")
    parser.addoption("--examples", type=int, default=3, help="for each route, in test_schema.py")
    parser.addoption("--gpu", action="store_true", help="run tests/engine/cuda on a real GPU")
    parser.addoption("--image-python", metavar="DIR", help="check the Dockerfile on this Python")
    parser.addoption("--kills", type=int, default=2, help="how often test_kills.py kills a server")
