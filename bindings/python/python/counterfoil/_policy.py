"""What a store keeps, and for how long."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from ._values import Duration, seconds

FOREVER: float = math.inf
"""An age or a disk budget that has no end."""


@dataclass(frozen=True)
class Rule:
    """How long the receipts of one kind, one outcome or both are kept. The ages are those of a `Policy`."""

    kind: str | None = None
    outcome: Literal["accepted", "rejected", "needs-review"] | None = None
    window: Duration | None = None
    detail: Duration | None = None


@dataclass(frozen=True)
class Policy:
    """Changes to a store's policy, which is kept in its file. A field that is not given changes nothing."""

    window: Duration | None = None
    """How long a retry gets its receipt. After that it raises `Expired`. A new store has 30 days."""
    detail: Duration | None = None
    """How long a receipt keeps its detail. A new store has 7 days."""
    disk_budget: float | None = None
    """The bytes that the file may take beside its journal. A new store has no budget."""
    unknown_outcomes: Duration | None = None
    """How long a claim's outcome may be unknown before it expires. In a new store it never does."""
    dated_keys: bool = False
    """Reads the date in every UUIDv7 key, and not only in those of `Store.generate_key`. This is for good."""
    require_dated_keys: bool | None = None
    """Refuses new work under a key that has no date, so that the store's size levels off."""
    require_vouched_date: bool | None = None
    """Forgets dated keys only by a date that `Store.vouch_for_date` has confirmed."""
    rules: Sequence[Rule] = ()
    """Other ages for some receipts."""


def changes(policy: Policy | None) -> list[dict[str, Any]] | None:
    """Gives the policy's own settings and then its rules, as the native half takes them."""
    if policy is None:
        return None
    parts = (vars(part).items() for part in (policy, *policy.rules))
    return [{name: seconds(it) if isinstance(it, timedelta) else it for name, it in part} for part in parts]
