"""Finds the missing barriers that threads in lockstep would never show."""

import numpy as np

_NOBODY, _SEVERAL = -1, -2


class SharedAccesses:
    """Which thread has touched each byte of a shared array since the last barrier."""

    def __init__(self, size):
        self._readers, self._writers = np.full((2, size), _NOBODY, np.int32)
        self._is_in_flight = np.zeros(size, bool)

    def read(self, places, threads):
        self._require_own(self._writers, places, threads)
        is_contended = ~self._is_own(self._readers, places, threads)
        self._readers[places] = threads
        self._readers[places[is_contended | (self._readers[places] != threads)]] = _SEVERAL

    def write(self, places, threads, is_finished):
        self._require_own(self._writers, places, threads)
        self._require_own(self._readers, places, threads)
        self._writers[places] = threads
        self._require_own(self._writers, places, threads)
        self._is_in_flight[places] = not is_finished

    def barrier(self):
        self._readers[:] = _NOBODY
        self._writers[~self._is_in_flight] = _NOBODY

    def finish_copies(self):
        self._is_in_flight[:] = False

    def _require_own(self, users, places, threads):
        assert not self._is_in_flight[places].any(), "a copy may not have finished"
        assert self._is_own(users, places, threads).all(), "threads race in shared memory"

    @staticmethod
    def _is_own(users, places, threads):
        return (users[places] == _NOBODY) | (users[places] == threads)
