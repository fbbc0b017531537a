"""Tables, and the transactions and snapshots through which they are used."""

from __future__ import annotations

import types
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, TypeVar, Union
from uuid import UUID

from . import _native
from ._errors import Invalid
from ._outcomes import Accepted, Decision, NeedsReview, Rejected, Upgrade, decision
from ._values import time_of

if TYPE_CHECKING:
    from typing_extensions import Self

KeyPart = Union[str, bytes, int, UUID, datetime]
Key = Union[KeyPart, tuple[KeyPart, ...]]
"""The key of a row. Rows are ordered as their keys are."""

T = TypeVar("T")


@dataclass(frozen=True)
class Table:
    """A table that needs more than a name. Wherever a table is asked for, its name alone will do otherwise."""

    name: str
    key: str | None = None
    """The parts of its keys, such as "string,u32". Without this a table keeps the form of its first key.

    A part is `string`, `bytes`, `uuid`, `time`, `array16` or another length, or one of `u8` to `i128`.
    """
    version: int = 1
    """The version of the rows that this program writes. A newer row raises `Newer`, and cannot be overwritten."""
    upgrade: Upgrade | None = None
    """Is given the version and the value of an older row, and returns today's value."""

    def __post_init__(self) -> None:
        if self.version < 1 or (self.version > 1 and self.upgrade is None):
            raise Invalid(f"invalid table: {self.name!r} needs version 1, or a later one and an upgrade")


class Row(NamedTuple):
    """A row's value, with the revision that last wrote it."""

    value: Any
    revision: int


def native_table(table: str | Table) -> _native.TableName:
    return (table.name, table.key, table.version) if isinstance(table, Table) else table


def _value(table: str | Table, row: _native.RowFields) -> Any:
    value, _, version = row
    if isinstance(table, Table) and table.upgrade and version < table.version:
        return table.upgrade(version, value)
    return value


class _Reader:
    __slots__ = ()
    _rows: _native.Transaction | _native.Snapshot

    def get(self, table: str | Table, key: Key, default: Any = None) -> Any:
        """Returns the value under `key`, or `default` if there is no such row."""
        row = self._rows.get(native_table(table), key)
        return default if row is None else _value(table, row)

    def row(self, table: str | Table, key: Key) -> Row | None:
        """Returns the row under `key`, if there is one."""
        row = self._rows.get(native_table(table), key)
        return None if row is None else Row(_value(table, row), row[1])

    def scan(
        self,
        table: str | Table,
        prefix: Key | None = None,
        *,
        start: Key | None = None,
        stop: Key | None = None,
        reverse: bool = False,
    ) -> Iterator[tuple[Any, Any]]:
        """Yields the keys and values of a table in order, reading each only when it is asked for.

        `prefix` has the first parts of a key. Each must match whole, except that a str or bytes as the key's last part
        need only start so. The scan goes from `start` up to but not including `stop`, which may also be just the first
        parts of a key. A handler may write while it scans, and a row that it adds further on is yielded too.
        """
        name, passed = native_table(table), None
        while found := self._rows.first(name, (prefix, start, stop, passed), reverse):
            key, row = found
            yield key, _value(table, row)
            if reverse:
                stop = key
            else:
                passed = key


class Transaction(_Reader):
    """A handler's access to the tables and the outbox. It raises once that handler has returned.

    It sees its own writes, which commit with the receipt. A write that fails makes the operation fail, even if the
    handler catches the exception.
    """

    __slots__ = ("_rows",)
    _rows: _native.Transaction

    def __init__(self, native: _native.Transaction) -> None:
        self._rows = native

    def put(self, table: str | Table, key: Key, value: Any) -> None:
        """Sets the value under `key`. A table exists while it has a row.

        A value is what `json` takes, with `bytes`. A tuple reads back as a list, and the keys of a dict keep their
        types. Anything else raises `Invalid`, which names it.
        """
        self._rows.put(native_table(table), key, value)

    def remove(self, table: str | Table, key: Key) -> None:
        """Removes the row under `key`, if there is one."""
        self._rows.remove(native_table(table), key)

    def remove_range(
        self, table: str | Table, prefix: Key | None = None, *, start: Key | None = None, stop: Key | None = None
    ) -> None:
        """Removes the rows that `scan` would yield. However many they are, it is one small write."""
        self._rows.remove_range(native_table(table), (prefix, start, stop, None))

    def emit(self, lane: str, body: bytes | str) -> str:
        """Adds an effect to the outbox, to commit with the handler's writes, and returns its id.

        A relay then delivers the body at least once, after the earlier effects of its lane. A str is sent as UTF-8.
        """
        return self._rows.emit(lane, body)

    @property
    def revision(self) -> int:
        """The revision that the operation takes if it is accepted."""
        return self._rows.revision()

    @property
    def date(self) -> datetime:
        """The store's best date. After a boot with no clock, it goes on from the last good one."""
        return time_of(self._rows.date())


class Snapshot(_Reader):
    """The tables as one commit left them. It never waits for a writer.

    The space that it sees cannot be reused, so let go of it soon, or use it in a `with` block.
    """

    __slots__ = ("_rows",)
    _rows: _native.Snapshot

    def __init__(self, native: _native.Snapshot) -> None:
        self._rows = native

    @property
    def revision(self) -> int:
        """How many changes the store had made."""
        return self._rows.revision

    @property
    def epoch(self) -> str:
        """The store's epoch. It starts another when it is restored or loses work."""
        return self._rows.epoch

    def close(self) -> None:
        """Lets go of it now."""
        self._rows.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


Handler = Callable[[Transaction], Any]
"""Is given a transaction, and returns a result, a `Rejected` or a `NeedsReview`."""


def deciding(handler: Handler) -> _native.Handler:
    """Wraps a handler that decides an operation."""
    return lambda tx: decision(check_has_run(handler(Transaction(tx))))


def writing(handler: Callable[[Transaction], T], returned: list[T]) -> _native.Handler:
    """Wraps a handler that only writes, and adds what it returns to `returned`."""

    def write(tx: _native.Transaction) -> Decision:
        returned.append(check_has_run(handler(Transaction(tx))))
        # Its author expects a rejection to drop the writes, which would commit all the same.
        if isinstance(returned[-1], (Accepted, Rejected, NeedsReview)):
            raise TypeError("this handler has no operation to decide; raise an exception to drop its writes")
        return None

    return write


def check_has_run(returned: T) -> T:
    """Refuses what a call of an `async def` or a generator gives, since none of its body has run."""
    if isinstance(returned, _NOT_RUN):
        if isinstance(returned, types.CoroutineType):
            returned.close()
        raise TypeError(
            f"the function has returned a {type(returned).__name__}, but must do its work before it returns"
        )
    return returned


_NOT_RUN = (types.CoroutineType, types.GeneratorType, types.AsyncGeneratorType)
