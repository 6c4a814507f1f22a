"""Comparing merged runs with runs alone."""

from unittest.mock import patch

from engine import InputError
from tests.engine.models import assert_same


def merged_runs(session, requests, **tolerances):
    """The rows of each run of the plan, once every answer has proved equal to a lone run's."""
    requests = [request if isinstance(request, tuple) else (None, request) for request in requests]
    with patch.object(session, "_run", wraps=session._run) as run:
        answers = session.run_many(requests)
    for answer, request in zip(answers, requests, strict=True):
        try:
            expected = session.run(*request)
        except InputError as error:
            expected = error
        if isinstance(expected, InputError):
            assert (type(answer), str(answer)) == (InputError, str(expected))
        else:
            assert_same(answer, expected, **tolerances)
    return [len(call.args[0][0]) for call in run.call_args_list]
