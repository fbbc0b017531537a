"""An operation as its caller describes it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypedDict
from uuid import UUID

from ._outcomes import Upgrade


@dataclass
class Operation:
    """An id and an intent. `Store.execute` and `Store.begin` take these fields as their arguments."""

    scope: str
    """Whose operation it is: the device, account or tenant that you have authenticated."""
    key: str | UUID
    """Names it within that scope. Every retry has the same key."""
    kind: str
    """What sort of operation it is, such as "stock.take"."""
    payload: Any = field(default=None, repr=False)
    """All that the handler decides by. A retry with another payload raises `Mismatch`.

    Only its fingerprint is stored. Beside the types of a value it may have dataclasses, sets, enums, `Decimal`, `UUID`,
    `date` and `datetime`. The order of a dict or a set does not count, nor does the type of a number or the
    class of a dataclass.
    """
    detail: Any = field(default=None, repr=False)
    """A value to keep with the receipt or the claim, for a person to read."""
    payload_version: int = 1
    """Raise it when the payload changes its shape, and give `older_payloads`."""
    older_payloads: Mapping[int, Any] | None = field(default=None, repr=False)
    """The same intent as each earlier version spelled it, so that their receipts still match."""
    result_version: int = 1
    """Raise it when the result changes its shape, and give `upgrade_result`."""
    upgrade_result: Upgrade | None = None
    """Is given the version and the result of an older receipt, and returns today's result."""
    issued_at: datetime | None = None
    """When the intent was made, so that work which is older than the window raises `Expired` and is not run."""
    resolves: str | UUID | None = None
    """The key of an operation that needs review and that this one resolves."""
    corrects: str | UUID | None = None
    """The key of an operation that this one corrects."""
    after: Sequence[str | UUID] = ()
    """The keys of operations that must have been accepted before this one runs."""


class MoreFields(TypedDict, total=False):
    """The fields of an `Operation` that are given by name."""

    detail: Any
    payload_version: int
    older_payloads: Mapping[int, Any] | None
    result_version: int
    upgrade_result: Upgrade | None
    issued_at: datetime | None
    resolves: str | UUID | None
    corrects: str | UUID | None
    after: Sequence[str | UUID]
