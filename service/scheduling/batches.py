"""Requests that wait for a run, and their merging into one."""

import asyncio
import math
from collections import deque
from time import perf_counter
from typing import Any

from engine import EngineError, Limits
from service.cache import Entry
from service.memory import forget_frames
from service.scheduling.exchange import RunRequest
from service.statistics import Tally

Outcome = list[Any] | Exception

# In the units of `Session.assess`. Below this, a trip to a thread costs as much as the run.
_MICROSECONDS_OF_WORK = 2_000_000


class Job:
    """One decoded request."""

    __slots__ = (
        "batch_size",
        "deadline",
        "entry",
        "is_quick",
        "key",
        "outputs",
        "request",
        "rows",
        "run_seconds",
        "tally",
        "work",
    )

    # From the scheduler. Cancelling `outputs` withdraws the job.
    outputs: asyncio.Future[list[Any]]
    deadline: float
    batch_size: int
    run_seconds: float

    def __init__(self, entry: Entry, request: RunRequest, tally: Tally) -> None:
        self.entry, self.request, self.tally = entry, request, tally
        self.key, self.rows, work = entry.session.assess(request[1])
        self.work = work or 0
        self.is_quick = (
            work is not None and work <= _MICROSECONDS_OF_WORK and entry.session.device == "cpu"
        )


class Batch:
    """The jobs of one run."""

    def __init__(self, waiting: deque[Job], max_rows: int, enough_work: float = math.inf) -> None:
        """Take jobs of one session and key from the front: one, and more while they fit."""
        first = waiting.popleft()
        self.jobs, self.entry = [first], first.entry
        self.seconds = 0.0
        rows, work = first.rows, first.work
        while waiting and first.key is not None and work < enough_work:
            if (rows := rows + waiting[0].rows) > max_rows:
                break
            self.jobs.append(job := waiting.popleft())
            work += job.work

    def run(self, limits: Limits | None) -> list[Outcome]:
        """On any thread. Never raises: each job gets its outputs or its own error."""
        session, started = self.entry.session, perf_counter()
        try:
            if len(self.jobs) == 1:
                return [session.run(*self.jobs[0].request, limits=limits)]
            return session.run_many([job.request for job in self.jobs], limits=limits)
        except Exception as error:
            return [error] * len(self.jobs)
        finally:
            self.seconds = perf_counter() - started

    def deliver(self, outcomes: list[Outcome]) -> None:
        size = len(self.jobs)
        self.jobs[0].tally.runs.observe(size)
        for job, outcome in zip(self.jobs, outcomes, strict=True):
            job.batch_size, job.run_seconds = size, self.seconds
            if isinstance(outcome, EngineError):
                forget_frames(outcome)
            if job.outputs.cancelled():
                continue
            if isinstance(outcome, Exception):
                job.outputs.set_exception(outcome)
            else:
                job.outputs.set_result(outcome)
