import asyncio
import inspect
import io
import subprocess
import sys

import httpx
import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from service import client as library
from service.client import AsyncClient, Client
from tests.service.support import (
    COUNTER,
    FOREVER,
    ROOT,
    InProcess,
    adder,
    model,
    save_with_external_data,
)


class Awaited:
    """An `AsyncClient` that tests can call as they do a `Client`."""

    def __init__(self, client, runner):
        self._client, self._runner, self.http = client, runner, client.http

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._runner.run(
            getattr(self._client, name)(*args, **kwargs)
        )


@pytest.fixture(params=["blocking", "async"])
def api(request, start):
    app = start(api_key=["secret"]).app
    if request.param == "blocking":
        with Client(key="secret", transport=InProcess(app)) as client:
            yield client
    else:
        with asyncio.Runner() as runner:
            client = AsyncClient(key="secret", transport=httpx.ASGITransport(app))
            yield Awaited(client, runner)
            runner.run(client.close())


def test_versions_and_aliases(api):
    assert api.upload("m", adder(1))["created"]
    assert not api.upload("m", adder(1))["created"]
    assert not api.upload("m", adder(2), promote=False)["serving"]
    assert api.set_alias("m", "next", 2)["aliases"] == {"next": 2}
    for version, expected in {None: 1, 2: 2, "next": 2}.items():
        outputs = api.infer("m", {"x": np.zeros(1)}, version=version)
        assert (outputs["y"].tolist(), outputs.version) == ([expected], expected)
    assert (outputs.batch_size, list(outputs.timing)) == (1, ["decode", "queue", "run", "encode"])
    assert api.download("m", "next") == adder(2)
    with pytest.raises(library.ConflictError):
        api.delete("m", 2)
    api.remove_alias("m", "next")
    api.delete("m", 2)
    assert api.describe("m")["versions"] == [1]
    api.delete("m")
    assert api.models() == []


def test_an_upload_brings_external_data_and_reports_progress(api, tmp_path):
    save_with_external_data(path := tmp_path / "model" / "m.onnx")
    pieces = []
    assert api.upload("m", path, progress=pieces.append)["files"] == ["weights.bin"]
    assert sum(pieces) == sum(each.stat().st_size for each in path.parent.iterdir())
    assert api.infer("m", [1, 2])["y"].tolist() == [11, 22]


@pytest.mark.parametrize(
    ("onnx_type", "array", "wire"),
    [
        ("float", np.float32([[np.nan, -np.inf], [1e-40, 0.1]]).T, "x-npz"),
        ("int64", np.int64([[2**63 - 1, -1]]), "x-npz"),
        ("bool", np.ones((0, 2), bool), "x-npz"),
        ("string", np.array([["é", ""]]), "x-npz"),
        ("bfloat16", np.array([[np.nan, np.inf, 0.1]], ml_dtypes.bfloat16), "json"),
    ],
)
def test_arrays_come_back_exactly(api, onnx_type, array, wire):
    api.upload(
        "m", model(f"({onnx_type}[a, b] file) => ({onnx_type}[a, b] y) {{y = Identity(file)}}")
    )
    for inputs in ({"file": array}, array, {"file": array.astype(object)}):
        outputs = api.infer("m", inputs)
        assert outputs.headers["content-type"] == f"application/{wire}"
        assert (outputs["y"].dtype, outputs["y"].shape) == (array.dtype, array.shape)
        assert outputs["y"].tobytes() == array.tobytes()
        assert outputs["y"].flags.writeable


def test_sequences_and_chosen_outputs(api):
    graph = (
        "(seq(float[?]) s) => (seq(float[?]) t, int64 n) {t = Identity(s) n = SequenceLength(s)}"
    )
    api.upload("m", model(graph))
    inputs = {"s": [np.float32([1, np.inf]), np.float32([])]}
    assert [each.tolist() for each in api.infer("m", inputs)["t"]] == [[1, np.inf], []]
    assert api.infer("m", inputs, outputs=["n"]) == {"n": 2}


def test_rows_and_images(api, tmp_path):
    api.upload(
        "sum",
        model("(float[n, 2] x) => (float[n, 2] y) {y = Neg(x)}"),
        options={"columns": ["a", "b"]},
    )
    assert api.infer("sum", rows=[{"b": np.float32(2), "a": 1}])["y"].tolist() == [[-1, -2]]

    graph = "(float[n, 3, 4, 4] x) => (float[n, 3, 1, 1] y) {y = GlobalMaxPool(x)}"
    api.upload("colour", model(graph), options={"image": {"size": [4, 4]}})
    Image.new("RGB", (9, 9), "red").save(tmp_path / "red.png")
    Image.new("RGB", (9, 9), "blue").save(blue := io.BytesIO(), "png")
    assert api.infer("colour", image=tmp_path / "red.png")["y"].ravel().tolist() == [1, 0, 0]
    both = api.infer("colour", image=[blue.getvalue(), str(tmp_path / "red.png")])
    assert both["y"].argmax(axis=1).ravel().tolist() == [2, 0]


def test_errors_have_types(api):
    api.upload("counter", COUNTER)
    failures = {
        library.NotFoundError: lambda: api.describe("absent"),
        library.BadInputError: lambda: api.infer("counter", {"n": np.array(1.5)}),
        library.BadModelError: lambda: api.upload("m", b"not a model"),
        library.UnsupportedModelError: lambda: api.upload(
            "m", model("(float x) => (float y) {y = acme.Magic(x)}")
        ),
        library.TimedOutError: lambda: api.infer("counter", **FOREVER, timeout=0.01),
        library.BadRequestError: lambda: api.delete("counter", "../../counter"),
        TypeError: lambda: api.infer("counter", 1, text="both"),
    }
    for kind, fail in failures.items():
        with pytest.raises(kind):
            fail()
    api.http.headers["Authorization"] = "Bearer wrong"
    with pytest.raises(library.UnauthorizedError) as caught:
        api.models()
    assert (caught.value.status, caught.value.code) == (401, "unauthorized")


@pytest.mark.parametrize("status", [200, 502])
def test_a_reply_from_something_else_is_named(status):
    proxy = httpx.MockTransport(lambda request: httpx.Response(status, text="<h1>Hello</h1>"))
    with Client(transport=proxy) as client, pytest.raises(library.ServiceError, match="Hello"):
        client.infer("m", [1])


def test_both_clients_have_the_same_documented_methods():
    for name in (name for name in vars(Client) if not name.startswith("_")):
        blocking, awaitable = getattr(Client, name), getattr(AsyncClient, name)
        assert inspect.signature(blocking) == inspect.signature(awaitable)
        assert inspect.iscoroutinefunction(awaitable)
    assert list(inspect.signature(Client.delete).parameters) == ["self", "model_id", "version"]


def test_importing_it_loads_no_server():
    code = "import sys, service.client, service.commands.ls; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"engine", "onnx", "fastapi", "starlette"} & set(modules)
