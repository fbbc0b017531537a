//! The ledger's handle: sending.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Ledger;
use super::queue::Pass;
use super::records::Record;
use super::transport::{Answer, Answered, Kind, Outgoing, Transport, TransportError};
use crate::time::timestamp::millis;
use crate::types::backoff::Backoff;
use crate::types::error::{Error, Result};
use crate::types::id::{OperationId, check_name};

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
    /// The most operations in a batch, which also holds about 1 MiB at most. Default: 256.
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
}

/// What cuts an attempt short.
enum Setback {
    Store(Error),
    Transport(TransportError),
    Deadline,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<TransportError> for Setback {
    fn from(error: TransportError) -> Self {
        Self::Transport(error)
    }
}

impl<P: Serialize + DeserializeOwned + Sync, S: Serialize + DeserializeOwned> Ledger<P, S> {
    /// Sends the queued work of the scope that the transport's credential stands for, until none
    /// is left or `options` say to stop. If the server is in a new epoch, every receipt is
    /// rechecked first. A crash at any point loses nothing.
    ///
    /// # Errors
    ///
    /// Only the store's. The transport's end in [`Synced::stopped`].
    pub fn sync(
        &self,
        transport: &mut (impl Transport<P> + ?Sized),
        options: &SyncOptions,
    ) -> Result<Synced> {
        let clock = self.store.clock_source()?;
        let started = clock.elapsed();
        let left = || options.deadline.saturating_sub(clock.elapsed().saturating_sub(started));
        let (synced, limit) = (Synced::default(), options.batch_operations.max(1));
        let mut run = Run {
            ledger: self,
            transport,
            left: &left,
            limit,
            largest_limit: limit,
            synced,
            rechecked: 0,
        };
        let mut failures = 0;
        let stopped = loop {
            let before = run.progress();
            run.synced.retry_after = None;
            let error = match run.attempt() {
                Ok(()) => break None,
                Err(Setback::Store(error)) => return Err(error),
                Err(Setback::Deadline) => break Some(Stop::Deadline),
                Err(Setback::Transport(error)) => error,
            };
            failures = if run.progress() > before { 1 } else { failures + 1 };
            run.synced.retry_after = error.retry_after;
            let wait = options.backoff.wait(failures, error.retry_after);
            match error.kind {
                Kind::Unauthorized => break Some(Stop::Unauthorized(error)),
                Kind::Refused | Kind::TooLarge => break Some(Stop::Refused(error)),
                _ if failures >= options.attempts => break Some(Stop::OutOfAttempts(error)),
                _ if wait >= left() => break Some(Stop::Deadline),
                Kind::Unanswered | Kind::NotTaken => run.transport.wait(wait),
            }
        };
        Ok(Synced { stopped, ..run.synced })
    }
}

struct Run<'a, P, S, T: ?Sized> {
    ledger: &'a Ledger<P, S>,
    transport: &'a mut T,
    left: &'a dyn Fn() -> Duration,
    /// The operations in a batch: fewer than the largest while batches are found too large.
    limit: usize,
    largest_limit: usize,
    synced: Synced,
    rechecked: u64,
}

impl<P, S, T> Run<'_, P, S, T>
where
    P: Serialize + DeserializeOwned + Sync,
    S: Serialize + DeserializeOwned,
    T: Transport<P> + ?Sized,
{
    fn progress(&self) -> u64 {
        self.synced.settled + self.rechecked
    }

    fn check_deadline(&self) -> Result<(), Setback> {
        if (self.left)().is_zero() { Err(Setback::Deadline) } else { Ok(()) }
    }

    /// Passes through the queue until it is empty, or a pass settles nothing.
    fn attempt(&mut self) -> Result<(), Setback> {
        self.check_deadline()?;
        let server = self.transport.server()?;
        check_name("scope", &server.scope).map_err(TransportError::refused)?;
        let scope = self.synced.scope.insert(server.scope).clone();
        self.largest_limit = self.largest_limit.min(server.max_batch).max(1);
        self.limit = self.limit.min(self.largest_limit);
        self.ledger.books(&scope, |books| {
            books.enter_epoch(&server.epoch);
            books.account.window_millis = Some(millis(server.window).unsigned_abs());
            Ok(())
        })?;

        let mut breaks_circles = false;
        loop {
            let (before, mut setback) = (self.progress(), None);
            let mut pass = Pass { breaks_circles, ..Pass::default() };
            while !pass.is_over {
                self.recheck(&scope)?;
                setback = setback.or(self.send_batch(&scope, &mut pass)?);
            }
            breaks_circles = self.progress() == before;
            match setback {
                None if pass.deferred == 0 => return Ok(()),
                Some(reason) if breaks_circles => {
                    return Err(TransportError::not_taken(reason).into());
                }
                _ => {}
            }
        }
    }

    /// Returns why some of the batch is still queued, if any is.
    fn send_batch(&mut self, scope: &str, pass: &mut Pass) -> Result<Option<String>, Setback> {
        self.check_deadline()?;
        let (ledger, first_serial) = (self.ledger, pass.next_serial);
        let batch: Vec<Outgoing<P>> =
            ledger.books(scope, |books| books.take_batch(pass, self.limit))?;
        self.synced.settled += std::mem::take(&mut pass.held);
        if batch.is_empty() {
            return Ok(None);
        }
        let mut failure = None;
        let (epoch, answers) = match self.transport.send(&batch) {
            Ok(Answered { epoch, answers }) if answers.len() == batch.len() => {
                (Some(epoch), answers)
            }
            Ok(_) => {
                return Err(TransportError::unanswered("the answers do not fit the batch").into());
            }
            Err(error) if error.kind == Kind::Unanswered => return Err(error.into()),
            Err(error) if error.kind == Kind::TooLarge && batch.len() == 1 => {
                self.limit = self.largest_limit;
                (None, vec![Answer::Invalid(error.to_string())])
            }
            Err(error) => {
                failure = Some(error);
                (None, vec![Answer::Unavailable; batch.len()])
            }
        };
        let setbacks = ledger.books(scope, |books| {
            epoch.iter().for_each(|epoch| books.enter_epoch(epoch));
            let each = batch.iter().zip(answers).map(|(sent, answer)| {
                let setback = books.take_answer(sent.id.key(), answer, &*ledger.confirm)?;
                Ok(setback.map(|reason| format!("{}: {reason}", sent.id.key())))
            });
            each.collect::<Result<Vec<_>>>()
        })?;
        self.synced.settled += setbacks.iter().filter(|setback| setback.is_none()).count() as u64;
        match failure {
            Some(error) if error.kind == Kind::TooLarge => {
                (self.limit, pass.next_serial) = (batch.len() / 2, first_serial);
                Ok(None)
            }
            Some(error) => Err(error.into()),
            None => Ok(setbacks.into_iter().flatten().next()),
        }
    }

    fn status(&mut self, id: &OperationId) -> Result<Option<Answer>, Setback> {
        match self.transport.status(id)? {
            Some(Answer::Unavailable) => {
                Err(TransportError::not_taken("the server cannot say at present").into())
            }
            answer => Ok(answer),
        }
    }

    /// Asks a server in a new epoch for each receipt that an earlier one gave.
    fn recheck(&mut self, scope: &str) -> Result<(), Setback> {
        let ledger = self.ledger;
        while let Some((epoch, entries)) = ledger.books(scope, |books| {
            let next = books.account.rechecked_to.as_ref();
            let entries =
                next.map(|key| books.entries_after(key, RECHECKS_PER_COMMIT)).transpose()?;
            Ok(entries.map(|entries| (books.account.epoch.clone(), entries)))
        })? {
            let (mut answers, mut failure) = (Vec::new(), Ok(()));
            let mut reached = entries.last().map(|(key, _)| key.clone());
            let is_stale = |it: &Record| it.receipt.is_some() && it.vouched_by != epoch;
            for (key, _) in entries.iter().filter(|(_, record)| is_stale(record)) {
                let id = OperationId::new(scope, key)?;
                match self.check_deadline().and_then(|()| self.status(&id)) {
                    Ok(answer) => answers.push((key, answer)),
                    Err(setback) => {
                        (reached, failure) =
                            (answers.last().map(|(key, _)| (*key).clone()), Err(setback));
                        break;
                    }
                }
            }
            self.rechecked += answers.len() as u64;
            ledger.books(scope, |books| {
                // Another sync has found a later epoch meanwhile, and its recheck starts afresh.
                if books.account.epoch != epoch || (failure.is_err() && reached.is_none()) {
                    return Ok(());
                }
                books.account.rechecked_to = reached;
                answers.into_iter().try_for_each(|(key, answer)| match answer {
                    Some(Answer::Receipt(it)) => {
                        books.take_receipt(key, it, &*ledger.confirm).map(drop)
                    }
                    // The server cannot tell any more, so the ledger's own receipt stands.
                    Some(Answer::Expired) => Ok(()),
                    answer => books.take_loss(key, answer.is_some()),
                })
            })?;
            failure?;
        }
        Ok(())
    }
}
