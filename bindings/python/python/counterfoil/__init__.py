"""An embedded idempotency store.

A caller that times out cannot know whether its operation happened. Counterfoil commits the operation's receipt and
its change of state together, so a retry gets the original answer and never a second effect.

    def top_up(tx):
        tx.put("balance", "meter-7", tx.get("balance", "meter-7", 0) + 500)
        return tx.get("balance", "meter-7")

    with counterfoil.Store("meter.db") as store:
        reply = store.execute("meter-7", "payment-81", "top-up", {"cents": 500}, top_up)

Start with `Store`. `counterfoil.aio` has the same calls for asyncio.
"""

from ._claims import Claim, HeldClaim, NothingHappened, Status
from ._errors import (
    Application,
    Busy,
    Closed,
    CommitUncertain,
    Damaged,
    Error,
    Exists,
    Expired,
    Forked,
    Full,
    Halted,
    HeldBySnapshot,
    Invalid,
    Io,
    Locked,
    LostIds,
    Mismatch,
    Missing,
    Newer,
    NewerFormat,
    NewerSchema,
    NoRoom,
    NotAStore,
    NotAttempted,
    NotSettled,
    Overloaded,
    Panicked,
    Processing,
    ReadOnly,
    Recovering,
    Reentrant,
    Retry,
    Superseded,
    TooLarge,
    Unreadable,
    Unsettled,
)
from ._health import Concern, Health
from ._native import VERSION as _VERSION
from ._operation import Operation
from ._outbox import Ambiguous, Delivery, Effect, Refused, Relay, RunningRelay, TryLater, Unreachable
from ._outcomes import Accepted, NeedsReview, Rejected, Reply, Settlement
from ._policy import FOREVER, Policy, Rule
from ._store import Store
from ._tables import Row, Snapshot, Table, Transaction

__version__: str = _VERSION

__all__ = [
    "FOREVER",
    "Accepted",
    "Ambiguous",
    "Application",
    "Busy",
    "Claim",
    "Closed",
    "CommitUncertain",
    "Concern",
    "Damaged",
    "Delivery",
    "Effect",
    "Error",
    "Exists",
    "Expired",
    "Forked",
    "Full",
    "Halted",
    "Health",
    "HeldBySnapshot",
    "HeldClaim",
    "Invalid",
    "Io",
    "Locked",
    "LostIds",
    "Mismatch",
    "Missing",
    "NeedsReview",
    "Newer",
    "NewerFormat",
    "NewerSchema",
    "NoRoom",
    "NotAStore",
    "NotAttempted",
    "NotSettled",
    "NothingHappened",
    "Operation",
    "Overloaded",
    "Panicked",
    "Policy",
    "Processing",
    "ReadOnly",
    "Recovering",
    "Reentrant",
    "Refused",
    "Rejected",
    "Relay",
    "Reply",
    "Retry",
    "Row",
    "Rule",
    "RunningRelay",
    "Settlement",
    "Snapshot",
    "Status",
    "Store",
    "Superseded",
    "Table",
    "TooLarge",
    "Transaction",
    "TryLater",
    "Unreachable",
    "Unreadable",
    "Unsettled",
]

# Tracebacks and `help` then name each class as a program does.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
