"""Following a store from afar. A folder stands in for the bucket, and announces nothing itself."""

import asyncio
from contextlib import closing

import pytest

from service import catalog
from service.store import Signature, Store
from service.store.feed import Feed
from service.store.folder import Folder

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def add(store, data):
    with closing(store.begin_upload()) as upload:
        upload.open_model().write(data)
        store.add("m", upload, upload.seal({}), Signature(inputs=[], outputs=[]))


async def nothing(old, new):
    pass


async def test_a_change_that_was_never_announced_is_found(store_path, monkeypatch):
    monkeypatch.setattr(catalog, "_SECONDS_BETWEEN_POLLS", 0.001)
    add(writer := Store(store_path), b"1")
    view = catalog.BucketCatalog(Store(store_path), Feed(Folder(store_path)), nothing, nothing)
    await view.history("m", None)
    add(writer, b"2")
    assert view.at_hand("m", None).served.version == 1
    async with asyncio.timeout(120), asyncio.TaskGroup() as tasks:
        following = tasks.create_task(view.follow())
        while view.at_hand("m", None).served.version == 1:
            await asyncio.sleep(0.001)
        following.cancel()


async def test_a_delete_overtakes_a_version_that_is_still_warming(store_path):
    warming, warm = asyncio.Event(), asyncio.Event()

    async def prepare(old, new):
        if new.successions(old):
            warming.set()
            await warm.wait()

    add(writer := Store(store_path), b"1")
    view = catalog.BucketCatalog(Store(store_path), Feed(Folder(store_path)), prepare, nothing)
    await view.history("m", None)
    add(writer, b"2")
    slow = asyncio.create_task(view.catch_up("m"))
    await warming.wait()
    assert (await view.history("m", "2")).served.version == 2
    assert view.at_hand("m", None).served.version == 1
    writer.delete("m")
    await view.catch_up("m")
    warm.set()
    await slow
    assert view.at_hand("m", None) is None
