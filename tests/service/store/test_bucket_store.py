"""A store in a real bucket."""

import random
import shutil
import threading
from contextlib import closing
from datetime import timedelta

import httpx
import pytest

from service import create_app
from service.errors import BadRequestError, StoreError, StoreUnavailableError
from service.settings import Settings
from service.store import Signature, Store
from service.triton import Kept
from tests.service.processing.models import ask, outputs, register_embedder
from tests.service.s3 import BUCKET
from tests.service.store.relay import relay_to
from tests.service.support import InProcess

bucket_store = pytest.importorskip("service.store.bucket_store", exc_type=ImportError)

SIGNATURE = Signature(inputs=[], outputs=[])


@pytest.fixture
def url(s3):
    return s3.new_url()


@pytest.fixture
def replica(url, tmp_path_factory):
    return lambda size=1 << 30: bucket_store.BucketStore(url, tmp_path_factory.mktemp("c"), size)


@pytest.fixture
def relay(s3, monkeypatch):
    with relay_to(s3) as relay:
        for name, value in relay.variables.items():
            monkeypatch.setenv(name, value)
        yield relay


def add(store, model_id, data):
    with closing(store.begin_upload()) as upload:
        upload.open_model().write(data)
        return store.add(model_id, upload, upload.seal({}), SIGNATURE).newest


def read(store, version):
    with store.verified(version):
        return store.path(version.content, version.content.model).read_bytes()


def keys(s3, url, under=""):
    prefix = url.removeprefix(f"s3://{BUCKET}/") + "/"
    found = s3.client.list_objects_v2(Bucket=BUCKET, Prefix=prefix + under).get("Contents", [])
    return {each["Key"].removeprefix(prefix): each["Key"] for each in found}


def test_a_copy_of_the_bucket_opens_as_a_folder(s3, url, replica, tmp_path):
    large = random.Random(0).randbytes(9 << 20)  # travels in parts
    version = add(store := replica(), "m", large)
    add(store, "m", large), add(store, "gone", b"1"), store.delete("gone")
    assert read(replica(), version) == large
    assert len(keys(s3, url, "uploads")) == 1
    for name, key in keys(s3, url).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        s3.client.download_file(BUCKET, key, tmp_path / name)
    assert Store(tmp_path).histories() == store.histories()
    assert read(Store(tmp_path), version) == large


def test_the_local_copy_is_bounded_and_spares_what_is_in_use(replica):
    writer, reader = replica(250), replica(250)
    versions = [add(writer, "m", bytes([index]) * 100) for index in range(5)]

    def copies(store):
        return [v.version for v in versions if store.path(v.content, v.content.model).exists()]

    assert copies(writer) == [4, 5]
    with reader.verified(versions[0]):
        for index, version in enumerate(versions):
            assert read(reader, version) == bytes([index]) * 100
    assert copies(reader) == [1, 5]


def test_a_damaged_copy_is_fetched_again_and_a_damaged_object_is_refused(s3, url, replica):
    version = add(store := replica(), "m", b"model")
    store.path(version.content, version.content.model).write_bytes(b"mod")
    assert read(store, version) == b"model"
    [key] = keys(s3, url, "uploads").values()
    s3.client.put_object(Bucket=BUCKET, Key=key, Body=b"other")
    with pytest.raises(StoreError, match="damaged"):
        read(replica(), version)


def test_a_sweep_spares_an_upload_in_flight_and_takes_old_litter(
    s3, url, replica, relay, monkeypatch
):
    writer, sweeper = replica(), replica()
    relay.before = lambda request: "PUT" in request and "/logs/" in request and sweeper.sweep()
    version = add(writer, "m", b"model")
    before = keys(s3, url)
    litter = before["format.json"].replace("format.json", "uploads/dead/0")
    s3.client.put_object(Bucket=BUCKET, Key=litter, Body=b"litter")
    sweeper.sweep()
    assert "uploads/dead/0" in keys(s3, url)

    monkeypatch.setattr(bucket_store, "LEASE", timedelta(seconds=-5))
    with pytest.raises(StoreUnavailableError, match="too long"):  # its files might be swept
        add(writer, "m", b"late")
    sweeper.sweep()
    assert keys(s3, url) == before
    assert read(sweeper, version) == b"model"


def test_a_write_whose_answer_is_lost_counts_once(replica, relay):
    store = replica()
    relay.loses_answer = lambda request: "PUT" in request and relay.requests.count(request) == 1
    version = add(store, "m", b"model")
    assert list(replica().history("m").versions) == [1]
    assert read(replica(), version) == b"model"


def test_a_loaded_model_needs_neither_the_bucket_nor_the_copy(url, relay, tmp_path):
    def server(name):
        app = create_app(Settings(store=url, copy_dir=tmp_path / name))
        return httpx.Client(transport=InProcess(app), base_url="http://127.0.0.1")

    with server("writer") as writer, server("reader") as reader:
        register_embedder(writer, files={Kept.FILE: {"max_batch_size": 7}})
        reader.post("/v2/repository/models/m/load").raise_for_status()
        shutil.rmtree(tmp_path / "reader")
        relay.is_down = True
        assert "embedding" in outputs(ask(reader, text="a"))
        assert reader.get("/v2/models/m/config").json()["max_batch_size"] == 7


def test_a_file_stays_in_memory_no_longer_than_its_user(replica):
    store, user = replica(), threading.Event()
    with closing(store.begin_upload()) as upload:
        upload.open_model(), upload.open_file("side").write(b"1")
        store.keep_in_memory(upload.seal({}), "side", user)
    assert len(store._in_memory) == 1
    del user
    assert not store._in_memory


def test_a_server_that_ignores_conditions_is_refused(s3, url, monkeypatch):
    def without_condition(params, **_):
        params.pop("IfNoneMatch", None)

    handlers = pytest.importorskip("botocore.handlers")
    extra = "before-parameter-build.s3.PutObject", without_condition
    monkeypatch.setattr(handlers, "BUILTIN_HANDLERS", [*handlers.BUILTIN_HANDLERS, extra])
    with pytest.raises(StoreError, match="ignores conditional writes"):
        create_app(Settings(store=url))


def test_a_wrong_setting_is_named(url, monkeypatch):
    with pytest.raises(BadRequestError, match="must be given a key"):
        create_app(Settings(store=url, host="0.0.0.0"))  # an app listens nowhere
    with pytest.raises(StoreUnavailableError, match="NoSuchBucket"):
        create_app(Settings(store="s3://absent/prefix"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreUnavailableError, match="SignatureDoesNotMatch"):
        create_app(Settings(store=url))
