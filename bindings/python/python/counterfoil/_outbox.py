"""Delivering effects."""

from __future__ import annotations

import inspect
import logging
import select
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable, ClassVar

from . import _native
from ._errors import Closed, Error
from ._tables import check_has_run
from ._values import Duration, seconds

if TYPE_CHECKING:
    from typing_extensions import Self

_log = logging.getLogger("counterfoil")


@dataclass(frozen=True)
class Effect:
    """A message that a handler has emitted."""

    id: str
    """A UUID that is the same at every attempt. Send it along, so that the receiver can drop duplicates."""
    lane: str
    body: bytes = field(repr=False)
    scope: str
    """The scope of the operation that emitted it."""
    key: str
    """The key of that operation."""
    attempts: int
    """How many attempts have failed."""
    last_error: str | None
    """Why the last one failed, or why it is parked."""


class TryLater(Exception):
    """Is raised by a sink if the effect may get through later. Its lane waits, and the others go on.

    Any other exception counts as this one. The relay waits at least `retry_after` before the next attempt.
    """

    _kind: ClassVar[str] = "later"

    retry_after: float = 0

    def __init__(self, reason: object = "", retry_after: Duration | None = None) -> None:
        super().__init__(reason)
        self.retry_after = float(seconds(retry_after or 0))


class Unreachable(TryLater):
    """Is raised by a sink if the receiver is down. Every lane waits, and one effect at a time is tried."""

    _kind = "unreachable"


class Ambiguous(TryLater):
    """Is raised by a sink if the fault may be the effect's or the receiver's. The relay tries other lanes to find out."""

    _kind = "ambiguous"


class Refused(Exception):
    """Is raised by a sink if the receiver will never take the effect. It is parked, and its lane waits for a person."""


class Delivery:
    """One attempt to deliver an effect. Letting go of it without an answer counts as `TryLater`."""

    def __init__(self, effect: Effect, native: _native.Delivery) -> None:
        self.effect = effect
        self._native = native

    def delivered(self) -> None:
        """Says that the receiver has taken it for good. This never waits for the disk."""
        self._native.finish(None)

    def failed(self, error: BaseException) -> None:
        """Says that it was not delivered, or may not have been. `error` is what a sink would raise."""
        if isinstance(error, TryLater):
            kind, reason, wait = error._kind, str(error), error.retry_after
        elif isinstance(error, Refused):
            kind, reason, wait = "refused", str(error), 0
        else:
            # The reason is stored, and the message of an arbitrary exception may quote the body or a secret.
            kind, reason, wait = "later", f"the sink raised {type(error).__name__}", 0
            _log.warning("effect %s was not delivered", self.effect.id, exc_info=error)
        self._native.finish((kind, reason.encode(errors="replace").decode(), wait))

    def _finish(self, returned: object) -> None:
        """Answers for a sink that has returned this. Nothing that looks like a failure counts as a delivery."""
        try:
            if isinstance(returned, BaseException):
                raise returned
            if isinstance(returned, type) and issubclass(returned, BaseException):
                raise returned()
            if returned is False:
                raise TryLater("the sink returned False")
            if inspect.isawaitable(check_has_run(returned)) or isinstance(returned, Future):
                raise TypeError("the sink has returned a future, but must wait for the receiver itself")
        except BaseException as error:
            self.failed(error)
        else:
            self.delivered()


class Relay:
    """Hands a store's effects to your own event loop: at least once, and in order within each lane.

    Pass it to `select` or a selector. It is readable while `take` has an effect or an exception to give.
    """

    def __init__(self, native: _native.Relay, store: _native.Store) -> None:
        self._native, self._store = native, store

    def fileno(self) -> int:
        """Returns the descriptor to wait for. Do not read or close it."""
        return self._native.fileno()

    def take(self) -> Delivery | None:
        """Returns an effect that is due, and never waits. Until that is answered for, its lane gives no other.

        It raises `Closed` once the relay has been stopped, or the store's error if that has ended it.
        """
        taken = self._native.take()
        return None if taken is None else Delivery(Effect(*taken[0]), taken[1])

    def stop(self) -> None:
        """Records what has been delivered, and ends. An effect that is still out comes again from the next relay."""
        self._store.wait_for_handlers()
        self._native.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def check_blocking(sink: Callable[[Effect], Any]) -> None:
    if not callable(sink) or inspect.iscoroutinefunction(sink):
        raise TypeError("the sink must be a plain function; counterfoil.aio takes an async one")


class RunningRelay:
    """Passes a store's effects to a sink, on threads of its own. It runs until it is stopped or the store is closed."""

    def __init__(self, relay: Relay, sink: Callable[[Effect], Any], concurrency: int) -> None:
        self._relay, self._sink, self._concurrency = relay, sink, concurrency
        # This guards the three fields below it.
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._sending: set[threading.Thread] = set()
        self._is_stopping = False
        self._polling = threading.Lock()
        with self._changed:
            self._start_thread()

    def stop(self) -> None:
        """Waits for the effects that are on their way, records what has been delivered, and ends the threads."""
        # A sink that calls the store would never end while this thread's handler runs.
        self._relay._store.check_caller()
        this = threading.current_thread()
        with self._changed:
            self._is_stopping = True
            self._changed.wait_for(lambda: this in self._sending or not self._sending)
        self._relay.stop()
        if this not in self._threads:
            for thread in self._threads:
                thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _start_thread(self) -> None:
        # A program may end without stopping the relay. What was on its way is then delivered again.
        thread = threading.Thread(target=self._work, name="counterfoil-relay", daemon=True)
        thread.start()
        self._threads.append(thread)

    def _work(self) -> None:
        while delivery := self._next():
            try:
                self._send(delivery)
            except Exception:
                # The thread must live to try again.
                _log.exception("the failure of effect %s could not be noted", delivery.effect.id)
                delivery.failed(TryLater("the sink's exception could not be read"))
            with self._changed:
                self._sending.discard(threading.current_thread())
                self._changed.notify_all()

    def _send(self, delivery: Delivery) -> None:
        try:
            returned = self._sink(delivery.effect)
        except BaseException as error:
            delivery.failed(error)
        else:
            delivery._finish(returned)

    def _next(self) -> Delivery | None:
        """Waits for an effect, or for the end. One thread polls, so that an effect wakes only that one."""
        poll = select.poll()
        poll.register(self._relay, select.POLLIN)
        with self._polling:
            while poll.poll():
                with self._changed:
                    try:
                        delivery = None if self._is_stopping else self._relay.take()
                    except Error as error:
                        if not isinstance(error, Closed):
                            _log.error("the relay has ended: %s", error)
                        self._is_stopping = True
                    if self._is_stopping:
                        break
                    if delivery:
                        self._sending.add(threading.current_thread())
                        if len(self._sending) == len(self._threads) < self._concurrency:
                            # Without a thread to spare, it goes on with those that it has.
                            with suppress(RuntimeError):
                                self._start_thread()
                        return delivery
        return None
