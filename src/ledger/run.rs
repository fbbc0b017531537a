//! The attempts of one sync.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::books::Books;
use super::handle::Ledger;
use super::queue::{Batch, Pass, Suspects};
use super::terms::Synced;
use super::transport::{Answer, Answered, Kind, Transport, TransportError};
use crate::clock::timestamp::millis;
use crate::error::{Error, Result};
use crate::model::id::check_name;

/// What cuts an attempt short.
pub(super) enum Setback {
    Store(Error),
    Transport(TransportError),
    /// A batch has failed, and the next attempt will send a different one.
    Batch(TransportError),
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

pub(super) struct Run<'a, P, S, T: ?Sized> {
    pub ledger: &'a Ledger<P, S>,
    pub transport: &'a mut T,
    left: &'a dyn Fn() -> Duration,
    /// The operations in a batch: fewer than the largest while batches are found too large.
    limit: usize,
    largest_limit: usize,
    suspects: Suspects,
    /// Why a suspect has failed in this attempt.
    suspicion: Option<TransportError>,
    pub synced: Synced,
    pub rechecked: u64,
}

impl<'a, P, S, T> Run<'a, P, S, T>
where
    P: Serialize + DeserializeOwned + Sync,
    S: Serialize + DeserializeOwned,
    T: Transport<P> + ?Sized,
{
    pub fn new(
        ledger: &'a Ledger<P, S>,
        transport: &'a mut T,
        left: &'a dyn Fn() -> Duration,
        limit: usize,
    ) -> Self {
        let (suspicion, synced, rechecked) = Default::default();
        Self {
            ledger,
            transport,
            left,
            limit,
            largest_limit: limit,
            suspects: Suspects::Alone,
            suspicion,
            synced,
            rechecked,
        }
    }

    pub fn progress(&self) -> u64 {
        self.synced.settled + self.rechecked
    }

    pub fn check_deadline(&self) -> Result<(), Setback> {
        if (self.left)().is_zero() { Err(Setback::Deadline) } else { Ok(()) }
    }

    /// Passes through the queue until it is empty, or a pass settles nothing.
    pub fn attempt(&mut self) -> Result<(), Setback> {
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

        (self.suspects, self.suspicion, self.synced.failing) = (Suspects::Alone, None, None);
        let mut breaks_circles = false;
        loop {
            let (before, mut setback, mut pass) =
                (self.progress(), None, Pass::new(breaks_circles));
            while !pass.is_over {
                self.recheck(&scope)?;
                setback = setback.or(self.send_batch(&scope, &mut pass)?);
            }
            if self.suspects == Suspects::NextInTurn {
                self.suspects = Suspects::Skipped;
                self.ledger.books(&scope, |books| {
                    books.account.probed_to = 0;
                    Ok(())
                })?;
            }
            breaks_circles = self.progress() == before;
            match setback.map(TransportError::not_taken).or(self.suspicion.clone()) {
                None if pass.deferred == 0 => return Ok(()),
                Some(error) if breaks_circles => return Err(error.into()),
                _ => {}
            }
        }
    }

    /// Returns why some of a batch that was answered is still queued, if any is.
    fn send_batch(&mut self, scope: &str, pass: &mut Pass) -> Result<Option<String>, Setback> {
        self.check_deadline()?;
        let ledger = self.ledger;
        let batch: Batch<P> = ledger.books(scope, |books| {
            books.take_batch(pass, books.account.pace.limit(self.limit), self.suspects)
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
            Ok(_) => {
                return Err(TransportError::unanswered("the answers do not fit the batch").into());
            }
            Err(error) if error.kind == Kind::TooLarge && sent.len() == 1 => {
                self.limit = self.largest_limit;
                (None, vec![Answer::Invalid(error.to_string())])
            }
            Err(error) => return self.take_failure(scope, pass, &batch, error).map(|()| None),
        };
        if batch.suspect.is_some() && self.suspects == Suspects::Alone {
            self.suspects = Suspects::InBatches;
        }
        let setbacks = ledger.books(scope, |books| {
            epoch.iter().for_each(|epoch| books.enter_epoch(epoch));
            books.account.pace.note_success(sent.len(), self.largest_limit);
            let each = sent.iter().zip(answers).map(|(sent, answer)| {
                let setback = books.take_answer(sent.id.key(), answer, &*ledger.confirm)?;
                Ok(setback.map(|reason| format!("{}: {reason}", sent.id.key())))
            });
            each.collect::<Result<Vec<_>>>()
        })?;
        self.synced.settled += setbacks.iter().filter(|setback| setback.is_none()).count() as u64;
        Ok(setbacks.into_iter().flatten().next())
    }

    /// Fails unless the attempt can go on.
    fn take_failure(
        &mut self,
        scope: &str,
        pass: &mut Pass,
        batch: &Batch<P>,
        error: TransportError,
    ) -> Result<(), Setback> {
        let sent = &batch.operations;
        // A server that asks for a pause or for a credential has said nothing of the batch.
        let may_blame_batch = error.retry_after.is_none()
            && !matches!(error.kind, Kind::TooLarge | Kind::Unauthorized);
        self.ledger.books(scope, |books| {
            for it in sent.iter().filter(|_| error.kind != Kind::Unanswered) {
                books.take_answer(it.id.key(), Answer::Unavailable, &*self.ledger.confirm)?;
            }
            match (batch.suspect, &sent[..]) {
                _ if !may_blame_batch => {}
                (Some(serial), _) if self.suspects == Suspects::NextInTurn => {
                    books.account.probed_to = serial
                }
                (Some(_), _) => {}
                (None, [only]) => books.note_lone_failure(only.id.key(), error.kind)?,
                (None, _) => {
                    books.account.pace.note_failure(sent.len(), error.kind == Kind::Refused)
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
            (_, None) => return Err(Setback::Batch(error)),
            (_, Some(_)) => {
                self.suspects = if self.suspects == Suspects::Alone {
                    Suspects::NextInTurn
                } else {
                    Suspects::Skipped
                };
                if self.suspicion.is_none() {
                    (self.suspicion, self.synced.failing) =
                        (Some(error), Some(sent[0].id.key().to_owned()));
                }
            }
        }
        Ok(())
    }
}

impl Books<'_, '_> {
    /// A refusal counts twice, since it is no accident.
    fn note_lone_failure(&mut self, key: &str, kind: Kind) -> Result<()> {
        let weight = if kind == Kind::Refused { 2 } else { 1 };
        self.update(key, |it| {
            it.lone_failures = Some(it.lone_failures.unwrap_or(0).saturating_add(weight))
        })
    }
}
