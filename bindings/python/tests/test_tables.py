"""Rows, scans and snapshots."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any

import counterfoil
import pytest
from counterfoil import Row, Store, Table, Transaction
from shop import add, add_bolts

READINGS = {("a", -1): 0, ("a", 0): 1, ("a", 7): 2, ("ab", 0): 3, ("b", 0): 4}


def values(store: Store, *arguments: Any, **bounds: Any) -> list[Any]:
    return [value for _, value in store.snapshot().scan(*arguments, **bounds)]


def test_a_scan_goes_by_prefix_and_bounds_from_either_end(store: Store) -> None:
    assert values(store, "readings") == values(store, "readings", "a", stop=("a", 1)) == []
    assert store.replace_table("readings", reversed(READINGS.items())) == 5
    assert list(store.snapshot().scan("readings")) == list(READINGS.items())
    assert values(store, "readings", reverse=True) == [4, 3, 2, 1, 0]
    assert values(store, "readings", "a") == values(store, "readings", ("a",)) == [0, 1, 2]
    assert values(store, "readings", start=("a", 0), stop="b") == [1, 2, 3]
    assert values(store, "readings", "a", start=("a", 0), reverse=True) == [2, 1]
    store.replace_table("stock", {"lamp": 0, "lamp-1": 1, "lamp-2": 2, "nail": 3})
    assert values(store, "stock", "lamp-") == [1, 2]


def test_a_handler_may_write_while_it_scans_and_a_snapshot_does_not_see_it(store: Store) -> None:
    def move(tx: Transaction) -> None:
        for key, value in tx.scan("readings", "a"):
            tx.remove("readings", key)
            tx.put("moved", key[1], value)
        tx.remove_range("readings", start="b")

    store.replace_table("readings", READINGS)
    with store.snapshot() as before:
        store.write(move)
        assert (dict(before.scan("readings")), before.revision) == (READINGS, 1)
    assert (values(store, "readings"), store.snapshot().row("moved", 7)) == ([3], Row(2, 2))
    with pytest.raises(counterfoil.Invalid, match="snapshot: it has been closed"):
        before.get("moved", 7)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (1, r"are \(string\)"),
        (("bolt", 1), r"are \(string\)"),
        ((), r"are \(string\)"),
        (True, "not bool"),
        (1.5, "not float"),
        (["bolt"], "not list"),
        (None, "not NoneType"),
        (datetime(2026, 1, 1, tzinfo=timezone.utc).replace(tzinfo=None), "no time zone"),
        (datetime(2026, 1, 1, 0, 0, 0, 1, timezone.utc), "whole number of milliseconds"),
    ],
)
def test_a_key_that_does_not_fit_is_refused(store: Store, key: Any, words: str) -> None:
    add(store, "a")
    for use in (lambda: store.snapshot().get("stock", key), lambda: store.write(lambda tx: tx.put("stock", key, 0))):
        with pytest.raises(counterfoil.Invalid, match=words):
            use()
    assert values(store, "stock") == [1]


def test_rows_have_versions(store: Store) -> None:
    stock = Table("stock", version=2, upgrade=lambda version, count: {"count": count, "was": version})
    add(store, "a", 3)
    assert values(store, stock) == [store.snapshot().get(stock, "bolt")] == [{"count": 3, "was": 1}]
    store.write(lambda tx: tx.put(stock, "bolt", {"count": 4}))
    for older in (add_bolts, lambda tx: tx.put("stock", "bolt", 0)):
        with pytest.raises(counterfoil.Newer, match="version 2, not 1"):
            store.write(older)
    assert values(store, stock) == [{"count": 4}]


def test_a_table_is_replaced_whole_or_not_at_all(store: Store) -> None:
    def broken() -> Iterator[tuple[str, int]]:
        yield from ((str(at), at) for at in range(200))
        raise EOFError

    add(store, "a", 9)
    with pytest.raises(EOFError):
        store.replace_table("stock", broken())
    assert values(store, "stock") == [9]
    assert (store.replace_table("stock", []), store.replace_table("new", []), values(store, "stock")) == (0, 0, [])
