"""Operations, batches and the store as a whole."""

from __future__ import annotations

import inspect
import itertools
import pickle
import re
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any
from uuid import UUID

import counterfoil
import pytest
from counterfoil import NeedsReview, Operation, Policy, Rejected, Retry, Rule, Store, Transaction
from shop import add, add_bolts, bolts, never

PACKAGE = Path(__file__).resolve().parent.parent


def test_a_retry_replays_after_a_restart_and_another_intent_is_a_mismatch(path: Path) -> None:
    with Store(path) as store:
        first = add(store, "a", 3)
        add(store, "b", 4)
    with Store(path) as store:
        replay = store.execute("shop", "a", "add", 3.0, never)
        assert (first.replayed, replay.replayed, replay.accepted, replay.result, replay.revision) == (
            False,
            True,
            True,
            3,
            1,
        )
        assert first == replay == store.status("shop", "a").reply
        with pytest.raises(counterfoil.Mismatch) as raised:
            add(store, "a", 4)
        assert (raised.value.retry, bolts(store)) == (Retry.NEVER, 7)


def test_a_uuid_is_one_key_with_its_text(store: Store) -> None:
    key = store.generate_key()
    assert [add(store, spelled).replayed for spelled in (UUID(key), key.upper())] == [False, True]


@pytest.mark.parametrize("outcome", [Rejected("no", {"most": 5}), NeedsReview(1, [b"2"], ["keep", "drop"])])
def test_an_operation_that_is_not_accepted_is_replayed_without_its_writes(store: Store, outcome: object) -> None:
    def decide(tx: Transaction) -> object:
        add_bolts(tx)
        tx.emit("lane", "sent")
        return outcome

    replies = [store.execute("shop", "a", "add", 1, handler) for handler in (decide, never)]
    assert [(reply.result, reply.accepted, bool(reply.result)) for reply in replies] == [(outcome, False, False)] * 2
    assert (bolts(store), store.effect_count()) == (0, 0)


def test_links_between_operations(store: Store) -> None:
    store.execute("shop", "doubt", "add", 1, lambda tx: NeedsReview())
    with pytest.raises(counterfoil.NotAttempted, match="doubt"):
        add(store, "next", after=["doubt"])
    with pytest.raises(counterfoil.Invalid, match="one string"):
        add(store, "next", after="doubt")
    add(store, "decision", resolves="doubt")
    add(store, "fix", corrects="decision", after=["decision"])
    assert (store.status("shop", "doubt").resolved_by, store.status("shop", "decision").corrected_by) == (
        "decision",
        ["fix"],
    )


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt(), SystemExit(3), counterfoil.Full("mine")])
def test_a_handlers_exception_comes_back_unchanged_and_leaves_nothing(store: Store, error: BaseException) -> None:
    def fail(tx: Transaction) -> None:
        add_bolts(tx)
        raise error

    for call in (lambda: store.execute("shop", "a", "add", 1, fail), lambda: store.write(fail)):
        with pytest.raises(type(error)) as raised:
            call()
        assert raised.value is error
        assert "fail" in [entry.name for entry in raised.traceback]
    assert (store.status("shop", "a").state, add(store, "a").result) == ("not-seen", 1)


def test_a_handler_that_has_not_run_is_refused(store: Store) -> None:
    async def later(tx: Transaction) -> None:
        add_bolts(tx)

    with pytest.raises(TypeError, match="coroutine"):
        store.write(later)
    with pytest.raises(TypeError, match="generator"):
        store.execute("shop", "a", "add", 1, lambda tx: (add_bolts(tx) for _ in "a"))
    with pytest.raises(TypeError, match="no operation to decide"):
        store.write(lambda tx: add_bolts(tx) and Rejected("no"))
    assert (store.write(add_bolts), store.status("shop", "a").state) == (1, "not-seen")


def test_a_kept_transaction_raises(store: Store) -> None:
    kept, rows = store.write(lambda tx: (tx, tx.scan("stock")))
    uses = [lambda: add_bolts(kept), lambda: kept.emit("lane", b""), lambda: kept.revision, lambda: next(rows)]
    for use in [*uses, lambda: store.write(lambda tx: add_bolts(kept))]:
        with pytest.raises(counterfoil.Invalid, match="its handler has returned"):
            use()
    assert add(store, "a").result == 1


def test_a_handler_cannot_call_its_own_store_but_can_call_another(store: Store, tmp_path: Path) -> None:
    for call in (lambda: add(store, "inner"), store.snapshot, store.close, store.health, lambda: store.backup("copy")):
        with pytest.raises(counterfoil.Reentrant):
            store.write(lambda tx, call=call: call())
    with Store(tmp_path / "other.db") as other:
        assert store.write(lambda tx: other.write(lambda inner: add_bolts(tx) + add_bolts(inner, 2))) == 3
        assert (bolts(store), bolts(other)) == (1, 2)


def test_each_operation_of_a_batch_has_its_own_answer(store: Store) -> None:
    own = ValueError("mine")

    def handle(tx: Transaction, operation: Operation) -> object:
        count = add_bolts(tx)
        if operation.key == "raises":
            raise own
        return Rejected("no") if operation.key == "rejected" else count

    payloads = [("a", 1), ("bad", object()), ("raises", 1), ("rejected", 1), ("a", 2), ("a", 1), ("b", 1)]
    answers = store.execute_batch((Operation("shop", key, "add", payload) for key, payload in payloads), handle)
    expected = [1, counterfoil.Invalid, ValueError, Rejected("no"), counterfoil.Mismatch, 1, 2]
    assert [getattr(answer, "result", type(answer)) for answer in answers] == expected
    assert (answers[2] is own, bolts(store), store.health().commits, store.execute_batch([], never)) == (True, 2, 1, [])


def test_an_interruption_ends_a_batch_and_a_retry_finishes_it(store: Store) -> None:
    def interrupted(tx: Transaction, operation: Operation) -> int:
        if operation.key == "b":
            raise KeyboardInterrupt
        return add_bolts(tx)

    batch = [Operation("shop", key, "add") for key in "abc"]
    with pytest.raises(KeyboardInterrupt):
        store.execute_batch(batch, interrupted)
    answers = store.execute_batch(batch, lambda tx, _: add_bolts(tx))
    assert [(reply.result, reply.replayed) for reply in answers] == [(1, True), (2, False), (3, False)]


def test_an_endless_batch_is_refused(store: Store) -> None:
    with pytest.raises(counterfoil.TooLarge, match="10000 operations"):
        store.execute_batch((Operation("shop", str(key), "add") for key in itertools.count()), never)
    with pytest.raises(counterfoil.TooLarge, match="10000 operations"):
        store.execute_batch([Operation("shop", "", "add"), *(Operation("shop", "a", "add"),) * 20_000], never)


def test_versions_of_payloads_and_results(store: Store) -> None:
    add(store, "old", 3)
    newer: dict[str, Any] = {"payload_version": 2, "older_payloads": {1: 3}, "result_version": 2}
    with pytest.raises(counterfoil.Unreadable, match="version 1, not 2"):
        store.execute("shop", "old", "add", {"count": 3}, never, **newer)
    reply = store.execute("shop", "old", "add", {"count": 3}, never, upgrade_result=lambda *old: old, **newer)
    assert (reply.result, reply.result_version) == ((1, 3), 1)
    add(store, "new", result_version=2)
    with pytest.raises(counterfoil.Newer, match="version 2, not 1"):
        add(store, "new")


def test_the_policy_is_kept_and_applied(path: Path) -> None:
    policy = Policy(window=timedelta(hours=1), disk_budget=8 << 20, rules=[Rule("add", window=counterfoil.FOREVER)])
    Store(path, initial_policy=policy, memory_bytes=8 << 20).close()
    long_ago = datetime(2021, 1, 1, tzinfo=timezone.utc)
    with Store(path, initial_policy=Policy(disk_budget=9 << 20)) as store:
        store.vouch_for_date()
        with pytest.raises(counterfoil.Expired):
            store.execute("shop", "a", "other", None, never, issued_at=long_ago)
        assert (add(store, "a", issued_at=long_ago).result, store.health().disk_budget) == (1, 8 << 20)
    with Store(path, policy=Policy(require_dated_keys=True, disk_budget=counterfoil.FOREVER)) as store:
        with pytest.raises(counterfoil.Invalid, match="only dated keys"):
            add(store, "opaque")
        assert (add(store, store.generate_key()).result, store.health().disk_budget) == (2, None)
    with pytest.raises(counterfoil.Invalid, match="-1 seconds"):
        Store(path, policy=Policy(window=-1))


def test_a_full_store_replays_and_works_again_once_it_has_room(path: Path) -> None:
    with Store(path, initial_policy=Policy(disk_budget=1 << 20)) as store:
        add(store, "a")
        with pytest.raises(counterfoil.Full) as raised:
            for key in range(1000):
                store.write(lambda tx, key=key: tx.put("ballast", key, bytes(20_000)))
        assert (raised.value.retry, add(store, "a").replayed) == (Retry.LATER, True)
        assert store.health().concerns[0].name == "full"
    with Store(path, policy=Policy(disk_budget=64 << 20)) as store:
        assert add(store, "b").result == 2


def test_files_are_opened_and_backed_up_as_asked(store: Store, path: Path) -> None:
    add(store, "a")
    copy = path.with_name("copy.db")
    with pytest.raises(counterfoil.Locked) as raised:
        Store(path)
    assert pickle.loads(pickle.dumps(raised.value)).retry is Retry.LATER
    with pytest.raises(counterfoil.Missing, match="copy.db"):
        Store(copy, create=False)
    assert store.backup(copy) == store.backup(copy, overwrite=True) == 1
    with pytest.raises(counterfoil.Exists):
        store.backup(copy)
    store.close()
    with pytest.raises(counterfoil.Closed):
        add(store, "b")
    with Store(copy, read_only=True) as backup:
        assert (bolts(backup), add(backup, "a").replayed) == (1, True)
        with pytest.raises(counterfoil.ReadOnly):
            add(backup, "b")


def test_the_example_replays_on_its_second_run(path: Path) -> None:
    first, second = (
        subprocess.check_output([sys.executable, PACKAGE / "examples/shop.py", path], text=True) for _ in "12"
    )
    sales = ["sale-1: 7", "sale-2: 2", "sale-3: Rejected(rule='insufficient-stock', help=2)"]
    assert [line for line in first.splitlines() if line.startswith("sale")] == sales
    assert (first.count("printer:"), first.count("uplink:")) == (2, 2)
    assert second.splitlines() == [f"{sale} (replayed)" for sale in sales]


@pytest.mark.parametrize("page", ["README.md", "../../README.md", "../../docs/python.md", "../../docs/guide.md"])
def test_the_code_in_the_docs_runs_twice(page: str, tmp_path: Path) -> None:
    blocks = re.findall(r"```python\n(.*?)```", (PACKAGE / page).read_text(encoding="utf-8"), re.DOTALL)
    runs = [subprocess.check_output([sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, text=True) for _ in "12"]
    assert [" True " in printed.splitlines()[0] for printed in runs] == [False, True]


def test_everything_public_has_a_docstring() -> None:
    classes = [item for item in map(vars(counterfoil).get, counterfoil.__all__) if inspect.isclass(item)]
    methods = [
        item for kind in classes for name, item in vars(kind).items() if inspect.isfunction(item) and name[0] != "_"
    ]
    assert len(methods) > 30
    assert [item for item in classes + methods if not item.__doc__] == []
