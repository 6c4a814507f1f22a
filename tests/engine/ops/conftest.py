import pytest

from tests.engine.ops.oracle import Draw


@pytest.fixture
def draw(request):
    """A fresh generator for each case of a test marked with `seeds`."""
    return Draw(request.param)
