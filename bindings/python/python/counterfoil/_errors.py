"""The exceptions, each with the number that its error has in every language."""

from __future__ import annotations

import enum
from typing import ClassVar


class Retry(enum.Enum):
    """Whether the same call can end differently. A retry under the same id is always safe."""

    NEVER = "never"
    """No. The arguments, the program or the file must change first."""
    LATER = "later"
    """Yes, after a pause."""
    AFTER_REOPEN = "after-reopen"
    """Yes, once the store has been opened again."""


class Error(Exception):
    """Why a call gave no answer. It has stored nothing, unless it is `CommitUncertain` or `NotSettled`."""

    code: ClassVar[int] = 0
    """A number that is never changed or reused."""
    retry: Retry = Retry.NEVER
    """Whether a retry can help."""


class Mismatch(Error):
    """The id was already used for another kind or payload."""

    code = 1


class Expired(Error):
    """The id is too old to replay or to run. It may have been applied."""

    code = 2


class Processing(Error):
    """The id has a claim whose lease is running."""

    code = 3


class Unsettled(Error):
    """The id has a claim whose outcome is unknown, and does not run until that is settled."""

    code = 4


class Superseded(Error):
    """The claim has been completed, released or settled since it was read."""

    code = 5


class NotAttempted(Error):
    """An operation that this one comes after has not been accepted."""

    code = 6


class NotSettled(Error):
    """`settle_all` has settled all claims but those that the message names."""

    code = 7


class Invalid(Error, ValueError):
    """An argument breaks a rule, or a value cannot be stored faithfully."""

    code = 10


class TooLarge(Error, ValueError):
    """An argument is past a limit."""

    code = 11


class Application(Error):
    """A handler has failed without an exception of its own."""

    code = 12


class Panicked(Error):
    """The library has met a bug of its own, and has contained it."""

    code = 13


class Reentrant(Error):
    """A handler has called its own store, where it must use its transaction."""

    code = 14


class Unreadable(Error):
    """A stored result or row is sound, but does not fit the version or the form of key that was asked for."""

    code = 15


class Newer(Error):
    """A newer release of the application has written this receipt or row."""

    code = 16


class Full(Error):
    """The disk or the disk budget is full. Retries still get their receipts."""

    code = 20


class HeldBySnapshot(Error):
    """The store is full because a snapshot has been open for too long."""

    code = 21


class Overloaded(Error):
    """Too many operations are waiting."""

    code = 22


class Busy(Error):
    """The file is being compacted."""

    code = 23


class ReadOnly(Error):
    """The store was opened for reading only."""

    code = 24


class Closed(Error):
    """The store has been closed, or the relay stopped."""

    code = 25


class Halted(Error):
    """The store's file has been removed or replaced. Open it again."""

    code = 26


class Recovering(Error):
    """The store is putting itself right after a failure."""

    code = 27


class CommitUncertain(Error):
    """The commit failed, and may be on disk all the same, whole. Retry under the same id to find out."""

    code = 28


class Forked(Error):
    """This process has inherited the store through `fork`. Open it only after the fork, or close it before."""

    code = 29


class Io(Error, OSError):
    """The operating system has reported an error."""

    code = 30


class Damaged(Error):
    """Stored bytes are not what was written."""

    code = 31


class Missing(Error, FileNotFoundError):
    """There is no such store, and the options forbid creating it."""

    code = 40


class NotAStore(Error):
    """The file is not a store."""

    code = 41


class NewerFormat(Error):
    """A later release of Counterfoil has written the file."""

    code = 42


class NewerSchema(Error):
    """A Rust program has migrated the store's tables. See `any_schema` in `Store`."""

    code = 43


class Exists(Error, FileExistsError):
    """The file would have been overwritten."""

    code = 44


class Locked(Error):
    """Another handle or process has the store open for writing."""

    code = 45


class LostIds(Error):
    """Damage has taken ids, whose retries would run again."""

    code = 46


class NoRoom(Error):
    """The file has an older format, and its disk has no room to convert it."""

    code = 47


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def from_code(code: int, message: str, retry: str) -> Error:
    """Makes the exception for an error of the native half."""
    error = _BY_CODE.get(code, Error)(message)
    error.retry = Retry(retry)
    return error
