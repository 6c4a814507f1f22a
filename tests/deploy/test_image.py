"""Builds the image, and starts it as each file of deploy/ says: as its user, on a read-only root.

It needs root, bubblewrap and the package index, so it runs only with --image-python.
"""

import base64
import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.deploy.image import build
from tests.deploy.manifests import kustomized, read
from tests.service.s3 import seaweedfs
from tests.service.support import adder, amount_added, announced_url, write_files

IRIS = {"inputs": [[5.1, 3.5, 1.4, 0.2]]}
# What Kubernetes tells a pod about a Service named inferd, unless told not to.
SERVICE_LINK = {"INFERD_PORT": "tcp://127.0.0.1:8000"}


@pytest.fixture(scope="module")
def image(request):
    if not (python := request.config.getoption("--image-python")):
        pytest.skip("needs --image-python")
    with tempfile.TemporaryDirectory() as scratch:
        yield build("cpu", Path(scratch), Path(python).absolute())


def container(image, variables, volumes, *options, user=None):
    """The start of a command line. Only `volumes` can be written, and they begin empty."""
    user = str(user or image.config["USER"])
    assert int(user) > 0
    for path in volumes:
        options += ("--perms", "777", "--tmpfs", path)
    command = image.enter({"HOME": "/home/inferd"} | variables, *options)
    return [*command, "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]


@contextmanager
def serving(command, tmp_path, key):
    """A client of the container, which is moved to a free port on loopback."""
    log = tmp_path / "log"
    command = [*command, "--host=127.0.0.1", "--port=0"]
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            url = announced_url(process, log)
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                assert client.get("/models").status_code == 401
                client.headers["Authorization"] = f"Bearer {key}"
                yield client
        finally:
            process.kill()
    assert not re.search("WARNING|ERROR", log.read_text()), log.read_text()


def pod_container(image, pod, variables, *options):
    (spec,) = pod["containers"]
    security = pod.get("securityContext", {}) | spec["securityContext"]
    assert security["readOnlyRootFilesystem"]
    if pod.get("enableServiceLinks", True):
        variables = SERVICE_LINK | variables
    volumes = [each["mountPath"] for each in spec["volumeMounts"]]
    start = container(image, variables, volumes, *options, user=security["runAsUser"])
    return start + image.command(spec.get("args"))


def assert_probes_pass(client, pod):
    probes = [value for name, value in pod["containers"][0].items() if name.endswith("Probe")]
    statuses = {
        client.get(each["httpGet"]["path"], headers={"Authorization": ""}).status_code
        for each in probes
    }
    assert statuses == {200}


def test_the_image_at_its_defaults_turns_healthy_and_makes_a_key(image):
    """On a network of its own, since it listens on every address."""
    health = json.loads(image.config["HEALTHCHECK"].partition("CMD")[2])
    ask = f"""if True:
        import subprocess, sys, time, urllib.request
        server = subprocess.Popen({image.command()}, stderr=sys.stdout)
        while subprocess.run({health}, capture_output=True).returncode:
            assert server.poll() is None
            time.sleep(0.5)
        key = open("/data/api-key").read().strip()
        url = "http://127.0.0.1:{image.config["EXPOSE"]}/models"
        request = urllib.request.Request(url, headers={{"Authorization": "Bearer " + key}})
        print(urllib.request.urlopen(request).read().decode())
    """
    volume = image.config["VOLUME"]  # Docker fills a new one from the image, owner included
    start = container(
        image, {}, ["/tmp"], "--unshare-net", "--bind", image.root / volume[1:], volume
    )
    result = subprocess.run(
        [*start, "python", "-c", ask], capture_output=True, text=True, timeout=120
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Generated an API key" in result.stdout
    assert '{"models":[]}' in result.stdout


def test_compose(image, tmp_path):
    service = read("compose.yaml")["services"]["inferd"]
    volumes = service["tmpfs"] + [each.split(":")[1] for each in service["volumes"]]
    start = container(image, dict.fromkeys(service["environment"], "key"), volumes)
    with serving(start + image.command(service["command"]), tmp_path, "key") as client:
        reply = client.post("/models/demo/infer", json=IRIS)
        assert reply.json()["outputs"]["species"]["data"] == ["setosa"]
        assert client.get("/").status_code == 200  # the console's files are in the package


def test_kubernetes(image, tmp_path):
    with seaweedfs() as s3:
        objects = kustomized("cpu", tmp_path, s3.variables | {"INFERD_API_KEY": "key"})
        pod = objects["Deployment"]["spec"]["template"]["spec"]
        secret = {k: base64.b64decode(v).decode() for k, v in objects["Secret"]["data"].items()}
        variables = objects["ConfigMap"]["data"] | secret | {"INFERD_STORE": s3.new_url()}
        with serving(pod_container(image, pod, variables), tmp_path, "key") as client:
            assert client.put("/models/kept", content=adder(1)).status_code == 201
        with serving(pod_container(image, pod, variables), tmp_path, "key") as client:
            assert_probes_pass(client, pod)
            assert amount_added(client, "/models/kept") == 1

        # It refuses before it accepts a connection.
        keyless = pod_container(image, pod, variables | {"INFERD_API_KEY": ""})
        result = subprocess.run([*keyless, "--port=0"], capture_output=True, text=True, timeout=120)
        assert result.returncode == 1
        assert "must be given a key" in result.stderr


def test_kserve(image, tmp_path):
    pod = read("kserve.yaml")["spec"]
    (spec,) = pod["containers"]
    spec["args"] = [each.replace("{{.Name}}", "plus-two") for each in spec["args"]]
    models = write_files(tmp_path / "models", {"model.onnx": adder(2)})
    variables = {each["name"]: "key" for each in spec["env"]}
    command = pod_container(image, pod, variables, "--ro-bind", models, "/mnt/models")
    with serving(command, tmp_path, "key") as client:
        assert_probes_pass(client, pod)
        tensor = {"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}
        reply = client.post("/v2/models/plus-two/infer", json={"inputs": [tensor]})
        assert reply.json()["outputs"][0]["data"] == [3]
