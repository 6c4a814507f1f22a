"""One job's two processes: the child that does it, and the minder that reports how that ended."""

import logging
import os
import pickle
import resource
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ByteSize

from engine import EngineError, ModelError
from service.errors import ServiceError, quote
from service.workers.processes import fork

logger = logging.getLogger("inferd")


class Caps(NamedTuple):
    seconds: float
    memory: int

    @property
    def memory_limit(self) -> str:
        return f"the memory limit of {ByteSize(self.memory).human_readable()} (--max-load-memory)"


class Order(NamedTuple):
    job: Callable[[], Any]
    caps: Caps
    scratch: Path | None
    """A folder that the job may make. It is removed once the caller hangs up, or dies."""


def mind(caller: Connection) -> None:
    """Take an order, and answer with the job's result or with an exception."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with suppress(EOFError, ConnectionError):
        order: Order = caller.recv()
        try:
            caller.send_bytes(_outcome(order, caller))
            wait([caller])
        finally:
            if order.scratch:
                shutil.rmtree(order.scratch, ignore_errors=True)


def _outcome(order: Order, caller: Connection) -> bytes:
    receiver, sender = Pipe(duplex=False)
    with sender:
        child = fork(lambda: sender.send(_attempt(order)), keep=[sender])
    outcome = None
    if receiver in wait([receiver, caller]):  # the caller only ever hangs up
        with suppress(EOFError, OSError):
            outcome = receiver.recv_bytes()
    os.kill(child, signal.SIGKILL)
    _, status = os.waitpid(child, 0)
    return outcome or pickle.dumps(_death(os.waitstatus_to_exitcode(status), order.caps))


def _death(exit_code: int, caps: Caps) -> ModelError:
    if exit_code == -signal.SIGALRM:
        return ModelError(
            f"loading the model passes the time limit of {caps.seconds:g} s (--load-timeout)"
        )
    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
    # Native libraries end the process in various ways when they are refused memory.
    return ModelError(f"loading the model crashed ({cause}), or passed {caps.memory_limit}")


def _attempt(order: Order) -> object:
    _impose(order.caps)
    try:
        return order.job()
    except BaseException as error:  # a panic in a Rust library is no Exception
        if _stems_from_memory(error):
            return ModelError(f"loading the model passes {order.caps.memory_limit}")
        if isinstance(error, EngineError | ServiceError | OSError):
            return error
        logger.exception("Loading a model failed")
        return ModelError(f"loading the model crashed ({quote(error)})")


def _stems_from_memory(error: BaseException | None) -> bool:
    while error and not isinstance(error, MemoryError):
        error = error.__context__
    return error is not None


def _impose(caps: Caps) -> None:
    """The kernel enforces both, so they hold in native code too."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, caps.seconds)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError, ValueError):  # not Linux, or a lower limit is already in force
        inherited = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (inherited + caps.memory,) * 2)
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this goes first
