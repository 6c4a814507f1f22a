import resource

import pytest

from tests.service.safety.mutations import register_targets
from tests.service.safety.processes import generation
from tests.service.support import server_process

MEMORY_CAP = 4 << 30


def _target(tmp_path_factory):
    """A server with a model for each kind of request. It must come through with nothing to log."""
    folder = tmp_path_factory.mktemp("target")
    flags = "--workers=1", "--threads=2", "--device=cpu", f"--cache-dir={folder / 'cache'}"
    limits = "--timeout=60", "--load-timeout=60", "--max-run-memory=256MiB"
    with server_process(folder / "store", *flags, *limits) as server:
        for worker in generation(server.process.pid, 1):
            resource.prlimit(worker, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        register_targets(server)
        yield server
        assert [line for line in server.log.read_text().splitlines() if " ERROR " in line] == []


target = pytest.fixture(_target, scope="session", name="target")
own_target = pytest.fixture(_target, scope="module", name="own_target")  # to delete models from
