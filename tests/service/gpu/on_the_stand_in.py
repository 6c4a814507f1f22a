"""`inferd`, with a stand-in for a GPU. Like CUDA, it fails once its first process has forked."""

import os

import pytest

from engine.cuda.gpu import Gpu
from service.cli import main
from tests.engine.cuda.standin import Driver


def in_one_process(run, owners=[]):  # noqa: B006  (a fork inherits the list)
    def run_if_owner(*arguments, **keywords):
        owners.append(os.getpid())
        assert owners[0] == os.getpid(), "cudaErrorInitializationError"
        return run(*arguments, **keywords)

    return run_if_owner


if __name__ == "__main__":
    Driver().install(pytest.MonkeyPatch())
    Gpu.run = in_one_process(Gpu.run)
    main()
