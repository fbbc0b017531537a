"""The store for asyncio. Its calls run on other threads, so the event loop never waits for the disk.

    async with await AsyncStore.open("shop.db") as store:
        reply = await store.execute("shop-1", "sale-1", "stock.take", {"count": 3}, take)

Handlers stay plain functions, and run on those threads. A call that is cancelled may commit all the same, as one that
has timed out may, and its retry then replays.
"""

from __future__ import annotations

import asyncio
import functools
import inspect
import os
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Callable, TypeVar
from uuid import UUID

from ._claimed import begin_in_thread
from ._claims import HeldClaim
from ._errors import Closed
from ._outbox import Delivery, Effect, Relay, TryLater
from ._outcomes import Reply
from ._store import Store
from ._tables import Handler
from ._threads import acquire_in_thread, finish_in_thread, in_thread
from ._values import Duration

if TYPE_CHECKING:
    from typing_extensions import Concatenate, ParamSpec, Self

    from ._claimed import Decorator

    P = ParamSpec("P")

T = TypeVar("T")

__all__ = ["AsyncClaim", "AsyncStore"]


def _awaitable(
    method: Callable[Concatenate[Store, P], T],
) -> Callable[Concatenate[AsyncStore, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: AsyncStore, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await in_thread(lambda: method(self.blocking, *args, **kwargs))

    return call


class AsyncClaim:
    """A `HeldClaim` with awaitable calls. Each runs to its end, even if its caller is cancelled."""

    def __init__(self, claim: HeldClaim) -> None:
        self.claim = claim

    async def complete(self, handler: Handler) -> Reply:
        """As `HeldClaim.complete`."""
        return await finish_in_thread(lambda: self.claim.complete(handler))

    async def release(self, undo: Handler | None = None) -> None:
        """As `HeldClaim.release`."""
        await finish_in_thread(lambda: self.claim.release(undo))

    async def renew(self, lease: Duration) -> None:
        """As `HeldClaim.renew`."""
        await finish_in_thread(lambda: self.claim.renew(lease))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await finish_in_thread(self.claim.__exit__)


class AsyncStore:
    """A `Store` with awaitable calls. `blocking` is that store, which other threads may use too."""

    def __init__(self, store: Store) -> None:
        self.blocking = store

    @classmethod
    async def open(cls, path: str | os.PathLike[str], **options: Any) -> AsyncStore:
        """Opens a store, with the options of `Store`."""
        return cls(await in_thread(lambda: Store(path, **options)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await finish_in_thread(self.blocking.close)

    close = _awaitable(Store.close)
    execute = _awaitable(Store.execute)
    execute_batch = _awaitable(Store.execute_batch)
    write = _awaitable(Store.write)
    replace_table = _awaitable(Store.replace_table)
    snapshot = _awaitable(Store.snapshot)
    status = _awaitable(Store.status)
    claims = _awaitable(Store.claims)
    settle = _awaitable(Store.settle)
    settle_nothing_happened = _awaitable(Store.settle_nothing_happened)
    settle_all = _awaitable(Store.settle_all)
    effect_count = _awaitable(Store.effect_count)
    parked_effects = _awaitable(Store.parked_effects)
    retry_effect = _awaitable(Store.retry_effect)
    drop_effect = _awaitable(Store.drop_effect)
    vouch_for_date = _awaitable(Store.vouch_for_date)
    health = _awaitable(Store.health)
    accept_loss = _awaitable(Store.accept_loss)
    backup = _awaitable(Store.backup)

    def generate_key(self) -> str:
        """As `Store.generate_key`, which never waits."""
        return self.blocking.generate_key()

    def claimed(self, kind: str, *, lease: Duration = 30, detail: Callable[..., Any] | None = None) -> Decorator:
        """As `Store.claimed`. Put it on an `async def`, which is then awaited under the claim."""
        return self.blocking.claimed(kind, lease=lease, detail=detail)

    async def begin(self, scope: str, key: str | UUID, kind: str, payload: Any, **more: Any) -> Reply | AsyncClaim:
        """As `Store.begin`. If the caller is cancelled, the claim is released, unless it has reserved."""
        begun = await begin_in_thread(functools.partial(self.blocking.begin, scope, key, kind, payload, **more))
        return begun if isinstance(begun, Reply) else AsyncClaim(begun)

    async def deliver(self, sink: Callable[[Effect], Awaitable[Any]], **options: Any) -> None:
        """Awaits `sink` for each effect, as `Store.deliver` calls its own, until this is cancelled or the store closed.

        Run it as a task. An effect that is on its way when it ends comes again from the next relay.
        """
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        sending: set[asyncio.Task[None]] = set()
        with suppress(Closed):
            relay = await acquire_in_thread(lambda: self.blocking.relay(**options), Relay.stop)
            try:
                loop.add_reader(relay, is_readable.set)
                while await is_readable.wait():
                    is_readable.clear()
                    while delivery := relay.take():
                        task = loop.create_task(_send(sink, delivery))
                        sending.add(task)
                        task.add_done_callback(sending.discard)
            finally:
                await _stop(relay, sending)


async def _send(sink: Callable[[Effect], Awaitable[Any]], delivery: Delivery) -> None:
    try:
        returned = sink(delivery.effect)
        # A plain function has done its work by now, and must not be made to do it again.
        outcome = await returned if inspect.isawaitable(returned) else returned
    except asyncio.CancelledError:
        delivery.failed(TryLater("the sink was cancelled"))
        raise
    except Exception as error:
        delivery.failed(error)
    else:
        delivery._finish(outcome)


async def _stop(relay: Relay, sending: set[asyncio.Task[None]]) -> None:
    asyncio.get_running_loop().remove_reader(relay)
    try:
        await finish_in_thread(relay.stop)
    finally:
        # While the relay ran, it would count a cancelled sink as a failed attempt, and might park the effect.
        for task in sending:
            task.cancel()
        await asyncio.gather(*sending, return_exceptions=True)
