"""What a value and a payload may be."""

from __future__ import annotations

import enum
import math
import random
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from types import MappingProxyType
from typing import Any
from uuid import UUID

import counterfoil
import pytest
from counterfoil import Store, Transaction
from shop import add, add_bolts, bolts, never

NOON = datetime(2026, 1, 1, 12, tzinfo=timezone.utc)


class Size(enum.IntEnum):
    LARGE = 3


@dataclass(frozen=True)
class Sale:
    item: Any
    note: Any = None


def nested(depth: int) -> object:
    value: object = 0
    for _ in range(depth):
        value = [value]
    return value


def stored(store: Store, key: str, value: object) -> list[str]:
    """The representations of a first answer, its replay and a row, which show their types."""
    first = store.execute("shop", key, "put", None, lambda tx: tx.put("values", key, value) or value)
    replay = store.execute("shop", key, "put", None, never)
    return [repr(it) for it in (first.result, replay.result, store.snapshot().get("values", key, "none"))]


def random_value(chance: random.Random, depth: int) -> object:
    scalars = [
        None,
        True,
        False,
        chance.getrandbits(chance.randrange(1, 129)),
        -chance.getrandbits(chance.randrange(1, 128)),
    ]
    scalars += [
        chance.random() * 10 ** chance.randrange(-300, 300),
        float(chance.randrange(9)),
        -0.0,
        math.inf,
        math.nan,
    ]
    scalars += [chr(chance.randrange(0xD800)) * chance.randrange(30), chance.randbytes(chance.randrange(300))]
    size = chance.randrange(30 if depth == 1 else 4)
    if depth == 0 or chance.random() < 0.3:
        return chance.choice(scalars)
    if chance.random() < 0.5:
        return [random_value(chance, depth - 1) for _ in range(size)]
    return {chance.choice([str(at), at, (at, b"")]): random_value(chance, depth - 1) for at in range(size)}


def test_a_value_reads_back_with_its_types(store: Store) -> None:
    chance = random.Random(1)
    for at, value in enumerate([nested(256), *(random_value(chance, 3) for _ in range(300))]):
        assert stored(store, str(at), value) == [repr(value)] * 3


def test_a_first_answer_has_the_types_of_its_replay(store: Store) -> None:
    value = (Size.LARGE, bytearray(b"a"), OrderedDict(a=namedtuple("Point", "x y")(1, 2)))
    reordered = OrderedDict(a=1, b=2)
    reordered.move_to_end("a")
    assert stored(store, "b", reordered) == ["{'b': 2, 'a': 1}"] * 3
    assert stored(store, "a", value) == ["[3, b'a', {'a': [1, 2]}]"] * 3


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"lines": [1, Decimal(1)]}, r"\['lines'\]\[1\] has the type Decimal"),
        ({1, 2}, "type set"),
        (Sale(1), "type Sale"),
        (NOON, "type datetime"),
        ({UUID(int=1): 1}, "has a key that has the type UUID"),
        (2**128, "more than 128 bits"),
        (["\ud800"], r"\[0\] has a lone surrogate"),
    ],
)
def test_what_would_not_read_back_is_refused_by_name(store: Store, value: object, words: str) -> None:
    def ignore_failure(tx: Transaction) -> int:
        with pytest.raises(counterfoil.Invalid):
            tx.put("values", "a", value)
        return add_bolts(tx)

    for handler in (ignore_failure, lambda tx: add_bolts(tx) and value, lambda tx: counterfoil.Rejected("no", value)):
        with pytest.raises(counterfoil.Invalid, match=words):
            store.execute("shop", "a", "add", 1, handler)
    assert add(store, "a").result == 1


@pytest.mark.parametrize(
    "same",
    [
        [1, 1.0, Decimal("1.000"), Decimal("0.01E+2")],
        [10**40, 1e40, Decimal("1E40")],
        [{"a": 1, "b": 2}, {"b": 2, "a": 1}, MappingProxyType({"a": 1, "b": 2})],
        [{0, 8, 16}, {16, 8, 0}, frozenset({8, 0, 16})],
        [{frozenset("ab"), Sale("c")}, {Sale("c"), frozenset("ba")}],
        [Sale("bolt"), {"item": "bolt"}],
        [Sale({"a": None}), {"item": {"a": None}}],
        [NOON, NOON.astimezone(timezone(timedelta(hours=-5))), "2026-01-01T12:00:00Z"],
        [NOON.replace(tzinfo=None, second=10, microsecond=10), "2026-01-01T12:00:10.00001"],
        [date(2026, 1, 1), "2026-01-01"],
        [[1, 2], (1, 2)],
    ],
)
def test_these_payloads_are_one_intent(store: Store, same: list[object]) -> None:
    replies = [store.execute("shop", "a", "add", payload, add_bolts) for payload in same]
    assert ([reply.replayed for reply in replies], bolts(store)) == ([False] + [True] * (len(same) - 1), 1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([1, 2], [2, 1]),
        (1, True),
        (1, "1"),
        ("a", b"a"),
        ({"a": None}, {}),
        ({1: 1}, {"1": 1}),
        ({(1, 2)}, {(2, 1)}),
        (10**40, 10**40 + 1),
        (Decimal("0.1"), Decimal("0.1000000000000000000000000000000000001")),
        (NOON, NOON.replace(tzinfo=None)),
        (NOON, NOON.replace(microsecond=1)),
    ],
)
def test_these_payloads_are_two_intents(store: Store, first: object, second: object) -> None:
    store.execute("shop", "a", "add", first, add_bolts)
    with pytest.raises(counterfoil.Mismatch):
        store.execute("shop", "a", "add", second, never)


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        (Sale([object()]), r"payload\['item'\]\[0\] has the type object"),
        ({"price": math.nan}, r"payload\['price'\] is not a finite number"),
        (Decimal("Infinity"), "not a finite number"),
        ({UUID(int=1): 1, str(UUID(int=1)): 2}, "duplicate member name"),
        (iter([1]), "type list_iterator"),
    ],
)
def test_a_payload_that_cannot_be_compared_is_refused_by_name(store: Store, payload: object, words: str) -> None:
    with pytest.raises(counterfoil.Invalid, match=words):
        store.execute("shop", "a", "add", payload, never)


def test_input_without_end_is_refused(store: Store) -> None:
    itself: list[object] = []
    itself.append(itself)
    doubling: object = 0
    for _ in range(100):
        doubling = [doubling, doubling]
    for value, words in [
        (itself, "contains itself"),
        (nested(257), "levels"),
        (doubling, "bytes"),
        (bytes(2 << 20), "bytes"),
    ]:
        with pytest.raises(counterfoil.TooLarge, match=f"the payload .*{words}"):
            store.execute("shop", "a", "add", value, never)
        with pytest.raises(counterfoil.TooLarge, match=f"the result .*{words}"):
            store.execute("shop", "a", "add", 1, lambda tx, value=value: value)
    assert add(store, "a").result == 1


def test_a_bad_id_is_refused_by_name(store: Store) -> None:
    with pytest.raises(TypeError, match="the key must be a str, not int"):
        add(store, 1)
    with pytest.raises(counterfoil.Invalid, match="key: it is blank"):
        add(store, " ")
    with pytest.raises(counterfoil.Invalid, match="key: it has a lone surrogate"):
        add(store, "\udc80")
