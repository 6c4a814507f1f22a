"""Mutated bodies through every codec of a real server, under caps on its memory and time.

pytest -s tests/service/safety/test_bodies.py --bodies 40000
"""

from collections import Counter
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.service.safety.mutations import INFERENCES, UPLOADS, mutate

UPLOADS_SHARE = 1 / 100  # each that is valid costs a compilation
REFUSALS = {400, 404, 406, 413, 422}


@pytest.mark.parametrize("kind", INFERENCES | UPLOADS)
def test_a_spoilt_body_is_answered_or_refused(target, kind, request):
    original = (INFERENCES | UPLOADS)[kind]
    share = 1 / len(INFERENCES) if kind in INFERENCES else UPLOADS_SHARE / len(UPLOADS)
    count = round(request.config.getoption("--bodies") * share)
    with closing(HTTPConnection(target.base_url.host, target.base_url.port, 120)) as connection:

        def send(body):
            connection.request(*original.request.split(), original.wrap(body), original.headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

        assert (answer := send(original.body))[0] in (200, 201), answer
        statuses, faults = Counter(), []
        for number in range(count):
            status, text = send(body := mutate(original.body, number))
            statuses[status] += 1
            if status >= 300 and (status not in REFUSALS or b"crashed" in text):
                faults.append((number, status, text, body[:1000]))
    print(kind, count, dict(statuses))
    assert not faults, f"{len(faults)} faults, such as {faults[:3]}"
