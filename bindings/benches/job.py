"""The job of run.py in Python: on Counterfoil, and by hand on sqlite3."""

from __future__ import annotations

import hashlib
import json
import sqlite3
import sys
import time
from pathlib import Path
from typing import Any

import counterfoil

Batch = list[list[str]]


class OnCounterfoil:
    def __init__(self, path: str) -> None:
        self.store = counterfoil.Store(path)
        self.close = self.store.close

    def execute(self, batch: Batch) -> list[Any]:
        if len(batch) == 1:
            sale = {"item": batch[0][1], "count": 1}
            return [self.store.execute("shop", batch[0][0], "sale", sale, lambda tx: self.sell(tx, sale)).result]
        operations = [counterfoil.Operation("shop", key, "sale", {"item": item, "count": 1}) for key, item in batch]
        replies = self.store.execute_batch(operations, lambda tx, operation: self.sell(tx, operation.payload))
        return [reply.result for reply in replies]

    @staticmethod
    def sell(tx: counterfoil.Transaction, sale: dict[str, Any]) -> dict[str, int]:
        sold = tx.get("sold", sale["item"], 0) + sale["count"]
        tx.put("sold", sale["item"], sold)
        return {"sold": sold}


class OnSqlite:
    """Every commit is synced, and the cache is as large as Counterfoil's whole budget.

    It is spared what Counterfoil does beside the job: an index by age for retention, a savepoint for each operation of
    a batch, and the locks that let other processes read.
    """

    def __init__(self, path: str) -> None:
        self.database = sqlite3.connect(path, isolation_level=None)
        self.close = self.database.close
        self.database.executescript("""
            PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 4096;
            CREATE TABLE IF NOT EXISTS sold (item TEXT PRIMARY KEY, sold INTEGER) WITHOUT ROWID;
            CREATE TABLE IF NOT EXISTS receipts (
                scope TEXT, key TEXT, fingerprint BLOB, result TEXT, at INTEGER, PRIMARY KEY (scope, key)
            ) WITHOUT ROWID;
        """)
        self.cursor = self.database.cursor()
        self.encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode

    def execute(self, batch: Batch) -> list[Any]:
        results = [self.sell(key, {"item": item, "count": 1}) for key, item in batch]
        self.database.commit()
        return results

    def sell(self, key: str, sale: dict[str, Any]) -> Any:
        sql, fingerprint = self.cursor.execute, hashlib.sha256(f"sale\0{self.encode(sale)}".encode()).digest()
        receipt = sql("SELECT fingerprint, result FROM receipts WHERE scope = ? AND key = ?", ("shop", key)).fetchone()
        if receipt:
            if receipt[0] != fingerprint:
                raise ValueError("the key was used for another intent")
            return json.loads(receipt[1])
        # The lock is exclusive, so a replay needs no transaction.
        if not self.database.in_transaction:
            sql("BEGIN")
        row = sql("SELECT sold FROM sold WHERE item = ?", (sale["item"],)).fetchone()
        result = {"sold": (row[0] if row else 0) + sale["count"]}
        sql("REPLACE INTO sold VALUES (?, ?)", (sale["item"], result["sold"]))
        sql(
            "INSERT INTO receipts VALUES (?, ?, ?, ?, ?)",
            ("shop", key, fingerprint, self.encode(result), int(time.time())),
        )
        return result


def main(engine: str, path: str, sales_path: str, size_text: str) -> None:
    store = OnSqlite(path) if engine == "sqlite3" else OnCounterfoil(path)
    sales, size = [line.split() for line in Path(sales_path).read_text().splitlines()], int(size_text)
    started, total = time.perf_counter(), 0
    for at in range(0, len(sales), size):
        for result in store.execute(sales[at : at + size]):
            total += result["sold"]
    print(time.perf_counter() - started, total)
    store.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
