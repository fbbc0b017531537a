"""Plays the vectors with Python's own types. It is used as peer.rs is."""

from __future__ import annotations

import enum
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import counterfoil


@dataclass
class Sale:
    count: int
    item: str
    discount: int | None = None


class Tender(enum.Enum):
    CASH = "Cash"


AN_ID = UUID("0189DCD5-5311-7D40-8DB0-9496A2EEF37B")
A_TIME = datetime(2026, 3, 29, 2, 30, 0, 250_000, timezone(timedelta(hours=2)))
OWN: dict[str, dict[str, Any]] = {
    "payload": {
        "nothing": None,
        "struct": Sale(3, "bolt"),
        "null-member": {"note": None},
        "numbers": (0.0, -7, Decimal("1.50"), 10**21, 0.1),
        "large": [2**128 - 1, -(2**127)],
        "decimal": [Decimal("19.99"), Decimal("123456789012345678901234567890123456789012.50")],
        "text": 'żółw 🐢 \0"\n',
        "set": {"aa", "b", "c"},
        "uuid": AN_ID,
        "time": A_TIME,
        "enum": Tender.CASH,
        "bytes": b"\0\xff{",
        "numbered": {1: b"\0"},
    },
    "value": {
        "null": None,
        "struct": {"item": "bolt", "count": 3},
        "integers": [0, -1, 2**64 - 1, -(2**63)],
        "large": [2**64, -(2**64) - 1],
        "floats": [1.0, -0.0, 0.1, 1e5],
        "text": 'ż\0"',
        "nested": [True, [], {"a": [False]}],
        "bytes": b"\0\xff{",
        "numbered": {1: "a"},
    },
    "key": {
        "text": ("żółw",),
        "bytes": (b"\0\1\2",),
        "signed": (-5,),
        "tuple": ("meter", 2**63 - 1),
        "narrow": (255, -300),
        "unsigned": (2**64 - 1,),
        "uuid-and-time": (AN_ID, A_TIME),
        "array": (b"\x09\x08",),
    },
}


def play(store: counterfoil.Store, language: str, is_first: bool, fields: list[str]) -> counterfoil.Reply:
    sort, name = fields[:2]
    own, key = OWN[sort][name], f"{sort}-{name}"
    if sort == "payload":
        reply = store.execute(language, key, "vector", own, lambda tx: counterfoil.Rejected("rule", "help"))
        assert (reply.result, reply.fingerprint.hex()) == (counterfoil.Rejected("rule", "help"), fields[4])
    elif sort == "value":
        reply = store.execute(
            language, key, "vector", None, lambda tx: tx.put("values", f"{language}-{name}", own) or own
        )
        # Their representations differ where equal values have different types.
        assert repr(reply.result) == repr(store.snapshot().get("values", f"{language}-{name}", "none")) == repr(own)
    else:
        table = counterfoil.Table(name, fields[3]) if is_first and fields[2] == "declared" else name
        reply = store.execute(language, key, "vector", None, lambda tx: tx.put(table, (language, *own), True))
        assert list(store.snapshot().scan(name, language)) == [((language, *own), True)]
    return reply


def main(path: str, vectors: str, *earlier: str) -> None:
    with counterfoil.Store(path) as store:
        for line in Path(vectors).read_text(encoding="utf-8").splitlines():
            for language in () if line.startswith("#") else dict.fromkeys([*earlier, "python"]):
                print(language, line)
                assert play(store, language, not earlier, line.split("\t")).replayed == (language in earlier)


if __name__ == "__main__":
    main(*sys.argv[1:])
