//! The one writer of a store: it gathers a group and commits it.

use std::mem::{replace, take};
use std::sync::{Arc, OnceLock};

use super::execution::Execution;
use super::group::Group;
use super::lookup::{Mismatches, Replay, check_dependencies, decide};
use super::plan::Plan;
use super::publisher::{Publisher, Traffic};
use super::shared::Shared;
use crate::fingerprint::operation::Prepared;
use crate::state::id_hash::IdHash;
use crate::state::manifest::Manifest;
use crate::storage::database::Database;
use crate::storage::volume::Disk;
use crate::time::timestamp::Now;
use crate::types::error::{Error, Result};

/// How often a group may pass to the next caller. Calls that add nothing to it, such as replays,
/// could otherwise put off its commit for ever.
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
    pub shared: Arc<Shared>,
    publisher: Publisher,
    group: Group,
    ticket: Ticket,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, database: Database) -> Result<Self> {
        let group = Group::after(shared.state()?.head, 0);
        let publisher = Publisher::new(shared.clone(), database);
        Ok(Self { shared, publisher, group, ticket: Ticket::default() })
    }

    /// Returns no replay if the operation is to run.
    pub fn look_up<T>(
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

    /// Lets `act` add to the group. Its answer must then go through [`hold`](Self::hold).
    pub fn stage<A>(
        &mut self,
        now: Now,
        act: impl FnOnce(Execution<'_>) -> Result<A>,
    ) -> Result<A> {
        self.check_writable()?;
        let Self { shared, group, .. } = self;
        shared.with_view(|view| act(Execution::new(view, group, &shared.limits, now)))
    }

    /// Holds back an answer until the group is durable. Even a mismatch or an error may tell of
    /// what the group holds, so every answer waits.
    pub fn hold<A>(&mut self, answer: Result<A>) -> Provisional<A> {
        let ticket = (!self.group.is_empty()).then(|| self.ticket.clone());
        if self.group.is_full() {
            self.flush();
        }
        Provisional { answer, ticket }
    }

    /// Says whether the group may be left for the next caller to commit.
    pub fn hand_on(&mut self) -> bool {
        self.group.turns += usize::from(!self.group.is_empty());
        self.group.turns < MAX_TURNS
    }

    /// Makes the group durable, and releases the answers that wait for it.
    pub fn flush(&mut self) -> Flushed<'_> {
        if !self.group.is_empty() {
            let next = Group::after(self.group.head, self.group.len());
            let group = replace(&mut self.group, next);
            let committed = self.publisher.publish(|durable| group.into_plan(durable));
            let _first_and_only = take(&mut self.ticket).set(committed);
        }
        Flushed { shared: &self.shared, publisher: &mut self.publisher }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.publisher.check_writable()
    }

    pub fn pending_bytes(&self) -> usize {
        self.group.bytes
    }

    pub fn traffic(&self) -> Traffic {
        self.publisher.traffic
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.publisher.database.disk()
    }
}

/// The writer while it has no group pending, which only [`Writer::flush`] can give.
///
/// It is the only way to commit anything but a group. So a change that is planned from the durable
/// state can neither miss what a group holds, nor be overwritten by it.
pub(crate) struct Flushed<'a> {
    pub shared: &'a Shared,
    publisher: &'a mut Publisher,
}

impl Flushed<'_> {
    pub fn check_writable(&self) -> Result<()> {
        self.publisher.check_writable()
    }

    pub fn publish(&mut self, plan: impl Into<Plan>) -> Result<()> {
        self.check_writable()?;
        self.publisher.publish(|_| plan.into())
    }

    /// Commits the manifest as `edit` leaves it.
    pub fn update_manifest(&mut self, edit: impl FnOnce(&mut Manifest)) -> Result<()> {
        let mut manifest = (*self.shared.state()?.manifest).clone();
        edit(&mut manifest);
        self.publish(manifest)
    }

    /// See [`Publisher::with_file`].
    pub fn with_file<T>(&mut self, act: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        self.publisher.with_file(act)
    }

    pub fn close(self) -> Result<()> {
        self.publisher.close(Error::Closed)
    }
}
