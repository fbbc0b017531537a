"""The daemon that test_kills.py kills. Usage: daemon.py STORE WORK FIRST END

Four threads each send the keys from FIRST up to END, so every key is retried. An operation counts itself in two rows
and emits an effect. Every eighth is a claim, whose work is a line in the file WORK. The daemon prints each answer and
each effect, and ends once the outbox is empty.
"""

from __future__ import annotations

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import counterfoil


def apply(tx: counterfoil.Transaction, key: str) -> int:
    total = tx.get("counts", "total", 0) + 1
    tx.put("counts", "total", total)
    tx.put("counts", key, tx.get("counts", key, 0) + 1)
    tx.emit(f"lane-{int(key) % 3}", key)
    return total


def main(path: str, work_path: str, first: str, end: str) -> None:
    work = os.open(work_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    done = Path(work_path).read_text().split()

    def settle(tx: counterfoil.Transaction, claim: counterfoil.Claim) -> object:
        has_happened = claim.key in done
        return counterfoil.Accepted(apply(tx, claim.key)) if has_happened else counterfoil.Settlement.NOTHING_HAPPENED

    def attempt(key: str) -> counterfoil.Reply:
        if int(key) % 8:
            return store.execute("shop", key, "count", int(key), lambda tx: apply(tx, key))
        while True:
            try:
                begun = store.begin("shop", key, "work", int(key), lease=3600)
            except counterfoil.Processing:
                os.sched_yield()
                continue
            if isinstance(begun, counterfoil.Reply):
                return begun
            os.write(work, f"{key}\n".encode())
            return begun.complete(lambda tx: apply(tx, key))

    def send_all(_: int) -> None:
        for key in map(str, range(int(first), int(end))):
            os.write(1, f"answer {key} {attempt(key).result}\n".encode())

    with counterfoil.Store(path) as store, ThreadPoolExecutor(4) as threads:
        store.settle_all(settle)
        store.deliver(lambda effect: os.write(1, f"effect {effect.body.decode()} {effect.id}\n".encode()))
        list(threads.map(send_all, range(4)))
        while store.effect_count():
            time.sleep(0.01)


if __name__ == "__main__":
    main(*sys.argv[1:])
