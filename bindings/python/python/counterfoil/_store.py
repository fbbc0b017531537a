"""The store."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, Callable, TypeVar, cast
from uuid import UUID

from . import _native
from ._claimed import under_claim
from ._claims import Claim, HeldClaim, Status
from ._errors import Error, Forked
from ._health import Concern, Health
from ._operation import MoreFields, Operation
from ._outbox import Effect, Relay, RunningRelay, check_blocking
from ._outcomes import Decision, Reply, decision, optional_decision, reply_of, settlement
from ._policy import Policy, changes
from ._tables import Handler, Key, Snapshot, Table, Transaction, check_has_run, deciding, native_table, writing
from ._values import Duration, seconds, time_of

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from ._claimed import Decorator

T = TypeVar("T")

# A table's new rows are passed in lists of this length, since each pass waits for the GIL.
_ROWS_AT_A_TIME = 64


class Store:
    """An open store. Any number of threads may share it, and their calls share commits.

    Opening creates the file if it is missing, and recovers it after a crash. One process at a time can have a store
    open for writing. No option is needed for safety.

    Args:
        path: The store's file.
        create: Whether a missing file is created. If not, that raises `Missing`.
        read_only: Reads the store as it stands now, even while another process writes it.
        policy: Changes to the policy that are made at every open.
        initial_policy: The policy of a store that is created. One that exists keeps what an operator has changed.
        memory_bytes: The memory for caches, the index and buffers, 32 MiB by default. Less costs only speed.
        journal_bytes: The size of a new file's journal, from 32 KiB to 256 MiB, and 4 MiB by default.
        max_payload_bytes: The largest payload, 1 MiB by default.
        max_result_bytes: The largest result, 1 MiB by default.
        max_write_bytes: The most that one handler may write, 16 MiB by default.
        explain_refusals: Keeps what the `counterfoil` tool needs to say why a retry was refused.
        any_schema: Opens a store whose tables a Rust program has migrated, which otherwise raises `NewerSchema`.
        control_socket: Whether the tool can change the store while this program runs, through a socket beside the file.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        create: bool = True,
        read_only: bool = False,
        policy: Policy | None = None,
        initial_policy: Policy | None = None,
        memory_bytes: int | None = None,
        journal_bytes: int | None = None,
        max_payload_bytes: int | None = None,
        max_result_bytes: int | None = None,
        max_write_bytes: int | None = None,
        explain_refusals: bool = False,
        any_schema: bool = False,
        control_socket: bool = True,
    ) -> None:
        options = {
            "create": create,
            "read_only": read_only,
            "policy": changes(policy),
            "initial_policy": changes(initial_policy),
            "memory_bytes": memory_bytes,
            "journal_bytes": journal_bytes,
            "max_payload_bytes": max_payload_bytes,
            "max_result_bytes": max_result_bytes,
            "max_write_bytes": max_write_bytes,
            "explain_refusals": explain_refusals,
            "any_schema": any_schema,
            "control_socket": control_socket,
        }
        self._path = os.fsdecode(path)
        self._native = _native.Store(self._path, options)
        self._relay: Relay | RunningRelay | None = None

    def __repr__(self) -> str:
        return f"Store({self._path!r})"

    def close(self) -> None:
        """Stops the store's relay, if it has one, and closes the file. Later calls raise `Closed`.

        Every answer was durable before it was given, so a store that is never closed loses nothing.
        """
        self._native.check_caller()
        relay, self._relay = self._relay, None
        # Whatever has ended the relay has stopped the store too, and closing reports it.
        with suppress(Error):
            if relay:
                relay.stop()
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # The child of a fork leaves the block too, and the store is its parent's to close.
        with suppress(Forked):
            self.close()

    def generate_key(self) -> str:
        """Returns a new key for an operation. Make it once for an intent, and use it for every attempt.

        Such a key holds its date, so the store can forget it when it is old, and still refuse its retry.
        """
        return self._native.generate_key()

    def execute(
        self, scope: str, key: str | UUID, kind: str, payload: Any, handler: Handler, **more: Unpack[MoreFields]
    ) -> Reply:
        """Runs `handler` if the id is new, and commits its receipt together with its writes.

        If the id has a receipt for the same kind and payload, that is the reply and nothing runs. `Operation` describes
        the arguments, and those that may be given by name.

        The handler is given a `Transaction`, and returns a result, a `Rejected` or a `NeedsReview`. If it raises, that
        exception comes back unchanged and nothing is stored. One handler runs at a time, so it should be quick.

        Raises:
            Mismatch: The id was used for another kind or payload.
            Expired: The id is too old to replay, and is not run again.
            Error: Its `retry` says whether another attempt can help.
        """
        operation = Operation(scope, key, kind, payload, **more)
        fields = self._native.execute(operation, deciding(handler))
        return reply_of(fields, operation.result_version, operation.upgrade_result)

    def execute_batch(
        self, operations: Iterable[Operation], handler: Callable[[Transaction, Operation], Any]
    ) -> list[Reply | Exception]:
        """Executes up to 10,000 operations in order, and returns a reply or an exception for each.

        They share commits, which is many times faster than one by one. Each sees the writes of those before it, and
        none undoes another. The handler is given the operation too.
        """
        # One more than the limit is enough for an endless batch to be refused.
        listed = list(islice(operations, self._native.most_operations() + 1))

        def decide(tx: _native.Transaction, operation: Operation) -> Decision:
            return decision(check_has_run(handler(Transaction(tx), operation)))

        answers: list[Reply | Exception] = []
        for operation, answer in zip(listed, self._native.execute_batch(listed, decide)):
            if isinstance(answer, Exception):
                answers.append(answer)
                continue
            try:
                answers.append(reply_of(answer, operation.result_version, operation.upgrade_result))
            except Exception as error:
                answers.append(error)
        return answers

    def write(self, handler: Callable[[Transaction], T]) -> T:
        """Runs `handler` and commits its writes with no id and no receipt, and returns what it has returned.

        This is for work that is safe to repeat, such as seeding or pruning.
        """
        returned: list[T] = []
        self._native.write(writing(handler, returned))
        return returned[0]

    def replace_table(self, table: str | Table, rows: Mapping[Any, Any] | Iterable[tuple[Key, Any]]) -> int:
        """Replaces all rows of a table with these keys and values, in any order and any number, and counts them.

        Other work goes on meanwhile, and sees the old rows until one commit switches to the new ones.
        """
        pairs = iter(rows.items() if isinstance(rows, Mapping) else rows)
        return self._native.replace_table(
            native_table(table), lambda: [(key, value) for key, value in islice(pairs, _ROWS_AT_A_TIME)]
        )

    def snapshot(self) -> Snapshot:
        """Returns a view of all that has been committed."""
        return Snapshot(self._native.snapshot())

    def status(self, scope: str, key: str | UUID) -> Status:
        """Says what became of an operation, and runs nothing."""
        state, reply, claim, resolved_by, corrected_by, since = self._native.status(scope, key)
        return Status(
            state,
            reply_of(reply) if reply else None,
            Claim(claim) if claim else None,
            resolved_by,
            corrected_by,
            None if since is None else time_of(since),
        )

    def claimed(self, kind: str, *, lease: Duration = 30, detail: Callable[..., Any] | None = None) -> Decorator:
        """Makes a function whose work happens outside the store run at most once for each id.

            @store.claimed("door.open", detail=lambda door: door)
            def open_door(door): ...

            reply = open_door("locker-2", "pickup-81", door=4)

        The function, which may be async, is then called with a scope and a key before its own arguments. Those
        arguments are the payload, and what it returns is the outcome. While it runs, a retry raises `Processing`. If it
        raises, or the program dies, its outcome is unknown: a retry raises `Unsettled` until the claim is settled. If it
        raises `NothingHappened`, a retry runs it again.

        `lease` should be longer than the work ever takes. `detail` is given the same arguments, and returns what a
        person would need to find out whether the work was done.
        """

        def begin(scope: str, key: str | UUID, payload: dict[str, Any], detail: Any) -> Reply | HeldClaim:
            return self.begin(scope, key, kind, payload, lease=lease, detail=detail)

        def recorded(held: HeldClaim) -> Reply | None:
            return self.status(held.scope, held.key).reply

        return cast("Decorator", lambda function: under_claim(function, begin, recorded, detail))

    def begin(
        self,
        scope: str,
        key: str | UUID,
        kind: str,
        payload: Any,
        *,
        lease: Duration = 30,
        reserve: Handler | None = None,
        **more: Unpack[MoreFields],
    ) -> Reply | HeldClaim:
        """Claims an operation whose work happens outside the store, or returns the reply that it has already.

        The claim is durable. Do the work, and then complete or release it. Until the lease ends, a retry raises
        `Processing`. If it ends or the program dies first, a retry raises `Unsettled` until the claim is settled.

        If `reserve` returns an `Accepted`, a `Rejected` or a `NeedsReview`, that is the reply. If it returns None, its
        writes commit with the claim, which then ends only with a handler. That one's writes commit even if it rejects.
        """
        operation = Operation(scope, key, kind, payload, **more)
        decide = (lambda tx: optional_decision(check_has_run(reserve(Transaction(tx))))) if reserve else None
        begun = self._native.begin(operation, seconds(lease), decide)
        if isinstance(begun, _native.Claim):
            return HeldClaim(begun, self._native)
        return reply_of(begun, operation.result_version, operation.upgrade_result)

    def claims(self) -> list[Claim]:
        """Returns the open claims, in no order."""
        return [Claim(claim) for claim in self._native.claims()]

    def settle(self, claim: Claim, handler: Handler, *, result_version: int | None = None) -> Reply:
        """Ends a claim whose outcome is unknown with the receipt that `handler` decides.

        Its result has the version that the claim began with, unless another is given.
        """
        version = claim.result_version if result_version is None else result_version
        return reply_of(self._native.settle(claim._native, version, deciding(handler)))

    def settle_nothing_happened(self, claim: Claim, undo: Handler | None = None) -> None:
        """Says that the work of a claim whose outcome is unknown was not done, so that a retry may run.

        `undo` returns what was reserved, if anything was.
        """
        self._native.settle_nothing_happened(claim._native, writing(undo, []) if undo else None)

    def settle_all(self, handler: Callable[[Transaction, Claim], Any]) -> int:
        """Calls `handler` for every claim whose outcome is unknown, as a daemon does when it starts.

        The handler returns an `Accepted`, a `Rejected`, a `NeedsReview` or a `Settlement`, or None to leave the claim
        as it is. One that raises holds up no other, and the call then ends with `NotSettled`. This returns how many
        were settled.
        """
        return self._native.settle_all(
            lambda tx, claim: settlement(check_has_run(handler(Transaction(tx), Claim(claim))))
        )

    def deliver(
        self,
        sink: Callable[[Effect], Any],
        *,
        concurrency: int = 8,
        waits: tuple[Duration, Duration] = (0.1, 30),
        park_after_attempts: int | None = None,
    ) -> RunningRelay:
        """Starts passing effects to `sink` on background threads: at least once, and in order within each lane.

        The sink returns once the receiver has taken the effect for good. Otherwise it raises `Unreachable`,
        `TryLater`, `Ambiguous` or `Refused`. Any other exception, or returning False or a future, counts as `TryLater`. The sink
        must give up after a time of its own. The options are those of `relay`.
        """
        check_blocking(sink)
        relay = self.relay(concurrency=concurrency, waits=waits, park_after_attempts=park_after_attempts)
        self._relay = running = RunningRelay(relay, sink, concurrency)
        return running

    def relay(
        self,
        *,
        concurrency: int = 8,
        waits: tuple[Duration, Duration] = (0.1, 30),
        park_after_attempts: int | None = None,
    ) -> Relay:
        """Starts a relay for an event loop of your own. A store has one relay at a time.

        Args:
            concurrency: How many effects may be on their way at once, each of another lane.
            waits: The first and the longest wait after a failure. Each is twice the one before.
            park_after_attempts: Parks an effect once it has failed this often.
        """
        native = self._native.relay(concurrency, (seconds(waits[0]), seconds(waits[1])), park_after_attempts)
        self._relay = relay = Relay(native, self._native)
        return relay

    def effect_count(self) -> int:
        """Returns the number of effects in the outbox. A relay records deliveries within about 50 ms."""
        return self._native.effect_count()

    def parked_effects(self) -> list[Effect]:
        """Returns the effects that are parked."""
        return [Effect(*fields) for fields in self._native.parked_effects()]

    def retry_effect(self, effect: Effect | str) -> None:
        """Lets a parked effect, or the one with this id, be delivered again."""
        self._native.retry_effect(effect.id if isinstance(effect, Effect) else effect)

    def drop_effect(self, effect: Effect | str) -> None:
        """Gives up an effect, which is then not handed out again. The rest of its lane goes on."""
        self._native.drop_effect(effect.id if isinstance(effect, Effect) else effect)

    def vouch_for_date(self) -> None:
        """Tells the store that the wall clock is right, as when NTP has just set it."""
        self._native.vouch_for_date()

    def health(self) -> Health:
        """Says how the store is faring. A store that is failing has a health too."""
        fields = self._native.health()
        fields["concerns"] = [Concern(*concern) for concern in fields["concerns"]]
        return Health(**fields)

    def accept_loss(self) -> None:
        """Goes on without the rows and ids that damage has taken for good, which the concern "loss" reports.

        Those rows then read as absent, and a retry of such an id runs again.
        """
        self._native.accept_loss()

    def backup(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> int:
        """Copies the store to `path` while work goes on, and returns the copy's revision.

        The copy appears whole or not at all. `counterfoil restore` puts a backup in place.
        """
        self._native.check_caller()
        # It takes long, so it runs on another thread while this one waits for it or for Ctrl-C.
        copied: Future[int] = Future()

        def copy() -> None:
            try:
                copied.set_result(self._native.backup(os.fsdecode(path), overwrite))
            except BaseException as error:
                copied.set_exception(error)

        threading.Thread(target=copy, name="counterfoil-backup", daemon=True).start()
        return copied.result()
