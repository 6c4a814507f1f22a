"""Decides when each job runs, and with which others. No job ever waits on a timer."""

import asyncio
import math
from collections import deque
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from engine import Limits
from service.budgets import Budgets
from service.cache import Cache, Entry
from service.scheduling.batches import Batch, Job, Outcome

# In the units of `Session.assess`. Past this, a larger batch makes a CPU no faster, and only
# keeps its first request waiting.
_ENOUGH_WORK_FOR_A_CPU = 10_000_000_000
# How many models may run at once, beyond the cores, before they have to take turns.
_MODELS_AT_ONCE = 32


@dataclass
class _Lane:
    """The jobs of one session. Those with no key wait under None, and run one by one."""

    waiting: dict[Hashable, deque[Job]] = field(default_factory=dict)
    running: list[Hashable] = field(default_factory=list)  # the key of each run in progress


class Scheduler:
    """Every session with work gets a run at once, so a slow model holds up only its own requests.

    It gets further runs while cores are free. For the event loop only.
    """

    def __init__(self, cache: Cache, budgets: Budgets) -> None:
        self._cache = cache
        self._budgets = budgets
        self._max_running = budgets.runs + _MODELS_AT_ONCE
        self._threads = ThreadPoolExecutor(self._max_running, thread_name_prefix="inferd-run")
        self._running = 0
        self._lanes: dict[Entry, _Lane] = {}  # the longest since it started a run comes first
        self._this_turn: dict[tuple[Entry, Hashable], deque[Job]] = {}

    def run_on_loop(self, job: Job) -> bool:
        """Run the job with the others of this turn of the loop, if it is sure to be quick."""
        if not job.is_quick:
            return False
        job.outputs = asyncio.get_running_loop().create_future()
        if not self._this_turn:
            job.outputs.get_loop().call_soon(self._end_turn)
        if waiting := self._this_turn.get(group := (job.entry, job.key)):
            waiting.append(job)
        else:
            self._this_turn[group] = deque([job])
        return True

    def _end_turn(self) -> None:
        groups, self._this_turn = self._this_turn, {}
        for waiting in groups.values():
            while waiting:
                batch = Batch(waiting, self._budgets.batch_rows)
                batch.deliver(batch.run(None))

    def run_in_thread(self, job: Job) -> None:
        """Run the job now if its session is free, and else with whatever queues meanwhile."""
        job.outputs = asyncio.get_running_loop().create_future()
        lane = self._lanes.setdefault(job.entry, _Lane())
        lane.waiting.setdefault(job.key, deque()).append(job)
        self._start_runs()

    def withdraw(self, job: Job) -> None:
        """Forget a job that still waits. Its run, if it has one, ends once no job wants it."""
        job.outputs.cancel()
        lane = self._lanes.get(job.entry)
        if lane and (waiting := lane.waiting.get(job.key)) and job in waiting:
            waiting.remove(job)
            if not waiting:
                del lane.waiting[job.key]
            if not lane.waiting and not lane.running:
                del self._lanes[job.entry]

    def _start_runs(self) -> None:
        for lane in list(self._lanes.values()):
            if not lane.running and self._running < self._max_running:
                self._start(lane, next(iter(lane.waiting)))
        for lane in list(self._lanes.values()):
            while self._running < self._budgets.runs and (keys := self._ready_keys(lane)):
                self._start(lane, keys[0])

    def _ready_keys(self, lane: _Lane) -> list[Hashable]:
        """Jobs that could have joined a run in progress wait for company, until they fill one."""
        return [
            key
            for key, waiting in lane.waiting.items()
            if key is None
            or key not in lane.running
            or sum(job.rows for job in waiting) >= self._budgets.batch_rows
        ]

    def _start(self, lane: _Lane, key: Hashable) -> None:
        waiting = lane.waiting.pop(key)
        is_cpu = waiting[0].entry.session.device == "cpu"
        enough_work = _ENOUGH_WORK_FOR_A_CPU if is_cpu else math.inf
        batch = Batch(waiting, self._budgets.batch_rows, enough_work)
        # What is left goes to the back, among keys and among lanes.
        if waiting:
            lane.waiting[key] = waiting
        self._lanes[batch.entry] = self._lanes.pop(batch.entry)
        lane.running.append(key)
        self._running += 1
        batch.entry.users += 1  # the run may outlast its requests

        seconds = max(job.deadline for job in batch.jobs) - perf_counter()
        limits = self._budgets.limits(batch.entry.session, seconds)
        for job in batch.jobs:
            job.outputs.add_done_callback(partial(_cancel_if_unwanted, batch, limits))
        run = asyncio.get_running_loop().run_in_executor(self._threads, batch.run, limits)
        run.add_done_callback(partial(self._finish, lane, key, batch))

    def _finish(
        self, lane: _Lane, key: Hashable, batch: Batch, run: asyncio.Future[list[Outcome]]
    ) -> None:
        batch.deliver(run.result())
        self._running -= 1
        lane.running.remove(key)
        if not lane.waiting and not lane.running:
            del self._lanes[batch.entry]
        self._cache.recount(batch.entry)
        self._cache.release(batch.entry)
        self._start_runs()


def _cancel_if_unwanted(batch: Batch, limits: Limits, outputs: asyncio.Future[list[Any]]) -> None:
    if outputs.cancelled() and all(job.outputs.cancelled() for job in batch.jobs):
        limits.cancel()
