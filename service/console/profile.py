"""The per-step profile of a served version. It takes the body of an inference request."""

import asyncio
import re
from typing import Any

from engine import DeadlineError, Session
from service.api.call import Call
from service.api.infer import JSON_HEADERS, OwnExchange
from service.codecs.json_writing import dumps
from service.errors import OverloadedError, TimedOutError
from service.scheduling import Inference
from service.scheduling.exchange import RunRequest
from service.store import Version
from service.timing import median_steps

PATH = re.compile(r"/console/models/([^/]+)(?:/versions/([^/]+))?/profile")

# One at a time in a process: two would disturb each other, and waiting ones could pile up.
_turn = asyncio.Lock()


async def answer(inference: Inference, call: Call, model_id: str, reference: str | None) -> None:
    # An ordinary request comes first. It is queued and checked like any, and warms the caches.
    rehearsal = _Rehearsal(call)
    answer = await inference.answer(model_id, reference, call, rehearsal, rehearsal.prepare)
    if _turn.locked():
        raise OverloadedError("another profile is being taken")
    budgets = inference.queues.budgets
    limits = budgets.limits(rehearsal.session, budgets.seconds)
    try:
        async with _turn:
            timing = asyncio.to_thread(median_steps, rehearsal.session, rehearsal.feeds, limits)
            (*steps, between), runs = await timing
    except DeadlineError:
        raise TimedOutError(
            f"a profile's runs need more than {budgets.seconds:g} s together (--timeout)"
        ) from None
    finally:
        limits.cancel()  # for a server that is stopping
    listed = [step._asdict() for step in steps]
    body = dumps({"steps": listed, "between_steps": between.seconds, "runs": runs})
    await call.reply(answer._replace(body=body), JSON_HEADERS)


class _Rehearsal(OwnExchange):
    """Keeps what was run, and has no use for the outputs."""

    def decode(self, body: bytes, version: Version, session: Session) -> RunRequest:
        names, self.feeds = super().decode(body, version, session)
        self.session = session
        return names, self.feeds

    def encode(self, version: Version, values: list[Any]) -> bytes:
        return b""
