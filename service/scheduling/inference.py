"""The way of an inference request, whatever its protocol: admit, load, decode, run, encode."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from engine import DeadlineError, DeviceMemoryError
from service.budgets import Budgets
from service.cache import Entry
from service.codecs.arrays import are_small
from service.processing import OWN, Variant
from service.registry import Registry
from service.scheduling.batches import Job
from service.scheduling.exchange import Answer, Client, Exchange, Prepare
from service.scheduling.queues import Queues, Ticket
from service.scheduling.scheduler import Scheduler
from service.scheduling.turns import Turns
from service.statistics import Phases
from service.store import Version

T = TypeVar("T")

# What takes well under a millisecond to decode, and so stays on the event loop.
SMALL_BODY_BYTES = 16 << 10


class Inference:
    """For the event loop only. Whatever grows with the tensors leaves it, unless they are small."""

    def __init__(self, registry: Registry, budgets: Budgets) -> None:
        self.queues = Queues(budgets)
        self.turns = Turns(registry, self.queues)
        self._registry = registry
        self._tallies = registry.statistics.own.versions
        self._scheduler = Scheduler(registry.cache, budgets)
        self._codecs = ThreadPoolExecutor(budgets.runs + 1, thread_name_prefix="inferd-codec")

    async def answer(
        self,
        model_id: str,
        reference: str | None,
        client: Client,
        exchange: Exchange,
        prepare: Prepare | None = None,
    ) -> Answer:
        """Run the version with this number or alias; for None, the one that the bare id serves.

        Without `prepare`, the request gets the model's own graph, whatever its processing.
        """
        registry, ticket = self._registry, Ticket(self.queues, client, exchange)
        self.queues.check_room(model_id)  # before the body is read, so that a refusal is quick
        held = None
        try:
            body = await client.read_body(ticket.count_bytes)
            ticket.join(model_id)
            held = registry.hold_if_ready(model_id, reference, unless_processed=bool(prepare))
            if held is None:
                choose = partial(self._choose, body, prepare, ticket)
                held = await ticket.wait(registry.hold(model_id, reference, choose))
            return await self._answer(held[0], held[1], body, exchange, ticket)
        except Exception as error:
            if held:
                tally = self._tallies[model_id, held[0].version]
                tally.failures.observe(perf_counter() - ticket.arrived)
            if isinstance(error, DeadlineError):
                raise ticket.timed_out() from None
            raise
        finally:
            ticket.leave()
            if held:
                registry.cache.release(held[1])

    async def _choose(
        self, body: bytes, prepare: Prepare | None, ticket: Ticket, version: Version
    ) -> Variant:
        if prepare is None or not version.signature.processing:
            return OWN
        started, processors = perf_counter(), self._registry.processors
        try:
            return await self._in_thread(lambda: prepare(body, version, processors.of(version)))
        except Exception:
            self._tallies[version.id, version.version].failures.observe(perf_counter() - started)
            raise
        finally:
            ticket.preparing = perf_counter() - started

    async def _answer(
        self, version: Version, entry: Entry, body: bytes, exchange: Exchange, ticket: Ticket
    ) -> Answer:
        tally = self._tallies[version.id, version.version]
        started = perf_counter()
        if len(body) <= SMALL_BODY_BYTES and not exchange.compresses:
            request = exchange.decode(body, version, entry.session)
        else:
            decoding = self._in_thread(exchange.decode, body, version, entry.session)
            request = await ticket.wait(decoding)
        if exchange.compresses or ticket.preparing:  # then a small body can hold large tensors
            size = sum(getattr(feed, "nbytes", 0) for feed in request[1].values())
            ticket.count_bytes(max(size - len(body), 0))
        decoded = perf_counter()

        job = Job(entry, request, tally)
        if self._scheduler.run_on_loop(job):
            values = await job.outputs
        else:
            job, values = await self._run_in_thread(job, ticket)
        ran = perf_counter()

        if are_small(values) and not exchange.compresses:
            reply = exchange.encode(version, values)
        else:
            reply = await ticket.wait(self._in_thread(exchange.encode, version, values))
        started -= ticket.preparing  # which counts as decoding
        waited = (started - ticket.arrived) + (ran - decoded - job.run_seconds)
        phases = Phases(decoded - started, waited, job.run_seconds, perf_counter() - ran)
        tally.succeeded(job.rows, phases)
        return Answer(reply, version, phases, job.batch_size)

    async def _run_in_thread(self, job: Job, ticket: Ticket) -> tuple[Job, list[Any]]:
        """Where the device is full, try again as long as there are idle sessions to evict."""
        cache = self._registry.cache
        while True:
            job.deadline, drops = ticket.arrived + ticket.seconds, cache.drops
            self._scheduler.run_in_thread(job)
            try:
                return job, await ticket.wait(job.outputs)
            except DeviceMemoryError:
                if not await cache.make_room_on_the_gpu(drops):
                    raise
            except BaseException:
                self._scheduler.withdraw(job)
                raise
            job = Job(job.entry, job.request, job.tally)

    def _in_thread(self, work: Callable[..., T], *arguments: object) -> Awaitable[T]:
        return asyncio.get_running_loop().run_in_executor(self._codecs, work, *arguments)
