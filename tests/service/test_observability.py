import json
import logging

import pytest

from service.logs import Formatter
from tests.service.support import adder, metric


def test_the_metrics_count_requests_runs_and_the_cache(client):
    client.put("/models/m", content=adder(1))
    for inputs in ([1], [1, 2, 3], ["text"]):
        client.post("/models/m/infer", json={"inputs": inputs})
    client.post("/models/absent/infer", json={"inputs": [1]})
    version = {"model": "m", "version": "1"}
    assert metric(client, "inferd_request_seconds_count", outcome="success", **version) == 2
    assert metric(client, "inferd_request_seconds_count", outcome="failure", **version) == 1
    assert metric(client, "inferd_phase_seconds_bucket", phase="run", le="+Inf") == 2
    assert metric(client, "inferd_batch_size_bucket", le="1.0") == 2
    assert metric(client, "inferd_rows_total") == 4
    assert metric(client, "inferd_errors_total", code="not_found") == 1
    assert metric(client, "inferd_cache_loads_total") == 1
    assert 0 < metric(client, "inferd_cache_bytes") < metric(client, "inferd_cache_budget_bytes")
    assert "absent" not in client.get("/metrics").text
    client.delete("/models/m")
    assert 'model="m"' not in client.get("/metrics").text
    assert metric(client, "inferd_cache_bytes") == 0


def test_every_reply_has_a_request_id(client):
    client.put("/models/m", content=adder(1))
    for method, path in [("POST", "/models/m/infer"), ("GET", "/models"), ("GET", "/nowhere")]:
        kept, replaced, made = (
            client.request(method, path, json={"inputs": [1]}, headers=headers).headers
            for headers in ({"X-Request-Id": "trace-7"}, {"X-Request-Id": 'a" b="c'}, {})
        )
        assert kept["x-request-id"] == "trace-7"
        assert '"' not in replaced["x-request-id"]
        assert replaced["x-request-id"] != made["x-request-id"]


@pytest.mark.parametrize("as_json", [False, True])
def test_a_clients_text_stays_on_its_line_and_keys_stay_out(start, caplog, as_json):
    client = start(api_key=["secret"])
    caplog.set_level(logging.INFO, "inferd")
    caplog.handler.setFormatter(Formatter(as_json=as_json))
    caplog.clear()
    headers = {"Authorization": "Bearer secret", "X-Request-Id": "trace-7"}
    client.get("/models/a%0Ab%1B%E2%80%A8%22?key=secret", headers=headers)
    [line] = caplog.text.splitlines()
    assert line.isprintable()
    assert "secret" not in line
    if as_json:
        expected = {"path": '/models/a\nb\x1b\u2028"', "status": 404, "request_id": "trace-7"}
        assert json.loads(line).items() >= expected.items()
    else:
        assert 'status=404 code="not_found"' in line
        assert line.endswith('request_id="trace-7"')


def test_answers_are_logged_only_on_request(start, caplog):
    caplog.set_level(logging.INFO, "inferd")
    start().put("/models/m", content=adder(1))
    for log_requests in (False, True):
        client = start(log_requests=log_requests)
        caplog.clear()
        client.post("/models/m/infer", json={"inputs": [1]})
        assert len(caplog.records) == log_requests
