import asyncio
import threading
import time
import weakref
from functools import partial

import pytest

from engine import DeviceMemoryError
from service.cache import CONCURRENT_LOADS, Cache, Holding, merge
from service.workers.peers import Peers


class Model:
    """As much of a session as the cache looks at."""

    shared_memory = 0

    def __init__(self, memory=1, gpu_memory=0):
        self.memory, self.gpu_memory = memory, gpu_memory


async def use(cache, key, memory=1, gpu_memory=0):
    entry = await cache.hold(key, lambda: Model(memory, gpu_memory), "a")
    cache.release(entry)


async def keys(cache):
    for _ in range(3):  # for a trim that a release has started
        await asyncio.sleep(0)
    return "".join(each.key for each in await cache.holdings())


def scenario(test):
    def run():
        asyncio.run(test(Cache(10, 100, Peers())))

    return run


@scenario
async def test_one_load_serves_every_waiter_even_if_the_first_gives_up(cache):
    loads, go = [], threading.Event()

    def load():
        go.wait()
        loads.append(Model())
        return loads[-1]

    first, *others = [asyncio.create_task(cache.hold("k", load, "a")) for _ in range(20)]
    await asyncio.sleep(0)
    first.cancel()
    go.set()
    entries = await asyncio.gather(*others)
    assert [entry.session for entry in entries] == loads * 19
    assert entries[0].users == 19


@scenario
async def test_a_load_that_nobody_waits_for_any_longer_is_not_made(cache):
    go = threading.Event()
    busy = [
        asyncio.create_task(cache.hold(str(number), lambda: go.wait() and Model(), "a"))
        for number in range(CONCURRENT_LOADS)
    ]
    waiter = asyncio.create_task(cache.hold("k", Model, "a"))
    await asyncio.sleep(0)
    waiter.cancel()
    go.set()
    await asyncio.gather(*busy)
    await use(cache, "last")
    assert cache.events["loads"] == CONCURRENT_LOADS + 1


@scenario
async def test_the_least_recently_used_go_and_are_freed(cache):
    for key in "abca":
        await use(cache, key, 3)
    freed = weakref.ref(cache.peek("b"))
    await use(cache, "d", 3)
    assert (await keys(cache), freed()) == ("cad", None)
    await use(cache, "e", 99)
    assert await keys(cache) == "e"
    assert cache.events == {"hits": 1, "misses": 5, "loads": 5, "evictions": 4}


@scenario
async def test_a_session_in_use_stays_until_it_is_idle(cache):
    held = await cache.hold("a", lambda: Model(8), "a")
    await use(cache, "b", 8)
    await use(cache, "c", 8)
    assert cache.peek("a") is held.session
    await cache.discard(["a"])
    assert cache.peek("a") is held.session
    cache.release(held)
    assert "a" not in await keys(cache)


@scenario
async def test_a_session_that_grows_makes_room(cache):
    await use(cache, "a", 4)
    entry = await cache.hold("b", lambda: Model(4), "a")
    entry.session.memory = 8
    cache.recount(entry)
    assert await keys(cache) == "b"


@scenario
async def test_a_failed_load_evicts_nothing_and_is_tried_again(cache):
    await use(cache, "a", 10)
    with pytest.raises(ZeroDivisionError):
        await cache.hold("b", lambda: 1 / 0, "a")
    assert await keys(cache) == "a"
    await use(cache, "b", 99)
    assert await keys(cache) == "b"


@scenario
async def test_a_damaged_copy_fails_only_those_who_asked_for_it(cache):
    damaged = cache.hold("k", lambda: 1 / 0, "damaged")
    sound = cache.hold("k", Model, "sound")
    failure, entry = await asyncio.gather(damaged, sound, return_exceptions=True)
    assert (type(failure), type(entry.session)) == (ZeroDivisionError, Model)


@scenario
async def test_each_memory_has_its_own_budget(cache):
    await use(cache, "a", 5)
    for key in "bcd":
        await use(cache, key, 1, gpu_memory=50)
    assert await keys(cache) == "acd"
    await use(cache, "e", 5)
    assert await keys(cache) == "cde"


@scenario
async def test_a_full_device_evicts_its_older_idle_sessions_and_then_gives_up(cache):
    def load():
        if cache.peek("b"):
            raise DeviceMemoryError
        return Model()

    await use(cache, "a")
    for key in "bcd":
        await use(cache, key, gpu_memory=1)
    await cache.hold("e", load, "a")
    assert await keys(cache) == "ade"
    await cache.hold("b", Model, "a")
    with pytest.raises(DeviceMemoryError):
        await cache.hold("f", load, "a")
    assert await keys(cache) == "aeb"


@scenario
async def test_loads_that_find_the_device_full_together_share_the_room_made(cache):
    await use(cache, "a", gpu_memory=1)
    resident, together = weakref.ref(cache.peek("a")), threading.Barrier(2)

    def load(late):
        if resident():
            together.wait()
            while late and resident():
                time.sleep(0.001)
            raise DeviceMemoryError
        return Model()

    await asyncio.gather(*(cache.hold(x, partial(load, x == "c"), "a") for x in "bc"))
    assert sorted(await keys(cache)) == ["b", "c"]


def test_weights_that_workers_share_count_once():
    holdings = [Holding("a", 10, 8, 5, when, in_use=when == 3) for when in (1, 3, 2)]
    assert merge(holdings) == [Holding("a", 14, 8, 15, 3, in_use=True)]
