"""What the tests share."""

from __future__ import annotations

from typing import Any

from counterfoil import Reply, Store, Transaction

# No test waits this long unless it has failed.
PATIENCE = 60


def add_bolts(tx: Transaction, count: int = 1) -> int:
    tx.put("stock", "bolt", tx.get("stock", "bolt", 0) + count)
    return tx.get("stock", "bolt")


def add(store: Store, key: Any, count: int = 1, **more: Any) -> Reply:
    return store.execute("shop", key, "add", count, lambda tx: add_bolts(tx, count), **more)


def bolts(store: Store) -> int:
    return store.snapshot().get("stock", "bolt", 0)


def never(*arguments: object) -> None:
    raise AssertionError("it ran")


def emit(store: Store, bodies: str) -> list[str]:
    """Emits each character in the lane of its letter, so that "aA" is two effects in one lane."""
    return store.execute(
        "shop", bodies, "emit", None, lambda tx: [tx.emit(body.lower(), body) for body in bodies]
    ).result
