//! The one writer of a store: it gathers a group and commits it.

use std::mem::{replace, take};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::budget::Room;
use super::commit::Commit;
use super::event;
use super::group::Group;
use super::lookup::{Mismatches, Replay, check_dependencies, decide};
use super::run::Run;
use super::shared::Shared;
use super::transaction::{Decision, Transaction};
use super::upkeep::Upkeep;
use crate::fingerprint::operation::Prepared;
use crate::state::change::Change;
use crate::state::id_hash::IdHash;
use crate::storage::area::Area;
use crate::storage::database::Database;
use crate::storage::volume::Disk;
use crate::sync::{lock, write};
use crate::time::timestamp::Now;
use crate::types::error::{Error, Result, catch_panic};
use crate::types::policy::Policy;
use crate::types::reply::Reply;

/// An ordinary commit saves the store's time once this much would otherwise be lost in a crash.
const SAVE_TIME_WITH_COMMIT: Duration = Duration::from_secs(600);
/// Closing saves it too, unless there is next to nothing to save.
const SAVE_TIME_AT_CLOSE: Duration = Duration::from_secs(1);

const MAX_TURNS: usize = 1024;

/// Set once, when a group's commit has ended.
type Ticket = Arc<OnceLock<Result<()>>>;

/// An answer that may rest on a group that is not durable yet.
#[must_use]
pub(crate) struct Provisional<A> {
    answer: Result<A>,
    ticket: Option<Ticket>,
}

impl<A> Provisional<A> {
    /// The answer to an operation that never reached the writer.
    pub fn refused(error: Error) -> Self {
        Self { answer: Err(error), ticket: None }
    }

    /// Waits for the commit. The caller must have let go of the writer.
    pub fn wait(self) -> Result<A> {
        self.ticket.map_or(Ok(()), |ticket| ticket.wait().clone()).and(self.answer)
    }
}

pub(crate) struct Writer {
    pub(super) shared: Arc<Shared>,
    pub(super) database: Database,
    pub(super) group: Group,
    ticket: Ticket,
    /// The policy's, kept here to spare each operation a look at the view.
    budget: Option<u64>,
    pub(super) room: Room,
    pub(super) upkeep: Upkeep,
}

impl Writer {
    pub(super) fn new(shared: Arc<Shared>, database: Database, upkeep: Upkeep) -> Result<Self> {
        let state = shared.state()?;
        let (group, budget) = (Group::after(state.head, 0), state.manifest.policy.disk_budget());
        let (ticket, room) = Default::default();
        Ok(Self { shared, database, group, ticket, budget, room, upkeep })
    }

    /// Adds one operation to the group. Somebody must call [`commit`](Self::commit) afterwards.
    pub fn apply<T: Serialize + DeserializeOwned>(
        &mut self,
        operation: Prepared<T>,
        mismatches: &mut Mismatches,
        handler: impl FnOnce(&mut Transaction<'_>) -> Decision<T>,
    ) -> Provisional<Reply<T>> {
        self.provisionally(|writer| {
            let now = writer.shared.now();
            let (hash, replay) = writer.look_up(&operation, mismatches, now)?;
            match replay {
                Some(replay) => replay.read(&operation),
                None => writer.run_new(now, |run| run.run(operation, hash, handler)),
            }
        })
    }

    pub(super) fn provisionally<A>(
        &mut self,
        act: impl FnOnce(&mut Self) -> Result<A>,
    ) -> Provisional<A> {
        let answer = catch_panic(|| act(self));
        // Even a mismatch or an error may tell of what the group holds, so every answer waits.
        let ticket = (!self.group.is_empty()).then(|| self.ticket.clone());
        if self.group.is_full() {
            self.commit();
        }
        Provisional { answer, ticket }
    }

    /// Returns no replay if the operation is to run.
    pub(super) fn look_up<T>(
        &self,
        operation: &Prepared<T>,
        mismatches: &mut Mismatches,
        now: Now,
    ) -> Result<(IdHash, Option<Replay>)> {
        self.shared.with_view(|view| {
            let (id, manifest) = (&operation.intent.id, &view.state.manifest);
            let hash = view.state.header.hash(id);
            let found = self.group.find(view, id.scope(), id.key(), hash)?;
            let replay = decide(found, operation, manifest, now).inspect_err(|error| {
                if matches!(error, Error::Mismatch) {
                    mismatches.insert(hash);
                }
            })?;
            if replay.is_none() {
                check_dependencies(operation, view, &self.group, mismatches, now)?;
            }
            Ok((hash, replay))
        })
    }

    /// Acts on the group for new work, which the disk budget may refuse.
    pub(super) fn run_new<A>(
        &mut self,
        now: Now,
        act: impl FnOnce(Run<'_>) -> Result<A>,
    ) -> Result<A> {
        self.check_writable()?;
        let has_room = self.budget.map_or(Ok(true), |budget| self.make_room(budget, now))?;
        self.run_open(now, |run| act(Run { has_room, ..run }))
    }

    /// Acts on the group for work that is open already, which even a full store takes.
    pub(super) fn run_open<A>(
        &mut self,
        now: Now,
        act: impl FnOnce(Run<'_>) -> Result<A>,
    ) -> Result<A> {
        self.check_writable()?;
        let Self { shared, group, .. } = self;
        shared
            .with_view(|view| act(Run { view, group, limits: &shared.limits, now, has_room: true }))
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
    pub(super) fn publish(&mut self, commit: Commit) -> Result<()> {
        let Commit { mut change, head, index, claims, woken_lanes } = commit;
        let mut state = self.shared.state()?;
        state.head = head.unwrap_or(state.head);
        let time_is_due =
            self.shared.time_has_moved(&state.manifest.timekeeping, SAVE_TIME_WITH_COMMIT);
        if let Some(mut manifest) =
            change.manifest.or_else(|| time_is_due.then(|| (*state.manifest).clone()))
        {
            manifest.head = state.head;
            manifest.timekeeping = self.shared.timekeeping();
            change.edits.put(Area::Meta, manifest.encode());
            state.manifest = Arc::new(manifest);
        }

        match self.database.commit(&change.edits).and_then(|()| self.database.tables()) {
            Ok(tables) => state.tables = Arc::new(tables),
            Err(error) => return Err(Error::OutcomeUnknown(self.halt(error))),
        }
        self.room.note_commit(change.edits.bytes(), change.freed_bytes);
        if let Ok(view) = &mut *write(&self.shared.view) {
            view.index.apply(index, state.manifest.sealed);
            view.claims.apply(&claims);
            view.state = state;
        }
        if !woken_lanes.is_empty() {
            self.shared.wake_relay(woken_lanes);
        }
        Ok(())
    }

    /// Also lets go of the file, so that it can be reopened while old handles are still about.
    pub(super) fn halt(&mut self, cause: Error) -> Arc<Error> {
        event!(error, %cause, "halted");
        let cause = Arc::new(cause);
        *write(&self.shared.view) = Err(Error::Halted(cause.clone()));
        self.shared.wake_relay(Vec::new());
        let _already_failing = self.database.close();
        cause
    }

    /// Commits a change that holds no operation.
    pub(super) fn publish_upkeep(&mut self, change: impl Into<Commit>) -> Result<()> {
        self.check_writable()?;
        self.publish(change.into())?;
        lock(&self.shared.counters).upkeep_commits += 1;
        Ok(())
    }

    pub fn update_policy(&mut self, update: impl FnOnce(Policy) -> Policy) -> Result<Policy> {
        self.commit();
        let mut manifest = (*self.shared.state()?.manifest).clone();
        let policy = catch_panic(|| update(manifest.policy.clone()).succeeding(&manifest.policy))?;
        if policy != manifest.policy {
            manifest.set_policy(policy.clone());
            self.publish_upkeep(Change { manifest: Some(manifest), ..Change::default() })?;
            (self.budget, self.room) = (policy.disk_budget(), Room::Unknown);
        }
        Ok(policy)
    }

    /// Saves the store's time if it has moved on by `by`, so that a restart does not lose it.
    pub(super) fn save_time(&mut self, by: Duration) -> Result<()> {
        let manifest = self.shared.state()?.manifest;
        if !self.database.is_writable() || !self.shared.time_has_moved(&manifest.timekeeping, by) {
            return Ok(());
        }
        self.publish_upkeep(Change { manifest: Some((*manifest).clone()), ..Change::default() })
    }

    pub fn close(&mut self) -> Result<()> {
        self.commit();
        self.shared.now();
        let saved = match self.save_time(SAVE_TIME_AT_CLOSE) {
            Err(Error::Closed) => Ok(()),
            saved => saved,
        };
        *write(&self.shared.view) = Err(Error::Closed);
        self.shared.wake_relay(Vec::new());
        saved.and(self.database.close())
    }

    pub fn check_writable(&self) -> Result<()> {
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
