"""Claims, for work outside the store; and the status of an id."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._errors import Error
from ._outcomes import Reply, reply_of
from ._tables import Handler, deciding, writing
from ._values import Duration, seconds, time_of

if TYPE_CHECKING:
    from typing_extensions import Self


class NothingHappened(Exception):
    """Is raised by a function under `Store.claimed` that is sure to have done nothing, so that a retry may run."""

    # It speaks for one function alone. Another, which has called that one, may well have done work of its own.
    _has_released = False


class Claim:
    """An operation that has begun and has no receipt yet, as it stood when it was read."""

    scope: str
    key: str
    kind: str
    detail: Any
    """The detail of its operation."""
    processing: bool
    """Whether its lease was running. If not, its outcome is unknown."""
    reserved: bool
    """Whether a handler has reserved something for it, which only another handler can spend or return."""
    begun_at: datetime
    """What the wall clock read when it began."""
    token: int
    """Its fencing token. Within an epoch, a later holder has a higher one."""
    epoch: str
    """The epoch of that token."""
    result_version: int
    """The version of the result that its holder meant to store."""

    def __init__(self, native: _native.Claim) -> None:
        self._native = native
        fields = native.fields()
        self.scope, self.key, self.kind, self.detail, self.processing, self.reserved = fields[:6]
        self.begun_at = time_of(fields[6])
        self.token, self.epoch, self.result_version = fields[7:]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.kind!r} of {self.key!r} in {self.scope!r}>"


class HeldClaim(Claim):
    """A claim whose work is yours to do, and then to `complete` or `release`.

    If a `with` block ends without either, the lease ends too, and retries learn at once that the outcome is unknown.
    """

    def __init__(self, native: _native.Claim, store: _native.Store) -> None:
        super().__init__(native)
        self._store = store
        self._has_ended = False

    def complete(self, handler: Handler) -> Reply:
        """Ends the claim with the receipt that `handler` decides, together with its writes and effects.

        This works after the lease has ended too, unless somebody has settled the claim, which raises `Superseded`.
        """
        fields = self._store.complete(self._native, deciding(handler))
        self._has_ended = True
        return reply_of(fields)

    def release(self, undo: Handler | None = None) -> None:
        """Says that nothing was done, so that a retry may run. `undo` returns what was reserved, if anything was."""
        self._store.release(self._native, writing(undo, []) if undo else None)
        self._has_ended = True

    def renew(self, lease: Duration) -> None:
        """Lets the lease run for this long from now. Zero ends it."""
        self._store.renew(self._native, seconds(lease))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._has_ended:
            # If this fails the lease ends by itself, so the block's own exception matters more.
            with suppress(Error):
                self.renew(0)


@dataclass(frozen=True)
class Status:
    """What a store knows of an id."""

    state: Literal["not-seen", "recorded", "processing", "outcome-unknown", "expired"]
    """An id that is "not-seen" may still have an attempt on its way. One that has "expired" will not run."""
    reply: Reply | None
    """Its receipt, with the result as it was stored."""
    claim: Claim | None
    """Its claim."""
    resolved_by: str | None
    """The key of the operation that has resolved its review."""
    corrected_by: list[str]
    """The keys of the operations that correct it, oldest first."""
    not_seen_since: datetime | None
    """If the store has ever lost or forgotten ids, "not-seen" holds only from this time on."""
