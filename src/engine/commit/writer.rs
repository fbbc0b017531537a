//! The one writer of a store: it gathers a group and commits it.
//!
//! At most two groups are in flight: one that is syncing, and the pending one that builds on it. A
//! caller gets a [`Provisional`] answer, and waits on its group's [`Ticket`]. Anything other than a
//! group is committed through [`Flushed`].

use std::mem::{replace, take};
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use super::committer::{Committer, Staged, WriteTotals};
use super::execution::Execution;
use super::group::{Group, Plan, Purpose};
use super::lookup::{Mismatches, decide, report};
use super::shared::Shared;
use super::view::Located;
use super::view::View;
use crate::clock::{Now, Timestamp};
use crate::error::{Error, Result, catch_panic};
use crate::fingerprint::Prepared;
use crate::model::{Reply, Space};
use crate::records::receipts::index::screen::Screen;
use crate::state::{IdHash, Manifest};
use crate::storage::Volume;
use crate::storage::{Database, Disk, OpenedFile, Pace};
use crate::sync::{lock, write};
use crate::task::Waiter;

/// How often a group may pass to the next caller. Calls that add nothing to it, such as replays,
/// could otherwise put off its commit for ever.
const MAX_TURNS: usize = 1024;

/// redb frees a commit's old pages with the next commit but one.
pub(crate) const COMMITS_TO_FREE_PAGES: usize = 2;

/// The result of a group's commit. It is set once, which wakes every caller that waits for it.
pub(crate) type Ticket = Arc<OnceLock<Result<()>>>;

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

    /// The answer as it will be if the commit succeeds. It must not be passed on.
    pub fn peek(&self) -> Option<&A> {
        self.answer.as_ref().ok()
    }

    /// Waits for the commit, whose error takes the place of the answer. The caller must have
    /// released the writer lock, or the group would never be committed.
    pub fn wait(self) -> Result<A> {
        self.ticket.map_or(Ok(()), |ticket| ticket.wait().clone()).and(self.answer)
    }
}

pub(crate) struct Writer {
    pub shared: Arc<Shared>,
    committer: Arc<Committer>,
    totals: WriteTotals,
    group: Group,
    /// The ticket of `group`.
    ticket: Ticket,
    /// The ticket of the group before, which another thread may still be syncing.
    previous: Option<Ticket>,
}

/// A group that takes no more operations. Dropping it syncs it and releases its answers, which
/// needs no writer lock, so the next group's handlers can run meanwhile.
pub(crate) struct ClosedGroup {
    committer: Arc<Committer>,
    staged: Option<Result<Staged>>,
    ticket: Ticket,
}

impl Drop for ClosedGroup {
    fn drop(&mut self) {
        if let Some(staged) = self.staged.take() {
            // If staging failed, its error goes to the callers and nothing is synced. Only this
            // line sets a ticket, so the `set` cannot fail.
            let _first_and_only =
                self.ticket.set(staged.and_then(|staged| self.committer.complete(staged)));
        }
    }
}

impl Writer {
    pub fn new(shared: Arc<Shared>, database: Database, volume: Arc<dyn Volume>) -> Result<Self> {
        let group = Group::after(shared.state()?.head, 0);
        let committer = Arc::new(Committer::new(shared.clone(), database, volume));
        let (totals, ticket) = Default::default();
        Ok(Self { shared, committer, totals, group, ticket, previous: None })
    }

    /// Looks for the id in the pending group and then in the view. Returns the id's hash, with the
    /// reply if this is a replay, or with `None` if the handler is to run. The operation is left
    /// with its issue time, and the spelling of its key that the hash is of.
    pub fn look_up(
        &self,
        operation: &mut Prepared,
        mismatches: &mut Mismatches,
        now: Now,
    ) -> Result<(IdHash, Option<Reply>)> {
        let found = self.shared.with_latest(|view| {
            let Located { key, hash, found } = self.group.find(view, (&*operation).into())?;
            let respelled = (key != operation.intent.id.key()).then(|| key.into_owned());
            let decided = decide(found, operation, &view.state, &self.shared, now);
            // The date is read first, since a hash would look dated once it is given hyphens.
            let reads_dates = view.state.manifest.policy.reads_dates();
            operation.receipt.intent.issue = operation.intent.id.issue(reads_dates);
            if let Some(key) = respelled {
                operation.receipt.intent.id.respell(&key);
            }
            if matches!(decided, Err(Error::Mismatch)) {
                // Later operations in the batch that depend on this id must not take its stored
                // receipt as the one that they meant.
                mismatches.insert(hash);
            }
            Ok((hash, decided?))
        });
        report(&operation.intent.id, found.as_ref().map(|(_, replay)| replay.as_ref()));
        found
    }

    /// Hashes the ids of a batch and then touches what their lookups will, so that the cache misses
    /// overlap.
    pub fn prefetch<'a>(&self, operations: impl Iterator<Item = &'a mut Prepared>) {
        let _each_lookup_meets_it_too = self.with_view(|view| {
            let hashes = Vec::from_iter(operations.filter_map(|it| view.state.header.prehash(it)));
            hashes.into_iter().for_each(|hash| view.index.prefetch(hash));
            Ok(())
        });
    }

    /// Lets `act` add to the group of a writable store. Its answer must then go through
    /// [`hold`](Self::hold).
    pub fn stage<A>(
        &mut self,
        now: Now,
        act: impl FnOnce(Execution<'_>) -> Result<A>,
    ) -> Result<A> {
        let Self { shared, group, .. } = self;
        // The view is read-locked while the handler runs, so a sync that fails on another thread
        // cannot close the database under it.
        shared.with_latest(|view| act(Execution::new(view, group, shared, now)))
    }

    /// Holds an answer back until the group is durable. Even a mismatch or an error may reveal what
    /// this group or the one before it holds, so every answer waits.
    pub fn hold<A>(&mut self, answer: Result<A>) -> Provisional<A> {
        // The pending group commits after the syncing one and fails with it, so one ticket is
        // enough.
        let ticket = self.pending().or_else(|| self.syncing()).cloned();
        // With no ticket there is nothing to wait for. But the answer may rest on a group whose
        // sync has failed since the lookup, and that failure has stopped the store.
        let answer =
            if ticket.is_none() { self.shared.condition.check_open().and(answer) } else { answer };
        // The ticket was taken above, since the flush replaces it with the next group's.
        if self.group.is_full() {
            self.flush();
        }
        Provisional { answer, ticket }
    }

    /// Counts a release of the lock, and returns whether the group may still be left for the next
    /// caller to commit.
    pub fn may_pass_on(&mut self) -> bool {
        self.group.turns += usize::from(!self.group.is_empty());
        self.group.turns < MAX_TURNS
    }

    /// The ticket of the group that is being gathered, unless that is empty.
    pub fn pending(&self) -> Option<&Ticket> {
        (!self.group.is_empty()).then_some(&self.ticket)
    }

    /// The ticket of the group before, while it is being synced.
    pub fn syncing(&self) -> Option<&Ticket> {
        self.previous.as_ref().filter(|ticket| ticket.get().is_none())
    }

    /// Waits for the previous group's sync, and stages the pending group unless it is empty.
    /// Dropping the result syncs it.
    pub fn close_group(&mut self) -> Option<ClosedGroup> {
        // The journal takes a record only after the one before it has synced. The result is not
        // needed here: if that sync failed, the store has stopped and staging fails too.
        if let Some(previous) = self.previous.take() {
            previous.wait();
        }
        self.pending()?;
        let next = Group::after(self.group.head, self.group.len());
        let group = replace(&mut self.group, next);
        let staged = self.committer.stage(|durable| group.into_plan(durable), &mut self.totals);
        // A stalled journal has refused the group, but the store is still open. The next group must
        // then start from the durable head, and not after receipts that were never written.
        if let (Err(_), Ok(state)) = (&staged, self.shared.state()) {
            self.group = Group::after(state.head, 0);
        }
        let ticket = self.previous.insert(take(&mut self.ticket)).clone();
        Some(ClosedGroup { committer: self.committer.clone(), staged: Some(staged), ticket })
    }

    /// Makes the group durable, and releases the answers that wait for it.
    pub fn flush(&mut self) -> Flushed<'_> {
        drop(self.close_group());
        Flushed { shared: &self.shared, committer: &self.committer, totals: &mut self.totals }
    }

    /// Looks at the state that the next group builds on, which may not be durable yet.
    pub fn with_view<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.shared.with_latest(look)
    }

    pub fn check_writable(&self) -> Result<()> {
        self.shared.condition.check_writable()
    }

    /// The totals so far, including the pending group.
    pub fn totals_with_group(&self) -> WriteTotals {
        WriteTotals {
            added_bytes: self.totals.added_bytes + self.group.bytes as u64,
            most_growth: self.totals.most_growth + self.group.most_growth(),
            ..self.totals
        }
    }

    pub fn is_stalled(&self) -> bool {
        self.shared.condition.is_stalled()
    }

    /// Closes the database for a recovery, unless a failure already has, and returns its file.
    /// `None` means that the store has halted meanwhile.
    pub fn interrupt(&mut self, cause: Error) -> Option<OpenedFile> {
        // Every waiting caller gets its answer or its error from the old database first.
        self.flush();
        if self.check_writable().is_ok() {
            self.committer.interrupt(cause);
        }
        self.shared.condition.trouble().map(|_| self.file())
    }

    /// Goes on with a reopened database, from the head that it has.
    pub fn resume(&mut self, database: Database, view: View) {
        debug_assert!(
            self.pending().or(self.syncing()).is_none(),
            "no answer rests on the old database"
        );
        self.group = Group::after(view.state.head, 0);
        self.committer.resume(database, view);
    }

    pub fn halt(&mut self, cause: Error) {
        self.committer.halt(cause);
    }

    pub fn file(&self) -> OpenedFile {
        self.committer.database().opened.clone()
    }

    /// See [`Database::answered`].
    pub fn answered(&self) -> Option<u64> {
        self.committer.database().answered()
    }

    /// See [`Database::verify_roots`].
    pub fn verify_roots(&self) -> Result<()> {
        self.committer.database().verify_roots()
    }

    pub fn open_snapshots(&self) -> usize {
        self.committer.database().open_snapshots()
    }

    pub fn totals(&self) -> WriteTotals {
        self.totals
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.committer.database().disk()
    }
}

/// The writer while it has no group pending or syncing, which only [`Writer::flush`] can give.
///
/// It is the only way to commit anything but a group. So a change that is planned from the durable
/// state can neither miss what a group holds, nor be overwritten by it.
pub(crate) struct Flushed<'a> {
    pub shared: &'a Shared,
    committer: &'a Committer,
    totals: &'a mut WriteTotals,
}

impl Flushed<'_> {
    pub fn check_writable(&self) -> Result<()> {
        self.shared.condition.check_writable()
    }

    /// Commits a plan and syncs it, with the writer lock held throughout.
    pub fn commit(&mut self, plan: impl Into<Plan>) -> Result<()> {
        self.check_writable()?;
        self.committer.complete(self.committer.stage(|_| plan.into(), self.totals)?)
    }

    /// Commits the manifest as `edit` leaves it.
    pub fn update_manifest(&mut self, edit: impl FnOnce(&mut Manifest)) -> Result<()> {
        let mut manifest = (*self.shared.state()?.manifest).clone();
        edit(&mut manifest);
        self.commit(manifest)
    }

    /// Commits the refusals that no other commit has carried, and removes those that are too old.
    pub fn save_refusals(&mut self) -> Result<()> {
        let mut plan = Plan { purpose: Purpose::Routine, ..Plan::default() };
        self.shared.age_refusals();
        lock(&self.shared.refusals).save(&[], usize::MAX, &mut plan.edits);
        if plan.edits.is_empty() { Ok(()) } else { self.commit(plan) }
    }

    /// Takes dates out of the horizon, which nothing else may do.
    pub fn lift_horizon(&mut self, dates: &RangeInclusive<Timestamp>) -> Result<()> {
        let mut manifest = (*self.shared.state()?.manifest).clone();
        manifest.horizon.remove(dates);
        self.commit(Plan { purpose: Purpose::Lift, ..manifest.into() })
    }

    /// Empties the journal into redb, which is when the pages of removed records become free. It
    /// does nothing in a stalled store: see [`end_stall`](Self::end_stall).
    pub fn checkpoint(&mut self) -> Result<()> {
        if self.is_stalled() {
            Ok(())
        } else {
            self.committer.with_checkpoint(Database::checkpoint)
        }
    }

    /// See [`Database::drain`].
    pub fn drain(&mut self) -> Result<Option<Waiter>> {
        let mut waiter = None;
        self.committer.with_checkpoint(|database| database.drain().map(|it| waiter = it))?;
        Ok(waiter)
    }

    /// Takes a step of the work that the router has left, and says whether there was one.
    pub fn tidy_router(&mut self) -> Result<bool> {
        let mut has_stepped = false;
        self.committer
            .with_checkpoint(|database| database.derive(Pace::Finish).map(|it| has_stepped = it))?;
        Ok(has_stepped)
    }

    /// Gives the index another screen, and returns the one that it had.
    pub fn replace_screen(&mut self, screen: Option<Screen>) -> Option<Screen> {
        replace(&mut write(&self.shared.view).as_mut()?.index.screen, screen)
    }

    /// See [`Database::repeat_last`].
    pub fn repeat_last(&mut self) -> Result<()> {
        self.committer.with_checkpoint(Database::repeat_last)
    }

    /// Retries the checkpoint that had no room, after returning to the filesystem all the space
    /// that sweeps have freed.
    pub fn end_stall(&mut self) -> Result<()> {
        // redb may skip free pages that have disk blocks, and use ones that have none. Releasing
        // the blocks lets the filesystem supply them wherever redb writes.
        self.release_free_pages(0)?;
        // Apply only the journal's range removals to redb, commit until their pages count as free,
        // and release those too.
        self.committer.with_checkpoint(Database::apply_clears_early)?;
        for _ in 0..COMMITS_TO_FREE_PAGES {
            self.committer.with_checkpoint(Database::record_allocation)?;
        }
        self.release_free_pages(0)?;
        self.committer.with_checkpoint(Database::checkpoint)
    }

    /// The space that the store takes once its journal is empty, if that can be done.
    pub fn measure(&mut self) -> Result<Space> {
        self.check_writable()?;
        self.checkpoint()?;
        let space = self.shared.state()?.tables.space()?;
        // The figure comes from redb's saved map of free pages, which may be missing, as after a
        // repair.
        let space = space.map_or_else(|| self.measure_again(), Ok)?;
        Ok(*lock(&self.shared.measured_space).insert(space))
    }

    /// As [`measure`](Self::measure), after freeing the pages that no snapshot needs any more.
    pub fn measure_again(&mut self) -> Result<Space> {
        if !self.is_stalled() {
            self.committer.with_checkpoint(Database::record_allocation)?;
        }
        self.shared.state()?.tables.space_or_scan()
    }

    /// Erases the pages that are free. With `frees_first`, those are all that commits have replaced
    /// so far, unless a snapshot can still see them. Returns whether none could.
    pub fn erase(&mut self, frees_first: bool) -> Result<bool> {
        if frees_first {
            self.committer.with_checkpoint(Database::checkpoint)?;
            for _ in 0..COMMITS_TO_FREE_PAGES {
                self.committer.with_checkpoint(Database::save_position_again)?;
            }
        }
        self.committer.with_checkpoint(Database::erase_free_pages)?;
        Ok(!self.committer.database().has_other_readers()?)
    }

    /// See [`Database::release_free_pages`].
    pub fn release_free_pages(&mut self, disk_bytes: u64) -> Result<()> {
        self.committer.with_checkpoint(|database| database.release_free_pages(disk_bytes))
    }

    /// See [`Committer::with_file`].
    pub fn with_file<T>(&mut self, act: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        self.committer.with_file(act)
    }

    pub fn totals(&self) -> WriteTotals {
        *self.totals
    }

    pub fn open_snapshots(&self) -> usize {
        self.committer.database().open_snapshots()
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.committer.database().disk()
    }

    /// With no group syncing, all of the view is durable.
    pub fn with_view<T>(&self, look: impl FnOnce(&View) -> Result<T>) -> Result<T> {
        self.shared.with_latest(look)
    }

    pub fn is_stalled(&self) -> bool {
        self.shared.condition.is_stalled()
    }

    /// Empties the journal and releases the file. A store that has stopped leaves its journal for
    /// the next open to replay.
    pub fn close(self) -> Result<()> {
        let is_running = self.check_writable().is_ok();
        let emptied = if is_running {
            catch_panic(|| self.committer.database().checkpoint())
        } else {
            Ok(())
        };
        emptied.and(self.committer.close())
    }
}
