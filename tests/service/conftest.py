import os
from contextlib import ExitStack

import httpx
import pytest

from service import create_app
from service.settings import Settings
from tests.service.support import InProcess


@pytest.fixture(autouse=True)
def _no_inherited_settings(monkeypatch):
    for name in os.environ.keys() - {"INFERD_CACHE_DIR"}:
        if name.startswith("INFERD_"):
            monkeypatch.delenv(name)


@pytest.fixture
def store_path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def start(store_path):
    """Starts an app inside this process. Each one opens the same store afresh."""
    with ExitStack() as stack:

        def start(**settings):
            app = create_app(Settings(store=store_path, **settings))
            client = httpx.Client(transport=InProcess(app), base_url="http://127.0.0.1:8000")
            client.app = app
            return stack.enter_context(client)

        yield start


@pytest.fixture
def client(start):
    return start()
