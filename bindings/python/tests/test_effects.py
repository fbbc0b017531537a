"""Delivering effects, on threads and from an event loop of the program's own."""

from __future__ import annotations

import select
from concurrent.futures import Future
from queue import Queue
from threading import Barrier, Event, Thread

import counterfoil
import pytest
from counterfoil import Effect, Store
from shop import PATIENCE, add, emit

QUICKLY = (0.001, 0.002)


class Unprintable:
    def __str__(self) -> str:
        raise UnicodeError


def test_effects_come_in_order_through_every_failure(store: Store, caplog: pytest.LogCaptureFixture) -> None:
    failures = [
        counterfoil.Unreachable("down"),
        counterfoil.Ambiguous("502"),
        OSError("secret"),
        False,
        (x for x in ""),
    ]
    # Each of these is returned, and none is a delivery.
    failures += [[counterfoil.TryLater("returned")], [counterfoil.Unreachable], [Future()]]
    failures += [counterfoil.TryLater("no header", retry_after=None), counterfoil.TryLater(Unprintable())]
    failures.append(counterfoil.TryLater("busy", retry_after=0.001))
    attempts: Queue[Effect] = Queue()

    def sink(effect: Effect) -> object:
        attempts.put(effect)
        if isinstance(outcome := failures.pop(0) if failures else None, Exception):
            raise outcome
        return outcome[0] if isinstance(outcome, list) else outcome

    ids = emit(store, "aA")
    with store.deliver(sink, waits=QUICKLY):
        seen = [attempts.get(timeout=PATIENCE) for _ in range(13)]
    assert [(effect.id, effect.body) for effect in seen] == [(ids[0], b"a")] * 12 + [(ids[1], b"A")]
    assert (seen[3].attempts, seen[3].last_error, store.effect_count()) == (3, "the sink raised OSError", 0)
    assert "secret" in caplog.text


def test_lanes_are_delivered_at_once(store: Store) -> None:
    together = Barrier(4)
    emit(store, "abc")
    with store.deliver(lambda effect: together.wait(PATIENCE)):
        together.wait(PATIENCE)
    assert store.effect_count() == 0


def test_closing_waits_for_a_sink_that_uses_the_store(store: Store, path: object) -> None:
    has_begun, may_end = Event(), Event()

    def sink(effect: Effect) -> None:
        has_begun.set()
        may_end.wait(PATIENCE)
        add(store, effect.id)

    (effect_id,) = emit(store, "a")
    store.deliver(sink)
    has_begun.wait(PATIENCE)
    closing = Thread(target=store.close)
    closing.start()
    may_end.set()
    closing.join()
    with Store(path) as again:
        assert (again.effect_count(), again.status("shop", effect_id).state) == (0, "recorded")


def test_a_refused_effect_waits_to_be_retried_or_dropped(store: Store) -> None:
    def take(relay: counterfoil.Relay) -> counterfoil.Delivery:
        assert select.select([relay], [], [], PATIENCE)[0]
        return relay.take()

    ids = emit(store, "aA")
    for end_parking in (store.retry_effect, store.drop_effect):
        with store.relay() as relay:
            delivery = take(relay)
            assert (delivery.effect.id, relay.take(), select.select([relay], [], [], 0)[0]) == (ids[0], None, [])
            delivery.failed(counterfoil.Refused("no"))
            with pytest.raises(counterfoil.Invalid, match="answered for already"):
                delivery.delivered()
        (parked,) = store.parked_effects()
        assert (parked.last_error, store.health().concerns[0].name) == ("no", "parked-effects")
        end_parking(parked)
    with store.relay() as relay:
        with pytest.raises(counterfoil.Invalid, match="running already"):
            store.relay()
        take(relay).delivered()
    with pytest.raises(counterfoil.Closed):
        relay.take()
    assert store.effect_count() == 0


def test_an_async_sink_is_refused_where_nothing_would_await_it(store: Store) -> None:
    async def sink(effect: Effect) -> None: ...

    with pytest.raises(TypeError, match="counterfoil.aio"):
        store.deliver(sink)


def test_a_body_is_bytes_or_text(store: Store) -> None:
    with pytest.raises(TypeError, match="not list"):
        store.execute("shop", "a", "emit", None, lambda tx: tx.emit("lane", [1, 2]))
