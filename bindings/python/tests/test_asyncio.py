"""The awaitable calls."""

from __future__ import annotations

import asyncio
import threading
from pathlib import Path

import counterfoil
import pytest
from counterfoil import Effect, Store, Transaction
from counterfoil.aio import AsyncStore
from shop import PATIENCE, add_bolts, bolts, emit, never


def test_concurrent_retries_run_once_and_the_loop_goes_on_meanwhile(path: Path) -> None:
    may_end = threading.Event()

    def wait_for_the_loop(tx: Transaction) -> int:
        assert may_end.wait(PATIENCE)
        return add_bolts(tx)

    async def main() -> None:
        async with await AsyncStore.open(path) as store:
            calls = [
                asyncio.ensure_future(store.execute("shop", str(at % 10), "add", 1, wait_for_the_loop))
                for at in range(50)
            ]
            asyncio.get_running_loop().call_soon(may_end.set)
            replies = await asyncio.gather(*calls)
            assert (replies, sum(not reply.replayed for reply in replies)) == (replies[:10] * 5, 10)
            assert (await store.snapshot()).get("stock", "bolt") == 10
            with pytest.raises(counterfoil.Mismatch):
                await store.execute("shop", "1", "add", 2, add_bolts)

    asyncio.run(main())


def test_cancelled_work_has_an_unknown_outcome(store: Store) -> None:
    async def main() -> None:
        has_begun = asyncio.Event()

        @AsyncStore(store).claimed("work")
        async def work(hangs: bool) -> str:
            has_begun.set()
            await asyncio.sleep(PATIENCE * hangs)
            return "done"

        task = asyncio.ensure_future(work("shop", "a", True))
        await has_begun.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        with pytest.raises(counterfoil.Unsettled):
            await work("shop", "a", True)
        replies = [await work("shop", "b", False) for _ in "12"]
        assert [(reply.result, reply.replayed) for reply in replies] == [("done", False), ("done", True)]

    asyncio.run(main())


def test_a_claim_that_is_cancelled_as_it_begins_is_released(store: Store) -> None:
    async def main() -> None:
        loop, waiting, may_end = asyncio.get_running_loop(), AsyncStore(store), threading.Event()

        def cancel(tx: Transaction) -> None:
            loop.call_soon_threadsafe(lambda: (task.cancel(), may_end.set()))
            may_end.wait(PATIENCE)

        task = asyncio.ensure_future(waiting.begin("shop", "a", "work", None, reserve=cancel))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await waiting.claims() == []
        async with await waiting.begin("shop", "a", "work", None) as held:
            await held.complete(add_bolts)

    asyncio.run(main())
    assert bolts(store) == 1


def test_effects_are_awaited_in_order_until_the_task_is_cancelled_or_the_store_closed(store: Store) -> None:
    async def main() -> None:
        waiting, attempts = AsyncStore(store), asyncio.Queue()

        async def sink(effect: Effect) -> None:
            attempts.put_nowait(effect.body)
            if effect.body == b"a" and not effect.attempts:
                raise counterfoil.TryLater
            if effect.body == b"A" and not effect.attempts and first is task:
                await asyncio.sleep(PATIENCE)

        emit(store, "aA")
        first = task = asyncio.ensure_future(waiting.deliver(sink, waits=(0.001, 0.002)))
        assert [await asyncio.wait_for(attempts.get(), PATIENCE) for _ in range(3)] == [b"a", b"a", b"A"]
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert await waiting.effect_count() == 1

        task = asyncio.ensure_future(waiting.deliver(sink))
        assert await asyncio.wait_for(attempts.get(), PATIENCE) == b"A"
        await waiting.close()
        await asyncio.wait_for(task, PATIENCE)

    asyncio.run(main())


def test_a_handler_that_raises_stop_iteration_does_not_hang_its_caller(store: Store) -> None:
    call = AsyncStore(store).write(lambda tx: next(tx.scan("empty")))
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(asyncio.wait_for(call, PATIENCE))


def test_delivering_ends_quietly_if_the_store_has_closed_first(store: Store) -> None:
    store.close()
    assert asyncio.run(AsyncStore(store).deliver(never)) is None


def test_a_claim_and_a_relay_are_let_go_of_however_often_their_start_is_cancelled(store: Store) -> None:
    has_begun, may_end = threading.Event(), threading.Event()
    holder = threading.Thread(target=store.write, args=[lambda tx: (has_begun.set(), may_end.wait(PATIENCE))])

    async def main() -> None:
        waiting = AsyncStore(store)
        calls = [waiting.begin("shop", "a", "work", None), waiting.deliver(never)]
        tasks = [asyncio.ensure_future(call) for call in calls]
        while not all(task.done() for task in tasks):
            await asyncio.sleep(0)
            for task in tasks:
                task.cancel()
        may_end.set()

    holder.start()
    has_begun.wait(PATIENCE)
    # This waits for the loop's threads too.
    asyncio.run(main())
    with store.relay():
        assert store.status("shop", "a").state == "not-seen"
