//! Sends the queue to the server.
//!
//! A sync makes attempts, with a backoff between them. An attempt makes passes through the queue,
//! and a pass sends batches. Each batch takes two commits: one before it is sent, which marks its
//! entries as unanswered, and one that applies its answers.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::answers::Received;
use super::handle::Ledger;
use super::queue::{Added, Batch, Pass, Suspects};
use super::records::Record;
use super::scope_rows::ScopeRows;
use super::transport::{Answer, Answered, Kind, Transport, TransportError};
use crate::clock::timestamp::millis;
use crate::error::{Error, Result};
use crate::model::id::check_name;
use crate::model::{Backoff, OperationId};

/// A recheck saves its position after this many entries, so that a short sync still advances it.
const RECHECKS_PER_COMMIT: usize = 64;

/// How hard one [`sync`](Ledger::sync) tries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SyncOptions {
    /// The waits between attempts.
    pub backoff: Backoff,
    /// How many attempts in a row may settle nothing. Default: 8.
    pub attempts: u32,
    /// The time after which no call or wait begins, by the store's clock. Default: 5 minutes.
    pub deadline: Duration,
    /// The most operations in a batch, which also holds about 1 MiB at most. Batches shrink when they
    /// fail, and grow again. Default: 256.
    pub batch_operations: usize,
}

impl Default for SyncOptions {
    fn default() -> Self {
        let deadline = Duration::from_secs(300);
        Self { backoff: Backoff::default(), attempts: 8, deadline, batch_operations: 256 }
    }
}

/// How a sync went. The [handover](Ledger::handover) says where the work stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Synced {
    /// The scope that the credential stands for, if the server said.
    pub scope: Option<String>,
    /// The intents that got a receipt, or now wait for a person.
    pub settled: u64,
    /// Why it ended while work was still queued, if it did. That work stays queued.
    pub stopped: Option<Stop>,
    /// The key of the first intent that keeps failing in a batch of its own, if the last attempt met one.
    pub failing: Option<String>,
    /// How long the server last asked to be left alone, if it ended on such an answer.
    pub retry_after: Option<Duration>,
}

/// Why a sync ended early.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// The attempts are used up. The last one ended so.
    #[error("the attempts are used up: {0}")]
    OutOfAttempts(TransportError),
    /// The deadline has passed, or the next wait would pass it.
    #[error("there is no time left for another attempt")]
    Deadline,
    /// The server does not take the credential.
    #[error("unauthorized: {0}")]
    Unauthorized(TransportError),
    /// The server refuses the call.
    #[error("refused: {0}")]
    Refused(TransportError),
    /// All that is left waits behind the intent with this key, for this reason: the server has lost
    /// it, or this release of the application cannot read all of it.
    #[error("work waits behind {key:?}: {reason}")]
    #[non_exhaustive]
    Waiting {
        /// The key of the first such intent.
        key: String,
        /// What it waits for.
        reason: String,
    },
}

impl<P: Serialize + DeserializeOwned + Sync, S: Serialize + DeserializeOwned> Ledger<P, S> {
    /// Sends the queued work of the scope that the transport's credential stands for, until none
    /// is left or `options` say to stop. Each subject's work goes in the order of recording. If the
    /// server has gone back, every receipt is rechecked first. A crash at any point loses nothing.
    ///
    /// # Errors
    ///
    /// Only the store's. The transport's end in [`Synced::stopped`].
    pub fn sync(
        &self,
        transport: &mut (impl Transport<P> + ?Sized),
        options: &SyncOptions,
    ) -> Result<Synced> {
        let clock = self.store.raw().clock_source()?;
        let started = clock.elapsed();
        let left = || options.deadline.saturating_sub(clock.elapsed().saturating_sub(started));
        let mut run = SyncRun::new(self, transport, &left, options.batch_operations.max(1));
        let mut failures = 0;
        let stopped = loop {
            let before = run.progress();
            run.synced.retry_after = None;
            let (error, may_split) = match run.attempt() {
                Ok(()) => break None,
                Err(Interruption::Store(error)) => return Err(error),
                Err(Interruption::Stop(stop)) => break Some(stop),
                Err(Interruption::Transport(error)) => (error, false),
                Err(Interruption::Batch(error)) => (error, true),
            };
            // Only attempts in a row that settle nothing count towards the limit.
            failures = if run.progress() > before { 1 } else { failures + 1 };
            run.synced.retry_after = error.retry_after;
            let wait = options.backoff.wait(failures, error.retry_after);
            match error.kind {
                Kind::Unauthorized => break Some(Stop::Unauthorized(error)),
                // The next attempt sends a smaller or different batch, so it need not wait.
                Kind::Refused if may_split && failures < options.attempts => {}
                Kind::Refused | Kind::TooLarge => break Some(Stop::Refused(error)),
                _ if failures >= options.attempts => break Some(Stop::OutOfAttempts(error)),
                _ if wait >= left() => break Some(Stop::Deadline),
                Kind::Unanswered | Kind::NotTaken => run.transport.wait(wait),
            }
        };
        Ok(Synced { stopped, ..run.synced })
    }
}

/// Why an attempt ended early.
enum Interruption {
    Store(Error),
    Transport(TransportError),
    /// A batch has failed, and the next attempt will send a different one.
    Batch(TransportError),
    Stop(Stop),
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<TransportError> for Interruption {
    fn from(error: TransportError) -> Self {
        Self::Transport(error)
    }
}

/// The state of one call of [`Ledger::sync`].
struct SyncRun<'a, P, S, T: ?Sized> {
    ledger: &'a Ledger<P, S>,
    transport: &'a mut T,
    /// Gives the time until the deadline.
    left: &'a dyn Fn() -> Duration,
    /// The most operations in a batch. It falls below `largest_limit` when the server says that a
    /// batch is too large. Unlike the account's `BatchSize`, it lasts only for this sync.
    limit: usize,
    largest_limit: usize,
    suspects: Suspects,
    /// The error of the first suspect that failed in this attempt.
    suspect_error: Option<TransportError>,
    synced: Synced,
    /// How many receipts were rechecked. They count as progress, so a long recheck does not use up
    /// the attempts.
    rechecked: u64,
    /// False once the server has held a batch back for a witness that it does have.
    sends_witness: bool,
}

impl<'a, P, S, T> SyncRun<'a, P, S, T>
where
    P: Serialize + DeserializeOwned + Sync,
    S: Serialize + DeserializeOwned,
    T: Transport<P> + ?Sized,
{
    fn new(
        ledger: &'a Ledger<P, S>,
        transport: &'a mut T,
        left: &'a dyn Fn() -> Duration,
        limit: usize,
    ) -> Self {
        let (suspect_error, synced, rechecked) = Default::default();
        Self {
            ledger,
            transport,
            left,
            limit,
            largest_limit: limit,
            suspects: Suspects::Alone,
            sends_witness: true,
            suspect_error,
            synced,
            rechecked,
        }
    }

    fn progress(&self) -> u64 {
        self.synced.settled + self.rechecked
    }

    fn check_deadline(&self) -> Result<(), Interruption> {
        if (self.left)().is_zero() { Err(Interruption::Stop(Stop::Deadline)) } else { Ok(()) }
    }

    /// Passes through the queue until it is empty, or a pass settles nothing.
    fn attempt(&mut self) -> Result<(), Interruption> {
        self.check_deadline()?;
        // Ask at every attempt, since the server may have been restored during the wait.
        let server = self.transport.server()?;
        check_name("scope", &server.scope).map_err(TransportError::refused)?;
        let scope = self.synced.scope.insert(server.scope).clone();
        self.largest_limit = self.largest_limit.min(server.max_batch).max(1);
        self.limit = self.limit.min(self.largest_limit);
        self.ledger.write_scope(&scope, |rows| {
            rows.enter_epoch(&server.epoch);
            rows.account.window_millis = Some(millis(server.window).unsigned_abs());
            rows.seek_witness()
        })?;
        self.check_witness(&scope)?;

        (self.suspects, self.suspect_error, self.synced.failing) = (Suspects::Alone, None, None);
        let mut breaks_cycles = false;
        loop {
            let (before, mut still_queued, mut pass) =
                (self.progress(), None, Pass::new(breaks_cycles));
            while !pass.is_over {
                // Any batch's answers may reveal a new epoch, and the recheck must come before more
                // is sent, since that work may depend on what the server has lost.
                self.recheck(&scope)?;
                still_queued = still_queued.or(self.send_batch(&scope, &mut pass)?);
            }
            // The pass reached the end of the queue with no second failure, so the rotation starts
            // from the first suspect next time.
            if self.suspects == Suspects::NextInTurn {
                self.suspects = Suspects::Skipped;
                self.ledger.write_scope(&scope, |rows| {
                    rows.account.probed_to = 0;
                    Ok(())
                })?;
            }
            // After a pass without progress, a failure ends the attempt. If nothing failed, the
            // entries that are still deferred wait for each other, and the next pass holds them.
            breaks_cycles = self.progress() == before;
            match still_queued.map(TransportError::not_taken).or(self.suspect_error.clone()) {
                None if pass.deferred == 0 && !pass.has_left_any_behind => return Ok(()),
                Some(error) if breaks_cycles => return Err(error.into()),
                None if breaks_cycles && pass.has_left_any_behind => {
                    // With nothing stuck, another sync has the earlier work in flight.
                    let busy =
                        || TransportError::not_taken("earlier work has no answer yet").into();
                    let waiting = |(key, reason)| Interruption::Stop(Stop::Waiting { key, reason });
                    return Err(pass.stuck.map_or_else(busy, waiting));
                }
                _ => {}
            }
        }
    }

    /// Sends one batch and applies its answers. If an answer leaves an entry queued, it returns
    /// why.
    fn send_batch(&mut self, scope: &str, pass: &mut Pass) -> Result<Option<String>, Interruption> {
        self.check_deadline()?;
        let ledger = self.ledger;
        let batch: Batch<P> = ledger.write_scope(scope, |rows| {
            let witness = rows.witness().filter(|_| self.sends_witness).map(|witness| witness.key);
            rows.take_batch(
                pass,
                rows.account.batch_size.limit(self.limit),
                self.suspects,
                witness.as_deref(),
            )
        })?;
        self.synced.settled += std::mem::take(&mut pass.held);
        let sent = &batch.operations;
        if sent.is_empty() {
            return Ok(None);
        }
        let (epoch, answers) = match self.transport.send(sent) {
            Ok(Answered { epoch, answers }) if answers.len() == sent.len() => {
                (Some(epoch), answers)
            }
            // The answers cannot be matched to their operations, so all stay unanswered.
            Ok(_) => {
                return Err(TransportError::unanswered("the answers do not fit the batch").into());
            }
            Err(error) if error.kind == Kind::TooLarge && sent.len() == 1 => {
                // This one intent is too large by itself, so it is held as invalid. It explains the
                // halving that led here, so the limit is restored.
                self.limit = self.largest_limit;
                (None, vec![Answer::Invalid(error.to_string())])
            }
            Err(error) => return self.handle_failure(scope, pass, &batch, error).map(|()| None),
        };
        if batch.suspect.is_some() && self.suspects == Suspects::Alone {
            self.suspects = Suspects::InBatches;
        }
        let held_back = batch.added.iter().zip(&answers);
        let held_back =
            Vec::from_iter(held_back.map(|(added, answer)| Added::behind(added, answer)));
        let reasons = ledger.write_scope(scope, |rows| {
            // Enter the epoch first, so that the receipts are recorded as shown in it.
            epoch.iter().for_each(|epoch| rows.enter_epoch(epoch));
            rows.account.batch_size.note_success(sent.len(), self.largest_limit);
            let mut reasons = Vec::new();
            for ((sent, answer), behind) in sent.iter().zip(answers).zip(&held_back) {
                let is_held_back = behind.is_some();
                let answer = if is_held_back { Answer::Unavailable } else { answer };
                let still_queued = rows.apply_answer(sent.id.key(), answer, &*ledger.confirm)?;
                reasons
                    .extend((!is_held_back).then(|| {
                        still_queued.map(|reason| format!("{}: {reason}", sent.id.key()))
                    }));
            }
            Ok(reasons)
        })?;
        self.synced.settled +=
            reasons.iter().filter(|still_queued| still_queued.is_none()).count() as u64;
        let places = Vec::from_iter((0..sent.len()).filter(|&at| held_back[at].is_some()));
        pass.repeat(&places);
        pass.omits_accepted |=
            held_back.iter().any(|behind| matches!(behind, Some(Added::Accepted(_))));
        if held_back.iter().any(|behind| matches!(behind, Some(Added::Witness(_)))) {
            self.sends_witness = !self.check_witness(scope)?;
        }
        Ok(reasons.into_iter().flatten().next())
    }

    /// Asks the server for the witnesses, and starts a recheck if it has lost one. Returns whether
    /// the accepted one still stands.
    fn check_witness(&mut self, scope: &str) -> Result<bool, Interruption> {
        let ledger = self.ledger;
        let history = |rows: &ScopeRows<'_, '_>| (rows.account.epoch.clone(), rows.account.rewinds);
        let (accepted, witnesses, asked_in) = ledger
            .write_scope(scope, |rows| Ok((rows.witness(), rows.witnesses(), history(rows))))?;
        let mut answers = Vec::new();
        for witness in witnesses {
            match self.transport.status(&OperationId::new(scope, &witness.key)?) {
                // A server that takes work but no questions is still worth sending to.
                Err(error) if error.kind == Kind::Refused => break,
                answer => answers.push((witness, answer?)),
            }
        }
        Ok(ledger.write_scope(scope, |rows| {
            for (witness, answer) in answers {
                // An earlier answer or another sync may have found out the same already.
                if history(rows) == asked_in {
                    rows.judge_witness(&witness, answer);
                }
            }
            Ok(accepted.is_some() && rows.account.witness == accepted)
        })?)
    }

    /// Records a batch that got no answers. It returns an error unless the attempt can go on.
    fn handle_failure(
        &mut self,
        scope: &str,
        pass: &mut Pass,
        batch: &Batch<P>,
        error: TransportError,
    ) -> Result<(), Interruption> {
        let sent = &batch.operations;
        // A request for a pause or for a credential says nothing about the batch. A batch that is
        // too large is halved below, and does not count against the link or its entries.
        let may_blame_batch = error.retry_after.is_none()
            && !matches!(error.kind, Kind::TooLarge | Kind::Unauthorized);
        self.ledger.write_scope(scope, |rows| {
            // Unless the call went unanswered, the server certainly ran none of the batch. Undo the
            // count that `take_batch` added.
            for operation in sent.iter().filter(|_| error.kind != Kind::Unanswered) {
                rows.apply_answer(operation.id.key(), Answer::Unavailable, &*self.ledger.confirm)?;
            }
            match (batch.suspect, &sent[..]) {
                _ if !may_blame_batch => {}
                (Some(serial), _) if self.suspects == Suspects::NextInTurn => {
                    rows.account.probed_to = serial
                }
                (Some(_), _) => {}
                (None, [only]) => rows.note_lone_failure(only.id.key(), error.kind)?,
                (None, _) => {
                    rows.account.batch_size.note_failure(sent.len(), error.kind == Kind::Refused)
                }
            }
            Ok(())
        })?;
        match (error.kind, batch.suspect) {
            (Kind::TooLarge, _) => {
                self.limit = sent.len() / 2;
                pass.repeat_last_batch();
            }
            _ if !may_blame_batch => return Err(error.into()),
            (_, None) => return Err(Interruption::Batch(error)),
            // A suspect must not hold up the rest of the queue, so the attempt goes on, and reports
            // this error at its end.
            (_, Some(_)) => {
                self.suspects = if self.suspects == Suspects::Alone {
                    Suspects::NextInTurn
                } else {
                    Suspects::Skipped
                };
                if self.suspect_error.is_none() {
                    (self.suspect_error, self.synced.failing) =
                        (Some(error), Some(sent[0].id.key().to_owned()));
                }
            }
        }
        Ok(())
    }

    fn status(&mut self, id: &OperationId) -> Result<Option<Answer>, Interruption> {
        match self.transport.status(id)? {
            Some(Answer::Unavailable) => {
                Err(TransportError::not_taken("the server cannot say at present").into())
            }
            answer => Ok(answer),
        }
    }

    /// After the server has gone back, asks it for each receipt that it gave before. It
    /// does nothing if no recheck is in progress.
    fn recheck(&mut self, scope: &str) -> Result<(), Interruption> {
        let ledger = self.ledger;
        while let Some((account, entries)) = ledger.write_scope(scope, |rows| {
            let next = rows.account.rechecked_to.as_ref();
            let entries =
                next.map(|key| rows.entries_after(key, RECHECKS_PER_COMMIT)).transpose()?;
            Ok(entries.map(|entries| (rows.account.clone(), entries)))
        })? {
            // The server is asked between two transactions, so that no call holds the store's write
            // lock.
            let (mut answers, mut failure) = (Vec::new(), Ok(()));
            // With no entries left this is `None`, which ends the recheck.
            let mut reached = entries.last().map(|(key, _)| key.clone());
            let is_stale =
                |record: &Record| record.receipt.is_some() && !account.vouches_for(record);
            for (key, _) in entries.iter().filter(|(_, record)| is_stale(record)) {
                let id = OperationId::new(scope, key)?;
                match self.check_deadline().and_then(|()| self.status(&id)) {
                    Ok(answer) => answers.push((key, answer)),
                    Err(interruption) => {
                        // Keep the answers so far, and resume after the last of them.
                        (reached, failure) =
                            (answers.last().map(|(key, _)| (*key).clone()), Err(interruption));
                        break;
                    }
                }
            }
            self.rechecked += answers.len() as u64;
            ledger.write_scope(scope, |rows| {
                // If another sync has found a later epoch meanwhile, these answers are stale. If
                // the first call failed, writing `None` would mark the recheck as complete.
                if (&rows.account.epoch, rows.account.rewinds) != (&account.epoch, account.rewinds)
                    || (failure.is_err() && reached.is_none())
                {
                    return Ok(());
                }
                rows.account.rechecked_to = reached;
                answers.into_iter().try_for_each(|(key, answer)| match answer {
                    Some(Answer::Receipt(receipt)) => {
                        let stored = rows.get(key)?.and_then(|record| record.receipt);
                        let is_known = stored.is_some_and(|stored| stored.is_same_as(&receipt.0));
                        match rows.apply_receipt(key, receipt, &*ledger.confirm)? {
                            // The stored receipt is gone all the same. A retry fetches the new one.
                            Received::Failed(_) if !is_known => rows.mark_lost(key, true),
                            _ => Ok(()),
                        }
                    }
                    // The id is too old for the server to tell, so the ledger's own receipt stands.
                    Some(Answer::Expired) => Ok(()),
                    answer => rows.mark_lost(key, answer.is_some()),
                })
            })?;
            failure?;
        }
        Ok(())
    }
}

impl ScopeRows<'_, '_> {
    /// Counts a failure of an entry in a batch of its own. A refusal is no accident, so it counts
    /// twice and makes the entry a suspect at once.
    fn note_lone_failure(&mut self, key: &str, kind: Kind) -> Result<()> {
        let weight = if kind == Kind::Refused { 2 } else { 1 };
        self.update(key, |record| {
            record.lone_failures = Some(record.lone_failures.unwrap_or(0).saturating_add(weight))
        })
    }
}
