"""Claims, by hand and through the decorator."""

from __future__ import annotations

from decimal import Decimal
from pathlib import Path
from typing import Any

import counterfoil
import pytest
from counterfoil import Accepted, Claim, HeldClaim, Rejected, Retry, Settlement, Store, Transaction
from shop import add_bolts, bolts, never


def begin(store: Store, key: str, **more: Any) -> Any:
    return store.begin("shop", key, "vend", None, lease=3600, **more)


def reserve(tx: Transaction) -> None:
    add_bolts(tx, -1)


def test_a_claim_is_completed_or_released_once(store: Store) -> None:
    first = begin(store, "a", reserve=reserve, detail="door 4")
    assert (first.reserved, first.detail, bolts(store), store.status("shop", "a").state) == (
        True,
        "door 4",
        -1,
        "processing",
    )
    with pytest.raises(counterfoil.Processing):
        begin(store, "a")
    with pytest.raises(counterfoil.Invalid, match="has reserved"):
        first.release()
    first.release(add_bolts)
    with begin(store, "a") as second:
        with pytest.raises(counterfoil.Superseded):
            first.complete(never)
        reply = second.complete(lambda tx: add_bolts(tx, 5))
    assert (reply.result, begin(store, "a", reserve=never), second.token > first.token) == (5, reply, True)


def test_reserving_may_decide_but_not_by_a_slip(store: Store) -> None:
    assert begin(store, "a", reserve=lambda tx: Rejected("sold-out")).result == Rejected("sold-out")
    assert begin(store, "b", reserve=lambda tx: Accepted(add_bolts(tx))).result == 1
    with pytest.raises(TypeError, match="not int"):
        begin(store, "c", reserve=add_bolts)
    assert (bolts(store), store.claims()) == (1, [])


def test_claims_that_a_restart_has_left_are_settled(path: Path) -> None:
    findings = {
        "done": Accepted(None),
        "nothing": Settlement.NOTHING_HAPPENED,
        "expired": Settlement.EXPIRED,
        "left": None,
    }

    def settle(tx: Transaction, claim: Claim) -> object:
        return findings[claim.key]

    with Store(path) as store:
        for key in [*findings, "failing"]:
            begin(store, key)
    with Store(path) as store:
        assert [concern.name for concern in store.health().concerns] == ["unknown-outcomes"]
        with pytest.raises(counterfoil.NotSettled, match='"failing" in "shop"') as raised:
            store.settle_all(settle)
        assert isinstance(raised.value.__cause__, KeyError)
        assert [store.status("shop", key).state for key in findings] == [
            "recorded",
            "not-seen",
            "expired",
            "outcome-unknown",
        ]
        claims = {claim.key: claim for claim in store.claims()}
        store.settle_nothing_happened(claims["left"])
        assert store.settle(claims["failing"], add_bolts) == begin(store, "failing")
        assert (store.claims(), store.health().concerns, type(begin(store, "left"))) == ([], [], HeldClaim)


def test_a_decorated_function_runs_once_for_its_arguments(store: Store) -> None:
    opened = []

    @store.claimed("open", detail=lambda door, force=False: door)
    def open_door(door: int, force: bool = False) -> object:
        """Opens it."""
        with pytest.raises(counterfoil.Processing):
            open_door("locker", "a" if door == 4 else "b", door)
        opened.append(store.claims()[0].detail)
        return (door, "open") if door == 4 else Rejected("no-such-door")

    replies = [open_door("locker", "a", 4), open_door("locker", "a", door=4), open_door("locker", "a", 4, force=False)]
    assert [(reply.result, reply.replayed) for reply in replies] == [([4, "open"], False)] + [([4, "open"], True)] * 2
    with pytest.raises(counterfoil.Mismatch):
        open_door("locker", "a", 4, force=True)
    with pytest.raises(TypeError, match="door"):
        open_door("locker", "b")
    assert (open_door("locker", "b", 9).result, opened, open_door.__doc__) == (
        Rejected("no-such-door"),
        [4, 9],
        "Opens it.",
    )


@pytest.mark.parametrize("ending", [TimeoutError(), KeyboardInterrupt(), Decimal(1)])
def test_a_function_that_fails_is_not_run_again_until_it_is_settled(store: Store, ending: object) -> None:
    endings = [counterfoil.NothingHappened(), ending, "done"]

    @store.claimed("work")
    def work() -> object:
        if isinstance(next_ending := endings.pop(0), BaseException):
            raise next_ending
        return next_ending

    failure = counterfoil.Invalid if isinstance(ending, Decimal) else type(ending)
    for expected in (counterfoil.NothingHappened, failure, counterfoil.Unsettled):
        with pytest.raises(expected):
            work("shop", "a")
    assert store.settle_all(lambda tx, claim: Settlement.NOTHING_HAPPENED) == 1
    assert (work("shop", "a").result, endings) == ("done", [])


@pytest.mark.parametrize("has_committed", [False, True])
def test_a_result_is_kept_through_a_failed_commit(
    store: Store, monkeypatch: pytest.MonkeyPatch, has_committed: bool
) -> None:
    def fail_once(held: HeldClaim, handler: Any) -> None:
        monkeypatch.undo()
        if has_committed:
            held.complete(handler)
        error = counterfoil.CommitUncertain()
        error.retry = Retry.LATER
        raise error

    monkeypatch.setattr(HeldClaim, "complete", fail_once)
    results = [7]
    work = store.claimed("work")(lambda: results.pop())
    assert [work("shop", "a").result for _ in "12"] == [7, 7]


def test_an_inner_function_that_has_done_nothing_does_not_speak_for_its_caller(store: Store) -> None:
    charges = []

    @store.claimed("door")
    def open_door() -> None:
        raise counterfoil.NothingHappened

    @store.claimed("sale")
    def sell() -> None:
        charges.append(4)
        open_door("shop", "door")

    for expected in (counterfoil.NothingHappened, counterfoil.Unsettled):
        with pytest.raises(expected):
            sell("shop", "sale")
    assert (charges, store.status("shop", "door").state) == ([4], "not-seen")


def test_a_default_is_part_of_the_intent_unless_it_is_none(store: Store) -> None:
    claimed = store.claimed("pour")
    claimed(lambda litres=1: litres)("shop", "a")
    later = claimed(lambda litres=5, nozzle=None: litres)
    assert later("shop", "a", 1.0).replayed
    with pytest.raises(counterfoil.Mismatch):
        later("shop", "a")
