"""Gathers the small inference requests of one turn of the loop, and answers them without ASGI.

For a small model, a request's scope, task and coroutines would cost several times its run.
"""

import asyncio
from collections import defaultdict
from contextvars import Context
from functools import lru_cache, partial
from time import perf_counter
from typing import Protocol

from service.api.access import Access
from service.api.call import HttpExchange, answer_lines, request_lines
from service.app import App
from service.codecs.format import whole
from service.logs import new_id
from service.workers.heads import Head, read_head

_HEADS_REMEMBERED = 1024


class Sender(Protocol):
    """A connection, which has one such request at a time."""

    head: Head
    body: bytes
    exchange: HttpExchange

    def send_answer(self, header_lines: bytes, body: bytes) -> None: ...

    def resume(self) -> None:
        """The turn is over. Whatever is still unanswered goes to the ASGI app."""


class Express:
    def __init__(self, app: App, access: Access) -> None:
        self._app, self._loop = app, asyncio.get_running_loop()
        self.read_head = lru_cache(_HEADS_REMEMBERED)(partial(read_head, app, access))
        self.is_open = not app.settings.log_requests  # a request's line is the app's to write
        self._waiting: defaultdict[tuple[str, str | None], list[Sender]] = defaultdict(list)
        self._since = 0.0
        self._context = Context()  # no one request's

    def join(self, sender: Sender) -> None:
        if not self._waiting:
            self._since = perf_counter()
            self._loop.call_soon(self._end_turn, context=self._context)
        self._waiting[sender.head.model].append(sender)

    def _end_turn(self) -> None:
        waiting, self._waiting = self._waiting, defaultdict(list)
        try:
            if self._app.is_ready:
                for (model_id, reference), senders in waiting.items():
                    self._answer(model_id, reference, senders)
        finally:
            for senders in waiting.values():
                for sender in senders:
                    sender.resume()

    def _answer(self, model_id: str, reference: str | None, senders: list[Sender]) -> None:
        for answers in self._app.inference.turns.answer(model_id, reference, senders, self._since):
            shared = answer_lines(answers.version, answers.phases, answers.batch_size)
            for sender, body in answers.bodies:
                request_id = sender.head.request_id or new_id()
                content = whole(body)
                own = request_lines(request_id, len(content), sender.exchange.reply_headers)
                sender.send_answer(shared + own, content)
