from engine import Session
from tests.service.support import COUNTER, FOREVER, adder, assert_error

ONE = {"inputs": [1]}


def test_pages_are_confined_to_this_server(client):
    for path in ("/", "/docs"):
        policy = client.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert not any(word in policy for word in ("unsafe", "*", "http"))
    for name in ("pages.py", "__init__.py", "..%2Fpages.py", "index.html"):
        assert_error(client.get(f"/console/static/{name}"), 404, "not_found")


def test_activity_adds_up_a_models_versions(client):
    for amount in (1, 2):
        client.put("/models/m", content=adder(amount))
        client.post("/models/m/infer", json=ONE)
    client.post("/models/m/infer", json={"inputs": "text"})
    activity = client.get("/console/activity").json()
    totals = activity["models"]["m"]
    assert (sum(totals["buckets"]), totals["failures"]) == (2, 1)
    assert activity["cache"]["sessions"] == 2


def test_versions_say_which_one_serves(client):
    client.put("/models/m", content=adder(1))
    client.put("/models/m?promote=false", content=adder(2))
    versions = client.get("/console/models/m/versions").json()
    assert [(each["version"], each["serving"]) for each in versions] == [(1, True), (2, False)]
    assert versions[0]["size"] == len(adder(1))
    assert_error(client.get("/console/models/other/versions"), 404, "not_found")


def test_a_profile_takes_an_infer_key(start):
    start().put("/models/m", content=adder(1))
    client = start(api_key=["admin"], infer_key=["reader"], read_only=True)
    for path in ("/console/models/m/profile", "/console/models/m/versions/1/profile"):
        assert_error(client.post(path, json=ONE), 401, "unauthorized")
        profile = client.post(path, json=ONE, headers={"Authorization": "Bearer reader"}).json()
        (step,) = profile["steps"]
        assert "Add" in step["label"]
        assert profile["runs"] >= 3


def test_a_profile_is_checked_like_any_request(client):
    client.put("/models/m", content=COUNTER)
    assert_error(client.post("/console/models/m/profile", json={"inputs": 0.5}), 422, "bad_input")
    assert_error(client.post("/console/models/m/profile?timeout=0.1", json=FOREVER), 504, "timeout")


def test_the_timed_runs_keep_to_the_servers_limits(start, monkeypatch):
    client, profile = start(timeout=100), Session.profile

    def out_of_time(session, feeds, limits):
        assert limits.seconds == 100
        limits.deadline[0] = 1
        return profile(session, feeds, limits=limits)

    client.put("/models/m", content=adder(1))
    monkeypatch.setattr(Session, "profile", out_of_time)
    assert_error(client.post("/console/models/m/profile", json=ONE), 504, "timeout", "--timeout")
