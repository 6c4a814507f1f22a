"""These tests run on the engine's stand-in for a GPU, or with `--gpu` on a real one."""

from tests.engine.cuda.conftest import _driver, break_device, driver, gpu, leave_free  # noqa: F401
