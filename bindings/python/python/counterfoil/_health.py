"""How a store is faring."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Concern(NamedTuple):
    """Something that a person should see to."""

    name: str
    """A name that never changes, such as "parked-effects"."""
    message: str
    """A sentence for a log."""


@dataclass(frozen=True)
class Health:
    """How a store is faring. A number that cannot be known at present is None."""

    condition: Literal["running", "limited", "recovering", "full", "halted", "closed"]
    concerns: list[Concern]
    """What waits for a person, the gravest first. A store that has none is well."""
    has_seen_damage: bool
    """Whether it has met damage since it was opened, repaired or not."""
    live_bytes: int | None
    """The bytes that its records take."""
    disk_bytes: int | None
    """The bytes that its file takes."""
    disk_budget: int | None
    free_bytes: int | None
    """The room that is left on its filesystem."""
    oldest_effect_seconds: float | None
    """How long the oldest effect in the outbox has waited."""
    parked_effects: int | None
    unknown_outcomes: int | None
    """The claims that wait to be settled."""
    first_seen: int
    """The operations that have got a new receipt since it was opened."""
    replays: int
    """The retries that have got their receipt since then."""
    commits: int
    """The commits that those operations and any claims have taken."""
    bytes_written: int
    """The bytes that it has written to its file since then."""
