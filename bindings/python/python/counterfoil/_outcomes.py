"""What a handler decides, and the reply that carries it."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Callable, Optional

from ._errors import Invalid, Newer, Retry, Unreadable
from ._values import time_of

Upgrade = Callable[[int, Any], Any]
"""Turns a value of the given older version into today's."""

Decision = Optional[tuple[Any, ...]]
"""An outcome as the native half has it: one of the numbers below, and then its fields."""

_ACCEPTED, _REJECTED, _NEEDS_REVIEW = range(3)


@dataclass(frozen=True)
class Accepted:
    """Accepts an operation. It is needed only where a handler may also decide nothing: to reserve, or in `settle_all`.

    Any other handler accepts by returning its result.
    """

    result: Any = None


@dataclass(frozen=True)
class Rejected:
    """Rejects an operation for good under a `rule` of yours, with whatever would `help` to correct it.

    The handler's writes are dropped. It counts as false.
    """

    rule: str
    help: Any = None

    def __bool__(self) -> bool:
        return False


@dataclass(frozen=True)
class NeedsReview:
    """Leaves an operation to a person. The handler's writes are dropped, and a later operation `resolves` it.

    `base` is the state that it assumed, `between` is what came between that and now, and `resolutions` names what
    the person may decide. It counts as false.
    """

    base: Any = None
    between: Any = None
    resolutions: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.resolutions, str):
            raise Invalid("invalid resolutions: they are one string, and not a list of names")
        object.__setattr__(self, "resolutions", tuple(self.resolutions))

    def __bool__(self) -> bool:
        return False


class Settlement(enum.Enum):
    """What a handler of `Store.settle_all` may say of a claim, beside an outcome."""

    NOTHING_HAPPENED = 3
    """The work was not done and never will be, so a retry may run."""
    EXPIRED = 4
    """Nobody will find out. Retries get `Expired`, and never run."""


@dataclass
class Reply:
    """The durable answer to an operation. A first answer and its replays are equal, and have the same types."""

    result: Any
    """What the handler returned, as it reads back: its result, a `Rejected` or a `NeedsReview`."""
    replayed: bool = field(compare=False)
    """Whether the receipt was there already, so that no handler ran for this call."""
    result_version: int = field(repr=False)
    """The version that the result was stored with."""
    revision: int | None
    """The revision that the operation took, if it was accepted."""
    _recorded_at: int = field(repr=False)
    fingerprint: bytes = field(repr=False)
    """The SHA-256 fingerprint of the operation's kind and payload."""
    epoch: str = field(repr=False)
    """The epoch that recorded it. A store starts another when it is restored or loses work."""

    @property
    def accepted(self) -> bool:
        """Whether the operation has happened."""
        return self.revision is not None

    @property
    def recorded_at(self) -> datetime:
        """What the wall clock read when it was recorded."""
        return time_of(self._recorded_at)


def decision(returned: object) -> Decision:
    """Reads what a handler that must decide has returned."""
    if not isinstance(returned, (Accepted, Rejected, NeedsReview)):
        return (_ACCEPTED, returned)
    if isinstance(returned, Accepted):
        return (_ACCEPTED, returned.result)
    if isinstance(returned, Rejected):
        return (_REJECTED, returned.rule, returned.help)
    return (_NEEDS_REVIEW, returned.base, returned.between, returned.resolutions)


def optional_decision(returned: object) -> Decision:
    """Reads what a handler that may decide has returned. A bare value is more likely a slip than a result."""
    if returned is None:
        return None
    if not isinstance(returned, (Accepted, Rejected, NeedsReview)):
        raise TypeError(
            f"this handler may return None, Accepted, Rejected or NeedsReview, not {type(returned).__name__}"
        )
    return decision(returned)


def settlement(returned: object) -> Decision:
    """Reads what a handler of `settle_all` has returned."""
    return (returned.value,) if isinstance(returned, Settlement) else optional_decision(returned)


def reply_of(fields: tuple[Any, ...], version: int | None = None, upgrade: Upgrade | None = None) -> Reply:
    """Makes the reply for a caller whose results have this version, or for one that takes any."""
    outcome, stored = fields[0], fields[2]
    if outcome[0] != _ACCEPTED:
        return Reply((Rejected if outcome[0] == _REJECTED else NeedsReview)(*outcome[1:]), *fields[1:])
    if version is None or stored == version:
        return Reply(outcome[1], *fields[1:])
    versions = f"the result has version {stored}, not {version}"
    if stored > version:
        error = Newer(f"a newer release of the application has been here: {versions}")
        error.retry = Retry.LATER
        raise error
    if upgrade is None:
        raise Unreadable(f"cannot read a stored value: {versions}, and there is no upgrade_result")
    return Reply(upgrade(stored, outcome[1]), *fields[1:])
