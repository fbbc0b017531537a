"""Runs blocking calls off the event loop."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Callable, TypeVar

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")


def in_thread(call: Callable[[], T]) -> asyncio.Future[T]:
    """Starts `call` on a thread of the running loop's. Cancelling it has an effect only until it has begun."""
    # Importing asyncio takes longer than all the rest of the package, and most daemons never need it.
    import asyncio

    def run() -> T:
        try:
            return call()
        except StopIteration as error:
            # A future cannot hold this one, and whoever awaits it would wait for ever.
            raise RuntimeError("the handler raised StopIteration") from error

    return asyncio.get_running_loop().run_in_executor(None, run)


async def finish_in_thread(call: Callable[[], T]) -> T:
    """As `in_thread`, but `call` runs even if its caller is cancelled before it has begun."""
    import asyncio

    return await asyncio.shield(in_thread(call))


async def acquire_in_thread(acquire: Callable[[], T], undo: Callable[[T], object]) -> T:
    """As `finish_in_thread`, but if the caller is cancelled, however often, `undo` is given what was acquired."""
    import asyncio

    # Of the thread's result and the cancellation, whichever comes second sees the other here.
    lock = threading.Lock()
    acquired: list[T] = []
    is_abandoned = False

    def run() -> T:
        thing = acquire()
        with lock:
            acquired.append(thing)
            must_undo = is_abandoned
        if must_undo:
            undo(thing)
        return thing

    running = in_thread(run)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        with lock:
            is_abandoned, must_undo = True, bool(acquired)
        with suppress(Exception):
            await asyncio.shield(in_thread(lambda: undo(acquired[0])) if must_undo else running)
        raise
