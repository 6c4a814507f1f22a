from engine import Session
from tests.service.support import adder, assert_error


def test_the_frameworks_own_errors_use_the_error_format(client):
    assert_error(client.get("/nowhere"), 404, "not_found", "/nowhere")
    assert_error(client.get("/models/m/infer"), 405, "method_not_allowed", "GET")
    assert_error(client.put("/models/m?promote=maybe"), 422, "bad_request", "promote")
    assert_error(client.post("/models/m/infer", json={"inputs": 1}), 404, "not_found", "'m'")


def test_a_fault_of_ours_is_logged_and_not_shown(client, monkeypatch, caplog):
    client.put("/models/m", content=adder(1))
    monkeypatch.setattr(Session, "run", lambda *_, limits: 1 / 0)
    reply = client.post("/models/m/infer", json={"inputs": [1]})
    assert_error(reply, 500, "internal")
    assert "division" not in reply.text
    assert "ZeroDivisionError" in caplog.text


def test_the_schema_describes_inference(client):
    operation = client.get("/openapi.json").json()["paths"]["/models/{id}/infer"]["post"]
    tensors = {f"application/{name}" for name in ("json", "x-npy", "x-npz", "x-safetensors")}
    assert operation["responses"]["200"]["content"].keys() == tensors
    assert operation["requestBody"]["content"].keys() == {
        *tensors,
        "image/*",
        "multipart/form-data",
    }


def test_readiness_and_requests_wait_for_the_first_models(start):
    client = start(demo=True)
    assert client.get("/health/live").status_code == 200
    assert_error(client.get("/health/ready"), 503, "not_ready")
    flowers = [[5.1, 3.5, 1.4, 0.2], [5.7, 2.8, 4.1, 1.3], [6.3, 3.3, 6.0, 2.5]]
    outputs = client.post("/models/demo/infer", json={"inputs": flowers}).json()["outputs"]
    assert outputs["species"]["data"] == ["setosa", "versicolor", "virginica"]
    assert client.get("/health/ready").status_code == 200
