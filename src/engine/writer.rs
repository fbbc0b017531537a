//! The one writer of a store: it gathers a group and commits it.

use std::mem::{replace, take};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::budget::Room;
use super::claim::{Mismatches, check_dependencies, claim};
use super::event;
use super::group::Group;
use super::run::Run;
use super::shared::Shared;
use super::transaction::{Decision, Transaction};
use super::upkeep::Upkeep;
use crate::fingerprint::operation::Prepared;
use crate::format::place::Area;
use crate::index::change::Change;
use crate::storage::database::Database;
use crate::storage::volume::Disk;
use crate::values::error::{Error, Result, contain};
use crate::values::policy::Policy;
use crate::values::reply::Reply;
use crate::values::sync::{lock, write};

/// An ordinary commit saves the store's time once this much would otherwise be lost in a crash.
const SAVE_TIME_WITH_COMMIT: Duration = Duration::from_secs(600);
/// Closing saves it too, unless there is next to nothing to save.
const SAVE_TIME_AT_CLOSE: Duration = Duration::from_secs(1);

const MAX_TURNS: usize = 1024;

/// Set once, when a group's commit has ended.
type Ticket = Arc<OnceLock<Result<()>>>;

/// An answer that may rest on a group that is not durable yet.
#[must_use]
pub(crate) struct Provisional<T> {
    answer: Result<Reply<T>>,
    ticket: Option<Ticket>,
}

impl<T> Provisional<T> {
    /// The answer to an operation that never reached the writer.
    pub fn refused(error: Error) -> Self {
        Self { answer: Err(error), ticket: None }
    }

    /// Waits for the commit. The caller must have let go of the writer.
    pub fn confirm(self, shared: &Shared) -> Result<Reply<T>> {
        let committed = self.ticket.map_or(Ok(()), |ticket| ticket.wait().clone());
        shared.answer(committed.and(self.answer))
    }
}

pub(crate) struct Writer {
    pub(super) shared: Arc<Shared>,
    pub(super) database: Database,
    pub(super) group: Group,
    ticket: Ticket,
    pub(super) room: Room,
    pub(super) upkeep: Upkeep,
}

impl Writer {
    pub(super) fn new(shared: Arc<Shared>, database: Database, upkeep: Upkeep) -> Result<Self> {
        let group = Group::after(shared.state()?.head, 0);
        Ok(Self { shared, database, group, ticket: Ticket::default(), room: Room::Unknown, upkeep })
    }

    /// Adds one operation to the group. Somebody must call [`commit`](Self::commit) afterwards.
    pub fn apply<T: Serialize + DeserializeOwned>(
        &mut self,
        operation: Prepared<T>,
        mismatches: &mut Mismatches,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Provisional<T> {
        let answer = contain(|| self.claim_and_run(operation, mismatches, handler));
        // Even a mismatch or an error may tell of what the group holds, so every answer waits.
        let ticket = (!self.group.is_empty()).then(|| self.ticket.clone());
        if self.group.is_full() {
            self.commit();
        }
        Provisional { answer, ticket }
    }

    fn claim_and_run<T: Serialize + DeserializeOwned>(
        &mut self,
        operation: Prepared<T>,
        mismatches: &mut Mismatches,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Result<Reply<T>> {
        let (id, now) = (&operation.id, self.shared.now());
        let (hash, replay, budget) = self.shared.with_view(|view| {
            let (hash, checkpoint) = (view.state.header.hash(id), &view.state.checkpoint);
            let found = self.group.find(view, id.scope(), id.key(), hash)?;
            let replay = claim(found, &operation, checkpoint, now).inspect_err(|error| {
                if matches!(error, Error::Mismatch) {
                    mismatches.insert(hash);
                }
            })?;
            if replay.is_none() {
                check_dependencies(&operation, view, &self.group, mismatches, now)?;
            }
            Ok((hash, replay, checkpoint.policy.disk_budget()))
        })?;
        if let Some(replay) = replay {
            return replay.read(&operation);
        }
        self.check_writable()?;
        let has_room = budget.map_or(Ok(true), |budget| self.make_room(budget, now))?;
        let Self { shared, group, .. } = self;
        shared.with_view(|view| {
            Run { view, group, limits: &shared.limits, now, has_room }.run(operation, hash, handler)
        })
    }

    /// Says whether the group may be left for the next caller to commit. Turns
    /// that add nothing to it, such as replays, could otherwise put off its commit for ever.
    pub fn hand_on(&mut self) -> bool {
        self.group.turns += usize::from(!self.group.is_empty());
        self.group.turns < MAX_TURNS
    }

    /// Makes the group durable, and releases the answers that wait for it.
    pub fn commit(&mut self) {
        if self.group.is_empty() {
            return;
        }
        let (receipts, next) = (self.group.len(), Group::after(self.group.head, self.group.len()));
        let log_bytes = self.group.log_bytes();
        let change = replace(&mut self.group, next).into_change();
        let committed = self.publish(change);
        if committed.is_ok() {
            event!(trace, receipts, "commit");
            lock(&self.shared.counters).count_group(receipts);
            self.upkeep.note_appended(receipts, log_bytes);
        }
        let _first_and_only = take(&mut self.ticket).set(committed);
    }

    /// Commits a change and, once it is durable, shows it to readers. Any failure halts the
    /// store, since the file may hold the change and the index does not.
    pub(super) fn publish(&mut self, mut change: Change) -> Result<()> {
        let mut state = self.shared.state()?;
        state.head = change.head.unwrap_or(state.head);
        let time_is_due =
            self.shared.time_has_moved(&state.checkpoint.timekeeping, SAVE_TIME_WITH_COMMIT);
        if let Some(mut checkpoint) =
            change.checkpoint.or_else(|| time_is_due.then(|| (*state.checkpoint).clone()))
        {
            checkpoint.head = state.head;
            checkpoint.timekeeping = self.shared.timekeeping();
            change.edits.put(Area::Meta, checkpoint.encode());
            state.checkpoint = Arc::new(checkpoint);
        }

        match self.database.commit(&change.edits).and_then(|()| self.database.tables()) {
            Ok(tables) => state.tables = Arc::new(tables),
            Err(error) => return Err(Error::OutcomeUnknown(self.halt(error))),
        }
        self.room.note_commit(change.edits.bytes(), change.freed_bytes);
        if let Ok(view) = &mut *write(&self.shared.view) {
            view.index.apply(change.index, state.checkpoint.sealed);
            view.state = state;
        }
        Ok(())
    }

    /// Also lets go of the file, so that it can be reopened while old handles are still about.
    pub(super) fn halt(&mut self, cause: Error) -> Arc<Error> {
        event!(error, %cause, "halted");
        let cause = Arc::new(cause);
        *write(&self.shared.view) = Err(Error::Halted(cause.clone()));
        let _already_failing = self.database.close();
        cause
    }

    /// Commits a change that holds no operation.
    pub(super) fn publish_upkeep(&mut self, change: Change) -> Result<()> {
        self.check_writable()?;
        self.publish(change)?;
        lock(&self.shared.counters).upkeep_commits += 1;
        Ok(())
    }

    pub fn update_policy(&mut self, update: impl FnOnce(Policy) -> Policy) -> Result<Policy> {
        self.commit();
        let mut checkpoint = (*self.shared.state()?.checkpoint).clone();
        let policy = contain(|| update(checkpoint.policy.clone()).succeeding(&checkpoint.policy))?;
        if policy != checkpoint.policy {
            checkpoint.set_policy(policy.clone());
            self.publish_upkeep(Change { checkpoint: Some(checkpoint), ..Change::default() })?;
            self.room = Room::Unknown;
        }
        Ok(policy)
    }

    /// Saves the store's time if it has moved on by `by`, so that a restart does not lose it.
    pub(super) fn save_time(&mut self, by: Duration) -> Result<()> {
        let checkpoint = self.shared.state()?.checkpoint;
        if !self.database.is_writable() || !self.shared.time_has_moved(&checkpoint.timekeeping, by)
        {
            return Ok(());
        }
        self.publish_upkeep(Change { checkpoint: Some((*checkpoint).clone()), ..Change::default() })
    }

    pub fn close(&mut self) -> Result<()> {
        self.commit();
        self.shared.now();
        let saved = match self.save_time(SAVE_TIME_AT_CLOSE) {
            Err(Error::Closed) => Ok(()),
            saved => saved,
        };
        *write(&self.shared.view) = Err(Error::Closed);
        saved.and(self.database.close())
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        if self.database.is_writable() {
            Ok(())
        } else {
            self.shared.state().and(Err(Error::ReadOnly))
        }
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.database.disk()
    }
}
