//! Runs a new operation's handler, checks that the store has room for what it wrote, and adds its
//! receipt to the group.

use super::clocks::Clocks;
use super::group::{Group, Targets, Written};
use super::lookup::named_id_is_too_old;
use super::lookup::{Mismatches, check_dependencies};
use super::shared::Shared;
use super::transaction::{Handler, Transaction, Write, no_effects};
use super::view::{Found, View};
use crate::clock::Now;
use crate::codec::Encoded;
use crate::error::Blocked;
use crate::error::{BoxError, Error, Result};
use crate::events::event;
use crate::fingerprint::Prepared;
use crate::limits;
use crate::limits::Limits;
use crate::model::{DatedKeys, Intent, Issue, Outcome, Rejection, Reply, Revision, Verdict};
use crate::records::receipts::log::USUAL_RECEIPT_BYTES;
use crate::state::Spelled;
use crate::state::{IdHash, State};

/// A write below this size is not checked against the room that is left, since the budget's reserve
/// covers it.
const LARGE_WRITE_BYTES: usize = 64 << 10;

/// Who writes without an id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writing {
    Application,
    /// It takes a revision, as the application's write does, but has no limit on its size.
    Migration,
    /// The relay or the ledger writes its own tables, and takes no revision.
    Library,
}

/// What one step needs in order to add to the group. It exists while the writer lock and the view's
/// read lock are held.
pub(crate) struct Execution<'a> {
    pub view: &'a View,
    pub group: &'a mut Group,
    pub limits: &'a Limits,
    pub clocks: &'a Clocks,
    pub now: Now,
    pub room: Room,
}

impl<'a> Execution<'a> {
    pub(super) fn new(view: &'a View, group: &'a mut Group, shared: &'a Shared, now: Now) -> Self {
        Self {
            view,
            group,
            limits: &shared.limits,
            clocks: &shared.clocks,
            now,
            room: Room::UNLIMITED,
        }
    }

    /// Runs the handler of an operation whose id is new, and goes on to
    /// [`conclude`](Self::conclude).
    pub fn run(
        self,
        operation: Prepared,
        hash: IdHash,
        mismatches: &Mismatches,
        handler: Handler<'_>,
    ) -> Result<Reply> {
        self.admit(&operation, mismatches)?;
        // While a snapshot holds the space, nothing that a handler removes can free any, so it is
        // not run. In a store that is merely full it does run, since only its writes show whether
        // it frees space. Resolving a review ends open work, and is allowed in both.
        if self.room == Room::HeldBySnapshot && operation.intent.resolves.is_none() {
            return Err(Error::HeldBySnapshot);
        }
        match self.follow_links(&operation)? {
            (targets, None) => {
                let decided = self.transact(Some(&operation.intent), handler)?;
                self.conclude(operation, hash, &targets, decided, false)
            }
            // A link leads nowhere, so the store rejects the operation without running its handler.
            (targets, Some(rejection)) => {
                self.conclude(operation, hash, &targets, (rejection, Written::default()), false)
            }
        }
    }

    /// Checks that a new operation may run now.
    ///
    /// This must follow the making of room, which may commit the pending group. If a full disk
    /// refuses that group, a dependency that it held is not accepted after all.
    pub fn admit(&self, operation: &Prepared, mismatches: &Mismatches) -> Result<()> {
        operation.check_unambiguous()?;
        check_dependencies(operation, self.view, self.group, mismatches, self.now)?;
        // The rival's work may be under way, and only one resolution may be carried out.
        if let Some(rival) = self.group.rival_claim(self.view, &operation.intent)? {
            let blocked_by = rival.id().key().to_owned();
            return Err(Error::NotAttempted { blocked_by, reason: Blocked::NotSeen });
        }
        let (intent, policy) = (&operation.intent, &self.view.state.manifest.policy);
        if policy.dated_keys() == DatedKeys::Required && !matches!(intent.issue, Issue::Dated(_)) {
            return Err(Error::invalid("key", "this store takes only dated keys (UUIDv7)"));
        }
        Ok(())
    }

    /// Runs a handler, whose writes would take the next revision, and changes nothing.
    pub fn transact<A>(
        &self,
        operation: Option<&Intent>,
        handler: impl FnOnce(&mut Transaction<'_>) -> Result<A, BoxError>,
    ) -> Result<(A, Written)> {
        self.transact_as((operation, self.group.head.revision.next()), self.limits, handler)
    }

    /// Runs a handler as `author`: the operation, if any, and the revision that its rows will
    /// carry.
    fn transact_as<A>(
        &self,
        author: (Option<&Intent>, Revision),
        limits: &Limits,
        handler: impl FnOnce(&mut Transaction<'_>) -> Result<A, BoxError>,
    ) -> Result<(A, Written)> {
        let (mut written, notes) = Default::default();
        let done = handler(&mut Transaction::new(
            &self.view.state,
            self.group,
            limits,
            author,
            self.now,
            &mut written,
            &notes,
        ));
        // A failed read or write takes precedence over the handler's own result, since the handler
        // may have ignored the error and decided on wrong data.
        let newer = notes.newer.get().cloned();
        let written = written.finish(notes, self.group)?;
        // A handler that fails after meeting a newer release's row has failed because of it,
        // whatever it has wrapped the error in.
        Ok((
            done.map_err(|error| newer.unwrap_or_else(|| Error::Application(error.into())))?,
            written,
        ))
    }

    /// Turns a handler's decision into a receipt, and adds that to the group with `Group::append`.
    ///
    /// The handler's rows and effects are kept if it accepted, or if it `ends_reservation`, since even a
    /// rejection must be able to return what a claim reserved. The group changes only at the very
    /// end, so an error or a panic leaves no trace in it.
    pub fn conclude(
        self,
        operation: Prepared,
        hash: IdHash,
        targets: &Targets,
        (outcome, mut written): (Outcome<Encoded>, Written),
        ends_reservation: bool,
    ) -> Result<Reply> {
        let state = &self.view.state;
        limits::check("the result", outcome.size(), self.limits.result_bytes, "bytes")?;
        let is_accepted = outcome.verdict() == Verdict::Accepted;
        let keeps_writes = is_accepted || ends_reservation;
        let takes_revision = is_accepted || (keeps_writes && !written.rows.is_empty());
        let revision = self.group.head.revision;
        let detail_bytes = operation.intent.bytes_with_detail(operation.detail.as_ref());
        let receipt_bytes = USUAL_RECEIPT_BYTES + outcome.size() + detail_bytes;
        // A full store takes only an accepted operation that frees space or resolves a review.
        if !is_accepted {
            self.room.check()?;
        } else if targets.resolves.is_none() {
            self.room.check_writes(state, self.group, &mut written, receipt_bytes)?;
        }
        let mut receipt = operation.receipt;
        receipt.epoch = state.manifest.epoch;
        receipt.store_revision = if takes_revision { revision.next() } else { revision };
        (receipt.recorded_at, receipt.store_time) = (self.now.wall, self.now.store);
        receipt.outcome = outcome;
        // A tracing subscriber may panic, so the event is sent before the group changes.
        event!(debug, id = ?receipt.id(), kind = ?receipt.kind(), outcome = %receipt.outcome.verdict(), "first seen");
        let accepted = is_accepted.then(|| (std::mem::take(&mut written), targets));
        // A receipt that is not accepted has no revision, so its rows go in ahead of it under one of
        // their own. Its effects commit whenever its rows would.
        match (is_accepted, takes_revision) {
            (false, true) => self.group.add_revision(state, written),
            (false, false) if keeps_writes => self.group.add_writes(written),
            _ => {}
        }
        self.group.append(self.view, hash, &receipt, accepted);
        Ok(Reply { epoch: receipt.epoch, receipt, replay: None })
    }

    /// Adds all that `write` does to the group, or nothing. It is no operation, so it leaves no
    /// receipt.
    pub fn write(&mut self, writing: Writing, write: Write<'_>) -> Result<()> {
        let (state, head) = (&self.view.state, self.group.head.revision);
        let takes_revision = writing != Writing::Library;
        // The library bounds its own writes, and must not be stuck on the application's limit.
        let write_bytes =
            if writing == Writing::Application { self.limits.write_bytes } else { usize::MAX };
        let limits = Limits { write_bytes, ..*self.limits };
        let ((), mut written) = self.transact_as(
            (None, if takes_revision { head.next() } else { head }),
            &limits,
            write,
        )?;
        // With no rows there is no revision to take, but a migration may have changed the schema.
        if written.rows.is_empty() {
            self.group.add_writes(written);
            return Ok(());
        }
        self.room.check_writes(state, self.group, &mut written, 0)?;
        if takes_revision {
            self.group.add_revision(state, written)
        } else {
            self.group.add_writes(written)
        }
        Ok(())
    }

    /// Adds what a claim's handler has reserved, and says whether that is anything.
    pub fn reserve(&mut self, mut written: Written) -> Result<bool> {
        if !written.effects.is_empty() {
            return Err(no_effects());
        }
        if written.rows.is_empty() {
            return Ok(false);
        }
        let state = &self.view.state;

        self.room.check_writes(state, self.group, &mut written, USUAL_RECEIPT_BYTES)?;
        self.group.add_revision(state, written);
        Ok(true)
    }

    /// The receipts that the links lead to, and the store's own rejection if one leads nowhere.
    pub fn follow_links(
        &self,
        operation: &Prepared,
    ) -> Result<(Targets, Option<Outcome<Encoded>>)> {
        let (view, scope) = (self.view, operation.intent.id.scope());
        let find = |key| Ok::<_, Error>(self.group.find(view, Spelled::new(scope, key))?.found);
        let (mut targets, mut broken) = (Targets::default(), None);
        if let Some(key) = &operation.intent.resolves {
            match find(key)? {
                Found::Receipt(seq, receipt)
                    if receipt.outcome.verdict() == Verdict::NeedsReview
                        && self.group.review_is_open(view, seq)? =>
                {
                    targets.resolves = Some(seq);
                }
                _ => broken = Some((Rejection::NO_OPEN_REVIEW, key)),
            }
        }
        if let Some(key) = &operation.intent.corrects {
            match find(key)? {
                Found::Receipt(seq, _) => targets.corrects = Some(seq),
                // Its receipt has aged out, so only the link from this side can be kept.
                Found::Tombstone => {}
                Found::Nothing if named_id_is_too_old(scope, key, view, self.now)? => {}
                Found::Nothing | Found::Claim(_) => {
                    broken = broken.or(Some((Rejection::NOTHING_TO_CORRECT, key)));
                }
            }
        }
        Ok((targets, broken.map(|(rule, key)| Outcome::rejected(rule, key)).transpose()?))
    }
}

/// What the disk budget allows the next step to write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    /// New work is taken. A large write must fit in this many bytes.
    For(u64),
    /// Only what ends open work or frees space is taken.
    Full { has_reserve: bool },
    /// Nothing can be freed while the snapshot lasts, so only what ends open work is taken.
    HeldBySnapshot,
}

impl Room {
    pub const UNLIMITED: Self = Self::For(u64::MAX);

    /// Fails unless any new work is taken.
    pub fn check(self) -> Result<()> {
        match self {
            Self::For(_) => Ok(()),
            Self::Full { .. } => Err(Error::Full),
            Self::HeldBySnapshot => Err(Error::HeldBySnapshot),
        }
    }

    /// Checks that a handler's writes fit, together with a receipt of about this size. In a full
    /// store they must free space, and the amount is noted in `written`.
    pub(super) fn check_writes(
        self,
        state: &State,
        group: &Group,
        written: &mut Written,
        receipt_bytes: usize,
    ) -> Result<()> {
        let fits = match self {
            Self::For(_) if written.bytes + receipt_bytes < LARGE_WRITE_BYTES => true,
            Self::For(room) => {
                let rows = written.rows.rows.values().flatten().map(Vec::len);
                let values = rows.chain(written.effects.iter().map(|effect| effect.body.len()));
                // redb gives a large value a power of two of pages.
                values
                    .chain([receipt_bytes])
                    .map(|bytes| bytes.next_power_of_two() as u64)
                    .sum::<u64>()
                    <= room
            }
            Self::Full { has_reserve } => {
                let replaced = written.rows.replaced_bytes(state, &group.rows)?;
                let kept = written
                    .rows
                    .rows
                    .iter()
                    .filter_map(|(key, row)| Some(key.len() + row.as_ref()?.len()));
                // While the reserve lasts, it pays for the receipts of small removals.
                let added = kept.sum::<usize>() + if has_reserve { 0 } else { receipt_bytes };
                written.freed_bytes = replaced.saturating_sub(added);
                added < replaced && written.effects.is_empty() && receipt_bytes < LARGE_WRITE_BYTES
            }
            Self::HeldBySnapshot => false,
        };
        // `check` gives the error for a store with no room. A write that is too large gets `Full`.
        if fits { Ok(()) } else { self.check().and(Err(Error::Full)) }
    }
}
