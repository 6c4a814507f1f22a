import pytest

from tests.service.s3 import seaweedfs


@pytest.fixture(scope="session")
def _seaweedfs():
    with seaweedfs() as server:
        yield server


@pytest.fixture
def s3(_seaweedfs, monkeypatch, tmp_path):
    """The S3 server, which this process and its children then reach by default."""
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    for name, value in _seaweedfs.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("INFERD_COPY_DIR", str(tmp_path / "copies"))
    return _seaweedfs
