"""Work that moves between event loops arrives, and so do its results and its cancellation."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tastetest.core.runtime import on_loop


@pytest.fixture
def other_loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    yield loop
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_no_wake_up_is_lost_among_many_senders(other_loop):
    async def in_turn():
        return [await on_loop(other_loop, asyncio.sleep(0, number)) for number in range(100)]

    async def at_once():
        return await asyncio.wait_for(asyncio.gather(in_turn(), in_turn()), 20)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: asyncio.run(at_once()), range(8)))
    assert results == [[list(range(100))] * 2] * 8


def test_cancelling_reaches_the_other_loop(other_loop):
    started, cancelled = threading.Event(), threading.Event()

    async def endless():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async def give_up():
        task = asyncio.create_task(on_loop(other_loop, endless()))
        assert await asyncio.to_thread(started.wait, 20)
        task.cancel()

    asyncio.run(give_up())
    assert cancelled.wait(20)


def test_a_closed_loop_is_not_waited_for():
    closed = asyncio.new_event_loop()
    closed.close()
    with pytest.raises(RuntimeError, match="closed"):
        asyncio.run(asyncio.wait_for(on_loop(closed, asyncio.sleep(0)), 5))


def test_an_error_comes_back_from_the_other_loop(other_loop):
    async def fail():
        raise KeyError("there")

    with pytest.raises(KeyError, match="there"):
        asyncio.run(asyncio.wait_for(on_loop(other_loop, fail()), 5))


def test_work_that_is_cancelled_before_it_starts_still_cleans_up(other_loop):
    may_go_on, cleaned_up = threading.Event(), threading.Event()

    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            cleaned_up.set()

    async def give_up():
        task = asyncio.create_task(on_loop(other_loop, endless()))
        await asyncio.sleep(0)
        task.cancel()

    other_loop.call_soon_threadsafe(may_go_on.wait, 20)  # so that it gets the work and its cancellation together
    asyncio.run(give_up())
    may_go_on.set()
    assert cleaned_up.wait(5)
