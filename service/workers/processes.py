"""Forking. A forked worker starts at once, and shares the memory of the imported code."""

import gc
import logging
import os
import signal
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Protocol

logger = logging.getLogger("inferd")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _HasDescriptor(Protocol):
    def fileno(self) -> int: ...


def fork(main: Callable[[], None], keep: Sequence[_HasDescriptor]) -> int:
    """Run `main` in a child that has these sockets and the standard streams. Returns its pid."""
    # Until the child has dropped the parent's handlers, they would swallow its signals.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    if pid := os.fork():
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return pid
    status = 1
    try:
        # The parent's objects are never collected here: that would copy their pages, slow every
        # collection, and close descriptors whose numbers have been reused.
        gc.freeze()
        signal.set_wakeup_fd(-1)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        kept = sorted([2, *(each.fileno() for each in keep), os.sysconf("SC_OPEN_MAX")])
        for below, above in pairwise(kept):
            os.closerange(below + 1, above)
        main()
        status = 0
    except Exception:
        logger.exception("A process of the server failed")
    finally:
        os._exit(status)


def describe_exit(wait_status: int) -> str:
    code = os.waitstatus_to_exitcode(wait_status)
    return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
