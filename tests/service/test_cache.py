import asyncio
import threading

import pytest

from service.cache import Cache


def test_one_load_serves_every_waiter_even_if_the_first_gives_up():
    loads, go = [], threading.Event()

    def load():
        go.wait()
        loads.append(object())
        return loads[-1]

    async def scenario():
        cache = Cache(10)
        first, *others = [asyncio.create_task(cache.get("k", 1, load, "a")) for _ in range(20)]
        await asyncio.sleep(0)
        first.cancel()
        go.set()
        return await asyncio.gather(*others)

    results = asyncio.run(scenario())
    assert len(loads) == 1
    assert results == loads * 19


def test_a_failed_load_evicts_nothing_and_is_tried_again():
    async def scenario():
        cache = Cache(10)
        await cache.get("old", 10, object, "a")
        with pytest.raises(ZeroDivisionError):
            await cache.get("new", 99, lambda: 1 / 0, "a")
        assert "old" in cache
        assert await cache.get("new", 99, lambda: "loaded", "a") == "loaded"
        assert ("old" in cache, "new" in cache) == (False, True)

    asyncio.run(scenario())


def test_a_damaged_copy_fails_only_those_who_asked_for_it():
    async def scenario():
        cache = Cache(10)
        damaged = cache.get("k", 1, lambda: 1 / 0, "damaged")
        sound = cache.get("k", 1, lambda: "loaded", "sound")
        return await asyncio.gather(damaged, sound, return_exceptions=True)

    failure, value = asyncio.run(scenario())
    assert (type(failure), value) == (ZeroDivisionError, "loaded")
