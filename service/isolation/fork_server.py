"""A process with the engine imported and no threads, from which a child starts in milliseconds.

That of `multiprocessing` would share no memory with the server, and would run the program's main
module again in every child.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import TypeVar

from onnx.parser import parse_model
from threadpoolctl import threadpool_limits

from engine import Session
from service.errors import OverloadedError
from service.isolation.child import Caps, Order, mind
from service.workers.processes import fork

T = TypeVar("T")

# It imports what the jobs need, so that no child has to.
_PROGRAM = f"import socket, service.loading, {__name__} as m; m.serve(socket.socket(fileno=0))"
_TINY_MODEL = parse_model(
    '<ir_version: 10, opset_import: ["": 21]> g (float[n] x) => (float[n] y) {y = Neg(x)}'
)


class ForkServer:
    """For any thread. It starts when it is first needed, and again if it has died."""

    def __init__(self) -> None:
        self._requests: socket.socket | None = None
        self._pid = 0
        self._lock = threading.Lock()

    def start_by_forking(self) -> None:
        """Quicker and smaller, but only for a process that has no thread and no device yet."""
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._pid = fork(partial(serve, theirs), keep=[theirs])

    def connect(self) -> Connection:
        """To a new minder."""
        ours, theirs = Pipe()
        with self._lock, theirs:
            if not (self._requests and _hand_over(self._requests, theirs)):
                _hand_over(self._start_afresh(), theirs)
        return ours

    def stop(self) -> None:
        """Jobs in progress go on."""
        if self._requests:
            self._requests.close()
            self._requests = None
            with suppress(ChildProcessError):
                os.waitpid(self._pid, 0)

    def _start_afresh(self) -> socket.socket:
        self.stop()
        ours, theirs = socket.socketpair()
        with theirs:
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-c", _PROGRAM],
                os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
            )
        self._requests = ours
        return ours


FORK_SERVER = ForkServer()


def _hand_over(requests: socket.socket, connection: Connection) -> bool:
    try:
        socket.send_fds(requests, [b"."], [connection.fileno()])
    except ConnectionError:
        return False
    return True


def serve(requests: socket.socket) -> None:
    """The fork server's whole life, which ends with that of the process that started it."""
    os.setsid()  # Ctrl-C must not end the loads that a draining server still waits for
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    threadpool_limits(1)  # each of BLAS's threads would count against a child's memory
    while (message := socket.recv_fds(requests, 1, 1))[0]:
        _warm_up()
        for descriptor in message[1]:
            with Connection(descriptor) as caller, suppress(OSError):
                fork(partial(mind, caller), keep=[caller])


@cache
def _warm_up() -> None:
    """Compile the code that all models need, so that every child inherits it."""
    Session(_TINY_MODEL.SerializeToString(), "cpu", threads=1, cache_dir="off")


@contextmanager
def isolated(job: Callable[[], T], caps: Caps, scratch: Path | None = None) -> Iterator[T]:
    """What `job` returns in a child. A crash there, or a cap that it passes, is a ModelError.

    The folder `scratch` is removed after the block, even if this process is killed.
    """
    with FORK_SERVER.connect() as minder:
        try:
            minder.send(Order(job, caps, scratch))
            outcome = minder.recv()
        except (EOFError, ConnectionError):
            raise OverloadedError("no process could be had to load the model in") from None
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome
